"""Translates the topology into the desired resources. Makes no request."""

from collections import Counter
from collections.abc import Iterator, Mapping

from fleetform.clouds.aws.build.balancers import Balancing
from fleetform.clouds.aws.build.firewall import Access
from fleetform.clouds.aws.build.networks import build_networks, unrouted
from fleetform.clouds.aws.build.nodes import NodeBuilder
from fleetform.clouds.aws.build.sites import site_of
from fleetform.clouds.aws.catalog import AwsObservation
from fleetform.clouds.aws.default_tags import with_default_tags
from fleetform.clouds.aws.kinds.server.instance import Instance
from fleetform.clouds.aws.kinds.server_group import Placement
from fleetform.clouds.aws.settings import settings_of
from fleetform.model.address import Address
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Resource
from fleetform.spec.node import Node

SPREAD_LIMIT = 7


def build(seen: AwsObservation) -> list[Resource]:
    nodes, problems = seen.topology.nodes, list[Problem]()
    sites = {key: site_of(seen, node) for key, node in nodes.items()}
    access = Access(seen, sites)
    # Balancers come first, as they add to the security groups that interfaces join.
    balancing = []
    for name in seen.fleet.load_balancers:
        try:
            balancing.append(Balancing(seen, name, sites, access))
        except FleetError as error:
            problems += error.problems
    builders = [NodeBuilder(seen, node, sites[key], problems) for key, node in nodes.items()]
    network = [part for builder in builders for part in builder.network(access)]
    machines = [part for builder in builders for part in builder.machine()]
    groups = {
        part.server_group: Placement(address=part.server_group)
        for part in machines
        if isinstance(part, Instance) and isinstance(part.server_group, Address)
    }
    problems += (*_crowded(machines, nodes), *unrouted(seen), *_too_many_tags(seen))
    if problems:
        raise FleetError(*problems)
    shared = (*access.security_groups(), *groups.values(), *(each.balancer for each in balancing))
    resources = [
        *build_networks(seen, sites),
        *shared,
        *network,
        *machines,
        *(part for each in balancing for part in each.parts),
    ]
    return [with_default_tags(each, seen.fleet.default_tags) for each in resources]


def _too_many_tags(seen: AwsObservation) -> Iterator[Problem]:
    """The mark takes a tag more to list the default ones."""
    defaults = seen.fleet.default_tags
    for key, node in seen.nodes.items() if defaults else ():
        settings = settings_of(node)
        if len({*defaults, *settings.metadata}) > (most := settings.most_tags - 1):
            cause = f"With default_tags, {key} has room for {most} tags in all."
            yield Problem("Too many tags", cause, "Remove some.", node.locate("metadata"))


def _crowded(resources: list[Resource], nodes: Mapping[str, Node]) -> Iterator[Problem]:
    spread: Counter[object] = Counter()
    for each in resources:
        if isinstance(each, Instance) and each.server_group and each.running:
            spread[each.server_group, each.zone] += 1
            if spread[each.server_group, each.zone] == SPREAD_LIMIT + 1:
                yield Problem(
                    f"Too many nodes to spread in {each.zone}",
                    f"A spread placement group takes {SPREAD_LIMIT} running instances in a zone.",
                    "Add zones to the group, or split it.",
                    nodes[each.address.node].locate("server_group"),
                )
