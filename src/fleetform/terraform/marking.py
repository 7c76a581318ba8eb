"""Writing and removing marks under the lease, which is all that `adopt` and `release` do."""

import asyncio
from collections.abc import Iterable
from typing import Any

from fleetform.engine.calls import CloudError, Failure
from fleetform.engine.cloud import Cloud
from fleetform.model.marks import Mark
from fleetform.model.resource import Observed


async def write_marks(cloud: Cloud, marks: Iterable[tuple[Observed[Any], Mark | None]]) -> None:
    """Write them all, and raise the first failure, if any, once each has been tried."""
    jobs = (_write(cloud, found, mark) for found, mark in marks)
    for result in await asyncio.gather(*jobs, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result


async def _write(cloud: Cloud, found: Observed[Any], mark: Mark | None) -> None:
    timing = cloud.calls.timing
    for attempt in range(timing.attempts):
        try:
            return await cloud.kinds[found.address.kind].write_mark(found, mark)
        except CloudError as error:
            # Writing a mark twice does no harm, so a lost reply only calls for another try.
            if error.failure is not Failure.UNSURE or attempt == timing.attempts - 1:
                fix = "What was done stays. Run the command again to do the rest."
                raise CloudError(f"{found.address}: {error}", fix=error.fix or fix) from None
            await asyncio.sleep(timing.pause(attempt))
    return None
