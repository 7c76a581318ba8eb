"""`heal --pause` and `--resume`. A pause is kept with the history, so it binds every host."""

from collections.abc import Collection

from fleetform.engine.apply import lease
from fleetform.engine.apply.journal import Journal
from fleetform.engine.driver import AnyDriver
from fleetform.engine.observe import observe
from fleetform.engine.planning import nodes_of
from fleetform.model.events import EventHandler
from fleetform.model.history import MAX_PAUSES, moment
from fleetform.model.problems import FleetError, Problem

_LONGEST = 366 * 86_400


async def pause(
    driver: AnyDriver, names: Collection[str], seconds: float, timeout: float, say: EventHandler
) -> dict[str, str]:
    """Return all that is now paused, and until when."""
    if not (names and 0 < seconds <= _LONGEST):
        cause, fix = "It lasts a year at most.", "Write --pause db-1 --for 2h."
        raise FleetError(Problem("A pause needs a group or a node, and a time", cause, fix))
    async with lease.held(driver, timeout, say) as fence:
        seen, now = await observe(driver), driver.calls.timing.clock.now()
        nodes_of(seen, names, "pause")
        if not seen.observed:
            raise FleetError(Problem(f"Fleet {seen.fleet.name} has not been built"))
        pauses = seen.history.paused(now) | dict.fromkeys(names, int(now + seconds) + 1)
        if len(pauses) > MAX_PAUSES:
            cause, fix = f"There is room for {MAX_PAUSES}.", "Pause whole groups, or resume some."
            raise FleetError(Problem("Too many pauses", cause, fix))
        await Journal(driver, seen, fence, say).set_pauses("pause", pauses)
    return {name: moment(until) for name, until in pauses.items()}


async def resume(
    driver: AnyDriver, names: Collection[str], timeout: float, say: EventHandler
) -> dict[str, str]:
    """End the pauses of these groups and nodes, or else all. Return those that remain."""
    async with lease.held(driver, timeout, say) as fence:
        seen = await observe(driver)
        before = seen.history.paused(driver.calls.timing.clock.now())
        nodes_of(seen, {*names} - before.keys(), "resume")
        nodes = seen.fleet.targets(tuple(names))
        pauses = {k: until for k, until in before.items() if names and k not in {*names, *nodes}}
        for node in nodes:
            if (group := seen.nodes[node].group) in pauses:
                fix = f"Write --resume {group}, and pause what is to stay paused."
                raise FleetError(Problem(f"{node} is paused with its group", fix=fix))
        if pauses != before:
            await Journal(driver, seen, fence, say).set_pauses("resume", pauses)
    return {name: moment(until) for name, until in pauses.items()}
