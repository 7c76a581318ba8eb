"""The fleet's snapshots of data volumes, as JSON data."""

from typing import Any

from fleetform.engine.driver import AnyDriver
from fleetform.engine.observe import observe
from fleetform.engine.plan.document import FORMAT_VERSION
from fleetform.engine.plan.snapshots import snapshots_in
from fleetform.engine.planning import nodes_of
from fleetform.model.address import natural
from fleetform.model.snapshots import name_of, volume_of


async def list_snapshots(driver: AnyDriver, targets: frozenset[str]) -> dict[str, Any]:
    """Return those of these groups and nodes, or else all: volume by volume, the oldest first."""
    seen = await observe(driver)
    nodes, redact = nodes_of(seen, targets, "list", leaving=True), seen.fleet.redact
    chosen = [each for each in snapshots_in(seen) if not nodes or each.address.node in nodes]
    chosen.sort(key=lambda each: (natural(str(volume_of(each.address))), each.created))
    return {
        "format_version": FORMAT_VERSION,
        "fleet": seen.fleet.name,
        "snapshots": [
            {
                "name": name_of(each.address),
                "node": each.address.node,
                "volume": redact(volume_of(each.address).key),
                "size": each.resource.size,
                "state": each.state.value,
                "created": each.created,
                "id": each.id,
            }
            for each in chosen
        ],
    }
