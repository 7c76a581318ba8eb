"""Translates the topology's firewall into security groups.

A group's rules are in "allow/GROUP". What names the group as a source, and the balancers that
reach it, use a second one, "members/GROUP": so no two security groups refer to each other.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from fleetform.clouds.aws.build.sites import Site
from fleetform.clouds.aws.catalog import AwsObservation, own_vpc, ref
from fleetform.clouds.aws.kinds.security_group import (
    GUARD_PREFIX,
    Permit,
    SecurityGroup,
    has_rules,
    span,
    vpc_of_group,
)
from fleetform.clouds.aws.settings import settings_of
from fleetform.clouds.shared import held_groups
from fleetform.model.address import Address, Lookup, Ref, is_surge
from fleetform.spec.node import Node
from fleetform.topology.firewall import RuleSet, must_leave

ORDER = (GUARD_PREFIX, "members/", "allow")  # Of the groups in an export.


class Access:
    """Collects the fleet's security groups, and the nodes that join each."""

    def __init__(self, seen: AwsObservation, sites: Mapping[str, Site]) -> None:
        self._snapshot, self._sites = seen, sites
        self.rules: dict[Address, set[Permit]] = defaultdict(set)
        self._joined: dict[tuple[str, str], set[Address]] = defaultdict(set)  # By node and VPC.
        self._sources: dict[tuple[str, str], Ref] = {}
        self._leaving: dict[Address, list[Address]] = defaultdict(list)  # NICs, by group.
        fleet, firewall = seen.fleet, seen.topology.firewall
        for name in sorted(firewall.sources & fleet.idle_sources):
            for key in fleet.targets((name,)):
                for vpc in self._vpcs(key):
                    self._enrol(name, [key], vpc)
        for key, rule_set in firewall.rule_sets.items():
            for vpc in self._vpcs(key):
                self._joined[key, vpc].add(self._allow(rule_set, vpc))
        self._wanted = {address: self._after_apply(address) for address in self.rules}
        self._frozen: set[Address] = set()
        for key in sorted(firewall.frozen):
            self._keep(seen.nodes[key])

    def security_groups(self) -> Iterator[SecurityGroup]:
        for address in sorted(self.rules, key=lambda a: [not a.key.startswith(p) for p in ORDER]):
            yield SecurityGroup(
                address=address,
                network=own_vpc(vpc_of_group(address)),
                rules=frozenset(self.rules[address]),
                ignored=frozenset({"allow"} if address in self._frozen else ()),
                waits_for=tuple(self._leaving[address]),
            )

    def groups_of(self, node: Node, index: int) -> frozenset[Ref]:
        settings, catalog = settings_of(node), self._snapshot.catalog
        nic = settings.nics[index]
        if not (vpc := catalog.vpc_of(self._sites[node.key].subnets[nic.key])):
            # The subnet is unknown, which is reported if it matters.
            return self._as_found(Address(node.key, "nic", nic.key))
        names = settings.security_groups if nic.security_groups is None else nic.security_groups
        inherited = nic.security_groups in (None, settings.security_groups)
        path = ("security_groups",) if inherited else ("nics", index, "security_groups")
        ours = self._joined[node.key, vpc]
        held = held_groups(self._snapshot, node, index, Address(node.key, "nic", nic.key))
        if held is not None and (held or ours):
            return frozenset({*ours, *held})
        if (network := own_vpc(vpc)) and not names:
            is_open = not ours if names is not None else not has_rules(ours)
            return frozenset({*ours, self._inside(network, vpc)} if is_open else ours)
        if names is None and has_rules(ours) and not self._keeps_default(node, nic.key):
            return frozenset(ours)
        # An interface cannot be without a group.
        if names is None or not (names or ours):
            names = ("default",)
        known = catalog.security_groups(vpc)
        theirs = (known.find(name, node, *path, place) for place, name in enumerate(names))
        return frozenset({*ours, *(self._own_or(lookup) for lookup in theirs)})

    def _keeps_default(self, node: Node, nic: str) -> bool:
        """Earlier releases put a NIC with `allow` in `default` too, and its peers may rely on that.

        A roll's temporary node stands in for the nodes of its group.
        """
        seen = self._snapshot
        keys = (
            seen.fleet.targets((node.group,)) if node.group and is_surge(node.key) else [node.key]
        )
        return any(
            has_rules(found.resource.security_groups)
            and "default" in map(str, seen.owner.own_items(found, "security_groups"))
            for key in keys
            if (found := seen.live.get(Address(key, "nic", nic)))
        )

    def admit(self, node: Node, vpc: str, permit: Permit) -> None:
        self.rules[self._enrol(node.group or node.key, [node.key], vpc)].add(permit)

    def _inside(self, network: Address, vpc: str) -> Address:
        """Return what stands for `default` in a VPC that may be yet to be made."""
        address, wanted = (
            Address("", "security_group", f"inside@{vpc}"),
            self._snapshot.fleet.networks,
        )
        self.rules[address] = {Permit("all", "", wanted[network.key].cidr)}
        return address

    def _as_found(self, nic: Address) -> frozenset[Ref]:
        found = self._snapshot.live.get(nic)
        return found.resource.security_groups if found else frozenset()

    def _own_or(self, group: Lookup) -> Ref:
        return self._snapshot.listing.address(group.id) or group

    def _vpcs(self, node: str) -> set[str]:
        return set(map(self._snapshot.catalog.vpc_of, self._sites[node].subnets.values())) - {""}

    def _after_apply(self, group: Address) -> frozenset[Permit]:
        """Return the rules that a group is to have, with those that others added to it."""
        desired = SecurityGroup(address=group, rules=frozenset(self.rules[group]))
        if not (found := self._snapshot.live.get(group)):
            return desired.rules
        diffs = self._snapshot.owner.differences(desired, found)
        return frozenset(diffs[0].new if diffs else found.resource.rules)

    def _keep(self, node: Node) -> None:
        """Leave a frozen node the rules that it has now, and keep their sources."""
        nics = [Address(node.key, "nic", nic.key) for nic in node.settings.nics]
        groups = {each for nic in nics for each in self._as_found(nic) if isinstance(each, Address)}
        for group in sorted(each for each in groups if each.key.startswith("allow")):
            vpc, permits = vpc_of_group(group), self._snapshot.live[group].resource.rules
            if must_leave(group, permits, self._wanted):
                self._leaving[group] += nics
                group = Address(node.key, "security_group", f"allow@{vpc}")
            elif group not in self.rules:
                self._frozen.add(group)
            self._joined[node.key, vpc].add(group)
            self.rules.setdefault(group, set(permits))
            for _, _, source in permits:
                is_members = isinstance(source, Address) and source.key.startswith("members/")
                if is_members and source not in self.rules:
                    name = source.key.removeprefix("members/").rpartition("@")[0]
                    self._enrol(name, self._snapshot.fleet.targets((name,)), vpc)

    def _allow(self, rule_set: RuleSet, vpc: str) -> Address:
        node, owner = rule_set.node, rule_set.address("security_group")
        address = owner._replace(key=f"allow{'/' if owner.key else ''}{owner.key}@{vpc}")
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
        fleet = self._snapshot.fleet
        if (name, vpc) not in self._sources:
            if fleet.has(name):
                source: Ref = self._enrol(name, fleet.targets((name,)), vpc)
            else:
                known = self._snapshot.catalog.security_groups(vpc)
                lookup = known.find(name, node, "allow", index, "from")
                # By its name in the cloud, as a rule's digest must not depend on the spelling.
                source = ref(self._snapshot, lookup.id) if lookup.id else lookup
            self._sources[name, vpc] = source
        return self._sources[name, vpc]

    def _enrol(self, name: str, nodes: list[str], vpc: str) -> Address:
        address = Address("", "security_group", f"members/{name}@{vpc}")
        self.rules.setdefault(address, set())
        for node in nodes:
            self._joined[node, vpc].add(address)
        return address
