"""What a plan may do only if the user has agreed. docs/promises.md has the table."""

from collections.abc import Callable, Iterable

from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.restore import origin_of
from fleetform.model.address import natural
from fleetform.model.effects import LOSES, Effect
from fleetform.model.plan import Action, Change
from fleetform.model.problems import FleetError, Problem, some_of, suggest
from fleetform.model.resource import Disk, Machine


def check_effect(plan: Plan, limit: str, redact: Callable[[str], str]) -> None:
    effects = {str(effect): effect for effect in Effect}
    if (most := effects.get(limit)) is None:
        raise FleetError(Problem(f"Unknown effect {limit}", fix=suggest(limit, effects)))
    if stronger := [change for change in plan.changes if change.effect > most]:
        stronger.sort(key=lambda change: change.effect, reverse=True)
        names = [redact(f"{change.address} ({change.effect})") for change in stronger]
        raise FleetError(
            Problem(
                f"This plan does more than --max-effect {most} allows",
                f"{some_of(names, 8)}.",
                f"If you intend that, use --max-effect {plan.effect}, or leave it out. "
                "Nothing was changed.",
            )
        )


def losses(plan: Plan) -> list[Change]:
    """Return the changes that need --allow-destroy. Asking for a deletion is consent to it."""
    is_asked_for = plan.intent.destroy or plan.intent.delete_snapshot
    return [] if is_asked_for else list(filter(is_loss, plan.changes))


def is_loss(change: Change) -> bool:
    return change.effect is LOSES or change.destroys or _takes_data_away(change)


def refuse_losses(changes: Iterable[Change]) -> None:
    if not (lost := list(filter(is_loss, changes))):
        return
    servers = [change for change in lost if change.destroys and change.address.kind != "volume"]
    if any(change.removes for change in servers):
        summary = "This plan deletes or replaces servers"
    elif servers:
        summary = "This plan erases the local disks of servers"
    elif any(change.effect is LOSES for change in lost):
        summary = "This plan deletes what cannot be brought back"
    else:
        summary = "This plan detaches data volumes"
    nodes = {change.address.node for change in lost if change.address.kind == "server"}
    names = nodes | {str(change.address) for change in lost if change.address.node not in nodes}
    raise FleetError(
        Problem(
            summary,
            f"Affected: {some_of(sorted(names, key=natural), 8)}.",
            "Add --allow-destroy to agree to that. Nothing was changed.",
        )
    )


def _takes_data_away(change: Change) -> bool:
    """Whether a node is left without a volume that it uses. A restore's swap is asked for."""
    found = change.found.resource if change.found else None
    if isinstance(found, Disk):
        return change.keeps_old and not origin_of(change)
    if not (isinstance(found, Machine) and change.action is Action.UPDATE):
        return False
    edits = (diff for diff in change.diffs if diff.rule.setting == "volumes" and diff.rule.shared)
    return any({*getattr(found, diff.name)} - {*diff.new} for diff in edits)
