"""Translates the fleet's topology into the resources that it should have. Makes no request."""

from fleetform.clouds.gcp.build.balancers import BalancerBuilder
from fleetform.clouds.gcp.build.firewall import FirewallBuilder
from fleetform.clouds.gcp.build.networks import build_networks
from fleetform.clouds.gcp.build.nodes import NodeBuilder
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.engine.snapshot import Snapshot
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Resource


def build(snapshot: Snapshot[Catalog]) -> list[Resource]:
    problems: list[Problem] = []
    firewall = FirewallBuilder(snapshot, problems)
    balancers = BalancerBuilder(snapshot, firewall, problems)
    nodes = [NodeBuilder(snapshot, node, problems) for node in snapshot.nodes.values()]
    # Nodes of one group ask for the same placement policy.
    parts = {part.address: part for node in nodes for part in node.parts}
    servers = [node.server(firewall) for node in nodes]
    if problems:
        raise FleetError(*problems)
    first = (*parts.values(), *balancers.addresses, *firewall.rules.values())
    return [*build_networks(snapshot), *first, *servers, *balancers.resources.values()]
