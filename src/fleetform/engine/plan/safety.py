"""Reasons to refuse a plan before anything is written."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from fleetform.engine.plan.plan import Plan
from fleetform.model.address import natural
from fleetform.model.plan import Action, Change
from fleetform.model.problems import FleetError, Location, Problem, some_of
from fleetform.model.resource import Observed, Protectable, Resource, State, rules, unresolved
from fleetform.spec.node import Node


def is_kept(found: Observed[Resource]) -> bool:
    """Whether this is data that outlives its node."""
    return "keep" in found.mark.notes and not found.unused and found.state is not State.GOING


def check(plan: Plan, cloud_problems: Callable[[Change], Iterable[Problem]]) -> None:
    problems: list[Problem] = []
    for change in plan.changes:
        node = plan.snapshot.nodes.get(change.address.node)
        problems += cloud_problems(change)
        problems += _unresolved(change)
        problems += _impossible(change, node)
        problems += _forbidden(change, node, plan.intent.delete_data)
        problems += _taken(change, node, plan.snapshot.findings.taken)
    if problems:
        raise FleetError(*problems)


def check_consent(plan: Plan) -> None:
    """Refuse a plan that destroys what nobody has agreed to lose."""
    lost = {c.address.node for c in plan.changes if c.destroys and c.found and not is_kept(c.found)}
    if lost and not plan.intent.destroy:
        names = sorted(lost, key=natural)
        raise FleetError(
            Problem(
                "This plan deletes or replaces servers",
                f"Affected: {some_of(names, 8)}.",
                "Add --allow-destroy to agree to that. Nothing was changed.",
            )
        )


def check_quotas(plan: Plan) -> None:
    if short := [quota for quota in plan.quotas if quota.short]:
        raise FleetError(
            Problem(
                "The project's quota is too small for this plan",
                "; ".join(f"{q.name}: needs {q.needed}, {q.free} free" for q in short) + ".",
                "Free some, ask for more, or add --ignore-quota to try anyway. "
                "Nothing was changed.",
            )
        )


def needs(plan: Plan) -> dict[str, int]:
    """Return the most that the plan can take of each quota, beyond what the fleet has now.

    A replacement deletes first, so only its growth counts. What other changes free does not:
    they may come last.
    """
    needed: Counter[str] = Counter()
    for change in plan.changes:
        if change.desired:
            held = change.found.resource.usage() if change.found else {}
            for name, amount in change.desired.usage().items():
                needed[name] += max(0, amount - held.get(name, 0))
    return dict(+needed)


def _place(node: Node | None, setting: str) -> Location | None:
    return node.locate(*filter(None, setting.split("."))) if node else None


def _unresolved(change: Change) -> Iterator[Problem]:
    if change.desired is None:
        return
    if change.action is Action.UPDATE:
        values = [diff.new for diff in change.diffs]
    else:
        values = [getattr(change.desired, name) for name in rules(type(change.desired))]
    for value in values:
        yield from (lookup.problem for lookup in unresolved(value) if lookup.problem)


def _impossible(change: Change, node: Node | None) -> Iterator[Problem]:
    if change.action is not Action.UPDATE:
        return
    for diff in change.diffs:
        if diff.rule.refuse and (refusal := diff.rule.refuse(diff.old, diff.new)):
            at = _place(node, diff.rule.setting)
            yield Problem(f"Cannot change the {diff.name} of {change.address}", *refusal, at)


def _forbidden(change: Change, node: Node | None, delete_data: bool) -> Iterator[Problem]:
    if not (change.destroys and change.found):
        return
    what = f"The plan would {change.action} it ({change.reason})."
    wanted = isinstance(change.desired, Protectable) and change.desired.protect
    if wanted or "protect" in change.found.mark.notes:
        yield Problem(
            f"{change.address} is protected",
            what,
            "Set `protect: false` on the node and apply that by itself first.",
            _place(node, "protect"),
        )
    elif is_kept(change.found) and not delete_data:
        yield Problem(
            f"{change.address} holds data",
            what,
            "Undo the change, or add --delete-data to start again with an empty disk.",
            _place(node, change.found.resource.setting),
        )


def _taken(change: Change, node: Node | None, taken: Mapping[str, str]) -> Iterator[Problem]:
    if change.desired is None:
        return
    held = change.found.resource.claims() if change.found else ()
    for claim in change.desired.claims():
        if claim in taken and claim not in held:
            yield Problem(
                f"{change.address} cannot have {claim}",
                f"It belongs to {taken[claim]}, which is not part of this fleet.",
                "Choose another, remove that one yourself, or take it over with `fleetform adopt`.",
                _place(node, change.desired.setting or "name"),
            )
