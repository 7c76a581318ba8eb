"""From `allow` to firewall rules, and the network tags that tie them to instances.

A rule is known by its content. Nodes that ask for the same share it, and an edit brings the new
rule in before the old one goes.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, cast

from fleetform.clouds.firewall import idle_sources
from fleetform.clouds.gcp.names import tag_for
from fleetform.clouds.gcp.resources import Firewall
from fleetform.clouds.gcp.settings import Settings
from fleetform.clouds.shared import failed
from fleetform.model.address import Address, Lookup
from fleetform.model.problems import Problem, suggest
from fleetform.model.values import digest
from fleetform.spec.node import Node
from fleetform.spec.settings.common import Rule

if TYPE_CHECKING:
    from fleetform.clouds.gcp.cloud import Google

MOST_TAGS = 64
ICMP_V6 = "58"  # Compute knows it by number only, and refuses plain ICMP from IPv6 ranges.
# Where a balancer's proxies and health checks connect from.
GOOGLE_RANGES = frozenset({"35.191.0.0/16", "130.211.0.0/22"})


class Access:
    def __init__(self, cloud: "Google", nodes: Mapping[str, Node], problems: list[Problem]) -> None:
        self._cloud, self._nodes, self._problems = cloud, nodes, problems
        self.firewalls: dict[Address, Firewall] = {}
        # By node: the rules that apply to it, and the tags that it bears for the fleet.
        self.guarding: dict[str, set[Address]] = defaultdict(set)
        self.tags: dict[str, set[str]] = defaultdict(set)
        self._sources: dict[str, Lookup] = {}
        for name in idle_sources(cloud.fleet):
            for key in cloud.fleet.targets((name,)):
                self._source(name, nodes[key], 0)
        for node in nodes.values():
            server = cloud.live.get(Address(node.key, "server"))
            if server and "allow" in node.settings.ignore_changes:
                self._keep(node, server.resource.firewalls)
                continue
            for index, rule in enumerate(node.settings.allow):
                self._follow(node, index, rule)

    def _keep(self, node: Node, addresses: Iterable[Address]) -> None:
        """Ask for the rules that the node has now, and for their sources' tags."""
        for address in addresses:
            rule: Firewall = self._cloud.live[address].resource
            if rule.ranges == GOOGLE_RANGES:
                continue
            self.firewalls.setdefault(address, rule)
            self.guarding[node.key].add(address)
            self._tag(node, tag_for(self._cloud.owner, address.key))
            for name in self._cloud.fleet.target_names:
                if Lookup(self._source_tag(name)) in rule.source_tags:
                    self._source(name, node, 0)

    def _source_tag(self, name: str) -> str:
        return tag_for(self._cloud.owner, f"from/{name}")

    def _follow(self, node: Node, index: int, rule: Rule) -> None:
        allowed: str = rule.protocol
        if rule.port:
            allowed += ":" + "-".join(map(str, dict.fromkeys(rule.port)))
        sources = frozenset(self._source(name, node, index) for name in rule.names)
        # One rule cannot hold both kinds of address.
        old = frozenset(cidr for cidr in rule.cidrs if ":" not in cidr)
        new = frozenset(rule.cidrs) - old
        for nic in range(len(node.settings.nics)):
            subnet = self._cloud.catalog.subnet(node, nic)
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
        network = self._cloud.catalog.network_of(subnet)
        if network.id and not network.id.startswith(f"{self._cloud.api.project}/"):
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
        tag = tag_for(self._cloud.owner, address.key)
        if address not in self.firewalls:
            self.firewalls[address] = Firewall(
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
        if len(self.tags[node.key]) + len(cast(Settings, node.settings).tags) > MOST_TAGS:
            cause = f"Each rule takes a network tag on each network, of {MOST_TAGS} in all."
            fix = "Join neighbouring ports into ranges."
            self._problems.append(Problem("Too many rules", cause, fix, node.locate("allow")))

    def _source(self, name: str, node: Node, index: int) -> Lookup:
        """A group or node of the fleet, or else a network tag that is in use."""
        if name in self._sources:
            return self._sources[name]
        fleet = self._cloud.fleet
        if name in fleet.target_names or name in self._nodes:
            source = Lookup(self._source_tag(name), name)
            for key in fleet.targets((name,)):
                self._tag(self._nodes[key], source.id)
        else:
            own = (cast(Settings, each.settings).tags for each in self._nodes.values())
            known = self._cloud.catalog.tags.union(*own)
            source = Lookup(name, name)
            if name not in known:
                cause = "It is no group or node of this fleet, and no instance has such a tag."
                fix, at = suggest(name, known | fleet.target_names), node.locate("allow", index)
                source = failed(name, f"Unknown source {name}", cause, fix, at)
        self._sources[name] = source
        return source
