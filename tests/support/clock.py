"""A clock for the lease that moves only when a test says so."""

import asyncio
import time

from fleetform.engine.calls import Clock


class ManualClock(Clock):
    def __init__(self):
        self.time = time.time()
        self.sleeps = 0  # The lease sleeps once before each renewal.

    def now(self):
        return self.time

    async def sleep(self, seconds):
        until = self.time + seconds
        self.sleeps += 1
        while self.time < until:
            await asyncio.sleep(0.005)
