"""Sends every request to a cloud, with bounded concurrency, retries and the lease's fence."""

import asyncio
import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from enum import Enum, auto
from queue import SimpleQueue
from typing import Any, TypeVar

from fleetform.engine.waits import Wait, waiting

T = TypeVar("T")
log = logging.getLogger("fleetform")


class Clock:
    """The lease's time. The wall clock, unlike the monotonic one, runs while a laptop sleeps."""

    def now(self) -> float:
        return time.time()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


@dataclass(frozen=True)
class Timing:
    """Bounds on a run. Times are in seconds."""

    parallelism: int = 32  # Requests in flight.
    request: float = 120  # One request.
    wait: float = 1800  # One resource's way to a state.
    attempts: int = 7
    backoff: float = 0.5  # The first pause; each later one doubles.
    poll: float = 0.25  # The pause between polls of a new wait; half that when one is due to end.
    poll_limit: float = 3  # The longest pause.
    settle: float = 10  # How long a write without a reply may take to show in listings.
    lease: float = 120
    boot: float = 120  # How long a node gets to boot if its console shows no sign of cloud-init.
    # One slow answer does not make a node sick, so `healthy` is repeated for so long.
    patience: float = 30
    # How long to keep asking a cloud that throttles, has no capacity or fails our polls.
    retry: float = 300
    clock: Clock = field(default=Clock(), compare=False, repr=False)

    @property
    def glance(self) -> float:
        """The patience where a node has had time already, or a wrong verdict costs little."""
        return self.patience / 3

    def pause(self, attempt: int) -> float:
        return float(min(30, self.backoff * 2 ** min(attempt, 20))) * random.uniform(0.5, 1)


class Failure(Enum):
    FINAL = auto()  # Asking again will not help.
    MISSING = auto()  # There is no such thing.
    THROTTLED = auto()  # Refused for now; every call should slow down.
    REFUSED = auto()  # Certainly not done, and worth asking again.
    UNSURE = auto()  # May or may not have been done.


class CloudError(Exception):
    """A cloud's refusal or silence. Drivers turn their SDK's errors into this."""

    is_stuck = False  # As Event.stuck.

    def __init__(
        self,
        message: str,
        failure: Failure = Failure.FINAL,
        *,
        code: str | int = "",
        retry_after: float = 0,
        fix: str = "",
    ) -> None:
        super().__init__(message)
        self.failure, self.code, self.retry_after, self.fix = failure, code, retry_after, fix


class Stuck(CloudError):
    """A wait ran out, or its resource ended as failed."""

    is_stuck = True


def failure_of(status: int) -> Failure:
    """Return what an HTTP error status says about its request."""
    if status >= 500 and status != 501:
        return Failure.UNSURE
    known = {404: Failure.MISSING, 408: Failure.REFUSED, 429: Failure.THROTTLED}
    return known.get(status, Failure.FINAL)


@contextmanager
def ignore_missing() -> Iterator[None]:
    """Leave the block quietly if the cloud says that there is no such thing."""
    try:
        yield
    except CloudError as error:
        if error.failure is not Failure.MISSING:
            raise


def seconds_in(retry_after: str | None) -> float:
    """Read a Retry-After header. Its date form falls back on the usual pause."""
    return float(retry_after) if retry_after and retry_after.isdecimal() else 0


@dataclass
class Fence:
    """Guards the writes of one holder of the lease."""

    check: Callable[[], None] = lambda: None  # Raises once it may no longer write.
    in_doubt: bool = False  # A write went unanswered, and so may yet leave a duplicate.


class Calls:
    """Runs blocking SDK calls on threads. No thread is held between requests."""

    def __init__(self, timing: Timing) -> None:
        self.timing = timing
        self._fence = Fence()
        self._slots = asyncio.Semaphore(timing.parallelism)
        self._calm_until = 0.0
        self._spacing = 0.0
        self._in_flight: set[Future[Any]] = set()
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._threads = 0

    async def read(self, call: Callable[[], T], *, urgent: bool = False) -> T:
        return await self._send(call, repeatable=True, fenced=False, urgent=urgent)

    async def write(self, call: Callable[[], T], *, repeatable: bool, urgent: bool = False) -> T:
        """Send a write. Unless it is repeatable, an unsure failure is raised, not retried.

        Urgent calls are the lease's own: they pass the queue and the fence.
        """
        return await self._send(call, repeatable=repeatable, fenced=not urgent, urgent=urgent)

    @contextmanager
    def fenced(self, fence: Fence) -> Iterator[None]:
        earlier, self._fence = self._fence, fence
        try:
            yield
        finally:
            self._fence = earlier

    async def drain(self) -> None:
        """Let the calls of cancelled steps end."""
        while any(not future.done() for future in self._in_flight):
            await asyncio.sleep(0.02)

    def close(self) -> None:
        for _ in range(self._threads):
            self._jobs.put(None)

    async def _send(
        self, call: Callable[[], T], *, repeatable: bool, fenced: bool, urgent: bool
    ) -> T:
        with waiting("the cloud", "a request has no answer yet", of_run=True) as wait:
            return await self._retrying(call, wait, repeatable, fenced, urgent)

    async def _retrying(
        self, call: Callable[[], T], wait: Wait, repeatable: bool, fenced: bool, urgent: bool
    ) -> T:
        attempt = throttles = 0
        throttled_since = None
        while True:
            try:
                async with nullcontext() if urgent else self._slots:
                    if not urgent:
                        await self._pace()
                    if fenced:
                        self._fence.check()
                    result = await self._on_thread(call)
            except CloudError as error:
                unsure = error.failure is Failure.UNSURE and not repeatable
                self._fence.in_doubt |= unsure
                throttled = error.failure is Failure.THROTTLED
                if unsure or error.failure in (Failure.FINAL, Failure.MISSING):
                    raise
                if throttled:
                    # Rate quotas refill by the minute, so these are bounded by time, not by count.
                    throttles += 1
                    throttled_since = throttled_since or time.monotonic()
                    spent = time.monotonic() - throttled_since
                    if throttles >= self.timing.attempts and spent >= self.timing.retry:
                        error.fix = error.fix or f"It throttled this request for {spent:.0f} s."
                        raise
                elif (attempt := attempt + 1) >= self.timing.attempts:
                    raise
                pause = self.timing.pause((throttles if throttled else attempt) - 1)
                # A renewal must get through soon after the throttling ends, or the lease lapses.
                pause = min(pause, self.timing.lease / 40) if urgent else pause
                pause = max(min(error.retry_after, 120), pause)
                if throttled:
                    self._calm_until = max(self._calm_until, time.monotonic() + pause)
                    self._spacing = min(self.timing.backoff, self._spacing * 1.5 + 0.005)
                wait.why = str(error)
                log.debug("%s; trying again in %.1f s", error, pause)
                await asyncio.sleep(pause)
            else:
                self._spacing = self._spacing * 0.95 if self._spacing > 0.001 else 0
                return result

    async def _pace(self) -> None:
        """After throttling, hold every call back, then let them go one by one."""
        while (pause := self._calm_until - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        if self._spacing:
            self._calm_until = time.monotonic() + self._spacing

    async def _on_thread(self, call: Callable[[], T]) -> T:
        # Daemon threads, unlike an executor's, do not let a hung call hold up the exit.
        future: Future[T] = Future()
        self._in_flight = {each for each in self._in_flight if not each.done()} | {future}
        if self._threads < len(self._in_flight):
            self._threads += 1
            threading.Thread(target=self._work, daemon=True).start()
        self._jobs.put((future, call))
        return await asyncio.wrap_future(future)

    def _work(self) -> None:
        while job := self._jobs.get():
            future, call = job
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except BaseException as error:
                    future.set_exception(error)
