"""Neutron. Importing a module adds its routes."""

from fleetform.sandbox.openstack.neutron import (
    floating_ips,
    info,
    networks,
    ports,
    routers,
    security,
)

__all__ = ["floating_ips", "info", "networks", "ports", "routers", "security"]
