"""Hard days that a project can have. Tests set them one by one, and variants by name."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(kw_only=True, slots=True)
class Conditions:
    """A change takes effect on the next request. Times are in seconds."""

    # How long a new endpoint is unhealthy, and a detached one drains.
    health_time: float = 0.0
    drain_time: float = 0.0
    # How much longer a snapshot takes to upload.
    upload_time: float = 0.0
    # How often each instance is refused for lack of capacity before it runs.
    capacity_refusals: int = 0
    # Machine types for which there is never room.
    exhausted: set[str] = field(default_factory=set)
    # How long the rate quota stays empty after the project's first instance is asked for.
    throttle_time: float = 0.0
    # The names of networks that have lost their default route.
    unrouted: set[str] = field(default_factory=set)
    # All that a client which has signed in may do. None is everything.
    permissions: frozenset[str] | None = None
    _launches: Counter[str] = field(default_factory=Counter)

    def refuses(self, instance: str) -> bool:
        """Count one launch or start of an instance, and say whether capacity is short for it."""
        self._launches[instance] += 1
        return self._launches[instance] % (self.capacity_refusals + 1) != 0
