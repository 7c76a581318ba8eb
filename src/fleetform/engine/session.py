"""Planning and applying from end to end: observe, plan, lock, plan again, apply, tidy up."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from fleetform.engine.apply import lease
from fleetform.engine.apply.executor import Executor
from fleetform.engine.apply.start import start_run
from fleetform.engine.driver import AnyDriver
from fleetform.engine.observe import observe
from fleetform.engine.plan import safety
from fleetform.engine.plan.graph import add_steps
from fleetform.engine.plan.ownership import check_overlap
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.planner import make_plan
from fleetform.engine.run import Run
from fleetform.engine.snapshot import Snapshot
from fleetform.model.events import Listener, Outcome
from fleetform.model.plan import LEASE, Action, Change, Intent, Quota
from fleetform.model.problems import FleetError, Problem, suggest


async def plan(driver: AnyDriver, intent: Intent, snapshot: Snapshot[Any] | None = None) -> Plan:
    """Plan from a snapshot, by default a fresh one. Raises what speaks against the plan."""
    seen = snapshot or await observe(driver)

    def cloud_problems(change: Change) -> Iterator[Problem]:
        if change.desired:
            yield from driver.kind(change.address.kind).check(change, seen)
        if change.removes and change.found:
            yield from driver.kind(change.address.kind).check_removal(change, seen)

    nodes = {} if intent.destroy else seen.nodes
    for name in sorted(intent.replace - nodes.keys()):
        raise FleetError(Problem(f"There is no node {name} to replace", fix=suggest(name, nodes)))
    if not intent.destroy:
        check_overlap(seen)
    made = make_plan(seen, () if intent.destroy else driver.build(seen), intent)
    safety.check(made, cloud_problems)
    return await _with_quotas(driver, add_steps(made))


async def apply(
    driver: AnyDriver,
    intent: Intent,
    approve: Callable[[Plan], None],
    timeout: float,
    listener: Listener,
    outcome: Outcome,
) -> None:
    """Plan under the lease and, unless `approve` raises, carry the plan out.

    The caller owns `outcome`, which so survives an interruption.
    """
    async with lease.held(driver, timeout, listener) as fence:
        current = await plan(driver, intent)
        approve(current)
        run = start_run(driver, current.snapshot, fence, current.changes)
        executor = Executor(driver, run, current, listener, outcome)
        await executor.taint()
        await executor.execute()
        if fence.in_doubt:
            await asyncio.sleep(run.timing.settle)
            sweep = _late_duplicates(current, run, await observe(driver, any_id=True))
            run = start_run(driver, sweep.snapshot, fence, sweep.changes)
            await Executor(driver, run, sweep, listener, outcome).execute()


async def _with_quotas(driver: AnyDriver, made: Plan) -> Plan:
    if made.intent.destroy or made.is_empty:
        return made
    needed = Counter(safety.needs(made))
    # The lease, unless one is there already, and a record for each node that is down at once.
    records = (not made.snapshot.recorded(LEASE)) + sum(
        max(map(len, roll.batches[roll.first_is_down :]), default=0) for roll in made.rolls
    )
    for name, amount in driver.locks.usage.items():
        if name in needed or not driver.locks.has_fallback:
            needed[name] += amount * records
    needed = +needed
    # A project that is over a quota can delete a resource, and then not make its successor.
    remade = {n for c in made.changes if c.removes and c.desired for n in c.desired.usage()}
    free, warnings = await driver.free_quota(needed.keys() | remade, made.snapshot)
    needed += Counter({name: -free[name] for name in sorted(remade) if free.get(name, 0) < 0})
    quotas = tuple(Quota(name, needed[name], max(0, free[name])) for name in needed if name in free)
    return replace(made, quotas=quotas, notes=(*made.notes, *warnings))


def _late_duplicates(applied: Plan, run: Run[Any, Any], seen: Snapshot[Any]) -> Plan:
    """Plan to delete what an unanswered request made after we had stopped looking for it."""
    known = {found.id for found in [*applied.snapshot.observed, *run.live.values()]}
    late = tuple(
        Change(action=Action.DELETE, address=found.address, found=found, reason="a duplicate")
        for found in seen.observed
        if found.id not in known
        and found.mark.id == run.owner.id
        and (found.address in run.live or found.address not in applied.desired)
        and (found.address in run.live or not safety.is_kept(found))
    )
    return add_steps(
        replace(applied, snapshot=replace(seen, live=run.live), changes=late, rolls=())
    )
