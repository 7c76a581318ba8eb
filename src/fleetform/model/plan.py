"""The values that a plan is made of: where it works, what was asked for, and each change."""

from dataclasses import dataclass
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
class Quota:
    name: str
    needed: int
    free: int

    @property
    def short(self) -> bool:
        return self.needed > self.free
