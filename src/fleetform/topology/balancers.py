"""From `load_balancers` to frontends: each port of a balancer, and the nodes behind it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import filterfalse

from fleetform.model.address import Address, is_surge
from fleetform.model.problems import FleetError, Problem
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node
from fleetform.spec.settings.balancer import Health, PerNode, Service

# A port for each (per_node entry, node) of one balancer.
Ports = Mapping[tuple[str, str], int]


@dataclass(frozen=True)
class Frontend:
    """One port of a balancer: a service, or one node's port of a `per_node` entry."""

    balancer: str
    label: str  # The entry's name.
    entry: PerNode | Service
    port: int
    node: str  # Empty for a service.
    targets: tuple[Node, ...]

    @property
    def key(self) -> str:
        return f"{self.balancer}/{self.label}"

    @property
    def path(self) -> tuple[str, ...]:
        """Where the entry is in the file."""
        return "load_balancers", self.balancer, "per_node" if self.node else "services", self.label

    @property
    def health(self) -> Health | None:
        return self.entry.health if isinstance(self.entry, Service) else None

    def address(self, kind: str) -> Address:
        return Address(self.node, kind, self.key)


def frontends(fleet: Fleet, nodes: Mapping[str, Node], name: str, ports: Ports) -> list[Frontend]:
    """Return a balancer's services, then its nodes' own ports."""
    settings, made = fleet.load_balancers[name], []
    for label, service in settings.services.items():
        targets = tuple(nodes[key] for key in fleet.targets(service.targets))
        made.append(Frontend(name, label, service, service.port, "", targets))
    for (label, key), port in ports.items():
        made.append(Frontend(name, label, settings.per_node[label], port, key, (nodes[key],)))
    return made


def assign_ports(fleet: Fleet, balancer: str, held: Ports, foreign: Collection[int]) -> Ports:
    """Return a port for each (per_node entry, node) of a balancer.

    `held` has the ports as read back from the balancer, and `foreign` those of others' listeners.
    A node keeps its port while that is in its entry's range. The port of a node that is leaving
    is free only from the next apply on, so that no client of the old node reaches a new one.
    """
    settings = fleet.load_balancers[balancer]
    fixed = {service.port: f"service {name}" for name, service in settings.services.items()}
    for name, entry in settings.per_node.items():
        fixed |= {port: f"{name} of {node}" for node, port in entry.ports.items()}
    used, ports, problems = {*held.values(), *foreign}, {}, []
    for name, entry in settings.per_node.items():
        at = fleet.locate("load_balancers", balancer, "per_node", name)
        free = (port for port in settings.open_ports(name) if port not in used)
        for node in filterfalse(is_surge, fleet.targets(entry.targets)):
            port = held.get((name, node), 0)
            if node in entry.ports:
                port = entry.ports[node]
            elif port in fixed:
                cause = f"The file gives it to {fixed[port]}, and a node's port never moves."
                fix = f"Choose another port, or pin {node} to a new one under ports."
                problems.append(Problem(f"Port {port} belongs to {node}", cause, fix, at))
            elif not entry.first_port <= port <= entry.last_port and not (port := next(free, 0)):
                cause = f"{entry.first_port} to {entry.last_port} are all taken."
                fix = "Widen the range, or remove nodes in one apply and add in the next."
                problems.append(Problem(f"No port is left for {node}", cause, fix, at))
                break
            ports[name, node] = port
    if problems:
        raise FleetError(*problems)
    return ports
