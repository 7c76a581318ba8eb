"""What a plan takes of the project's quotas."""

from collections import Counter, defaultdict

from fleetform.engine.plan.plan import Plan
from fleetform.model.problems import FleetError, Problem


def check_quotas(plan: Plan) -> None:
    if short := [quota for quota in plan.quotas if quota.short]:
        raise FleetError(
            Problem(
                "The project's quota is too small for this plan",
                "; ".join(f"{q.name}: needs {q.needed}, {q.free} free" for q in short) + ".",
                "Free some quota, ask for more, or add --ignore-quota to try anyway. "
                "Nothing was changed.",
            )
        )


def needs(plan: Plan) -> dict[str, int]:
    """Return the most that the plan can take of each quota, beyond what the fleet has now.

    Of a replacement, its growth counts, and for one batch of each roll also the old disks that
    stand beside the new. What other changes free does not count: they may come last.
    """
    needed: Counter[str] = Counter()
    doubled: dict[str, Counter[str]] = defaultdict(Counter)
    for change in plan.changes:
        if change.desired and not change.successor:
            held = change.found.resource.usage() if change.found and not change.keeps_old else {}
            for name, amount in change.desired.usage().items():
                needed[name] += max(0, amount - held.get(name, 0))
                if change.builds_first:
                    doubled[change.address.node][name] += min(amount, held.get(name, 0))
    for roll in plan.rolls:
        most: Counter[str] = Counter()
        for batch in roll.batches:
            most |= sum((doubled.pop(node, Counter()) for node in batch), Counter[str]())
        needed += most
    needed = sum(doubled.values(), needed)
    return dict(+needed)
