"""From `allow` to firewall rules, and the network tags that tie them to instances.

A rule is known by its content. Nodes that ask for the same share it, and an edit brings the new
rule in before the old one goes.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fleetform.clouds.gcp.build.closing import closed_nodes
from fleetform.clouds.gcp.catalog import DENY_PRIORITY, Catalog
from fleetform.clouds.gcp.kinds.firewall import ANYONE, Firewall
from fleetform.clouds.gcp.names import DENY, TO_BALANCER, closing_rule, in_key, source_tag, tag_for
from fleetform.clouds.gcp.settings import settings_of
from fleetform.clouds.shared import failed
from fleetform.engine.observation import Observation
from fleetform.model.address import Address, Lookup
from fleetform.model.problems import Problem, suggest
from fleetform.model.values import digest
from fleetform.spec.node import Node
from fleetform.spec.settings.common import Rule

MOST_TAGS = 64
ICMP_V6 = "58"  # Compute knows it by number only, and refuses plain ICMP from IPv6 ranges.
_DENYING = {"denied": "all", "ranges": ANYONE, "priority": DENY_PRIORITY}


class FirewallBuilder:
    def __init__(self, seen: Observation[Catalog], problems: list[Problem]) -> None:
        self._snapshot, self._catalog, self._problems = seen, seen.catalog, problems
        self.rules: dict[Address, Firewall] = {}
        # By node: the rules that apply to it, and the tags that it bears for the fleet.
        self.guarding: dict[str, set[Address]] = defaultdict(set)
        self.tags: dict[str, set[str]] = defaultdict(set)
        self._sources: dict[str, Lookup] = {}
        fleet, nodes, firewall = seen.fleet, seen.nodes, seen.topology.firewall
        self._known_tags = self._catalog.tags.union(*(settings_of(n).tags for n in nodes.values()))
        for key in firewall.rule_sets:
            for index, rule in enumerate(nodes[key].settings.allow):
                self._follow(nodes[key], index, rule)
        for node in list(closed_nodes(seen, self.tags)):
            self._close(node)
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
            if rule.is_from_allow:
                self.rules.setdefault(address, rule)
                self.guarding[node.key].add(address)
                self._tag(node, tag_for(self._snapshot.owner, address.key))
                yield from rule.source_tags

    def _close(self, node: Node) -> None:
        allowing, closing = set(self.guarding[node.key]), []
        for nic in range(len(node.settings.nics)):
            network = self._network(node, self._catalog.subnet(node, nic))
            closing.append(closing_rule(network))
            self._apply(node, closing[-1], network=network, **_DENYING)
        # A fleet that has only rules that allow is taken for one whose nodes are open.
        for address in allowing:
            if not self.rules[address].waits_for:
                self.rules[address] = replace(self.rules[address], waits_for=tuple(closing))

    def _source_tag(self, name: str) -> str:
        return source_tag(self._snapshot.owner, name)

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
        network = self._network(node, subnet)
        content = digest([ranges, frozenset(source.name for source in sources)], "", 6)
        address = Address("", "firewall", f"{allowed}/{in_key(network)}/{content}")
        self._apply(
            node, address, network=network, allowed=allowed, ranges=ranges, source_tags=sources
        )

    def admit_clients(
        self, node: Node, subnet: Lookup, balancer: Address, port: int, ranges: frozenset[str]
    ) -> None:
        """Open a port at an internal balancer's address alone, not at the node's own addresses."""
        network = self._network(node, subnet)
        key, allowed = f"{TO_BALANCER}/{balancer.key}", f"tcp:{port}"
        shared = {"network": network, "balancer": balancer}
        address = Address("", "firewall", f"{key}/{allowed}/{digest(ranges, '', 6)}")
        self._apply(node, address, allowed=allowed, ranges=ranges, **shared)
        self._apply(node, Address("", "firewall", f"{key}/{DENY}"), **_DENYING, **shared)

    def _network(self, node: Node, subnet: Lookup) -> Lookup:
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
        return network

    def _apply(self, node: Node, address: Address, **fields: Any) -> None:
        """Ask for a rule, and give the node its tag."""
        tag = tag_for(self._snapshot.owner, address.key)
        if address not in self.rules:
            self.rules[address] = Firewall(address=address, target_tags=frozenset({tag}), **fields)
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
