"""The whole fleet is compared, and then a command, `--target` or `--limit` leaves changes out."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from fleetform.engine.plan import in_place
from fleetform.engine.plan.request import Request
from fleetform.model.address import Address, natural
from fleetform.model.plan import Action, Change
from fleetform.model.problems import FleetError, Problem, some_of
from fleetform.model.resource import Machine


def only(request: Request, chosen: Iterable[Change]) -> Request:
    changes = tuple(chosen)
    kept = set(map(id, changes))
    left = (change for change in request.changes if id(change) not in kept)
    return replace(request, changes=changes, left_out=(*request.left_out, *left))


def targeted(request: Request, nodes: Collection[str]) -> Request:
    """Keep the changes of these nodes, and those of the shared resources that they need."""
    needed = needed_by(request, nodes)
    return _narrowed(
        request,
        (
            c
            for c in request.changes
            if c.address.node in nodes or (c.address in needed and c.desired)
        ),
    )


def without(request: Request, nodes: Collection[str]) -> Request:
    operations = {node: each for node, each in request.operations.items() if node not in nodes}
    chosen = (change for change in request.changes if change.address.node not in nodes)
    return replace(_narrowed(request, chosen), operations=operations)


def left_for_later(request: Request) -> str:
    names = sorted({change.address.node for change in request.left_out}, key=natural)
    words = some_of([name or "shared resources" for name in names], 8)
    return f"Left for a later apply: the changes to {words}."


def needed_by(request: Request, nodes: Collection[str]) -> set[Address]:
    """Return all that the nodes' resources refer to, directly or not."""
    queue = [each for address, each in request.desired.items() if address.node in nodes]
    booting = (
        c.desired
        for c in request.changes
        if c.address.node in nodes and c.action is not Action.UPDATE
    )
    files = (c for c in in_place.of(request.changes) if c.address.node in nodes and c.reads_peers)
    if any(isinstance(each, Machine) and each.reads_peers for each in booting) or any(files):
        missing = (each for address, each in request.desired.items() if address not in request.live)
        queue += [each for each in missing if each.shown_to_peers()]
    needed = {each.address for each in queue}
    while queue:
        resource = queue.pop()
        fresh = ({*resource.references(), *resource.waits_for} & request.desired.keys()) - needed
        needed |= fresh
        queue += [request.desired[address] for address in fresh]
    return needed


def _narrowed(request: Request, chosen: Iterable[Change]) -> Request:
    """Keep these changes, less the deletions of what something that is left alone still uses."""
    changes = list(chosen)
    while True:
        changed = {change.address for change in changes}
        alone = (each for address, each in request.live.items() if address not in changed)
        used = {address for each in alone for address in each.resource.references()}
        free = [c for c in changes if c.action is not Action.DELETE or c.address not in used]
        if len(free) == len(changes):
            break
        changes = free
    request = replace(only(request, changes), is_partial=True)
    _check_independent(request)
    return request


def _check_independent(request: Request) -> None:
    """Refuse where a chosen change cannot be made without touching what is left out."""
    replaced = {c.address for c in request.changes if c.action is Action.REPLACE}
    claimed = {claim for c in request.changes if c.desired for claim in c.desired.claims()}
    for change in request.left_out:
        resource = change.found and change.found.resource
        if resource and (resource.references() & replaced or claimed & {*resource.claims()}):
            cause = f"They cannot be made without the change to {change.address}."
            fix = "Include that node, or apply the whole plan. Nothing was changed."
            raise FleetError(Problem("The targeted changes depend on another node", cause, fix))
