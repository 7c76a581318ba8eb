"""What `init --from-cloud` learns of a project. Each cloud's module `survey` does the looking."""

from dataclasses import dataclass, field
from typing import Any

# The name of the fleet's own network.
OWN_NETWORK = "cluster"


@dataclass(frozen=True)
class Wishes:
    own_network: bool = False  # Even if the project has one that would do.
    region: str | None = None
    zone: str | None = None


@dataclass(frozen=True, kw_only=True)
class Survey:
    """Values for a fleet file that applies as it is, in the file's own spelling."""

    head: dict[str, Any] = field(default_factory=dict)
    network: dict[str, Any] | None  # Settings for an own network, if the fleet needs it.
    defaults: dict[str, Any]
    floating_ip: Any  # None if the cloud has none to give.
    notes: tuple[str, ...] = ()
