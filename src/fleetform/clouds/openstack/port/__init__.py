"""Ports. We make them before their server, so addresses outlive it."""

from fleetform.clouds.openstack.port.resource import Port

__all__ = ["Port"]
