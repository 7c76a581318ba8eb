"""Notices an `allow` that shuts out the fleet's own balancer.

Octavia connects from an address in the node's subnet, which is in no group that a rule could name.
"""

from collections import defaultdict
from collections.abc import Iterator
from ipaddress import ip_network

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.settings import settings_of
from fleetform.engine.observation import View
from fleetform.model.problems import some_of
from fleetform.spec.node import Node
from fleetform.spec.settings.balancer import PerNode, Service


def shut_out(view: View[Catalog]) -> Iterator[str]:
    for name, balancer in view.fleet.load_balancers.items():
        if getattr(balancer, "provider", None) == "ovn":
            continue  # It passes the client's own address on.
        closed: dict[tuple[str, int, tuple[str, ...]], list[str]] = defaultdict(list)
        entries: list[Service | PerNode] = [*balancer.services.values()]
        for entry in entries + list(balancer.per_node.values()):
            needs = {("udp" if entry.protocol == "udp" else "tcp", entry.target_port)}
            if isinstance(entry, Service) and entry.health:
                needs.add(("tcp", entry.health.port or entry.target_port))
            for key in view.fleet.targets(entry.targets):
                if not _has_only_our_rules(node := view.nodes[key]):
                    continue
                subnets = _subnets(view.catalog, node)
                for protocol, port in sorted(needs):
                    if not _lets_in(node, protocol, port, subnets):
                        closed[protocol, port, subnets].append(key)
        for (protocol, port, subnets), keys in closed.items():
            source = subnets[0] if len(subnets) == 1 else "THEIR_SUBNET"
            rule = f"port: {port}{', protocol: udp' * (protocol == 'udp')}, from: {source}"
            yield (
                f"{some_of(list(dict.fromkeys(keys)), 5)}: `allow` shuts out the balancer {name}, "
                f"which connects from their subnet. Add {{{rule}}}."
            )


def _has_only_our_rules(node: Node) -> bool:
    settings = settings_of(node)
    others = (nic.security_groups or nic.port_security is False for nic in settings.nics)
    return bool(settings.allow) and not settings.security_groups and not any(others)


def _subnets(catalog: Catalog, node: Node) -> tuple[str, ...]:
    """Return the CIDRs that the node may be on, as far as the catalog has them."""
    found = []
    for nic in settings_of(node).nics:
        if nic.subnet:
            found.append(catalog.subnets.raw.get(catalog.subnets.by_name(str(nic.subnet)).id))
        elif index := catalog.subnets_of.get(catalog.networks.by_name(nic.network or "").id):
            found += index.raw.values()
    return tuple(subnet["cidr"] for subnet in found if subnet)


def _lets_in(node: Node, protocol: str, port: int, subnets: tuple[str, ...]) -> bool:
    return any(
        not subnets or any(ip_network(cidr, False).overlaps(ip_network(own)) for own in subnets)
        for rule in node.settings.allow
        if rule.protocol in (protocol, "all")
        and (not rule.port or rule.port[0] <= port <= rule.port[1])
        for cidr in rule.cidrs
    )
