"""The one list of what a file names. It feeds the catalog, offline export and the sandbox."""

from collections.abc import Iterator, Mapping

from fleetform.model.reference import Reference
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node

# The sort of a firewall rule's source that is not part of the fleet: a security group or a tag.
SOURCE = "source"
# The sort of a network that the fleet makes. Nothing need be there, but its zone has a subnet.
OWN_NETWORK = "own_network"


def references(fleet: Fleet, nodes: Mapping[str, Node]) -> list[Reference]:
    """Return each reference once, in the order of the nodes."""
    found = dict.fromkeys(each for node in nodes.values() for each in _of_node(fleet, node))
    for balancer in fleet.load_balancers.values():
        found |= dict.fromkeys(balancer.references())
    for network in fleet.networks.values():
        found |= dict.fromkeys(network.references())
    return list(dict.fromkeys(resorted(fleet, each) for each in found if each.name))


def resorted(fleet: Fleet, reference: Reference) -> Reference:
    """Tell the fleet's own networks from those that it expects to find."""
    if reference.sort == "network" and reference.name in fleet.networks:
        return Reference(OWN_NETWORK, reference.name, reference.zone)
    return reference


def _of_node(fleet: Fleet, node: Node) -> Iterator[Reference]:
    yield from node.settings.references()
    for rule in node.settings.allow:
        yield from (Reference(SOURCE, name) for name in rule.names if not fleet.has(name))
