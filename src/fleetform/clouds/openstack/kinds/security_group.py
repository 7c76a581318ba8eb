"""The security groups behind `allow`.

Rules live in one group. Nodes that rules name as a source carry a second, empty one, so that
groups which let each other in do not depend on each other.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.data_sources import findable_id, subnet_range
from fleetform.clouds.openstack.endpoints import SECURITY_GROUPS
from fleetform.clouds.openstack.kinds.base import OpenStackKind, given, tags_of
from fleetform.clouds.openstack.kinds.tags import Tagged, with_tags
from fleetform.clouds.openstack.settings import IPV6_PROTOCOLS
from fleetform.clouds.shared import failed, rule_text
from fleetform.clouds.terraform import Attr, Export, ExportedResource, TerraformMapping
from fleetform.engine.kind import Update
from fleetform.engine.observation import Observation, View
from fleetform.model import marks
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.effects import INTERRUPTS, NONE, if_dropped
from fleetform.model.marks import Mark
from fleetform.model.plan import Change
from fleetform.model.problems import Problem, some_of
from fleetform.model.resource import Observed, updates
from fleetform.spec.node import Node

# Whose a rule is. For the first two, this is the rule's description.
OURS, BALANCERS, OTHERS = "fleetform", "fleetform: balancer", ""
_ANYWHERE = {"IPv4": "0.0.0.0/0", "IPv6": "::/0"}
# Neutron keeps a protocol as it was spelled, and takes two spellings for the same rule.
_PROTOCOLS: dict[str | None, str] = {None: "all", "6": "tcp", "17": "udp", "1": "icmp"}
_PROTOCOLS |= dict.fromkeys(("58", "ipv6-icmp", "icmpv6"), "icmp")
_PROTOCOLS |= {"igmp": "2", "ipip": "4", "egp": "8", "dccp": "33", "rsvp": "46", "gre": "47"}
_PROTOCOLS |= {"esp": "50", "ah": "51", "ospf": "89", "vrrp": "112", "pgm": "113", "sctp": "132"}
_PROTOCOLS |= {"udplite": "136", "ipv6-encap": "41", "ipv6-route": "43", "ipv6-frag": "44"}
_PROTOCOLS |= {"ipv6-nonxt": "59", "ipv6-opts": "60"}


class Ingress(NamedTuple):
    protocol: str
    ports: str  # "22", "8000-8100", or empty for all.
    source: str | Ref  # A CIDR or a group.
    family: str


class BalancerRule(Ingress):
    """A rule that lets the fleet's own balancer in."""


class UnknownRange(str):
    """Stands for the range of a subnet in an export with no cloud. Terraform looks it up."""

    place: tuple[str | None, str | None]  # The network and the subnet, as the file names them.

    def __new__(cls, network: str | None, subnet: str | None) -> "UnknownRange":
        made = super().__new__(cls, subnet or network)
        made.place = network, subnet
        return made


@dataclass(frozen=True, kw_only=True)
class SecurityGroup(Tagged):
    removal, paced = INTERRUPTS, False
    setting: ClassVar[str] = "allow"

    name: str = updates(effect=NONE, terraform="name")
    rules: frozenset[Ingress] = updates(
        frozenset(), effect=if_dropped, paced=False, setting="allow"
    )
    # These follow from the members of pools. See build/balancer_access.py.
    balancer_rules: frozenset[Ingress] = updates(frozenset(), effect=NONE)
    # Neutron opens all egress in a new group; one that only names its members must open nothing.
    egress: bool | None = updates(None, effect=NONE)

    def firewall_rules(self) -> frozenset[str]:
        return frozenset(rule_text(*rule[:3]) for rule in self.rules | self.balancer_rules)

    def usage(self) -> dict[str, int]:
        rules = len(self.rules) + len(self.balancer_rules) + 2
        return {"security groups": 1, "security group rules": rules}


def members_address(source: str) -> Address:
    return Address("", "security_group", f"{source}/members")


def find_group(view: View[Catalog], name: str, node: Node, *path: str | int) -> Lookup:
    """An administrator sees every project's `default`, and means this project's."""
    if name == "default" and view.catalog.default_groups:
        return next(iter(view.catalog.default_groups))
    group = view.catalog.security_groups.find(name, node, *path)
    if view.listing.address(group.id):
        cause = "The fleet makes and deletes it as its `allow` rules require."
        fix = "Use allow for this node too. As a source, write the group or node."
        summary = f"Security group {name} is the fleet's own"
        return failed(name, summary, cause, fix, node.locate(*path))
    return group


def group_ref(view: View[Catalog], id_: str) -> Ref:
    return view.listing.address(id_) or view.catalog.security_groups.by_id(id_)


def wanted_rules(view: View[Catalog], node: Node) -> Iterator[Ingress]:
    for index, rule in enumerate(node.settings.allow):
        ports = _ports(*rule.port) if rule.port else ""
        for cidr in rule.cidrs:
            yield Ingress(rule.protocol, ports, cidr, "IPv6" if ":" in cidr else "IPv4")
        families = ["IPv6"] if rule.protocol in IPV6_PROTOCOLS else list(_ANYWHERE)
        for name in rule.names:
            source: Ref = members_address(name)
            if not view.fleet.has(name):
                source = find_group(view, name, node, "allow", index, "from")
            yield from (Ingress(rule.protocol, ports, source, family) for family in families)


def held_rules(view: View[Catalog], raw: Json, whose: str) -> dict[Ingress, str]:
    """Return a group's ingress rules that are OURS, BALANCERS or OTHERS, each with its id."""
    rules, sort = {}, BalancerRule if whose == BALANCERS else Ingress
    for rule in raw["security_group_rules"]:
        if rule.get("remote_address_group_id"):
            continue  # We make none, and it has no CIDR although it is not open to all.
        owner = rule.get("description") if rule.get("description") in (OURS, BALANCERS) else OTHERS
        if rule["direction"] == "ingress" and owner == whose:
            family, group = rule["ethertype"], rule["remote_group_id"]
            cidr = rule["remote_ip_prefix"] or _ANYWHERE[family]
            protocol = _PROTOCOLS.get(rule["protocol"], rule["protocol"])
            ports = _ports(rule["port_range_min"], rule["port_range_max"])
            rules[sort(protocol, ports, group_ref(view, group) if group else cidr, family)] = rule[
                "id"
            ]
    return rules


def _own_rules(view: View[Catalog], raw: Json) -> dict[Ingress, str]:
    return held_rules(view, raw, OURS) | held_rules(view, raw, BALANCERS)


def _rule_body(rule: Ingress, group_id: Any, source_id: Callable[[Ref], Any]) -> Json:
    """Return a rule as both Neutron and Terraform take it."""
    low, _, high = rule.ports.partition("-")
    protocol = "ipv6-icmp" if (rule.protocol, rule.family) == ("icmp", "IPv6") else rule.protocol
    return {
        "security_group_id": group_id,
        "description": BALANCERS if isinstance(rule, BalancerRule) else OURS,
        "direction": "ingress",
        "ethertype": rule.family,
        "protocol": None if protocol == "all" else protocol,
        "port_range_min": int(low) if low else None,
        "port_range_max": int(high or low) if low else None,
        "remote_ip_prefix": rule.source if isinstance(rule.source, str) else None,
        "remote_group_id": None if isinstance(rule.source, str) else source_id(rule.source),
    }


def _exported_rules(export: Export[Catalog], group: SecurityGroup) -> Iterator[ExportedResource]:
    found = export.view.live.get(group.address)
    held = _own_rules(export.view, found.raw) if found else {}
    for_balancers = _exported_for_balancers(export, group)
    ranges = Counter(rule[:2] for rule in for_balancers)
    for rule in sorted(group.rules | for_balancers, key=lambda rule: [str(part) for part in rule]):
        whence = rule.source if isinstance(rule.source, str) else f"{rule.source}/{rule.family}"
        if isinstance(rule, BalancerRule) and ranges[rule[:2]] == 1:
            whence = "balancer"  # The same name, whether the subnet's range is known or not.
        key = "/".join(filter(None, (group.address.key, rule.protocol, rule.ports, whence)))
        body = _rule_body(rule, Attr(group.address), partial(findable_id, export, "security_group"))
        if isinstance(rule.source, UnknownRange):
            body["remote_ip_prefix"] = subnet_range(export, *rule.source.place)
        address = Address(group.address.node, "rule", key)
        yield ExportedResource(
            "openstack_networking_secgroup_rule_v2", address, body, held.get(rule, "")
        )


def _exported_for_balancers(export: Export[Catalog], group: SecurityGroup) -> frozenset[Ingress]:
    """With no cloud the subnets are unknown, so the last export's rules stand while they can."""
    balancers = export.view.fleet.load_balancers.values()
    if not (balancers and group.rules):
        return frozenset()
    asked = [
        (
            entry.targets,
            entry.nic,
            entry.protocol,
            entry.target_port,
            str(getattr(entry, "health", "")),
        )
        for balancer in balancers
        for _, entry in balancer.entries()
    ]
    rules = [list(rule) for rule in sorted(group.balancer_rules)]
    if pinned := export.pin(group.address, "balancers", lambda _: {"rules": rules}, asked):
        return frozenset(BalancerRule(*rule) for rule in pinned["rules"])
    return frozenset() if export.keeps_early_defaults else group.balancer_rules


class SecurityGroups(OpenStackKind[SecurityGroup]):
    name, resource, endpoint = "security_group", SecurityGroup, SECURITY_GROUPS
    terraform = with_tags(
        TerraformMapping(
            "openstack_networking_secgroup_v2",
            arguments=lambda export, group: {"delete_default_rules": group.egress is False or None},
            unread_on_import=("delete_default_rules",),
            companions=_exported_rules,
        )
    )

    @classmethod
    def parse(cls, raw: Json, mark: Mark, view: View[Catalog]) -> Observed[SecurityGroup]:
        group = SecurityGroup(
            address=mark.address,
            name=raw["name"],
            rules=frozenset(held_rules(view, raw, OURS)),
            balancer_rules=frozenset(held_rules(view, raw, BALANCERS)),
            egress=bool(_given_rules(raw, mark, view.catalog)),
            tags=tags_of(raw),
        )
        return Observed(
            resource=group,
            id=raw["id"],
            mark=mark,
            created=raw.get("created_at", ""),
            attached=raw["id"] in view.catalog.groups_in_use,
            additions=tuple(_additions(view, raw)),
            raw=raw,
        )

    @classmethod
    def check_removal(cls, change: Change, view: Observation[Catalog]) -> Iterator[Problem]:
        """Neutron would refuse this only at the end, when the fleet's own nodes have gone."""
        assert change.found
        id_, listing = change.found.id, view.listing
        ports = [p["id"] for p in listing.theirs("port") if id_ in (p.get("security_groups") or ())]
        if ports:
            cause = f"Ports that are not this fleet's are in it: {some_of(ports, 3)}."
            fix = "Take them out of that security group first. Nothing was changed."
            yield Problem(f"{change.address} cannot be deleted", cause, fix)

    async def create(self, desired: SecurityGroup, mark: Mark) -> Observed[SecurityGroup]:
        return await self.post({"name": desired.name, "description": marks.to_text(mark)})

    async def change(self, update: Update[SecurityGroup]) -> None:
        desired, found = update.desired, update.found
        if "name" in update.diffs:
            await self.put(found.id, {"name": desired.name})
        await self.change_tags(update)
        held = _own_rules(self.run, found.raw)
        unwanted = (
            _given_rules(found.raw, found.mark, self.run.catalog)
            if "egress" in update.diffs
            else []
        )
        if update.diffs.keys() & {"rules", "balancer_rules"}:
            wanted = desired.rules if "rules" in update.diffs else found.resource.rules
            wanted |= desired.balancer_rules
            # New rules first, so that traffic which both allow is never cut.
            if added := sorted(wanted - held.keys(), key=str):
                # A new group may come with the operator's rules, and Neutron takes no second.
                for rule, id_ in held_rules(self.run, found.raw, OTHERS).items():
                    if rule in added:
                        await self.service.delete(f"/security-group-rules/{id_}")
                rules = [given(_rule_body(rule, found.id, self.run.id_of)) for rule in added]
                await self.service.post("/security-group-rules", {"security_group_rules": rules})
            unwanted += [id_ for rule, id_ in held.items() if rule not in wanted]
        for id_ in unwanted:
            await self.service.delete(f"/security-group-rules/{id_}")


def _additions(view: View[Catalog], raw: Json) -> Iterator[str]:
    """Yield others' rules in a group, and others' rules that name it. Both go with the group."""
    for rule, id_ in held_rules(view, raw, OTHERS).items():
        yield f"the rule {rule_text(*rule[:3])} ({id_})"
    for group in view.listing.theirs("security_group"):
        for naming in group["security_group_rules"]:
            if naming["remote_group_id"] == raw["id"]:
                yield f"a rule of security group {group['name']} that names it ({naming['id']})"


def _ports(low: int | None, high: int | None) -> str:
    """Neutron stores the whole range as no range."""
    if low is None or (low, high) == (1, 65535):
        return ""
    return str(low) if low == high else f"{low}-{high}"


def _given_rules(raw: Json, mark: Mark, catalog: Catalog) -> list[str]:
    """Return the rules that Neutron gave a group: open egress, and what its operator chose.

    The operator's cannot be told from a colleague's, except while no port is in the group yet.
    """
    unused = mark.address.key.endswith("/members") and raw["id"] not in catalog.groups_in_use
    return [
        rule["id"]
        for rule in raw["security_group_rules"]
        if unused
        or (rule["direction"] == "egress" and not (rule["protocol"] or rule["remote_ip_prefix"]))
    ]
