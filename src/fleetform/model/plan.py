"""The plan is a value: what was seen, and what would change."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.resource import FieldRule, Observed, Protectable, Resource, State

LEASE = "lease"
ROLL = "roll"


@dataclass(frozen=True)
class Target:
    """Where a run works."""

    cloud: str
    account: str
    project: str
    region: str
    sandbox: bool = False


@dataclass(frozen=True)
class Record:
    """A mark on an otherwise empty cloud object: a lease, or a node in mid-roll."""

    id: str
    mark: Mark


@dataclass(frozen=True)
class Observation:
    """Everything in the cloud that bears the fleet's name, whatever its id."""

    target: Target
    found: list[Observed[Resource]] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    # A claim (see Resource.claims) -> the foreign resource that holds it, in words.
    taken: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def recorded(self, kind: str) -> list[Record]:
        return [record for record in self.records if record.mark.address.kind == kind]


@dataclass(frozen=True)
class Intent:
    """What the user asks for, beyond the file."""

    destroy: bool = False
    delete_data: bool = False
    replace: frozenset[str] = frozenset()


class Action(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    REPLACE = "replace"
    DELETE = "delete"


@dataclass(frozen=True)
class Diff:
    """One field's change. For a shared field, `new` includes what others added."""

    name: str
    rule: FieldRule
    old: Any
    new: Any


@dataclass(frozen=True, kw_only=True)
class Change:
    action: Action
    address: Address
    reason: str
    desired: Resource | None = None
    found: Observed[Resource] | None = None
    diffs: tuple[Diff, ...] = ()

    @property
    def removes(self) -> bool:
        return self.action in (Action.REPLACE, Action.DELETE)

    @property
    def destroys(self) -> bool:
        """Whether a server or disk that has been in use is lost."""
        found = self.found
        return (
            self.removes
            and found is not None
            and isinstance(found.resource, Protectable)
            and not found.unused
            and found.state is not State.GOING
        )

    @property
    def disrupts(self) -> bool:
        return any(diff.rule.disrupts for diff in self.diffs)


@dataclass(frozen=True)
class Roll:
    """The order in which a group's nodes go down. Named nodes form the group ""."""

    group: str
    batches: tuple[tuple[str, ...], ...]
    # Nodes without a working server, which must come up before any other goes down.
    absent: tuple[str, ...] = ()
    # The first batch holds the nodes that an earlier run, or a fault, left down.
    first_is_down: bool = False


@dataclass(frozen=True)
class Quota:
    name: str
    needed: int
    free: int

    @property
    def short(self) -> bool:
        return self.needed > self.free


@dataclass(frozen=True, kw_only=True)
class Plan:
    fleet: str
    intent: Intent
    observation: Observation
    desired: Mapping[Address, Resource]
    # The one resource that stands for each address, duplicates aside.
    found: Mapping[Address, Observed[Resource]]
    changes: tuple[Change, ...]
    rolls: tuple[Roll, ...] = ()
    retained: tuple[Observed[Resource], ...] = ()
    quotas: tuple[Quota, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not self.changes

    @property
    def is_new(self) -> bool:
        return not self.observation.found

    @property
    def summary(self) -> dict[str, int]:
        counts = dict.fromkeys(map(str, Action), 0)
        for change in self.changes:
            counts[change.action] += 1
        return counts
