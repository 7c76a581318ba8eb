"""Translates the fleet's topology into the resources that it should have. Makes no request."""

from dataclasses import replace

from fleetform.clouds.gcp.build.balancers import BalancerBuilder
from fleetform.clouds.gcp.build.firewall import FirewallBuilder
from fleetform.clouds.gcp.build.networks import build_networks
from fleetform.clouds.gcp.build.nodes import NodeBuilder
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.labels import Labelled
from fleetform.engine.observation import Observation
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Resource


def build(seen: Observation[Catalog]) -> list[Resource]:
    problems: list[Problem] = []
    firewall = FirewallBuilder(seen, problems)
    balancers = BalancerBuilder(seen, firewall, problems)
    nodes = [NodeBuilder(seen, node, problems) for node in seen.nodes.values()]
    # Nodes of one group ask for the same placement policy.
    parts = {part.address: part for node in nodes for part in node.parts}
    unscoped = {node.family for node in nodes if node.has_all_scopes}
    servers = [node.server(firewall, node.family in unscoped) for node in nodes]
    if problems:
        raise FleetError(*problems)
    first = (*parts.values(), *balancers.addresses, *firewall.rules.values())
    resources = [*build_networks(seen), *first, *servers, *balancers.resources.values()]
    if labels := seen.fleet.default_tags:
        return [replace(r, labels=labels) if isinstance(r, Labelled) else r for r in resources]
    return resources
