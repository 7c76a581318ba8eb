"""Temporary extra nodes for a roll.

They are ordinary nodes of their group for as long as it has nodes to take down. Any plan in which
it has none deletes them, so one that a crash left behind goes too.
"""

from dataclasses import replace
from typing import Any

from fleetform.engine.observation import Observation
from fleetform.engine.plan.plan import Plan
from fleetform.model.address import is_surge


def with_surge(plan: Plan) -> Observation[Any] | None:
    """Return the observation with the temporary nodes that the rolls need, if they need any."""
    seen = plan.seen
    zones = {
        roll.group: seen.nodes[roll.batches[-1][0]].zone
        for roll in plan.rolls
        if roll.group in seen.fleet.groups and seen.fleet.groups[roll.group].rollout.surge
        if roll.batches[roll.first_is_down :]
    }
    if not zones or surge_nodes(seen) or plan.intent.command == "heal":
        return None
    fleet = seen.fleet.with_surge(zones)
    placed = {key: node.zone for key, node in seen.nodes.items() if node.zone}
    for key in filter(is_surge, fleet.members):
        # The catalog knows the zones that the group is in already.
        if zone := seen.zones.get(key) or zones[fleet.members[key].group or ""]:
            placed[key] = zone
    return replace(seen, fleet=fleet, nodes=fleet.nodes(placed))


def surge_nodes(seen: Observation[Any]) -> frozenset[str]:
    return frozenset(filter(is_surge, seen.nodes))
