"""An apply from end to end: take the lease, plan again, carry the plan out, and tidy up."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from fleetform.engine import healing
from fleetform.engine.apply import lease, rehearsal
from fleetform.engine.apply.executor import execute
from fleetform.engine.apply.programs import check_programs
from fleetform.engine.apply.progress import Progress
from fleetform.engine.apply.start import start_run
from fleetform.engine.driver import AnyDriver
from fleetform.engine.observe import observe
from fleetform.engine.plan import retention, safety
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.planner import schedule
from fleetform.engine.plan.request import Request
from fleetform.engine.plan.surge import surge_nodes
from fleetform.engine.planning import cloud_problems, plan, with_moved_peers
from fleetform.engine.run import Run
from fleetform.model.events import EventHandler, Outcome
from fleetform.model.plan import Action, Intent
from fleetform.model.problems import FleetError, some_of


async def apply(
    driver: AnyDriver,
    intent: Intent,
    approve: Callable[[Plan], None],
    timeout: float,
    on_event: EventHandler,
    outcome: Outcome,
) -> None:
    """Plan under the lease and, unless `approve` raises, carry the plan out.

    The caller owns `outcome`, which so survives an interruption.
    """
    progress = Progress(on_event, outcome, driver.fleet.redact)
    async with lease.held(driver, timeout, on_event) as fence:
        took_over = fence.in_doubt

        async def carry_out(made: Plan) -> Run[Any, Any]:
            run = start_run(driver, made.seen, fence, made.changes)
            await execute(driver, run, made, progress)
            return run

        current = await plan(driver, intent, check_health=True)
        approve(current)
        if rehearsal.runs_commands(driver):
            check_programs(current)
        if sick := sorted(current.sick & current.turns.keys()):
            progress.say(f"These nodes are not healthy, and go first: {some_of(sick, 8)}.")
        run = await carry_out(current)
        await healing.note_attempts(driver, run, current, outcome)
        if outcome.ok and (resending := await with_moved_peers(driver, current)):
            await carry_out(resending)
        if outcome.ok and (extra := surge_nodes(current.seen)):
            # What the run made is not what it planned to delete, so that takes a plan of its own.
            last = await plan(driver, Intent(targets=extra, skip_gates=intent.skip_gates))
            again = await carry_out(last)
            for address in [address for address in run.live if address.node in extra]:
                run.set_live(address, again.live.get(address))
        if fence.in_doubt:
            await asyncio.sleep(run.timing.settle)
            await carry_out(await _late_duplicates(driver, current, run, took_over))


async def _late_duplicates(
    driver: AnyDriver, applied: Plan, run: Run[Any, Any], took_over: bool
) -> Plan:
    """Plan to delete what an unanswered request made after we had stopped looking for it.

    Only what this run or a dead one was making counts, and only if a plan's own checks pass it.
    Anything else that bears one of our marks is left for the next plan to show.
    """
    seen = await observe(driver, any_id=True)
    known = {found.id for found in [*applied.seen.observed, *run.live.values()]}
    made = {c.address for c in applied.changes if c.desired and c.action is not Action.UPDATE}
    sweep = Request(seen=replace(seen, live=run.live), desired=applied.desired)
    for found in seen.observed:
        address = found.address
        if found.id in known or found.mark.id != run.owner.id:
            continue
        if address in run.live:
            is_late = address in run.unanswered or (took_over and address in made)
        else:
            is_late = took_over and address not in applied.desired and not retention.is_kept(found)
        if is_late:
            wider = schedule(replace(sweep, changes=(retention.duplicate(found),)), applied.intent)
            try:
                safety.check(wider, partial(cloud_problems, driver, sweep.seen))
            except FleetError:
                continue
            sweep = replace(sweep, changes=sweep.changes + wider.changes)
    return schedule(sweep, applied.intent)
