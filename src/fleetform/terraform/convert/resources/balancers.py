"""Octavia's balancers and AWS's Network Load Balancers. Each is carried whole, or not at all."""

from dataclasses import dataclass, field

from fleetform.spec.tree import Item
from fleetform.terraform.convert.items import UnknownError, text
from fleetform.terraform.convert.links import (
    Arguments,
    Resource,
    is_set,
    is_true,
    listed,
    literal,
    sources,
)
from fleetform.terraform.convert.resources import rules
from fleetform.terraform.convert.resources.graph import Graph
from fleetform.terraform.convert.resources.server import Nic, Server, Settings, are_whole_groups

_ADDRESS = "openstack_networking_floatingip_v2"


@dataclass
class Balancer:
    resource: Resource
    settings: Settings = field(default_factory=dict)
    """Plain data, but for each service's `targets`, which are servers."""
    nic: Nic | None = None
    """On OpenStack, what it is connected to."""
    parts: list[Resource] = field(default_factory=list)

    def add_service(self, protocol: Item, port: Item, members: dict[Server, Item]) -> Settings:
        ports = set(map(_port, members.values()))
        if text(protocol).lower() not in ("tcp", "udp", "http") or len(ports) != 1:
            raise UnknownError
        service = {"targets": list(members), "port": _port(port), "target_port": ports.pop()}
        name = text(protocol).lower()
        service |= {} if name == "tcp" else {"protocol": name}
        self.settings.setdefault("services", {})[f"{name}-{_port(port)}"] = service
        return service

    def part(self, resource: Resource, *links: str) -> Resource:
        self.parts.append(resource)
        resource.take(*links)
        return resource


def read(servers: list[Server], graph: Graph) -> list[Balancer]:
    by_resource = {server.resource: server for server in servers}
    found = []
    for resource in graph.of("openstack_lb_loadbalancer_v2 aws_lb"):
        reader = _nlb if resource.kind == "aws_lb" else _octavia
        balancer = Balancer(resource)
        try:
            reader(balancer, by_resource, graph)
        except UnknownError:
            continue
        services = balancer.settings.get("services", {}).values()
        if services and all(are_whole_groups(each["targets"], servers) for each in services):
            for part in (resource, *balancer.parts):
                graph.carry(part)
            found.append(balancer)
    return found


def _port(item: Item) -> int:
    if not (text(item).isdecimal() and len(text(item)) < 6):
        raise UnknownError
    return int(text(item))


def _server(reference: Item, servers: dict[Resource, Server]) -> Server:
    found = [servers[each] for each in sources(reference) if each in servers]
    if len(found) != 1:
        raise UnknownError
    return found[0]


def _octavia(balancer: Balancer, servers: dict[Resource, Server], graph: Graph) -> None:
    given = balancer.resource
    if is_set(given.peek("security_group_ids", "vip_port_id")):
        raise UnknownError
    given.take_if(admin_state_up="true")
    balancer.nic = Nic({}, given.take("vip_network_id"), given.take("vip_subnet_id"))
    if provider := literal(given.peek("loadbalancer_provider")):
        balancer.settings["provider"] = provider
        given.take("loadbalancer_provider")
    _octavia_address(balancer, graph)
    for listener in graph.pointing_at(given, "openstack_lb_listener_v2", "loadbalancer_id"):
        balancer.part(listener, "loadbalancer_id").take_if(admin_state_up="true")
        pools = graph.pointing_at(listener, "openstack_lb_pool_v2", "listener_id")
        default = graph.find(listener.take("default_pool_id"), "openstack_lb_pool_v2")
        if not (pool := default or next(iter(pools), None)):
            raise UnknownError
        balancer.part(pool, "listener_id", "loadbalancer_id", "protocol")
        pool.take_if(lb_method="ROUND_ROBIN")
        members: list[Arguments] = []
        for each in graph.pointing_at(pool, "openstack_lb_member_v2", "pool_id"):
            members.append(balancer.part(each, "pool_id"))
        for each in graph.pointing_at(pool, "openstack_lb_members_v2", "pool_id"):
            members += balancer.part(each, "pool_id").blocks("member")
        for member in members:
            member.take("subnet_id")
        ports = {_server(m.take("address"), servers): m.take("protocol_port") for m in members}
        service = balancer.add_service(
            listener.take("protocol"), listener.take("protocol_port"), ports
        )
        if allowed := [rules.cidr(each) for each in listed(listener.take("allowed_cidrs"))]:
            if not all(allowed):
                raise UnknownError
            service["allow"] = allowed
        for monitor in graph.pointing_at(pool, "openstack_lb_monitor_v2", "pool_id")[:1]:
            if health := _health(monitor.peek("type"), monitor.take("url_path")):
                balancer.part(monitor, "pool_id", "type")
                service["health"] = health


def _octavia_address(balancer: Balancer, graph: Graph) -> None:
    for link in graph.of(f"{_ADDRESS} openstack_networking_floatingip_associate_v2"):
        if balancer.resource not in sources(link.peek("port_id")):
            continue
        reference = balancer.part(link, "port_id").take("floating_ip")
        if address := link if link.kind == _ADDRESS else graph.find(reference, _ADDRESS):
            public: object = text(graph.name_of(balancer.part(address).take("pool")))
        else:
            public = {"address": text(reference)}
        balancer.settings["floating_ip"] = public


def _health(protocol: Item, path: Item) -> Settings:
    if literal(protocol) == "HTTP" and not path.origin:
        return {"http": literal(path) or "/"}
    return {"tcp": True} if literal(protocol) == "TCP" else {}


def _nlb(balancer: Balancer, servers: dict[Resource, Server], graph: Graph) -> None:
    given = balancer.resource
    if given.take("load_balancer_type").text != "network" or given.peek("internal").origin:
        raise UnknownError
    balancer.settings["floating_ip"] = None if is_true(given.take("internal")) else True
    given.take_if(enable_cross_zone_load_balancing="true", enable_deletion_protection="false")
    for listener in graph.pointing_at(given, "aws_lb_listener", "load_balancer_arn"):
        action = balancer.part(listener, "load_balancer_arn").block("default_action")
        action.take_if(type="forward")
        if not (pool := graph.find(action.take("target_group_arn"), "aws_lb_target_group")):
            raise UnknownError
        balancer.part(pool, "vpc_id", "protocol", "target_type")
        ports = {}
        for link in graph.pointing_at(pool, "aws_lb_target_group_attachment", "target_group_arn"):
            port, usual = balancer.part(link, "target_group_arn").take("port"), pool.take("port")
            ports[_server(link.take("target_id"), servers)] = port if is_set(port) else usual
        service = balancer.add_service(listener.take("protocol"), listener.take("port"), ports)
        check = pool.block("health_check")
        check.take_if(port="traffic-port", enabled="true")
        if health := _health(check.peek("protocol"), check.take("path")):
            check.take("protocol")
            service["health"] = health
    # It keeps its own subnets and groups, so that it opens nothing that was closed.
    for setting, key in (("subnet", "subnets"), ("security_groups", "security_groups")):
        references = listed(given.take(key))
        for needed in (source for each in references for source in sources(each)):
            graph.keep(needed, f"The balancer {given.title} is given it by name.")
        balancer.settings[setting] = [text(graph.name_of(each)) for each in references]
    if not balancer.settings["subnet"]:
        raise UnknownError
