"""Octavia. Importing a module adds its routes."""

from fleetform.sandbox.openstack.octavia import balancers, listeners, members, monitors, pools

__all__ = ["balancers", "listeners", "members", "monitors", "pools"]
