"""Turn concurrent requests of one sort into a few bulk calls."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Batcher(Generic[T, R]):
    """Sends one batch at a time. What arrives meanwhile forms the next.

    `send` returns a result for each item, in order. An exception among the results fails that
    item alone; one that `send` raises fails the whole batch.
    """

    def __init__(
        self,
        send: Callable[[list[T]], Awaitable[Sequence[R | Exception]]],
        *,
        linger: float = 0,
        limit: int | None = None,
    ) -> None:
        """The first batch waits `linger` seconds for company. None has more than `limit` items."""
        self._send, self._linger, self._limit = send, linger, limit
        self._waiting: dict[asyncio.Future[R], T] = {}
        self._callers = 0
        self._task: asyncio.Task[None] | None = None

    async def submit(self, item: T, *, alone: bool = False) -> R:
        """An item that is known to come `alone` does not wait for company."""
        result: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._waiting[result] = item
        self._callers += 1
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run(0 if alone else self._linger))
        try:
            return await result
        finally:
            self._waiting.pop(result, None)
            self._callers -= 1
            # An interrupted run must not go on writing for callers that have left.
            if not self._callers and self._task:
                self._task.cancel()
                self._task = None

    async def _run(self, linger: float) -> None:
        await asyncio.sleep(linger)
        while futures := list(self._waiting)[: self._limit]:
            items = [self._waiting.pop(future) for future in futures]
            try:
                answers = list(zip(futures, await self._send(items), strict=True))
            except Exception as error:
                answers = [(future, error) for future in futures]
            for future, answer in answers:
                if future.done():
                    continue
                if isinstance(answer, Exception):
                    future.set_exception(answer)
                else:
                    future.set_result(answer)
