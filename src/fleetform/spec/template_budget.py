"""Counts the work and memory that templates use. No clock is read, so every machine agrees."""

import sys
from collections.abc import Iterable, Iterator, Mapping, MappingView
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from fleetform.spec import limits
from fleetform.spec.settings.base import ValidationError, refuse

# What comes with each free step.
_BYTES_PER_STEP = 40

_WEIGHT_PER_VALUE = 16
_WEIGHT_PER_STEP = 4096
_BYTES_PER_ENTRY = 48
_CONTAINERS = (list, tuple, dict, set, MappingView)


@dataclass
class Budget:
    """What is left for all the renderings of one load, so that no limit multiplies by nodes."""

    steps: float = limits.MAX_TEMPLATE_STEPS
    memory: int = limits.MAX_TEMPLATE_BYTES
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
        )
        steps, memory = meter.steps, meter.memory
        token = METER.set(meter)
        try:
            yield meter
        finally:
            METER.reset(token)
            self.steps = _less(self.steps, steps - meter.steps - free)
            self.memory = _less(self.memory, memory - meter.memory - free * _BYTES_PER_STEP)


def _less(left: Any, used: Any) -> Any:
    return max(left - max(used, 0), 0)


@dataclass
class Meter:
    """What is left for one rendering."""

    names: Iterable[str]
    """The values that the template sees."""
    steps: float
    memory: int
    output: int = 0
    ran_out: bool = False
    _weights: dict[int, tuple[int, Any]] = field(default_factory=dict)

    def step(self, count: float = 1) -> None:
        self.steps -= count
        if self.steps < 0:
            raise self._too_much_work(f"{limits.MAX_TEMPLATE_STEPS:,} loop turns and calls")

    def scan(self, value: Any) -> None:
        """Count a search or a comparison, in which Python may read all of a value."""
        self.step(self.weigh(value) / _WEIGHT_PER_STEP)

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
        return value

    def weigh(self, value: Any) -> int:
        """Return about how long a value is as text. A repeated entry counts each time."""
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
            self._weights[id(value)] = weight, value  # The reference stops its id's reuse.
        return self._weights[id(value)][0]

    def _too_much_work(self, limit: str) -> ValidationError:
        self.ran_out = True
        cause = f"The limit is {limit}, for all nodes together."
        return refuse("The template does too much work", cause, "Shorten its loops.")


METER: ContextVar[Meter] = ContextVar("meter")
