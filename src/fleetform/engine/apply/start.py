"""Makes the run for one apply."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from fleetform.engine.calls import Fence
from fleetform.engine.driver import AnyDriver
from fleetform.engine.outputs import peers
from fleetform.engine.run import Run
from fleetform.engine.snapshot import Snapshot
from fleetform.model.plan import Change


def start_run(
    driver: AnyDriver, snapshot: Snapshot[Any], fence: Fence, changes: Iterable[Change] = ()
) -> Run[Any, Any]:
    return Run(
        fleet=snapshot.fleet,
        nodes=snapshot.nodes,
        catalog=snapshot.catalog,
        listing=snapshot.listing.copy(),
        live=dict(snapshot.live),
        client=driver.client,
        calls=driver.calls,
        fence=fence,
        deletions={c.found.id: c for c in changes if c.removes and c.found},
        read_peers=partial(peers, type(driver)),
    )
