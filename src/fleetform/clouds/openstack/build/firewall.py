"""From the topology's rule sets to security groups, and the groups that each node is in."""

from collections.abc import Mapping
from dataclasses import replace

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.kinds.base import node_docs
from fleetform.clouds.openstack.kinds.security_group import (
    OTHERS,
    Ingress,
    SecurityGroup,
    held_rules,
    members_address,
    wanted_rules,
)
from fleetform.engine.observation import Observation
from fleetform.model.address import Address, Ref
from fleetform.spec.node import Node
from fleetform.topology.firewall import must_leave


class Firewall:
    def __init__(self, view: Observation[Catalog]) -> None:
        self._view, firewall = view, view.topology.firewall
        self.groups: dict[Address, SecurityGroup] = {}
        # By node, the group that holds its rules.
        self.carried = {
            key: each.address("security_group") for key, each in firewall.rule_sets.items()
        }
        for key, address in self.carried.items():
            if address not in self.groups:
                self._follow_file(address, firewall.rule_sets[key].node)
        wanted = {address: group.rules for address, group in self.groups.items()}
        for key in sorted(firewall.frozen):
            self._freeze(view.nodes[key], wanted)
        named = {source for group in self.groups.values() for source in group.references()}
        self._sources = firewall.sources | {each.key.removesuffix("/members") for each in named}
        self.members: list[SecurityGroup] = []
        for source in sorted(self._sources):
            address, name = members_address(source), f"{view.fleet.name}-{source}-members"
            self.members.append(SecurityGroup(address=address, name=name, egress=False))

    def groups_of(self, node: Node) -> frozenset[Ref]:
        groups = [members_address(name) for name in self._sources & {node.group, node.key}]
        return frozenset(filter(None, [*groups, self.carried.get(node.key)]))

    def _follow_file(self, address: Address, node: Node) -> None:
        rules = frozenset(wanted_rules(self._view, node))
        if found := self._view.live.get(address):
            # Neutron refuses a second rule like one that somebody else added.
            rules = rules.difference(held_rules(self._view, found.raw, OTHERS))
        self._add(address, rules)

    def _freeze(self, node: Node, wanted: Mapping[Address, frozenset[Ingress]]) -> None:
        """Keep a node's rules as they are, in a group of its own once its group's must change."""
        live, own = self._view.live, Address(node.key, "security_group")
        ports = tuple(Address(node.key, "port", nic.key) for nic in node.settings.nics)
        carried = [
            group
            for _, port in node_docs(self._view, "port", node.key)
            for id_ in port.get("security_groups") or ()
            if (group := self._view.listing.address(id_)) and not group.key.endswith("/members")
        ]
        if not carried:
            return
        address = own if own in carried else carried[0]
        rules = live[address].resource.rules
        if must_leave(address, rules, wanted):
            shared = self.groups[address]
            self.groups[address] = replace(shared, waits_for=shared.waits_for + ports)
            address = own
        if address not in self.groups:
            self._add(address, rules)
        self.carried[node.key] = address

    def _add(self, address: Address, rules: frozenset[Ingress]) -> None:
        name = f"{self._view.fleet.name}-{address.node or address.key}"
        self.groups[address] = SecurityGroup(address=address, name=name, rules=rules)
