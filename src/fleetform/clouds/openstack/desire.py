"""Nodes to resources, each after those that it refers to."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from fleetform.clouds.firewall import named_sources, rules_address
from fleetform.clouds.openstack import security_group
from fleetform.clouds.openstack.balancer.desire import balancer_addresses, desire_balancers
from fleetform.clouds.openstack.catalog import settings_of
from fleetform.clouds.openstack.port.resource import Port, desire_port
from fleetform.clouds.openstack.server.resource import desire_server
from fleetform.clouds.openstack.volume.resource import desire_boot_volume, desire_data_volume
from fleetform.model.address import Address, Ref
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Resource
from fleetform.spec.node import Node

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack


def desire(cloud: "OpenStack", nodes: Mapping[str, Node]) -> list[Resource]:
    sources = named_sources(cloud.fleet, nodes)
    shared: dict[Address, Resource] = {
        group.address: group for group in map(cloud.security_groups.desire_members, sorted(sources))
    }
    # What `user_data_template` can see must exist before any node that uses it boots.
    peers: tuple[Address, ...] = ()
    if any(node.reads_peers for node in nodes.values()):
        peers = balancer_addresses(cloud.fleet) + tuple(
            Address(key, "port", nic.key) for key, n in nodes.items() for nic in n.settings.nics
        )
    resources: list[Resource] = []
    problems: list[Problem] = []
    for node in nodes.values():
        try:
            resources += _node(cloud, node, sources, shared, peers)
        except FleetError as error:
            problems += error.problems
    if problems:
        raise FleetError(*problems)
    resources = _pinned_first(cloud, resources)
    return [*shared.values(), *resources, *desire_balancers(cloud, resources)]


def _node(
    cloud: "OpenStack",
    node: Node,
    sources: frozenset[str],
    shared: dict[Address, Resource],
    peers: tuple[Address, ...],
) -> Iterator[Resource]:
    settings = settings_of(node)
    groups: set[Ref] = {
        security_group.members_address(name) for name in sources & {node.group or node.key}
    }
    if settings.allow:
        address = rules_address(cloud.fleet, node, security_group.KIND)
        if address not in shared:
            shared[address] = cloud.security_groups.desire(address, node)
        groups.add(address)
    if placement := cloud.server_groups.desire(node):
        shared.setdefault(placement.address, placement)
    server = cloud.live.get(Address(node.key, "server"))
    if server and "server_group" in settings.ignore_changes:
        for address in cloud.live.keys() & cloud.server_groups.joined_by(server.mark):
            shared.setdefault(address, cloud.live[address].resource)
    ports = [desire_port(cloud, node, i, frozenset(groups)) for i in range(len(settings.nics))]
    if groups and not any(port.security_groups or port.network.problem for port in ports):
        raise FleetError(
            Problem(
                "allow would have no effect",
                f"Rules name {node.group or node.key}, which has no NIC with port security.",
                "Set port_security: true on one of its NICs, or use CIDRs and other nodes.",
                node.locate("nics"),
            )
        )
    yield from ports
    if root := desire_boot_volume(cloud, node):
        yield root
    for key, volume in settings.volumes.items():
        if not volume.id:
            yield desire_data_volume(cloud, node, key)
    if floating := cloud.floating_ips.desire(node):
        yield floating
    yield desire_server(cloud, node, placement.address if placement else None, peers)


def _pinned_first(cloud: "OpenStack", resources: list[Resource]) -> list[Resource]:
    """Neutron must not hand one new node the address that the file gives to another."""
    pinned = tuple(
        each.address
        for each in resources
        if isinstance(each, Port)
        and each.pinned
        and Address(each.address.node, "server") not in cloud.live
        and each.address not in cloud.live
    )
    return [
        replace(each, after=pinned)
        if pinned and isinstance(each, Port) and not each.pinned
        else each
        for each in resources
    ]
