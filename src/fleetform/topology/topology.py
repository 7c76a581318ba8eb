"""The fleet as every cloud must build it: nodes, firewall, balancers and placement."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from fleetform.model.address import Address
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node
from fleetform.topology.balancers import Frontend, assign_ports, frontends
from fleetform.topology.firewall import Firewall


@dataclass(frozen=True)
class Topology:
    fleet: Fleet
    nodes: Mapping[str, Node]  # Each in its zone.
    existing: frozenset[str] = frozenset()  # The nodes that have a server.
    # The ports of nodes' own listeners, by the listener's address.
    held_ports: Mapping[Address, int] = field(default_factory=dict)
    # The same for listeners that are missing, where something else remembers the port.
    reserved_ports: Mapping[Address, int] = field(default_factory=dict)
    # The ports of other people's listeners, by balancer.
    foreign_ports: Mapping[str, Collection[int]] = field(default_factory=dict)

    def keeps(self, node: Node, setting: str) -> bool:
        """Whether `ignore_changes` holds a setting of the node as the cloud has it."""
        return setting in node.settings.ignore_changes and node.key in self.existing

    @cached_property
    def firewall(self) -> Firewall:
        frozen = frozenset(key for key, node in self.nodes.items() if self.keeps(node, "allow"))
        return Firewall(self.fleet, self.nodes, frozen)

    def frontends(self, balancer: str) -> list[Frontend]:
        """Return the balancer's ports. A node's own port never moves."""
        foreign = self.foreign_ports.get(balancer, ())
        held = _ports_of(balancer, self.held_ports)
        used = {*held.values(), *foreign}
        for entry, port in _ports_of(balancer, self.reserved_ports).items():
            if entry not in held and port not in used:
                held[entry] = port
                used.add(port)
        ports = assign_ports(self.fleet, balancer, held, foreign)
        return frontends(self.fleet, self.nodes, balancer, ports)

    def placement(self, node: Node) -> Address | None:
        """Return the server group that the file puts a node in."""
        if not (wanted := node.settings.server_group):
            return None
        if wanted.per == "group" and node.group:
            return Address("", "server_group", node.group)
        return Address(node.key, "server_group")


def _ports_of(balancer: str, ports: Mapping[Address, int]) -> dict[tuple[str, str], int]:
    prefix = f"{balancer}/"
    return {
        (address.key.removeprefix(prefix), address.node): port
        for address, port in ports.items()
        if address.key.startswith(prefix)
    }
