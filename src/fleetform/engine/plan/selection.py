"""`--target` and `--limit`: the whole fleet is planned, and then some changes are left out."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice

from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.rollout import add_rolls
from fleetform.model.address import Address, natural
from fleetform.model.plan import Action, Change
from fleetform.model.problems import FleetError, Problem, some_of
from fleetform.model.resource import Machine


def narrowed(plan: Plan) -> Plan:
    """Return the plan with only what its intent chooses. `intent.targets` holds nodes."""
    intent, whole = plan.intent, plan
    if intent.targets:
        needed = needed_by(plan, intent.targets)
        plan = _with(plan, (c for c in plan.changes if _is_chosen(c, intent.targets, needed)))
    if intent.limit:
        orders = (chain(*roll.batches, *roll.removals) for roll in add_rolls(plan).rolls)
        later = {node for order in orders for node in islice(order, intent.limit, None)}
        plan = _with(plan, (c for c in plan.changes if c.address.node not in later))
    kept = set(map(id, plan.changes))
    if not (left := [change for change in whole.changes if id(change) not in kept]):
        return plan
    _check_independent(plan, left)
    names = sorted({change.address.node for change in left} - {""}, key=natural)
    shared = ["shared resources"] if not all(change.address.node for change in left) else []
    note = f"Left for a later apply: the changes to {some_of([*shared, *names], 8)}."
    return replace(plan, left_out=tuple(left), notes=(*plan.notes, note))


def needed_by(plan: Plan, nodes: frozenset[str]) -> set[Address]:
    """Return all that the nodes' resources refer to, directly or not."""
    queue = [each for address, each in plan.desired.items() if address.node in nodes]
    booting = (
        c.desired for c in plan.changes if c.address.node in nodes and c.action is not Action.UPDATE
    )
    if any(isinstance(each, Machine) and each.reads_peers for each in booting):
        missing = (each for address, each in plan.desired.items() if address not in plan.live)
        queue += [each for each in missing if each.shown_to_peers()]
    needed = {each.address for each in queue}
    while queue:
        resource = queue.pop()
        fresh = ({*resource.references(), *resource.waits_for} & plan.desired.keys()) - needed
        needed |= fresh
        queue += [plan.desired[address] for address in fresh]
    return needed


def _is_chosen(change: Change, nodes: frozenset[str], needed: set[Address]) -> bool:
    return change.address.node in nodes or (change.address in needed and change.desired is not None)


def _with(plan: Plan, chosen: Iterable[Change]) -> Plan:
    """Keep these changes, less the deletions of what something that is left alone still uses."""
    changes = list(chosen)
    while True:
        changed = {change.address for change in changes}
        alone = (each for address, each in plan.live.items() if address not in changed)
        used = {address for each in alone for address in each.resource.references()}
        free = [c for c in changes if c.action is not Action.DELETE or c.address not in used]
        if len(free) == len(changes):
            return replace(plan, changes=tuple(changes))
        changes = free


def _check_independent(plan: Plan, left: list[Change]) -> None:
    """Refuse where a chosen change cannot be made without touching what is left out."""
    replaced = {c.address for c in plan.changes if c.action is Action.REPLACE}
    claimed = {claim for c in plan.changes if c.desired for claim in c.desired.claims()}
    for change in left:
        resource = change.found and change.found.resource
        if resource and (resource.references() & replaced or claimed & {*resource.claims()}):
            cause = f"They cannot be made without the change to {change.address}."
            fix = "Include that node, or apply the whole plan. Nothing was changed."
            raise FleetError(Problem("The targeted changes depend on another node", cause, fix))
