"""A run that leaves the file's edits undone still costs no node its place in a pool."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from fleetform.engine.owner import Remade
from fleetform.engine.plan.pools import returning_members
from fleetform.engine.plan.request import Request
from fleetform.model.plan import Action, Change
from fleetform.model.resource import State

EDITED = "the file has an edit to that pool or node that is not applied yet"


class Stranded(NamedTuple):
    node: str
    service: str
    has_others: bool  # Whether the pool has any member now.


def with_places_in_pools(
    request: Request, whole: Request, resumed: Collection[str]
) -> tuple[Request, list[Stranded]]:
    """Have each restarted node return to its pools as it was, whatever the file says now.

    A member that a run took out before it died is known only from the file. The file's version
    will not do if it names a part yet to be made, or if the pool's other members are to move.
    """
    live, restarted = request.live, {c.address.node for c in request.changes if _restarts(c)}
    members = {
        address: found.resource
        for address, found in live.items()
        if found.resource.serves and found.state is not State.GOING
    }
    as_they_are = {
        change.address: members[change.address]
        for change in request.left_out
        if change.address in members and change.address.node in restarted
    }
    moving = returning_members(whole).keys() & {c.address for c in whole.changes if _is_edit(c)}
    edited = {member.service() for address, member in members.items() if address in moving}
    in_use = {member.service() for member in members.values()}
    returns, stranded = [], []
    for change in request.left_out:
        node, member = change.address.node, change.desired
        is_out = member and member.serves and change.address not in members
        if not (member and is_out and node in resumed and request.seen.server(node)):
            continue
        if member.service() not in edited and member.references() <= live.keys():
            returns.append(change)
        else:
            stranded.append(Stranded(node, member.service(), member.service() in in_use))
    notes = (
        f"{each.node} stays out of the pool of {each.service}, as {EDITED}." for each in stranded
    )
    return replace(
        request,
        desired={**request.desired, **as_they_are},
        changes=(*request.changes, *returns),
        notes=(*request.notes, *notes),
    ), stranded


def _restarts(change: Change) -> bool:
    return change.action is Action.RESTART


def _is_edit(change: Change) -> bool:
    """Whether a resource goes for its own sake, and not just with a resource that it refers to."""
    differs = any(not isinstance(diff.old, Remade) for diff in change.diffs)
    return change.removes and (differs or not change.desired)
