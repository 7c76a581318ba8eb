"""Nodes to resources, each after those that it refers to."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from fleetform.clouds.firewall import named_sources, rules_address
from fleetform.clouds.openstack import security_group
from fleetform.clouds.openstack.catalog import settings_of
from fleetform.clouds.openstack.server.resource import desire_server
from fleetform.model.address import Address, Ref
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Resource
from fleetform.spec import Node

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
        peers = tuple(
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
    return [*shared.values(), *resources]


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
    for index in range(len(settings.nics)):
        yield cloud.ports.desire(node, index, frozenset(groups))
    if root := cloud.volumes.desire_boot(node):
        yield root
    for key, volume in settings.volumes.items():
        if not volume.id:
            yield cloud.volumes.desire_data(node, key)
    if floating := cloud.floating_ips.desire(node):
        yield floating
    yield desire_server(cloud, node, placement.address if placement else None, peers)
