"""How resources name each other, and what they borrow."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from fleetform.model.problems import Problem


class Address(NamedTuple):
    """The identity of a resource of ours. As a field's value, a reference to that resource."""

    node: str  # Empty for what no one node owns.
    kind: str
    key: str = ""

    @property
    def role(self) -> str:
        return f"{self.kind}/{self.key}" if self.key else self.kind

    def __str__(self) -> str:
        return f"{self.node}/{self.role}" if self.node else self.role


@dataclass(frozen=True)
class Lookup:
    """Something that the fleet uses but does not own, such as an image or a network.

    A name that cannot be resolved has no id. Its problem is raised only by a plan that would
    write it, so a deleted image does not stop the fleet that was built from it.
    """

    id: str
    name: str = field(default="", compare=False)
    problem: Problem | None = field(default=None, compare=False)
    # Set where it stands in for a network of the fleet's own, which may be yet to be made. Its id
    # is then a made-up one that never changes, and `Run.id_of` tells the cloud's.
    own: Address | None = field(default=None, compare=False)

    def matches(self, other: object) -> bool:
        if not isinstance(other, Lookup):
            return False
        return self.id == other.id if self.id else self.name in (other.name, other.id)

    def __str__(self) -> str:
        return self.name or self.id


Ref = Address | Lookup


def referent(value: object) -> Address | None:
    """Return the resource of ours that a value refers to, if it does."""
    if isinstance(value, Lookup):
        return value.own
    return value if isinstance(value, Address) else None


def natural(text: str) -> list[str | int]:
    """Return a sort key that puts app-2 before app-10."""
    parts = re.split(r"([0-9]+)", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def surge_key(group: str, number: int) -> str:
    """Return the key of a roll's temporary node. No name in a file can hold a "+"."""
    return f"{group}+{number}"


def is_surge(node: str) -> bool:
    return "+" in node
