"""Makes the run for one apply."""

from collections.abc import Collection
from typing import Any

from fleetform.engine.calls import Fence
from fleetform.engine.driver import AnyDriver
from fleetform.engine.observation import Observation
from fleetform.engine.plan.restore import origin_of
from fleetform.engine.run import Run
from fleetform.model.plan import Action, Change


def start_run(
    driver: AnyDriver, seen: Observation[Any], fence: Fence, changes: Collection[Change] = ()
) -> Run[Any, Any]:
    return Run(
        fleet=seen.fleet,
        nodes=seen.nodes,
        catalog=seen.catalog,
        listing=seen.listing.copy(),
        live=dict(seen.live),
        client=driver.client,
        calls=driver.calls,
        fence=fence,
        deletions={c.found.id: c for c in changes if c.removes and c.found},
        blank_volumes=frozenset(c.address for c in changes if _is_blank_volume(c, seen)),
        read_peers=seen.read_peers,
    )


def _is_blank_volume(change: Change, seen: Observation[Any]) -> bool:
    node, kind, name = change.address
    if kind != "volume" or change.action is not Action.CREATE or node not in seen.nodes:
        return False
    volume = seen.nodes[node].settings.volumes.get(name)
    return volume is not None and not (volume.has_source or change.successor or origin_of(change))
