"""Make and remove records without trusting any one reply."""

import asyncio
import time
from collections.abc import Callable

from fleetform.engine.calls import CloudError, Failure
from fleetform.engine.driver import AnyDriver
from fleetform.model.marks import Mark
from fleetform.model.plan import Record


async def add_record(driver: AnyDriver, mark: Mark) -> list[Record]:
    """Add a record; return those at its address, ours or a rival's, once a listing shows any."""
    timing = driver.calls.timing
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
            if seen := [r for r in await driver.locks.fetch() if r.mark.address == mark.address]:
                return seen
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(timing.poll)
    raise CloudError(f"the record {mark.address} never appeared in the cloud's listings")


async def remove_records(driver: AnyDriver, chosen: Callable[[Mark], bool]) -> list[Record]:
    records = [record for record in await driver.locks.fetch() if chosen(record.mark)]
    if not records and driver.locks.lags:
        await asyncio.sleep(driver.calls.timing.settle / 4)
        records = [record for record in await driver.locks.fetch() if chosen(record.mark)]
    for record in records:
        await driver.locks.remove(record)
    return records
