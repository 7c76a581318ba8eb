"""`release`: take the marks off, and change nothing else."""

from collections.abc import Iterable
from typing import Any

from fleetform.api import Connection
from fleetform.clouds.terraform import bridge_for
from fleetform.engine import lease, session
from fleetform.engine.records import remove_records
from fleetform.model.events import Listener
from fleetform.model.plan import ROLL, Observation
from fleetform.model.resource import Observed
from fleetform.terraform.marking import write_marks


def marked(connection: Connection) -> Observation:
    return connection.run(session.observe(connection.cloud))


def remarks(connection: Connection, found: Iterable[Observed[Any]]) -> list[str]:
    """Say what the cloud does not let us unmark."""
    forms = bridge_for(connection.fleet.cloud).forms
    return list(dict.fromkeys(filter(None, (forms[each.address.kind].stays for each in found))))


def release(connection: Connection, lock_timeout: float, listener: Listener) -> None:
    """Servers go first: from then on `apply` finds their names taken, and refuses.

    The rest follow in the reverse of the order in which they are read. Some are found only by way
    of those before them, so a run that is killed leaves nothing that the next cannot see.
    """
    cloud, forms = connection.cloud, bridge_for(connection.fleet.cloud).forms

    async def work() -> None:
        async with lease.held(cloud, lock_timeout, listener):
            seen = await session.observe(cloud)
            for kind in dict.fromkeys(["server", *reversed(list(cloud.kinds))]):
                if not forms[kind].fixed:
                    chosen = (found for found in seen.found if found.address.kind == kind)
                    await write_marks(cloud, ((found, None) for found in chosen))
            await remove_records(cloud, lambda mark: mark.address.kind == ROLL)

    connection.run(work())
