"""Make and remove records without trusting any one reply."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from fleetform.engine.batch import Batcher
from fleetform.engine.calls import CloudError, Failure
from fleetform.engine.driver import AnyDriver
from fleetform.model.marks import Mark
from fleetform.model.plan import Record

Fetch = Callable[[], Awaitable[list[Record]]]


def shared_listing(driver: AnyDriver) -> Fetch:
    """Have the nodes of a batch share each listing. It still begins after they have asked."""

    async def answer(askers: list[None]) -> list[list[Record]]:
        return [await driver.locks.fetch()] * len(askers)

    return partial(Batcher(answer).submit, None)


async def add_record(driver: AnyDriver, mark: Mark, fetch: Fetch | None = None) -> list[Record]:
    """Add a record; return those at its address, ours or a rival's, once a listing shows any."""
    timing, fetch = driver.calls.timing, fetch or driver.locks.fetch
    for _ in range(timing.attempts):
        try:
            await driver.locks.add(mark)
            timeout = 6 * timing.settle
        except CloudError as error:
            if error.failure is not Failure.UNSURE:
                raise
            timeout = timing.settle
        deadline = time.monotonic() + timeout
        while True:
            if seen := [r for r in await fetch() if r.mark.address == mark.address]:
                return seen
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(timing.poll)
    raise CloudError(f"the record {mark.address} never appeared in the cloud's listings")


async def remove_records(
    driver: AnyDriver, chosen: Callable[[Mark], bool], fetch: Fetch | None = None
) -> list[Record]:
    fetch = fetch or driver.locks.fetch
    records = [record for record in await fetch() if chosen(record.mark)]
    if not records and driver.locks.lags:
        await asyncio.sleep(driver.calls.timing.settle / 4)
        records = [record for record in await fetch() if chosen(record.mark)]
    for record in records:
        await driver.locks.remove(record)
    return records
