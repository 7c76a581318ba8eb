"""Narrows a plan to what `heal` may do: bring its targets back, and change nothing else."""

from collections.abc import Iterator
from dataclasses import replace

from fleetform.engine.owner import Remade
from fleetform.engine.plan import protection
from fleetform.engine.plan.diff import is_rebuilt
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.selection import needed_by
from fleetform.model.address import Address
from fleetform.model.plan import ROLL, Action, Change
from fleetform.model.resource import State
from fleetform.model.values import digest


def only_repairs(plan: Plan) -> Plan:
    """A restart is all that its node gets. A rebuild also makes whatever of its node is missing."""
    targets, half_built = plan.intent.targets, _half_built(plan)
    needed, lacking = needed_by(plan, _rebuilt(plan)), needed_by(plan, half_built)
    changes = (
        change
        for change in plan.changes
        if (change.restarts and change.address.node in targets)
        or (change.address in needed and _goes_with_a_rebuild(change))
        or (change.address in lacking and _completes(change))
    )
    return replace(plan, changes=tuple(changes))


def obstacles(plan: Plan) -> Iterator[tuple[str, str]]:
    """Yield each node of a plan for `heal` that must not be rebuilt, and the reason."""
    for change in plan.changes:
        if not (change.removes and change.found and change.address.node):
            continue
        resource = change.found.resource
        if any(protection.problems(change, plan)):
            yield change.address.node, "it is protected"
        elif change.found.undeletable:
            yield change.address.node, change.found.undeletable
        elif resource.paced and not (is_rebuilt(resource) or resource.serves):
            yield change.address.node, f"the file would also replace its {change.address.role}"


def _rebuilt(plan: Plan) -> frozenset[str]:
    servers = {node: plan.live.get(Address(node, "server")) for node in plan.intent.targets}
    return plan.intent.replace | {
        node
        for node, server in servers.items()
        if server is None or server.state in (State.FAILED, State.GOING)
    }


def _half_built(plan: Plan) -> frozenset[str]:
    """Return the targets that a pass gave a new server, and then did not finish."""
    return frozenset(
        node
        for record in plan.seen.recorded(ROLL)
        if (node := record.mark.address.node) in plan.intent.targets
        and (server := plan.live.get(Address(node, "server")))
        and record.mark.notes.get("server") != digest(server.id, "")
    )


def _completes(change: Change) -> bool:
    if not change.address.node or change.action is Action.CREATE:
        return change.action is Action.CREATE
    is_loose = change.address.kind == "server" or (change.found and not change.found.attached)
    return bool(is_loose) and change.action is Action.UPDATE and not change.takes_down


def _goes_with_a_rebuild(change: Change) -> bool:
    if change.action is Action.UPDATE:
        return any(isinstance(diff.old, Remade) for diff in change.diffs)
    return change.action is Action.CREATE or (
        bool(change.address.node) and change.desired is not None
    )
