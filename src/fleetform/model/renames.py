"""What `was:` says: which address each resource from before a rename has now."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

from fleetform.model.address import Address
from fleetform.model.marks import Mark

# The note, on a mark as it is read, that the cloud still has it under this earlier address.
WAS = "was"

# The kinds whose key starts with the name of something in the file, by the sort of that thing.
_SORTS = {
    **dict.fromkeys(("volume", "snapshot"), "volume"),
    **dict.fromkeys(("port", "nic"), "nic"),
    **dict.fromkeys(("server_group", "security_group", "roll"), "group"),
    **dict.fromkeys(("load_balancer", "floating_ip", "listener", "pool", "member"), "balancer"),
    **dict.fromkeys(("health_check", "backend", "proxy", "endpoint_group"), "balancer"),
}
# A security group's key may also be PURPOSE/NAME@NETWORK.
_KEY = re.compile(r"((?:allow|members|balancer)/(?=[^/]*@))?([^/@]*)(.*)", re.DOTALL)


@dataclass(frozen=True)
class Renames:
    """Each map leads from the earlier name to today's."""

    groups: Mapping[str, str] = field(default_factory=dict)
    nodes: Mapping[str, str] = field(default_factory=dict)
    balancers: Mapping[str, str] = field(default_factory=dict)
    # By today's name of the node, and "volume" or "nic".
    parts: Mapping[tuple[str, str], Mapping[str, str]] = field(default_factory=dict)
    # Nodes that the file has, and so keep their names although they look like a renamed group's.
    staying: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.groups or self.nodes or self.balancers or self.parts)

    def node(self, name: str) -> str:
        """A group takes along all of its numbered nodes, also those that left only a volume."""
        if name in self.nodes or name in self.staying:
            return self.nodes.get(name, name)
        group, _, number = name.rpartition("-")
        return (
            f"{self.groups[group]}-{number}" if group in self.groups and number.isdigit() else name
        )

    def address(self, old: Address) -> Address:
        node = self.node(old.node)
        return Address(node, old.kind, self._key(old, node))

    def mark(self, mark: Mark, *, is_fixed: bool) -> Mark:
        """Return a mark as it is read. One that can be rewritten is noted as out of date."""
        address, notes = self.address(mark.address), dict(mark.notes)
        kind, _, key = notes.get("server_group", "").partition("/")
        if kind == "server_group":
            notes[kind] = self.address(Address("", kind, key)).role
        if address != mark.address and not is_fixed:
            notes[WAS] = str(mark.address)
        return replace(mark, address=address, notes=notes)

    def earlier(self, value: Any) -> Iterator[Any]:
        """Yield what a field's value may have been, for comparing with a digest in a mark.

        Lines from an older rename may still be in the file, so each sort is undone or left.
        """
        for undoing in self._undoings:
            yield undoing._undone(value)

    def _key(self, old: Address, node: str) -> str:
        sort, names = _SORTS.get(old.kind), dict[str, str]()
        if sort == "nic":
            return self.parts.get((node, sort), {}).get(old.key, old.key)
        purpose, name, rest = split_key(old)
        if sort == "volume":
            names |= self.parts.get((node, sort), {})
        elif sort == "balancer" or purpose == "balancer/":
            names |= self.balancers
        elif sort == "group" and not old.node:
            # Firewall rules may also name a node.
            names[name] = self.groups.get(name) or self.node(name)
        return f"{purpose}{names.get(name, name)}{rest}"

    @cached_property
    def _undoings(self) -> list["Renames"]:
        back: dict[str, dict[str, Any]] = {
            "nodes": {"groups": _inverse(self.groups), "nodes": _inverse(self.nodes)},
            "balancers": {"balancers": _inverse(self.balancers)},
            "parts": {"parts": {place: _inverse(each) for place, each in self.parts.items()}},
        }
        used = [each for each in back.values() if any(each.values())]
        subsets = (each for size in range(len(used)) for each in combinations(used, size + 1))
        return [Renames(**{k: v for each in subset for k, v in each.items()}) for subset in subsets]

    def _undone(self, value: Any) -> Any:
        if isinstance(value, Address):
            return Address(self.node(value.node), value.kind, self._key(value, value.node))
        if isinstance(value, frozenset):
            return frozenset(map(self._undone, value))
        return tuple(map(self._undone, value)) if isinstance(value, tuple) else value


def split_key(address: Address) -> tuple[str, str, str]:
    """Return the name from the file that is in a key, between what comes before and after it."""
    match = _KEY.fullmatch(address.key)
    assert match
    if match[1] and address.kind != "security_group":
        name, _, rest = address.key.partition("/")
        return "", name, f"/{rest}"
    return match[1] or "", match[2], match[3]


def _inverse(names: Mapping[str, str]) -> dict[str, str]:
    return {new: old for old, new in names.items()}
