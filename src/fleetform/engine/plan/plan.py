"""The plan is a value: what was observed, what would change, and the steps that do it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fleetform.engine.observation import Observation
from fleetform.engine.plan.steps import Step
from fleetform.model.address import Address
from fleetform.model.effects import NONE, Effect
from fleetform.model.plan import Action, Change, Intent, Quota
from fleetform.model.resource import Observed, Resource
from fleetform.spec.settings.layout import Rollout


@dataclass(frozen=True)
class Roll:
    """The order in which a group's nodes go down. Named nodes form the group ""."""

    group: str
    batches: tuple[tuple[str, ...], ...]
    rollouts: Mapping[str, Rollout]  # For each node of the group, those that leave included.
    size: int = 1  # How many nodes may be down at once.
    # Batches of nodes that are deleted or powered off. They never overlap the other batches.
    removals: tuple[tuple[str, ...], ...] = ()
    # Nodes that must come up, or be checked again, before any other goes down.
    absent: tuple[str, ...] = ()
    # Those of them that stand in for other nodes, once they pass their pools' health checks.
    stand_ins: frozenset[str] = frozenset()
    # Nodes of later batches that lack a disk, NIC or address. They get it before any goes down.
    lacking: tuple[str, ...] = ()
    # The first batch holds the nodes that an earlier run, or a fault, left down.
    first_is_down: bool = False
    # A record stands for the whole group until all of `absent` have passed their checks.
    records_absent: bool = False
    follows: tuple[str, ...] = ()  # Groups.


@dataclass(frozen=True, kw_only=True, repr=False)
class Plan:
    intent: Intent
    seen: Observation[Any]
    desired: Mapping[Address, Resource]
    changes: tuple[Change, ...]
    rolls: tuple[Roll, ...] = ()
    steps: tuple[Step, ...] = ()  # Each comes after those that it waits for.
    removals_first: bool = False  # A roll's removals come before its batches.
    left_out: tuple[Change, ...] = ()  # By --target or --limit.
    retained: tuple[Observed[Resource], ...] = ()
    quotas: tuple[Quota, ...] = ()
    notes: tuple[str, ...] = ()

    @cached_property
    def created(self) -> frozenset[Address]:
        return frozenset(c.address for c in self.changes if c.action is Action.CREATE)

    @cached_property
    def members(self) -> Mapping[str, tuple[Address, ...]]:
        """The places in pools that each node is to have. A node with none is not listed."""
        members: dict[str, tuple[Address, ...]] = {}
        for address, resource in self.desired.items():
            if resource.serves:
                members[address.node] = (*members.get(address.node, ()), address)
        return members

    def __repr__(self) -> str:
        return f"<Plan for {self.fleet}: {len(self.changes)} changes>"

    @property
    def fleet(self) -> str:
        return self.seen.fleet.name

    @property
    def live(self) -> Mapping[Address, Observed[Resource]]:
        return self.seen.live

    @property
    def is_empty(self) -> bool:
        return not self.changes

    @property
    def effect(self) -> Effect:
        return max((change.effect for change in self.changes), default=NONE)

    @property
    def is_new(self) -> bool:
        return not self.seen.observed

    @property
    def summary(self) -> dict[str, int]:
        counts = dict.fromkeys(map(str, Action), 0)
        for change in self.changes:
            counts[change.action] += 1
        return counts
