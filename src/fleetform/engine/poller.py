"""One poll for everything of a kind that is being waited for."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import product
from typing import Generic, TypeVar

from fleetform.engine.calls import CloudError, Failure, Stuck, Timing
from fleetform.engine.waits import Wait, waiting
from fleetform.model.resource import Observed

T = TypeVar("T")
_FEW = 3  # With more waiters a poll is a list, and too heavy to repeat often.
# A poll that listed more rests longer in proportion. A large fleet takes longer and has longer
# lists, so at one pace the bytes that it reads would grow with the square of its size.
_LISTED_PER_PAUSE = 300


@dataclass
class _Look:
    waiters: int
    listed: int = 0
    ended: float = -math.inf


_current_look: ContextVar[_Look | None] = ContextVar("look", default=None)


def note_listed(items: int) -> None:
    """A client calls this for each list that it reads, so that a poll learns what it has cost."""
    if look := _current_look.get():
        look.listed += items


@dataclass(eq=False)
class _Waiter(Generic[T]):
    id: str
    until: Callable[[T | None], bool]
    result: asyncio.Future[T | None]
    wait: Wait
    since: float


class Poller(Generic[T]):
    def __init__(
        self,
        fetch: Callable[[Collection[str]], Awaitable[Mapping[str, T]]],
        timing: Timing,
        kind: str = "resource",
    ) -> None:
        self._fetch, self._timing, self._noun = fetch, timing, kind.replace("_", " ")
        self._waiters: dict[_Waiter[T], None] = {}  # In the order in which they came.
        self._task: asyncio.Task[None] | None = None
        self._failing_since: float | None = None
        self._look = _Look(0)  # The latest that has ended.
        self._took: deque[float] = deque(maxlen=4)  # The last waits that were not over at once.

    async def wait(
        self, id_: str, until: Callable[[T | None], bool], what: str, seconds: float | None = None
    ) -> T | None:
        """Return the first reading, begun after this call, that `until` accepts."""
        with waiting(f"the {self._noun} to {what}", "it has not been read yet") as wait:
            return await self._wait(id_, until, what, seconds, wait)

    async def _wait(
        self,
        id_: str,
        until: Callable[[T | None], bool],
        what: str,
        seconds: float | None,
        wait: Wait,
    ) -> T | None:
        result: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
        waiter = _Waiter(id_, until, result, wait, time.monotonic())
        self._waiters[waiter] = None
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        seconds = seconds or self._timing.wait
        try:
            async with asyncio.timeout(seconds):
                return await waiter.result
        except TimeoutError:
            raise Stuck(
                f"gave up after {seconds:g} s of waiting for {id_} to {what}; it was left as it is"
            ) from None
        finally:
            del self._waiters[waiter]

    async def _run(self) -> None:
        self._failing_since = None
        while waiters := self._unanswered():
            await asyncio.sleep(self._pause(waiters))
            if waiters := self._unanswered():
                _current_look.set(look := _Look(len(waiters)))
                await self._answer(waiters)
                self._look, look.ended = look, time.monotonic()

    def _unanswered(self) -> list[_Waiter[T]]:
        return [waiter for waiter in self._waiters if not waiter.result.done()]

    def _pause(self, waiters: list[_Waiter[T]]) -> float:
        """Look often at what has just begun, and less often the longer it takes."""
        now, shortest, last = time.monotonic(), self._timing.poll, self._look
        age = now - max(waiter.since for waiter in waiters)
        rest = shortest * last.listed / _LISTED_PER_PAUSE - (now - last.ended)
        pause = min(self._timing.poll_limit, max(shortest, age / 10, rest))
        if len(waiters) > _FEW:
            return pause
        # A turn is a chain of waits, so the first look of each does not wait for company.
        is_next_in_chain = last.waiters <= _FEW and waiters[0].since >= last.ended
        if is_next_in_chain or now - last.ended > pause:
            return shortest / 100
        # A roll's nodes take about as long as each other, so look often when the next is due.
        for waiter, took in product(waiters, self._took):
            if (age := now - waiter.since) < 1.1 * took:
                pause = min(pause, max(shortest / 2, 0.95 * took - age))
        return pause

    async def _answer(self, waiters: list[_Waiter[T]]) -> None:
        try:
            readings = await self._fetch({waiter.id for waiter in waiters})
        except Exception as error:
            for waiter in () if self._may_pass(error) else waiters:
                if not waiter.result.done():
                    waiter.result.set_exception(error)
            return
        self._failing_since = None
        for waiter in waiters:
            if waiter.result.done():
                continue
            try:
                if waiter.until(reading := readings.get(waiter.id)):
                    waiter.result.set_result(reading)
                    if waiter.since < self._look.ended - self._timing.poll:
                        self._took.append(time.monotonic() - waiter.since)
                else:
                    waiter.wait.why = _shown(reading)
            except Exception as error:
                waiter.result.set_exception(error)

    def _may_pass(self, error: Exception) -> bool:
        """The cloud's work goes on while we cannot see it, so a short outage fails no waiter."""
        self._failing_since = self._failing_since or time.monotonic()
        passing = (Failure.THROTTLED, Failure.REFUSED, Failure.UNSURE)
        in_time = time.monotonic() - self._failing_since < self._timing.retry
        return isinstance(error, CloudError) and error.failure in passing and in_time


def _shown(reading: object) -> str:
    fields = reading if isinstance(reading, Mapping) else {}
    if status := reading.status if isinstance(reading, Observed) else fields.get("status"):
        return f"the cloud shows {status}"
    return "the cloud does not list it" if reading is None else "the cloud does not show that yet"
