"""Balancer ports that never move."""

from collections.abc import Mapping

from fleetform.engine.cloud import Cloud
from fleetform.model.address import Address
from fleetform.model.problems import FleetError, Problem
from fleetform.spec.fleet import Fleet


def node_ports(cloud: Cloud, node: str) -> dict[str, int]:
    """Return the `lb_ports` output, where a node's own listeners have the key BALANCER/ENTRY."""
    balancers = cloud.fleet.load_balancers.items()
    keys = (f"{name}/{label}" for name, balancer in balancers for label in balancer.per_node)
    listeners = {key: cloud.live.get(Address(node, "listener", key)) for key in keys}
    return {key: found.resource.port for key, found in listeners.items() if found}


def assign_ports(
    fleet: Fleet,
    balancer: str,
    held: Mapping[tuple[str, str], int],
    foreign: frozenset[int] = frozenset(),
) -> dict[tuple[str, str], int]:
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
        for node in fleet.targets(entry.targets):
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
