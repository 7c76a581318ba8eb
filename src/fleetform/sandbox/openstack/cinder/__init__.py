"""Cinder. Importing a module adds its routes."""

from fleetform.sandbox.openstack.cinder import actions, copies, info, volumes

__all__ = ["actions", "copies", "info", "volumes"]
