"""Google Cloud's networks and firewall rules."""

import ipaddress
from collections import defaultdict
from collections.abc import Iterator, Mapping

from fleetform.spec.tree import Item
from fleetform.terraform.convert.links import Resource, is_false, is_set, is_true, listed, literal
from fleetform.terraform.convert.resources import own_networks, rules
from fleetform.terraform.convert.resources.graph import Graph
from fleetform.terraform.convert.resources.server import Nic, Rule, Server, Settings

_NETWORK = "google_compute_network"
_SUBNET = "google_compute_subnetwork"
_FIREWALL = "google_compute_firewall"
_AUTOMATIC_RANGE = "10.128.0.0/9"
_DEFAULT_PRIORITY = 1000

Network = Resource | str
"""A network of the configuration, or the name of another. An unknown one has no name."""


def connect(servers: list[Server], graph: Graph) -> Settings:
    users: dict[Network, dict[Nic, Server]] = defaultdict(dict)
    for server in servers:
        for nic in server.nics:
            users[_network_of(nic, graph)][nic] = server
    firewalls: dict[Network, list[Resource]] = defaultdict(list)
    for firewall in (*graph.of(_FIREWALL), *graph.uncounted(_FIREWALL)):
        firewalls[_network(firewall.peek("network"), graph)].append(firewall)
    networks: Settings = {}
    for network, nics in users.items():
        inside = list(dict.fromkeys(nics.values()))
        reason = _firewall_obstacle([*firewalls[network], *firewalls[""]], inside)
        own = network if isinstance(network, Resource) else None
        if own and (why := reason or _obstacle(own, nics, graph)):
            graph.keep(own, why)
        if own and own not in graph.kept:
            own_networks.add(networks, own, _own(own, nics, graph), list(nics))
        else:
            _name(nics, own, graph)
        is_own = bool(own) and own not in graph.kept
        for firewall in firewalls[network] if network and not reason else ():
            _carry_firewall(firewall, inside, is_own, graph)
    return networks


def _network(reference: Item, graph: Graph) -> Network:
    found = graph.find(reference, _NETWORK)
    return found or literal(graph.name_of(reference)).rpartition("/")[2]


def _network_of(nic: Nic, graph: Graph) -> Network:
    subnet = graph.find(nic.subnet, _SUBNET)
    return _network(subnet.peek("network") if subnet else nic.network, graph)


def _name(nics: Mapping[Nic, Server], network: Resource | None, graph: Graph) -> None:
    for nic in nics:
        if network and (subnet := graph.find(nic.subnet, _SUBNET)):
            graph.keep(subnet, f"So does {network.title}. {graph.kept[network]}")
            nic.settings["subnet"] = graph.name_of(subnet.link())
        else:
            nic.settings["network"] = graph.name_of(network.link() if network else nic.network)
            nic.settings["subnet"] = graph.name_of(nic.subnet)


def _subnets(nics: Mapping[Nic, Server], graph: Graph) -> dict[Resource | None, str]:
    """Return the region of each subnet that servers are in."""
    zones = {nic: server.settings.get("zone") for nic, server in nics.items()}
    return {
        graph.find(nic.subnet, _SUBNET): literal(zone).rpartition("-")[0] if zone else ""
        for nic, zone in zones.items()
    }


def _range(subnets: Mapping[Resource | None, str]) -> str:
    """Return the smallest range that holds the subnets, if a network may have it."""
    ranges = [rules.cidr(each.peek("ip_cidr_range")) if each else "" for each in subnets]
    if not all("." in each for each in ranges):
        return ""
    first, *others = map(ipaddress.IPv4Network, ranges)
    while not all(other.subnet_of(first) for other in others):
        first = first.supernet()
    return str(first) if first.prefixlen >= 8 else ""


def _is_automatic(network: Resource, subnets: Mapping[Resource | None, str]) -> bool:
    return list(subnets) == [None] and not is_false(network.peek("auto_create_subnetworks"))


def _obstacle(network: Resource, nics: Mapping[Nic, Server], graph: Graph) -> str:
    """Return why the fleet cannot make this network itself, or nothing."""
    subnets = _subnets(nics, graph)
    if is_true(network.peek("delete_default_routes_on_create")):
        return "It has no default route, and a fleet's own network has one."
    if _is_automatic(network, subnets):
        is_fixed = any(is_set(nic.settings["ip"]) for nic in nics)
        return "Its fixed addresses rest on Google's own ranges." * is_fixed
    if not (_range(subnets) and all(subnets.values())):
        return "convert cannot work out one range that holds its subnets, or their regions."
    if len(set(subnets.values())) < len(subnets):
        return "It has several subnets in one region, and a fleet's own network has one."
    return ""


def _own(network: Resource, nics: Mapping[Nic, Server], graph: Graph) -> Settings:
    graph.carry(network).take("auto_create_subnetworks", "delete_default_routes_on_create")
    network.take_if(routing_mode="REGIONAL")
    subnets = _subnets(nics, graph)
    settings: Settings = {"cidr": _range(subnets) or _AUTOMATIC_RANGE}
    settings |= own_networks.mtu(network, "gcp")
    for router in graph.pointing_at(network, "google_compute_router", "network"):
        for nat in graph.pointing_at(router, "google_compute_router_nat", "router"):
            # A fleet's NAT serves every subnet, so a narrower one is not carried.
            key = "source_subnetwork_ip_ranges_to_nat"
            served = {graph.find(each.peek("name"), _SUBNET) for each in nat.blocks("subnetwork")}
            if nat.peek(key).text == "ALL_SUBNETWORKS_ALL_IP_RANGES" or served >= subnets.keys():
                graph.carry(router).take("network")
                graph.carry(nat).take("router", "subnetwork", key)
                nat.take_if(nat_ip_allocate_option="AUTO_ONLY")
                settings["gateway"] = True
    for subnet, region in subnets.items():
        if subnet:
            graph.carry(subnet).take("network")
            subnet.take_if(private_ip_google_access="false", stack_type="IPV4_ONLY")
            settings.setdefault("subnets", {})[region] = rules.cidr(subnet.take("ip_cidr_range"))
    return settings


def _firewall_obstacle(firewalls: list[Resource], servers: list[Server]) -> str:
    """Return why a network's rules must all stay as they are, or nothing."""
    if any(is_set(each.peek("deny")) or not each.is_counted for each in firewalls):
        return "Its firewall denies traffic or cannot be worked out, and allow only lets in."
    if firewalls and any(server.nics[1:] for server in servers):
        return "A server of it has several NICs, and allow covers all."
    return ""


def _tags(server: Server) -> set[str]:
    return {literal(tag) for tag in server.settings["tags"]} - {""}


def _carry_firewall(firewall: Resource, servers: list[Server], is_own: bool, graph: Graph) -> None:
    """Give the rule to its targets, unless it cannot be read for certain."""
    targets = listed(firewall.peek("target_tags"))
    priority = literal(firewall.peek("priority")) if is_set(firewall.peek("priority")) else "0"
    # On another's network, a rule that yields may be meant to yield to one that denies.
    may_yield = not (is_own or (priority.isdecimal() and int(priority[:9]) <= _DEFAULT_PRIORITY))
    switches = (firewall.peek("direction"), firewall.peek("disabled"), *targets)
    narrowed = firewall.peek("target_service_accounts", "destination_ranges")
    is_egress = firewall.peek("direction").text == "EGRESS"
    if any(each.origin for each in switches) or may_yield or is_true(firewall.peek("disabled")):
        return
    if is_egress:  # With nothing denied, all may go out anyway.
        graph.carry(firewall).take(*firewall.item.map)
        return
    wanted = set(map(literal, targets))
    reached = [server for server in servers if not wanted or wanted & _tags(server)]
    if is_set(narrowed) or not reached:
        return
    graph.carry(firewall).take("network", "direction", "disabled", "priority", "target_tags")
    found = list(_rules(firewall, servers, is_own, graph))
    for server in reached:
        server.rules += found
        if found and not is_own:  # The network's other rules reach these servers too.
            server.settings["deny_others"] = False


def _rules(firewall: Resource, servers: list[Server], is_own: bool, graph: Graph) -> Iterator[Rule]:
    sources: list[list[str] | list[Server]] = [
        [cidr] if (cidr := rules.cidr(each)) else []
        for each in listed(firewall.take("source_ranges"))
    ]
    for tag in map(literal, listed(firewall.take("source_tags"))):
        tagged = [server for server in servers if tag in _tags(server)]
        sources.append(tagged or ([tag] if tag and not is_own else []))
    if not sources and not is_set(firewall.peek("source_service_accounts")):
        sources = [[rules.EVERYONE]]
    for allowed in firewall.blocks("allow"):
        protocol, ports = literal(allowed.take("protocol")), listed(allowed.take("ports"))
        for port in map(literal, ports) if ports else [""]:
            low, _, high = port.partition("-")
            is_known = protocol and (low or not ports)
            traffic = rules.traffic(protocol, low, high or low) if is_known else None
            yield from rules.exact(firewall, traffic, sources, graph)
