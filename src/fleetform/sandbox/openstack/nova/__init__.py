"""Nova. Importing a module adds its routes."""

from fleetform.sandbox.openstack.nova import (
    actions,
    boot,
    groups,
    info,
    interfaces,
    key_pairs,
    labels,
    listing,
    volumes,
)

__all__ = [
    "actions",
    "boot",
    "groups",
    "info",
    "interfaces",
    "key_pairs",
    "labels",
    "listing",
    "volumes",
]
