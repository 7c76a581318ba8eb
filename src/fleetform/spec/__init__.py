"""The fleet file: reading, checking, expanding to nodes and editing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fleetform.spec.fleet import Fleet
    from fleetform.spec.loader import load
    from fleetform.spec.members import natural_order
    from fleetform.spec.node import Node
    from fleetform.spec.settings.balancer import LoadBalancer
    from fleetform.spec.settings.layout import Group, Probe, Rollout

__all__ = ["Fleet", "Group", "LoadBalancer", "Node", "Probe", "Rollout", "load", "natural_order"]

# Imported on first use, so that `--help` does not wait for pydantic and Jinja.
_HOMES = {
    "Fleet": "fleet",
    "Group": "settings.layout",
    "LoadBalancer": "settings.balancer",
    "Node": "node",
    "Probe": "settings.layout",
    "Rollout": "settings.layout",
    "load": "loader",
    "natural_order": "members",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(name)
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
