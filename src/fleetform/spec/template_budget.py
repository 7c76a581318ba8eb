"""Counts the work, memory and time that templates use, and stops them at the limits."""

import sys
import time
from collections.abc import Iterable, Iterator, Mapping, MappingView
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from fleetform.spec import limits
from fleetform.spec.settings.base import ValidationError, refuse

# What comes with each free step.
_BYTES_PER_STEP = 40
_SECONDS_PER_STEP = 1e-5

_WEIGHT_PER_VALUE = 16
_BYTES_PER_ENTRY = 48
_CONTAINERS = (list, tuple, dict, set, MappingView)
_CLOCK_INTERVAL = 0.01
_LONGEST_PAUSE = 0.4
"""One pause counts for no more seconds than this: it may be the garbage collector's."""


@dataclass
class Budget:
    """What is left for all the renderings of one load, so that no limit multiplies by nodes."""

    steps: int = limits.MAX_TEMPLATE_STEPS
    memory: int = limits.MAX_TEMPLATE_BYTES
    seconds: float = limits.MAX_TEMPLATE_SECONDS
    results: dict[Any, tuple[str, Any]] = field(default_factory=dict, repr=False)
    """Each rendered text and its inputs, by template and inputs."""
    runaways: dict[Any, ValidationError] = field(default_factory=dict, repr=False)
    """The templates that passed a limit. They are not tried again for the next node."""

    @contextmanager
    def rendering(self, names: Iterable[str] = (), peers: int = 0) -> Iterator["Meter"]:
        """Meter one rendering, and take what it uses beyond its free share from the budget."""
        free = limits.FREE_TEMPLATE_STEPS + limits.FREE_TEMPLATE_STEPS_PER_PEER * peers
        whole = Budget()
        meter = Meter(
            names,
            steps=min(self.steps + free, whole.steps),
            memory=min(self.memory + free * _BYTES_PER_STEP, whole.memory),
            seconds=min(self.seconds + free * _SECONDS_PER_STEP, whole.seconds),
        )
        steps, memory, seconds = meter.steps, meter.memory, meter.seconds
        token = METER.set(meter)
        try:
            yield meter
        finally:
            METER.reset(token)
            self.steps = _less(self.steps, steps - meter.steps - free)
            self.memory = _less(self.memory, memory - meter.memory - free * _BYTES_PER_STEP)
            self.seconds = _less(self.seconds, seconds - meter.seconds - free * _SECONDS_PER_STEP)


def _less(left: Any, used: Any) -> Any:
    return max(left - max(used, 0), 0)


@dataclass
class Meter:
    """What is left for one rendering."""

    names: Iterable[str]
    """The values that the template sees."""
    steps: int
    memory: int
    seconds: float
    output: int = 0
    ran_out: bool = False
    _weights: dict[int, tuple[int, Any]] = field(default_factory=dict)
    _processor: float = field(default_factory=time.thread_time)
    _next_look: float = 0

    def step(self) -> None:
        self.steps -= 1
        if self.steps < 0:
            raise self._too_much_work(f"{limits.MAX_TEMPLATE_STEPS:,} loop turns and calls")
        self.check_clock()

    def check_clock(self) -> None:
        # The wall clock is much cheaper to read, so it says when to read the processor's.
        if (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + min(_CLOCK_INTERVAL, self.seconds)
        before, self._processor = self._processor, time.thread_time()
        self.seconds -= min(self._processor - before, _LONGEST_PAUSE)
        if self.seconds < 0:
            raise self._too_much_work(f"{limits.MAX_TEMPLATE_SECONDS:g} s of processor time")

    def allocate(self, size: int) -> None:
        self.memory -= size
        if self.memory < 0:
            raise self._too_much_work(f"{limits.MAX_TEMPLATE_BYTES // 2**20} MiB of values")

    def check_size(self, size: int, limit: int = limits.MAX_TEMPLATE_OUTPUT) -> None:
        if size > limit:
            self.ran_out = True
            cause = f"The limit is {limit // 1024:,} KiB."
            raise refuse("The template gives too much text", cause, "Shorten it.")

    def admit(self, value: Any, weight: int | None = None) -> Any:
        """Count a value that the template made, and return it.

        `weight` is given for a list made of other lists' entries.
        """
        if isinstance(value, _CONTAINERS):
            if weight is not None:
                self._weights[id(value)] = weight, value
            else:  # Its entries may be new as well.
                self.allocate(_BYTES_PER_ENTRY * len(value))
            self.check_size(self.weigh(value), limits.MAX_TEMPLATE_VALUE)
        else:
            self.check_size(self.weigh(value))
        self.allocate(sys.getsizeof(value))
        self.check_clock()
        return value

    def weigh(self, value: Any) -> int:
        """Return about how long a value is as text. What it holds twice counts twice."""
        if isinstance(value, str | bytes):
            return len(value)
        if isinstance(value, int):
            return value.bit_length() // 3
        if isinstance(value, range):
            return len(value)
        if not isinstance(value, _CONTAINERS):
            return 0
        if id(value) not in self._weights:
            held: Any = [*value, *value.values()] if isinstance(value, Mapping) else value
            weight = _WEIGHT_PER_VALUE * len(held)
            if weight <= limits.MAX_TEMPLATE_VALUE:
                weight += sum(len(each) if type(each) is str else self.weigh(each) for each in held)
            self._weights[id(value)] = weight, value  # Keeping it keeps its id from reuse.
        return self._weights[id(value)][0]

    def _too_much_work(self, limit: str) -> ValidationError:
        self.ran_out = True
        cause = f"The limit is {limit}, for all nodes together."
        return refuse("The template does too much work", cause, "Shorten its loops.")


METER: ContextVar[Meter] = ContextVar("meter")
