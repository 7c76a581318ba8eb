"""From `allow` to firewall rules, and the network tags that tie them to instances.

A rule is known by its content. Nodes that ask for the same share it, and an edit brings the new
rule in before the old one goes.
"""

import re
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from fleetform.clouds import passthrough
from fleetform.clouds.gcp import data_sources
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.client.compute import Client
from fleetform.clouds.gcp.data_sources import STAYS, Job, mapping
from fleetform.clouds.gcp.documents import boot_disk, data_disks, id_path, link_of, metadata_of
from fleetform.clouds.gcp.kinds.base import AddressKind, ComputeKind, FixedKind, GoogleKind, LabelledKind
from fleetform.clouds.gcp.names import lookup, name_of, named, path_of, region_of, slug, tag_for, tag_prefix, to_labels
from fleetform.clouds.gcp.relations import disk_at, ip_in_use, path_to, private_ip, ref_to, reservation, reserved
from fleetform.clouds.gcp.settings import settings_of
from fleetform.clouds.shared import copied, kept_twin, together
from fleetform.clouds.terraform import Attr, Blocks, Body, Pinned, TerraformMapping, UserData, block, keys_of
from fleetform.engine.calls import CloudError, ignore_missing
from fleetform.engine.kind import Update
from fleetform.engine.listing import Doc, Listing
from fleetform.engine.owner import Owner
from fleetform.engine.run import Run
from fleetform.engine.snapshot import Snapshot, View
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.marks import Mark, from_text, to_text
from fleetform.model.plan import Action, Change, Diff
from fleetform.model.problems import Problem
from fleetform.model.reference import Reference
from fleetform.model.resource import Disk, Machine, Observed, Resource, cannot_shrink, replaces, updates
from fleetform.clouds.gcp.kinds.server.resource import EPHEMERAL, Account, Nic, Nics, Public, Server, Uses
from fleetform.clouds.gcp.kinds.private_ip import PrivateIp
from fleetform.clouds.gcp.kinds.floating_ip import FloatingIp
from fleetform.clouds.gcp.kinds.load_balancer import Balancer
from fleetform.clouds.gcp.kinds.volume import Volume
from fleetform.clouds.gcp.kinds.firewall import Firewall
from fleetform.clouds.gcp.kinds.server_group import ServerGroup
from fleetform.clouds.gcp.kinds.health_check import HealthCheck
from fleetform.clouds.gcp.kinds.endpoint_group import EndpointGroup
from fleetform.clouds.gcp.kinds.backend import Backend
from fleetform.clouds.gcp.kinds.proxy import Proxy
from fleetform.clouds.gcp.kinds.listener import Listener
from fleetform.clouds.gcp.kinds.member import Member, PoolMember
from collections import defaultdict
from ipaddress import ip_address, ip_network
from fleetform.clouds.gcp.documents import ip_key
from fleetform.clouds.gcp.names import means
from fleetform.clouds.shared import basics, failed, machine_basics
from fleetform.model.problems import suggest
from fleetform.model.values import digest
from fleetform.spec.node import Node
from fleetform.spec.settings.balancer import LoadBalancer
from fleetform.spec.settings.common import Rule
from fleetform.topology.balancers import Frontend

MOST_TAGS = 64
ICMP_V6 = "58"  # Compute knows it by number only, and refuses plain ICMP from IPv6 ranges.
# Where a balancer's proxies and health checks connect from.
GOOGLE_RANGES = frozenset({"35.191.0.0/16", "130.211.0.0/22"})


class FirewallBuilder:
    def __init__(self, snapshot: Snapshot[Catalog], problems: list[Problem]) -> None:
        self._snapshot, self._catalog, self._problems = snapshot, snapshot.catalog, problems
        self.rules: dict[Address, Firewall] = {}
        # By node: the rules that apply to it, and the tags that it bears for the fleet.
        self.guarding: dict[str, set[Address]] = defaultdict(set)
        self.tags: dict[str, set[str]] = defaultdict(set)
        self._sources: dict[str, Lookup] = {}
        fleet, nodes, firewall = snapshot.fleet, snapshot.nodes, snapshot.topology.firewall
        self._known_tags = self._catalog.tags.union(*(settings_of(n).tags for n in nodes.values()))
        for key in firewall.rule_sets:
            for index, rule in enumerate(nodes[key].settings.allow):
                self._follow(nodes[key], index, rule)
        kept = {tag.id for key in sorted(firewall.frozen) for tag in self._keep(nodes[key])}
        for name in (*fleet.target_names, *nodes) if kept else firewall.sources:
            if name in firewall.sources or self._source_tag(name) in kept:
                for key in fleet.targets((name,)):
                    self._tag(nodes[key], self._source_tag(name))

    def _keep(self, node: Node) -> Iterator[Lookup]:
        """Ask for the rules that the node has now, and yield the tags that they let in."""
        live = self._snapshot.live
        for address in live[Address(node.key, "server")].resource.firewalls:
            rule: Firewall = live[address].resource
            if rule.ranges != GOOGLE_RANGES:
                self.rules.setdefault(address, rule)
                self.guarding[node.key].add(address)
                self._tag(node, tag_for(self._snapshot.owner, address.key))
                yield from rule.source_tags

    def _source_tag(self, name: str) -> str:
        return tag_for(self._snapshot.owner, f"from/{name}")

    def _follow(self, node: Node, index: int, rule: Rule) -> None:
        allowed: str = rule.protocol
        if rule.port:
            allowed += ":" + "-".join(map(str, dict.fromkeys(rule.port)))
        sources = frozenset(self._source(name, node, index) for name in rule.names)
        # One rule cannot hold both kinds of address.
        old = frozenset(cidr for cidr in rule.cidrs if ":" not in cidr)
        new = frozenset(rule.cidrs) - old
        for nic in range(len(node.settings.nics)):
            subnet = self._catalog.subnet(node, nic)
            if old or sources:
                self.admit(node, subnet, allowed, old, sources)
            if new:
                self.admit(node, subnet, ICMP_V6 if allowed == "icmp" else allowed, new)

    def admit(
        self,
        node: Node,
        subnet: Lookup,
        allowed: str,
        ranges: frozenset[str],
        sources: frozenset[Lookup] = frozenset(),
    ) -> None:
        network = self._catalog.network_of(subnet)
        if network.id and not network.id.startswith(f"{self._catalog.project}/"):
            self._problems.append(
                Problem(
                    f"Cannot make firewall rules on the shared network {network}",
                    "Its rules belong to its host project. `allow` and balancers need some.",
                    "Have the rules made there, and give the nodes the `tags` that they target.",
                    node.locate("allow"),
                )
            )
        content = digest([ranges, frozenset(source.name for source in sources)], "", 6)
        address = Address("", "firewall", f"{allowed}/{network}/{content}")
        tag = tag_for(self._snapshot.owner, address.key)
        if address not in self.rules:
            self.rules[address] = Firewall(
                address=address,
                network=network,
                allowed=allowed,
                ranges=ranges,
                source_tags=sources,
                target_tags=frozenset({tag}),
            )
        self.guarding[node.key].add(address)
        self._tag(node, tag)

    def _tag(self, node: Node, tag: str) -> None:
        self.tags[node.key].add(tag)
        if len(self.tags[node.key]) + len(settings_of(node).tags) > MOST_TAGS:
            cause = f"Each rule takes a network tag on each network, of {MOST_TAGS} in all."
            fix = "Join neighbouring ports into ranges."
            self._problems.append(Problem("Too many rules", cause, fix, node.locate("allow")))

    def _source(self, name: str, node: Node, index: int) -> Lookup:
        """A group or node of the fleet, or else a network tag that is in use."""
        fleet = self._snapshot.fleet
        if fleet.has(name):
            return Lookup(self._source_tag(name), name)
        if name not in self._sources:
            self._sources[name] = Lookup(name, name)
            if name not in self._known_tags:
                cause = "It is no group or node of this fleet, and no instance has such a tag."
                fix = suggest(name, self._known_tags | fleet.target_names)
                at = node.locate("allow", index)
                self._sources[name] = failed(name, f"Unknown source {name}", cause, fix, at)
        return self._sources[name]
