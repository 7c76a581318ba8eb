"""Checks a load balancer against the fleet's nodes and its cloud."""

from collections.abc import Iterator, Mapping
from itertools import islice

from fleetform.model.problems import suggest
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node
from fleetform.spec.settings.balancer import Entry, LoadBalancer
from fleetform.spec.settings.base import Fault, KeyPath

_AWS_LISTENERS = 50
_AWS_IDLE_TIMEOUTS = range(60, 6001)
_PROTOCOLS = {"openstack": ("tcp", "udp", "http"), "aws": ("tcp", "udp"), "gcp": ("tcp",)}


def balancer_faults(
    balancer: LoadBalancer, fleet: Fleet, nodes: Mapping[str, Node]
) -> Iterator[Fault]:
    yield from _cloud_faults(balancer, fleet)
    for path, entry in _entries(balancer):
        yield from _target_faults(entry, path, fleet, nodes)
    for name in balancer.per_node.keys() & balancer.services.keys():
        cause = "It is in both per_node and services."
        yield Fault(f"Repeated entry {name}", cause, "Rename one.", ("services", name))
    yield from _port_faults(balancer)
    for name in balancer.per_node:
        yield from _range_faults(balancer, name, fleet)


def _entries(balancer: LoadBalancer) -> Iterator[tuple[KeyPath, Entry]]:
    yield from ((("per_node", name), entry) for name, entry in balancer.per_node.items())
    yield from ((("services", name), entry) for name, entry in balancer.services.items())


def _cloud_faults(balancer: LoadBalancer, fleet: Fleet) -> Iterator[Fault]:
    cloud, floating = fleet.cloud, balancer.floating_ip
    if not balancer.network and not balancer.subnet and cloud == "openstack":
        yield Fault("The balancer is on no network", "It names neither.", "Add network or subnet.")
    if len(balancer.subnets) > 1 and cloud != "aws":
        cause = "Only on AWS is a balancer in several."
        yield Fault("Too many subnets", cause, "Name one.", ("subnets",))
    if floating and cloud == "openstack" and not floating.network and not floating.address:
        cause = "OpenStack takes floating IPs from an external network."
        fix = "Write floating_ip: NETWORK."
        yield Fault("floating_ip needs a network", cause, fix, ("floating_ip",))
    if floating and cloud != "openstack" and floating.network:
        cause = "Only OpenStack takes addresses from a named network."
        yield Fault("Invalid floating_ip", cause, "Write floating_ip: true.", ("floating_ip",))
    if cloud == "gcp" and not floating:
        cause = "On Google Cloud, fleetform makes public balancers only."
        yield Fault("The balancer needs floating_ip", cause, "Add floating_ip: true.")
    if cloud == "gcp" and (balancer.allow or any(entry.allow for _, entry in _entries(balancer))):
        cause = "Google's proxies take every connection, and hide its source from firewalls."
        fix = "Remove allow, and attach a Cloud Armor policy to the backend services."
        yield Fault("A balancer takes no allow on Google Cloud", cause, fix, ("allow",))
    for path, entry in _entries(balancer):
        if (protocol := getattr(entry, "protocol", "")) not in _PROTOCOLS[cloud]:
            cause = f"On {cloud}, a balancer forwards {' or '.join(_PROTOCOLS[cloud])}."
            yield Fault(f"Cannot forward {protocol}", cause, "Use tcp.", (*path, "protocol"))
    if cloud == "aws":
        yield from _aws_faults(balancer, fleet)


def _aws_faults(balancer: LoadBalancer, fleet: Fleet) -> Iterator[Fault]:
    if not balancer.subnets:
        cause = "On AWS a balancer is in a subnet of each zone that it serves."
        yield Fault("The balancer has no subnet", cause, "Add subnet.")
    for path, entry in _entries(balancer):
        fits = round(entry.idle_timeout or 0) in _AWS_IDLE_TIMEOUTS
        if entry.idle_timeout and not (fits and getattr(entry, "protocol", "") == "tcp"):
            cause, fix = "AWS takes 60s to 100m, and for tcp only.", "Change or remove it."
            yield Fault("Invalid idle_timeout", cause, fix, (*path, "idle_timeout"))
    listeners = len(balancer.services)
    listeners += sum(len(fleet.targets(entry.targets)) for entry in balancer.per_node.values())
    if listeners > _AWS_LISTENERS:
        yield Fault(
            "Too many listeners",
            f"The balancer needs {listeners}, one for each service and each per_node target. "
            f"AWS allows {_AWS_LISTENERS}.",
            f"Split it into {-(-listeners // _AWS_LISTENERS)} balancers, each with some of the "
            f"groups as targets. Split a group of more than {_AWS_LISTENERS} first.",
        )


def _target_faults(
    entry: Entry, path: KeyPath, fleet: Fleet, nodes: Mapping[str, Node]
) -> Iterator[Fault]:
    if not entry.targets:
        cause, fix = "The traffic would go nowhere.", "Name a group or a node."
        yield Fault("No targets", cause, fix, (*path, "targets"))
    known = fleet.target_names
    for index, target in enumerate(entry.targets):
        if target not in known:
            cause, fix = "Targets are groups and named nodes.", suggest(target, known)
            yield Fault(f"Unknown target {target}", cause, fix, (*path, "targets", index))
    for node in (nodes[key] for key in fleet.targets(entry.targets) if key in nodes):
        keys = [nic.key for nic in node.settings.nics]
        if not keys or (entry.nic and entry.nic not in keys):
            cause = f"{node.key} has no NIC with the key {entry.nic}." if keys else "It has none."
            fix = suggest(entry.nic or "", keys) if keys else "Give it nics."
            yield Fault(f"No NIC of {node.key} to forward to", cause, fix, (*path, "nic"))
            return


def _port_faults(balancer: LoadBalancer) -> Iterator[Fault]:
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
            yield Fault(f"Port {port} is used twice", cause, "Choose another.", path)


def _range_faults(balancer: LoadBalancer, name: str, fleet: Fleet) -> Iterator[Fault]:
    entry, path = balancer.per_node[name], ("per_node", name)
    first, last = entry.first_port, entry.last_port
    if last < first:
        cause = f"last_port {last} is below first_port {first}."
        yield Fault("The port range is empty", cause, "Raise last_port.", (*path, "last_port"))
        return
    earlier = True
    for other_name, other in balancer.per_node.items():
        if other_name == name:
            earlier = False
            continue
        span = f"{other_name} has {other.first_port}-{other.last_port}."
        if earlier and first <= other.last_port and other.first_port <= last:
            cause, fix = f"{name} has {first}-{last}, and {span}", "Move one of them."
            yield Fault("Port ranges overlap", cause, fix, (*path, "first_port"))
        for key, port in entry.ports.items():
            if other.first_port <= port <= other.last_port and not first <= port <= last:
                fix = f"Choose another port, or end {other_name} below it with last_port."
                yield Fault(f"Port {port} is in another range", span, fix, (*path, "ports", key))
    targets = set(fleet.targets(entry.targets))
    for key in entry.ports.keys() - targets:
        # A pin may outlive a numbered node, as its overrides may.
        group, _, number = key.rpartition("-")
        if not (number.isdigit() and group in entry.targets and group in fleet.groups):
            cause = f"It is not among the targets of {name}."
            yield Fault(f"Cannot pin {key}", cause, suggest(key, targets), (*path, "ports", key))
    needed = len(targets - entry.ports.keys())
    if (free := len(list(islice(balancer.open_ports(name), needed)))) < needed:
        cause = f"{needed} nodes need a port, and {first}-{last} has {free} free."
        fix = "Widen the range, or move the entry that follows it."
        yield Fault("The port range is exhausted", cause, fix, (*path, "first_port"))
