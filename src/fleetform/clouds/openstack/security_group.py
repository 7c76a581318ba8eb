"""The security groups behind `allow`.

Rules live in one group. Nodes that rules name as a source carry a second, empty one, so that
groups which let each other in do not depend on each other.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from fleetform.clouds.openstack.kind import ApiKind, given
from fleetform.clouds.openstack.service import Json
from fleetform.engine.cloud import Update
from fleetform.model import marks
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.marks import Mark
from fleetform.model.problems import Problem
from fleetform.model.resource import Observed, Resource, updates
from fleetform.spec.node import Node

KIND = "security_group"
_OUR_RULE = "fleetform"
_ANYWHERE = {"IPv4": "0.0.0.0/0", "IPv6": "::/0"}
_PROTOCOLS = {None: "all", "ipv6-icmp": "icmp", "icmpv6": "icmp", "6": "tcp", "17": "udp"}


class Ingress(NamedTuple):
    protocol: str
    ports: str  # "22", "8000-8100", or empty for all.
    source: str | Ref  # A CIDR or a group.
    family: str


@dataclass(frozen=True, kw_only=True)
class SecurityGroup(Resource):
    setting: ClassVar[str] = "allow"

    name: str = updates()
    rules: frozenset[Ingress] = updates(frozenset(), setting="allow")
    # Neutron opens all egress in a new group; one that only names its members must open nothing.
    egress: bool | None = updates(None)

    def usage(self) -> dict[str, int]:
        return {"security groups": 1, "security group rules": len(self.rules) + 2}


def members_address(source: str) -> Address:
    return Address("", KIND, f"{source}/members")


class SecurityGroups(ApiKind[SecurityGroup]):
    kinds, path, singular = (KIND,), "/security-groups", "security_group"
    default: frozenset[Lookup] = frozenset()

    def desire_members(self, source: str) -> SecurityGroup:
        name = f"{self.cloud.fleet.name}-{source}-members"
        return SecurityGroup(address=members_address(source), name=name, egress=False)

    def desire(self, address: Address, node: Node) -> SecurityGroup:
        rules = set(self._wanted(node))
        if found := self.cloud.live.get(address):
            # Neutron refuses a second rule like one that somebody else added.
            rules -= self.ingress(found.raw, ours=False).keys()
        name = f"{self.cloud.fleet.name}-{address.node or address.key}"
        ignored = frozenset(node.settings.ignore_changes)
        return SecurityGroup(address=address, name=name, rules=frozenset(rules), ignored=ignored)

    async def list_all(self) -> list[Json]:
        return await self._list()  # Those that other projects share may be named too.

    def mark_of(self, raw: Json) -> Mark | None:
        return super().mark_of(raw) if raw["project_id"] == self.cloud.project_id else None

    def take_stock(self, raws: list[Json]) -> None:
        """Learn every group before reading any: rules refer to groups."""
        self.raw = {raw["id"]: raw for raw in raws}
        self.default = frozenset(
            Lookup(raw["id"], "default")
            for raw in raws
            if raw["name"] == "default" and raw["project_id"] == self.cloud.project_id
        )

    def find(self, name: str, node: Node, *path: str | int) -> Lookup:
        """An administrator sees every project's `default`, and means this project's."""
        if name == "default" and self.default:
            return next(iter(self.default))
        group = self.cloud.catalog.security_groups.find(name, node, *path)
        if group.id in self.ours:
            cause = "The fleet makes and deletes it as its `allow` rules require."
            fix = "Use allow for this node too. As a source, write the group or node."
            problem = Problem(
                f"Security group {name} is the fleet's own", cause, fix, node.locate(*path)
            )
            return Lookup("", name, problem)
        return group

    def ref(self, id_: str) -> Ref:
        mark = self.mark_of(self.raw[id_]) if id_ in self.raw else None
        if mark and mark.fleet == self.cloud.fleet.name:
            return mark.address
        return self.cloud.catalog.security_groups.by_id(id_)

    def read(self, raw: Json, mark: Mark) -> Observed[SecurityGroup]:
        group = SecurityGroup(
            address=mark.address,
            name=raw["name"],
            rules=frozenset(self.ingress(raw, ours=True)),
            egress=bool(_default_egress(raw)),
        )
        in_use = self.cloud.groups_in_use
        return Observed(
            resource=group,
            id=raw["id"],
            mark=mark,
            created=raw.get("created_at", ""),
            attached=raw["id"] in in_use,
            raw=raw,
        )

    async def create(self, desired: SecurityGroup, mark: Mark) -> Observed[SecurityGroup]:
        return await self.post({"name": desired.name, "description": marks.to_text(mark)})

    async def change(self, update: Update[SecurityGroup]) -> None:
        desired, found = update.desired, update.found
        if "name" in update.diffs:
            await self.put(found.id, {"name": desired.name})
        held = self.ingress(found.raw, ours=True)
        unwanted = _default_egress(found.raw) if "egress" in update.diffs else []
        if "rules" in update.diffs:
            # New rules first, so that traffic which both allow is never cut.
            if added := sorted(desired.rules - held.keys(), key=str):
                rules = [self._request(found.id, rule) for rule in added]
                await self.service.post("/security-group-rules", {"security_group_rules": rules})
            unwanted += [id_ for rule, id_ in held.items() if rule not in desired.rules]
        for id_ in unwanted:
            await self.service.delete(f"/security-group-rules/{id_}")

    def _wanted(self, node: Node) -> Iterator[Ingress]:
        for index, rule in enumerate(node.settings.allow):
            ports = _ports(*rule.port) if rule.port else ""
            for cidr in rule.cidrs:
                yield Ingress(rule.protocol, ports, cidr, "IPv6" if ":" in cidr else "IPv4")
            for name in rule.names:
                source: Ref = members_address(name)
                if name not in self.cloud.fleet.target_names:
                    source = self.find(name, node, "allow", index, "from")
                yield from (Ingress(rule.protocol, ports, source, family) for family in _ANYWHERE)

    def ingress(self, raw: Json, *, ours: bool) -> dict[Ingress, str]:
        rules = {}
        for rule in raw["security_group_rules"]:
            if rule["direction"] == "ingress" and (rule.get("description") == _OUR_RULE) == ours:
                family, group = rule["ethertype"], rule["remote_group_id"]
                source = self.ref(group) if group else rule["remote_ip_prefix"] or _ANYWHERE[family]
                protocol = _PROTOCOLS.get(rule["protocol"], rule["protocol"])
                ports = _ports(rule["port_range_min"], rule["port_range_max"])
                rules[Ingress(protocol, ports, source, family)] = rule["id"]
        return rules

    def _request(self, group_id: str, rule: Ingress) -> Json:
        low, _, high = rule.ports.partition("-")
        is_cidr = isinstance(rule.source, str)
        protocol = (
            "ipv6-icmp" if (rule.protocol, rule.family) == ("icmp", "IPv6") else rule.protocol
        )
        return given(
            {
                "security_group_id": group_id,
                "description": _OUR_RULE,
                "direction": "ingress",
                "ethertype": rule.family,
                "protocol": None if protocol == "all" else protocol,
                "port_range_min": int(low) if low else None,
                "port_range_max": int(high or low) if low else None,
                "remote_ip_prefix": rule.source if is_cidr else None,
                "remote_group_id": None
                if isinstance(rule.source, str)
                else self.cloud.id_of(rule.source),
            }
        )


def _ports(low: int | None, high: int | None) -> str:
    """Neutron stores the whole range as no range."""
    if low is None or (low, high) == (1, 65535):
        return ""
    return str(low) if low == high else f"{low}-{high}"


def _default_egress(raw: Json) -> list[str]:
    return [
        rule["id"]
        for rule in raw["security_group_rules"]
        if rule["direction"] == "egress" and not (rule["protocol"] or rule["remote_ip_prefix"])
    ]
