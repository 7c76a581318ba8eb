"""The one list of what a file names. It feeds the catalog, offline export and the sandbox."""

from collections.abc import Iterator, Mapping

from fleetform.model.reference import Reference
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node

# The sort of a firewall rule's source that is not part of the fleet: a security group or a tag.
SOURCE = "source"


def references(fleet: Fleet, nodes: Mapping[str, Node]) -> list[Reference]:
    """Return each reference once, in the order of the nodes."""
    found = dict.fromkeys(each for node in nodes.values() for each in _of_node(fleet, node))
    for balancer in fleet.load_balancers.values():
        found |= dict.fromkeys(balancer.references())
    return [reference for reference in found if reference.name]


def _of_node(fleet: Fleet, node: Node) -> Iterator[Reference]:
    yield from node.settings.references()
    for rule in node.settings.allow:
        yield from (Reference(SOURCE, name) for name in rule.names if not fleet.has(name))
