"""From `allow` to security groups.

A group's rules are in "allow/GROUP". What names the group as a source, and the balancers that
reach it, use a second one, "members/GROUP": so no two security groups refer to each other.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from fleetform.clouds.aws.catalog import settings_of
from fleetform.clouds.aws.layout import Site
from fleetform.clouds.aws.pool import GUARD_PREFIX
from fleetform.clouds.aws.security_group import Permit, SecurityGroup, span
from fleetform.clouds.firewall import idle_sources, rules_address
from fleetform.model.address import Address, Ref
from fleetform.spec.node import Node

if TYPE_CHECKING:
    from fleetform.clouds.aws.cloud import Aws

ORDER = (GUARD_PREFIX, "members/", "allow")


class Access:
    def __init__(self, cloud: "Aws", nodes: Mapping[str, Node], sites: Mapping[str, Site]) -> None:
        self._cloud, self._sites = cloud, sites
        self.rules: dict[Address, set[Permit]] = defaultdict(set)
        self._joined: dict[tuple[str, str], set[Address]] = defaultdict(set)  # By node and VPC.
        self._sources: dict[tuple[str, str], Ref] = {}
        ignoring = {key for key, node in nodes.items() if "allow" in node.settings.ignore_changes}
        keeping = {key for key in ignoring if Address(key, "server") in cloud.live}
        for name in idle_sources(cloud.fleet):
            for key in cloud.fleet.targets((name,)):
                for vpc in self._vpcs(key):
                    self._enrol(name, [key], vpc)
        followed = set()
        for key, node in nodes.items():
            for vpc in self._vpcs(key) if node.settings.allow and key not in keeping else ():
                address = self._allow(node, vpc)
                if key not in ignoring:
                    followed.add(address)
        # Nodes share their group's rules, so one that follows the file changes them for all.
        self._ignored = {
            address for key in keeping for address in self._keep(nodes[key])
        } - followed

    def security_groups(self) -> list[SecurityGroup]:
        addresses = sorted(self.rules, key=lambda a: [not a.key.startswith(p) for p in ORDER])
        return [
            SecurityGroup(
                address=address,
                rules=frozenset(self.rules[address]),
                ignored=frozenset({"allow"} if address in self._ignored else ()),
            )
            for address in addresses
        ]

    def groups_of(self, node: Node, index: int) -> frozenset[Ref]:
        settings, catalog = settings_of(node), self._cloud.catalog
        nic = settings.nics[index]
        if not (vpc := catalog.vpc_of(self._sites[node.key].subnets[nic.key])):
            # The subnet is unknown, which is reported if it matters.
            return self._as_found(Address(node.key, "nic", nic.key))
        names = settings.security_groups if nic.security_groups is None else nic.security_groups
        inherited = nic.security_groups in (None, settings.security_groups)
        path = ("security_groups",) if inherited else ("nics", index, "security_groups")
        ours = self._joined[node.key, vpc]
        # An interface cannot be without a group.
        if names is None or not (names or ours):
            names = ("default",)
        known = catalog.security_groups(vpc)
        theirs = (known.find(name, node, *path, place) for place, name in enumerate(names))
        return frozenset({*ours, *(self._own_or(lookup) for lookup in theirs)})

    def admit(self, node: Node, vpc: str, permit: Permit) -> None:
        self.rules[self._enrol(node.group or node.key, [node.key], vpc)].add(permit)

    def _as_found(self, nic: Address) -> frozenset[Ref]:
        found = self._cloud.live.get(nic)
        return found.resource.security_groups if found else frozenset()

    def _own_or(self, ref: Ref) -> Ref:
        return ref if isinstance(ref, Address) else self._cloud.addresses.get(ref.id, ref)

    def _vpcs(self, node: str) -> set[str]:
        return set(map(self._cloud.catalog.vpc_of, self._sites[node].subnets.values())) - {""}

    def _keep(self, node: Node) -> Iterator[Address]:
        """Ask for the groups of rules that the node has now, and for their sources."""
        cloud, nics = self._cloud, (Address(node.key, "nic", nic.key) for nic in node.settings.nics)
        for group in {ref for nic in nics for ref in self._as_found(nic)}:
            if not isinstance(group, Address) or not group.key.startswith("allow"):
                continue
            vpc, permits = group.key.rpartition("@")[2], cloud.live[group].resource.rules
            self._joined[node.key, vpc].add(group)
            self.rules.setdefault(group, set(permits))
            for _, _, source in permits:
                is_members = isinstance(source, Address) and source.key.startswith("members/")
                if is_members and source not in self.rules:
                    name = source.key.removeprefix("members/").rpartition("@")[0]
                    self._enrol(name, cloud.fleet.targets((name,)), vpc)
            yield group

    def _allow(self, node: Node, vpc: str) -> Address:
        owner = rules_address(self._cloud.fleet, node, "security_group")
        address = owner._replace(key=f"allow{'/' if owner.key else ''}{owner.key}@{vpc}")
        self._joined[node.key, vpc].add(address)
        if address in self.rules:
            return address
        permits = self.rules[address]
        for index, rule in enumerate(node.settings.allow):
            sources = (*rule.cidrs, *(self._source(name, vpc, node, index) for name in rule.names))
            ports = span(*rule.port) if rule.port else ""
            for source in sources:
                # IPv6 has an ICMP of its own.
                v6 = rule.protocol == "icmp" and isinstance(source, str) and ":" in source
                permits.add(Permit("icmpv6" if v6 else rule.protocol, ports, source))
        return address

    def _source(self, name: str, vpc: str, node: Node, index: int) -> Ref:
        fleet = self._cloud.fleet
        if (name, vpc) not in self._sources:
            if name in fleet.target_names or name in self._sites:
                source: Ref = self._enrol(name, fleet.targets((name,)), vpc)
            else:
                known = self._cloud.catalog.security_groups(vpc)
                lookup = known.find(name, node, "allow", index, "from")
                # By its name in the cloud, as a rule's digest must not depend on the spelling.
                source = self._cloud.ref(lookup.id) if lookup.id else lookup
            self._sources[name, vpc] = source
        return self._sources[name, vpc]

    def _enrol(self, name: str, nodes: list[str], vpc: str) -> Address:
        address = Address("", "security_group", f"members/{name}@{vpc}")
        self.rules.setdefault(address, set())
        for node in nodes:
            self._joined[node, vpc].add(address)
        return address
