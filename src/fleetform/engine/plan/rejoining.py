"""`reboot` and `heal` leave the file's edits to `apply`, but cost no node its place in a pool."""

from collections.abc import Iterator
from dataclasses import replace

from fleetform.engine.owner import Remade
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.pools import returning_members
from fleetform.model.address import Address
from fleetform.model.plan import ROLL, Change
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Resource, State

_EDITED = "the file has an edit to that pool or node that is not applied yet"


def with_places_in_pools(plan: Plan, whole: Plan) -> Plan:
    """Have each restarted node return to its pools as it was, whatever the file says now."""
    kept = {change.address for change in plan.changes}
    restarted = {change.address.node for change in plan.changes if change.restarts}
    left = [change for change in whole.changes if change.address not in kept]
    present = {
        change.address: change.found.resource
        for change in left
        if change.found and change.found.state is not State.GOING
        if change.found.resource.serves and change.address.node in restarted
    }
    return _with_returns(replace(plan, desired={**plan.desired, **present}), whole, left)


def _with_returns(plan: Plan, whole: Plan, left: list[Change]) -> Plan:
    """A member that a run took out and then died is known only from the file.

    That will not do if it names a part yet to be made, or is to move the pool's other members.
    """
    if not (taken_out := list(_taken_out(plan, left))):
        return plan
    members = {
        address: found.resource
        for address, found in plan.live.items()
        if found.resource.serves and found.state is not State.GOING
    }
    moving = returning_members(whole).keys() & {c.address for c in whole.changes if _is_edit(c)}
    edited = {member.service() for address, member in members.items() if address in moving}
    in_use = {member.service() for member in members.values()}
    returns, notes = [], []
    for change, member in taken_out:
        node, service = change.address.node, member.service()
        if service not in edited and member.references() <= plan.live.keys():
            returns.append(change)
        elif plan.intent.command == "reboot" and service in in_use:
            raise FleetError(
                Problem(
                    f"{node} cannot return to the pool of {service}",
                    f"A run that stopped left it out, and {_EDITED}.",
                    "Undo that edit and reboot again, or finish both with `fleetform apply`.",
                )
            )
        else:
            notes.append(f"{node} stays out of the pool of {service}, as {_EDITED}.")
    return replace(plan, changes=(*plan.changes, *returns), notes=(*plan.notes, *notes))


def _is_edit(change: Change) -> bool:
    """Whether a resource goes for its own sake, and not just with one that it refers to."""
    differs = any(not isinstance(diff.old, Remade) for diff in change.diffs)
    return change.removes and (differs or not change.desired)


def _taken_out(plan: Plan, left: list[Change]) -> Iterator[tuple[Change, Resource]]:
    """Yield the changes that put a node in mid-roll into a pool, each with its member."""
    begun = {record.mark.address.node for record in plan.seen.recorded(ROLL)}
    if plan.intent.command == "heal":
        begun &= plan.intent.targets
    for change in left:
        node, found, member = change.address.node, change.found, change.desired
        is_out = not found or found.state is State.GOING
        is_built = Address(node, "server") in plan.live
        if member and member.serves and node in begun and is_out and is_built:
            yield change, member
