"""Fleets of virtual machines from one short file. The Python API: docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fleetform.api import Connection
    from fleetform.engine.calls import Timing
    from fleetform.engine.plan.plan import Plan
    from fleetform.loading import load
    from fleetform.model.events import Event, Outcome
    from fleetform.model.problems import FleetError, Problem
    from fleetform.spec.fleet import Fleet

__all__ = [
    "Connection",
    "Event",
    "Fleet",
    "FleetError",
    "Outcome",
    "Plan",
    "Problem",
    "Timing",
    "load",
]

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "Connection": "api",
    "Event": "model.events",
    "Fleet": "spec.fleet",
    "FleetError": "model.problems",
    "Outcome": "model.events",
    "Plan": "engine.plan.plan",
    "Problem": "model.problems",
    "Timing": "engine.calls",
    "load": "loading",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(name)
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
