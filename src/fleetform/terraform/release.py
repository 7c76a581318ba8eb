"""`release`: take the marks off, and change nothing else."""

from collections.abc import Iterable
from typing import Any

from fleetform.api import Connection
from fleetform.clouds import PROVIDERS
from fleetform.engine.apply.marking import remove_marks
from fleetform.engine.observation import Observation
from fleetform.engine.observe import observe
from fleetform.model.events import EventHandler
from fleetform.model.resource import Observed


def marked(connection: Connection) -> Observation[Any]:
    return connection.perform(observe)


def remarks(connection: Connection, found: Iterable[Observed[Any]]) -> list[str]:
    """Say what the cloud does not let us unmark."""
    mappings = PROVIDERS[connection.fleet.cloud].terraform.mappings
    return list(
        dict.fromkeys(filter(None, (mappings[each.address.kind].release_note for each in found)))
    )


def release(connection: Connection, lock_timeout: float, on_event: EventHandler) -> None:
    connection.perform(remove_marks, lock_timeout, on_event)
