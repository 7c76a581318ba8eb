"""Who owns a node's `allow` rules, and which nodes other rules name as their source."""

from collections.abc import Mapping

from fleetform.model.address import Address
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node


def rules_address(fleet: Fleet, node: Node, kind: str) -> Address:
    """A group shares one set of rules; a named node, or one that overrides them, has its own."""
    if node.group is not None:
        overrides = fleet.source.get("groups").get(node.group).get("nodes")
        if not any("allow" in overrides.get(str(key)).map for key in (node.key, node.number)):
            return Address("", kind, node.group)
    return Address(node.key, kind)


def named_sources(fleet: Fleet, nodes: Mapping[str, Node]) -> frozenset[str]:
    """Return the groups and named nodes that some rule lets in."""
    rules = {id(rule): rule for node in nodes.values() for rule in node.settings.allow}
    names = {name for rule in rules.values() for name in rule.names}
    return frozenset(names & fleet.target_names) | idle_sources(fleet)


def idle_sources(fleet: Fleet) -> frozenset[str]:
    """Return the sources of empty groups' rules.

    They stay marked as sources, or such a group's first and last node would change them.
    """
    groups, defaults = fleet.source.get("groups"), fleet.source.get("defaults")
    layers = [groups.get(name) for name, group in fleet.groups.items() if not group.count]
    return fleet.target_names & {
        source.text
        for layer in layers
        for rule in (layer if "allow" in layer.map else defaults).get("allow").items
        for source in rule.get("from").items
    }
