"""Make and remove records without trusting any one reply."""

import asyncio
import time
from collections.abc import Callable

from fleetform.engine.calls import CloudError, Failure
from fleetform.engine.cloud import Cloud
from fleetform.model.marks import Mark
from fleetform.model.plan import Record


async def add_record(cloud: Cloud, mark: Mark) -> list[Record]:
    """Add a record; return those at its address, ours or a rival's, once a listing shows any."""
    timing = cloud.calls.timing
    for _ in range(timing.attempts):
        try:
            await cloud.records.add(mark)
            timeout = 6 * timing.settle
        except CloudError as error:
            if error.failure is not Failure.UNSURE:
                raise
            timeout = timing.settle
        deadline = time.monotonic() + timeout
        while True:
            if seen := [r for r in await cloud.records.fetch() if r.mark.address == mark.address]:
                return seen
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(timing.poll)
    raise CloudError(f"the record {mark.address} never appeared in the cloud's listings")


async def remove_records(cloud: Cloud, chosen: Callable[[Mark], bool]) -> list[Record]:
    records = [record for record in await cloud.records.fetch() if chosen(record.mark)]
    for record in records:
        await cloud.records.remove(record)
    return records
