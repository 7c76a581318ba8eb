"""From `allow` to sets of firewall rules, the nodes that carry them and the sources they name."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from fleetform.model.address import Address
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node

T = TypeVar("T")


@dataclass(frozen=True)
class RuleSet:
    """The `allow` of a whole group, or of one node that is named or overrides its group's."""

    group: str  # Empty if it is one node's own.
    # A node that carries it, which has the rules and knows where they were typed.
    node: Node

    def address(self, kind: str) -> Address:
        return Address("", kind, self.group) if self.group else Address(self.node.key, kind)


@dataclass(frozen=True)
class Firewall:
    fleet: Fleet
    nodes: Mapping[str, Node]
    # Nodes that exist and have `ignore_changes: [allow]`. Each keeps the rules that it has now,
    # and the rest of its group follows the file.
    frozen: frozenset[str]

    @cached_property
    def rule_sets(self) -> dict[str, RuleSet]:
        """By node, the rules of each node that has some and follows the file."""
        shared: dict[str, RuleSet] = {}
        sets = {}
        for key, node in self.nodes.items():
            if key in self.frozen or not node.settings.allow:
                continue
            if node.group is None or "allow" in node.overrides:
                sets[key] = RuleSet("", node)
            else:
                sets[key] = shared.setdefault(node.group, RuleSet(node.group, node))
        return sets

    @cached_property
    def sources(self) -> frozenset[str]:
        """The groups and nodes of the fleet that some rule in `rule_sets` lets in.

        The sources of an empty group's rules count too, or its first and last node would
        change them.
        """
        carriers = {each.node.key: each.node for each in self.rule_sets.values()}.values()
        names = {name for node in carriers for rule in node.settings.allow for name in rule.names}
        idle = self.fleet.idle_sources & self.fleet.target_names
        return frozenset(filter(self.fleet.has, names)) | idle


def must_leave(
    carried: Address, has: Collection[T], wanted: Mapping[Address, Collection[T]]
) -> bool:
    """Whether a frozen node needs its own copy of the rules that it `has` from a shared set.

    It does once the set is to change for the others. `wanted` has the rules of each set that some
    node follows. The node moves to its copy before the shared set changes.
    """
    return carried in wanted and set(wanted[carried]) != set(has)
