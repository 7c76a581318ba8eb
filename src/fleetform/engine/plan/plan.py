"""The plan is a value: what was observed, what would change, and the steps that do it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fleetform.engine.plan.steps import Step
from fleetform.engine.snapshot import Snapshot
from fleetform.model.address import Address
from fleetform.model.plan import Action, Change, Intent, Quota
from fleetform.model.resource import Observed, Resource
from fleetform.spec.settings.layout import Rollout


@dataclass(frozen=True)
class Roll:
    """The order in which a group's nodes go down. Named nodes form the group ""."""

    group: str
    batches: tuple[tuple[str, ...], ...]
    rollouts: Mapping[str, Rollout]  # By node.
    # Nodes without a working server, which must come up before any other goes down.
    absent: tuple[str, ...] = ()
    # The first batch holds the nodes that an earlier run, or a fault, left down.
    first_is_down: bool = False


@dataclass(frozen=True, kw_only=True, repr=False)
class Plan:
    intent: Intent
    snapshot: Snapshot[Any]
    desired: Mapping[Address, Resource]
    changes: tuple[Change, ...]
    rolls: tuple[Roll, ...] = ()
    steps: tuple[Step, ...] = ()  # Each comes after those that it waits for.
    retained: tuple[Observed[Resource], ...] = ()
    quotas: tuple[Quota, ...] = ()
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Plan for {self.fleet}: {len(self.changes)} changes>"

    @property
    def fleet(self) -> str:
        return self.snapshot.fleet.name

    @property
    def found(self) -> Mapping[Address, Observed[Resource]]:
        return self.snapshot.live

    @property
    def is_empty(self) -> bool:
        return not self.changes

    @property
    def is_new(self) -> bool:
        return not self.snapshot.observed

    @property
    def summary(self) -> dict[str, int]:
        counts = dict.fromkeys(map(str, Action), 0)
        for change in self.changes:
            counts[change.action] += 1
        return counts
