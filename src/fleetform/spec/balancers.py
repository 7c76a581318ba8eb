"""Checks a load balancer against the fleet's nodes."""

from collections.abc import Iterator, Mapping
from itertools import islice

from fleetform.model.problems import Problem, suggest
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node
from fleetform.spec.settings.balancer import Entry, LoadBalancer
from fleetform.spec.settings.base import KeyPath


def balancer_problems(
    balancer: LoadBalancer, fleet: Fleet, nodes: Mapping[str, Node]
) -> Iterator[Problem]:
    yield from balancer.cloud_problems(fleet.targets)
    if balancer.network not in fleet.networks:
        yield from balancer.borrowing_problems()
    for path, entry in balancer.entries():
        yield from _target_problems(entry, path, fleet, nodes)
    for name in balancer.per_node.keys() & balancer.services.keys():
        cause = "It is in both per_node and services."
        yield Problem(f"Repeated entry {name}", cause, "Rename one.", path=("services", name))
    yield from _port_problems(balancer)
    for name in balancer.per_node:
        yield from _range_problems(balancer, name, fleet)


def _target_problems(
    entry: Entry, path: KeyPath, fleet: Fleet, nodes: Mapping[str, Node]
) -> Iterator[Problem]:
    if not entry.targets:
        cause, fix = "The traffic would go nowhere.", "Name a group or a node."
        yield Problem("No targets", cause, fix, path=(*path, "targets"))
    known = fleet.target_names
    for index, target in enumerate(entry.targets):
        if target not in known:
            cause, fix = "Targets are groups and named nodes.", suggest(target, known)
            yield Problem(f"Unknown target {target}", cause, fix, path=(*path, "targets", index))
    for node in (nodes[key] for key in fleet.targets(entry.targets) if key in nodes):
        keys = [nic.key for nic in node.settings.nics]
        if not keys or (entry.nic and entry.nic not in keys):
            cause = f"{node.key} has no NIC with the key {entry.nic}." if keys else "It has none."
            fix = suggest(entry.nic or "", keys) if keys else "Give it nics."
            yield Problem(f"No NIC of {node.key} to forward to", cause, fix, path=(*path, "nic"))
            return


def _port_problems(balancer: LoadBalancer) -> Iterator[Problem]:
    """Services and pins each need a port of their own."""
    claims: list[tuple[int, str, KeyPath]] = [
        (service.port, f"service {name}", ("services", name, "port"))
        for name, service in balancer.services.items()
    ]
    for name, entry in balancer.per_node.items():
        for key, port in entry.ports.items():
            claims.append((port, f"{key} in {name}", ("per_node", name, "ports", key)))
    holders: dict[int, str] = {}
    for port, holder, path in claims:
        if holders.setdefault(port, holder) != holder:
            cause = f"It is also the port of {holders[port]}."
            yield Problem(f"Port {port} is used twice", cause, "Choose another.", path=path)


def _range_problems(balancer: LoadBalancer, name: str, fleet: Fleet) -> Iterator[Problem]:
    entry, path = balancer.per_node[name], ("per_node", name)
    first, last = entry.first_port, entry.last_port
    if last < first:
        cause = f"last_port {last} is below first_port {first}."
        yield Problem(
            "The port range is empty", cause, "Raise last_port.", path=(*path, "last_port")
        )
        return
    earlier = True
    for other_name, other in balancer.per_node.items():
        if other_name == name:
            earlier = False
            continue
        span = f"{other_name} has {other.first_port}-{other.last_port}."
        if earlier and first <= other.last_port and other.first_port <= last:
            cause, fix = f"{name} has {first}-{last}, and {span}", "Move one of them."
            yield Problem("Port ranges overlap", cause, fix, path=(*path, "first_port"))
        for key, port in entry.ports.items():
            if other.first_port <= port <= other.last_port and not first <= port <= last:
                fix = f"Choose another port, or end {other_name} below it with last_port."
                yield Problem(
                    f"Port {port} is in another range", span, fix, path=(*path, "ports", key)
                )
    targets = set(fleet.targets(entry.targets))
    for key in entry.ports.keys() - targets:
        # A pin may outlive a numbered node, as its overrides may.
        group, _, number = key.rpartition("-")
        if not (number.isdigit() and group in entry.targets and group in fleet.groups):
            cause = f"It is not among the targets of {name}."
            yield Problem(
                f"Cannot pin {key}", cause, suggest(key, targets), path=(*path, "ports", key)
            )
    needed = len(targets - entry.ports.keys())
    if (free := len(list(islice(balancer.open_ports(name), needed)))) < needed:
        cause = f"{needed} nodes need a port, and {first}-{last} has {free} free."
        fix = "Widen the range, or move the entry that follows it."
        yield Problem("The port range is exhausted", cause, fix, path=(*path, "first_port"))
