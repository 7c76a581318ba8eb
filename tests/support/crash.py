"""End a run at a chosen write as kill -9 would: nothing more is sent, so its lease stays."""

import asyncio
import threading
from contextlib import contextmanager
from unittest.mock import patch

from fleetform.engine.calls import Calls, CloudError


class Crash:
    def __init__(self):
        self.writes = 0
        self.happened = False


@contextmanager
def crashing(at, when, *, lease=True):
    """Crash `when` ("before" or "after") write number `at`, counting the lease's or not."""
    crash, lock = Crash(), threading.Lock()
    real_write, real_send = Calls.write, Calls._on_thread

    async def write(calls, call, **options):
        loop = asyncio.get_running_loop()

        def die():
            crash.happened = True
            loop.call_soon_threadsafe(lambda: [task.cancel() for task in asyncio.all_tasks(loop)])
            raise asyncio.CancelledError

        def counted():
            with lock:
                if crash.happened:
                    raise asyncio.CancelledError
                crash.writes += 1
                chosen = crash.writes == at
                if chosen and when == "before":
                    die()
            try:
                result = call()
            except CloudError:
                if chosen:  # A refusal changed nothing, so the crash moves on to the next write.
                    with lock:
                        crash.writes = at - 1
                raise
            if chosen:
                die()
            return result

        counts = lease or not options.get("urgent")
        return await real_write(calls, counted if counts else call, **options)

    async def send(calls, call):
        if crash.happened:
            raise asyncio.CancelledError
        return await real_send(calls, call)

    with patch.object(Calls, "write", write), patch.object(Calls, "_on_thread", send):
        yield crash
