"""Temporary extra nodes for a roll.

They are ordinary nodes of their group for as long as it has nodes to take down. Any plan in which
it has none deletes them, so one that a crash left behind goes too.
"""

from dataclasses import replace
from typing import Any

from fleetform.engine.observation import Observation
from fleetform.engine.plan.plan import Plan


def with_surge(plan: Plan) -> Observation[Any] | None:
    """Return the observation with the temporary nodes that the rolls need, if they need any."""
    seen = plan.seen
    zones = {
        roll.group: seen.nodes[turn.node].zone
        for roll in plan.rolls
        if roll.group in seen.fleet.groups and seen.fleet.groups[roll.group].rollout.surge
        for turn in roll.turns.values()
        if turn.stops_serving and turn.returns
    }
    if not (zones and plan.may_surge):
        return None
    fleet = seen.fleet.with_surge(zones)
    placed = {key: node.zone for key, node in seen.nodes.items() if node.zone}
    for key in fleet.members.keys() - seen.fleet.members.keys():
        # The catalog knows the zones that the group is in already.
        if zone := seen.zones.get(key) or zones[fleet.members[key].group or ""]:
            placed[key] = zone
    return replace(seen, fleet=fleet, nodes=fleet.nodes(placed))


def surge_nodes(seen: Observation[Any]) -> frozenset[str]:
    return frozenset(key for key, node in seen.nodes.items() if node.is_temporary)
