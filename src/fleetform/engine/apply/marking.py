"""Writes and removes marks under the lease, which is all that `adopt` and `release` do."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from fleetform.engine.apply import lease
from fleetform.engine.apply.journal import Journal
from fleetform.engine.apply.records import remove_records
from fleetform.engine.apply.start import start_run
from fleetform.engine.calls import CloudError
from fleetform.engine.driver import AnyDriver
from fleetform.engine.observation import Observation
from fleetform.engine.observe import observe
from fleetform.engine.run import Run
from fleetform.model.events import EventHandler
from fleetform.model.marks import Mark
from fleetform.model.plan import HISTORY, ROLL
from fleetform.model.resource import Observed

Marks = Sequence[tuple[Observed[Any], Mark]]


async def write_marks(
    driver: AnyDriver,
    prepare: Callable[[], Awaitable[tuple[Observation[Any], Marks]]],
    timeout: float,
    on_event: EventHandler,
) -> None:
    """Write the marks that `prepare` works out once the lease is held.

    Servers go last: until each is marked, `apply` finds its name taken, and refuses.
    """
    async with lease.held(driver, timeout, on_event) as fence:
        seen, marks = await prepare()
        run = start_run(driver, seen, fence)
        for servers in (False, True):
            chosen = (pair for pair in marks if (pair[1].address.kind == "server") == servers)
            await _write_all(driver, run, chosen)
        if marks:
            await Journal(driver, seen, fence, on_event).note("adopt")


async def remove_marks(driver: AnyDriver, timeout: float, on_event: EventHandler) -> None:
    """Servers go first: from then on `apply` finds their names taken, and refuses.

    The rest follow in the reverse of the driver's order. Some are found only by way of those
    before them, so a run that is killed leaves nothing that the next cannot see.
    """
    async with lease.held(driver, timeout, on_event) as fence:
        seen = await observe(driver)
        run = start_run(driver, seen, fence)
        for kind in dict.fromkeys([driver.kind("server"), *reversed(driver.kinds)]):
            if not kind.mark_is_fixed:
                chosen = (each for each in seen.observed if each.address.kind == kind.name)
                await _write_all(driver, run, ((found, None) for found in chosen))
        await remove_records(driver, lambda mark: mark.address.kind in (ROLL, HISTORY))


async def _write_all(
    driver: AnyDriver, run: Run[Any, Any], marks: Iterable[tuple[Observed[Any], Mark | None]]
) -> None:
    """Raise the first failure, if any, once each has been tried."""

    async def write(found: Observed[Any], mark: Mark | None) -> None:
        kind = run.get(driver.kind(found.address.kind))
        try:
            await run.repeat(lambda: kind.write_mark(found, mark))
        except CloudError as error:
            fix = "What was done stays. Run the command again to do the rest."
            raise CloudError(f"{found.address}: {error}", fix=error.fix or fix) from None

    for result in await asyncio.gather(*(write(*pair) for pair in marks), return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
