"""What a change does to what is running. Each field and each kind declares it."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any


class Effect(IntEnum):
    NONE = 0  # Everything keeps serving.
    INTERRUPTS = 1  # Something stops serving, and undoing the edit brings it back.
    LOSES = 2  # It cannot be undone.

    def __str__(self) -> str:
        return self.name.lower()


NONE, INTERRUPTS, LOSES = Effect

# For a field whose effect depends on its values: takes the old one, the new one and the resource
# as the cloud has it.
EffectOf = Callable[[Any, Any, Any], Effect]


def if_dropped(old: Any, new: Any, resource: Any) -> Effect:
    """For attachments and rules: adding one is harmless, and taking one away is not."""
    if isinstance(old, dict):
        old, new = frozenset(old.items()), frozenset(new.items())
    if isinstance(old, frozenset):
        return NONE if old <= new else INTERRUPTS
    return INTERRUPTS if old else NONE


def if_set(old: Any, new: Any, resource: Any) -> Effect:
    """For a switch that turns something off, such as `disabled`."""
    return INTERRUPTS if new else NONE


def if_narrowed(old: Any, new: Any, resource: Any) -> Effect:
    """For a list of who may connect, where an empty one lets anyone in."""
    return NONE if not new else INTERRUPTS if not old else if_dropped(old, new, resource)


def stops_server(old: Any, new: Any, server: Any) -> Effect:
    """For what takes effect by stopping the server, if it runs."""
    if not server.running:
        return NONE
    return LOSES if server.lost_on_stop() else INTERRUPTS
