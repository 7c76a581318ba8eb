"""Security groups that the fleet owns. Rules that others add to them stay."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fleetform.clouds.aws.catalog import AwsView, own_vpc, real_vpc, ref
from fleetform.clouds.aws.client import present
from fleetform.clouds.aws.data_sources import (
    AwsExport,
    foreign_tags,
    group_id,
    name_tag,
    pinned_name,
    vpc_id,
)
from fleetform.clouds.aws.default_tags import Taggable
from fleetform.clouds.aws.kinds.base import Ec2Kind
from fleetform.clouds.aws.tags import specification
from fleetform.clouds.shared import rule_text
from fleetform.clouds.terraform import Blocks, Body, TerraformMapping, block
from fleetform.engine.kind import Update
from fleetform.engine.listing import Doc
from fleetform.model.address import Address, Ref
from fleetform.model.effects import INTERRUPTS, if_dropped
from fleetform.model.marks import Mark
from fleetform.model.resource import Observed, replaces, updates

GUARD_PREFIX = "balancer/"


class Permit(NamedTuple):
    protocol: str
    ports: str  # "22", "8000-8100", or empty for all.
    source: str | Ref  # A CIDR or a security group.


def span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def guard_of(balancer: str, vpc: str) -> Address:
    """Return the address of a balancer's security group."""
    return Address("", "security_group", f"{GUARD_PREFIX}{balancer}@{vpc}")


def has_rules(groups: Iterable[Ref]) -> bool:
    """Whether one of an interface's groups holds `allow` rules."""
    return any(isinstance(group, Address) and group.key.startswith("allow") for group in groups)


def vpc_of_group(group: Address) -> str:
    return group.key.rpartition("@")[2]


@dataclass(frozen=True, kw_only=True)
class SecurityGroup(Taggable):
    """Its key ends in @VPC, so that a fleet that moves has both until the last node has."""

    removal, paced = INTERRUPTS, False

    setting = "allow"

    network: Address | None = replaces(None)  # Its VPC, if that is the fleet's own.
    rules: frozenset[Permit] = updates(effect=if_dropped, paced=False, shared=True, setting="allow")

    def firewall_rules(self) -> frozenset[str]:
        return frozenset(rule_text(*rule) for rule in self.rules)


def _arguments(export: AwsExport, group: SecurityGroup) -> Body:
    vpc, name = vpc_of_group(group.address), pinned_name(export, group, "GroupName")
    # An import brings one block for each range of ports.
    rules: dict[tuple[str, str], Body] = defaultdict(lambda: defaultdict(list))
    for protocol, ports, source in sorted(group.rules, key=lambda rule: list(map(str, rule))):
        if isinstance(source, str):
            rules[protocol, ports]["ipv6_cidr_blocks" if ":" in source else "cidr_blocks"].append(
                source
            )
        else:
            rules[protocol, ports]["security_groups"].append(group_id(export, source, vpc))
    return {
        "name": name,
        "description": f"Part of the fleet {export.view.fleet.name}",
        "vpc_id": vpc_id(export, vpc),
        "tags": name_tag(export, group, name),
        "ingress": Blocks(_span(*key) | sources for key, sources in rules.items()),
        "egress": block(**_span("all", ""), cidr_blocks=["0.0.0.0/0"]),
    }


def _has_ports(protocol: str) -> bool:
    """ICMP has its types in their place, where -1 stands for all."""
    return protocol in ("tcp", "udp", "icmp", "icmpv6")


def _span(protocol: str, ports: str) -> Body:
    numbers = (
        [int(part) for part in ports.split("-")] if ports else [-1 if _has_ports(protocol) else 0]
    )
    protocol = "-1" if protocol == "all" else protocol
    return {"protocol": protocol, "from_port": numbers[0], "to_port": numbers[-1]}


def _differs(export: AwsExport, found: Observed[SecurityGroup]) -> Iterator[str]:
    yield from foreign_tags(export, found)
    if found.resource.rules != export.desired[found.address].rules:
        yield "ingress"
    egress = found.raw.get("IpPermissionsEgress", [])
    if len(egress) != 1 or egress[0].get("Ipv6Ranges") or egress[0]["IpProtocol"] != "-1":
        yield "egress"


class SecurityGroups(Ec2Kind[SecurityGroup]):
    name, resource = "security_group", SecurityGroup
    action, key = "ec2:DescribeSecurityGroups", "SecurityGroups"
    id_key, id_filter = "GroupId", "group-id"
    name_key = "GroupName"
    terraform = TerraformMapping(
        "aws_security_group", arguments=_arguments, ignored_after_import=_differs
    )

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: AwsView) -> Observed[SecurityGroup]:
        rules = frozenset(
            p for each in doc.get("IpPermissions", []) for p in cls._permits(each, view)
        )
        network = own_vpc(vpc_of_group(mark.address))
        group = SecurityGroup(address=mark.address, network=network, rules=rules)
        return cls.observed(group, doc, mark, view)

    @staticmethod
    def _permits(permission: Doc, view: AwsView) -> Iterator[Permit]:
        protocol = "all" if permission["IpProtocol"] == "-1" else permission["IpProtocol"]
        protocol = "icmpv6" if protocol == "58" else protocol
        first, last = permission.get("FromPort", -1), permission.get("ToPort", -1)
        ports = "" if not _has_ports(protocol) or first == last == -1 else span(first, last)
        sources: list[str | Ref] = [each["CidrIp"] for each in permission.get("IpRanges", [])]
        sources += [each["CidrIpv6"] for each in permission.get("Ipv6Ranges", [])]
        sources += [ref(view, g["GroupId"]) for g in permission.get("UserIdGroupPairs", [])]
        return (Permit(protocol, ports, source) for source in sources)

    async def create(self, desired: SecurityGroup, mark: Mark) -> str:
        name = self.free_name(desired.address)
        reply = await self.create_named(
            "ec2:CreateSecurityGroup",
            GroupName=name,
            Description=f"Part of the fleet {self.run.fleet.name}",
            VpcId=real_vpc(self.run, vpc_of_group(desired.address)),
            TagSpecifications=specification(
                "security-group", mark, desired.default_tags, {"Name": name}
            ),
        )
        return str(reply["GroupId"])

    async def change(self, update: Update[SecurityGroup]) -> None:
        old, new = update.found.resource.rules, update.diffs["rules"].new
        # Opening comes first, so that an edited rule never shuts its traffic out.
        for action, done, permits in (
            ("ec2:AuthorizeSecurityGroupIngress", "InvalidPermission.Duplicate", new - old),
            ("ec2:RevokeSecurityGroupIngress", "InvalidPermission.NotFound", old - new),
        ):
            if permissions := self._permissions(permits):
                await self.client.remove(
                    action, done, GroupId=update.found.id, IpPermissions=permissions
                )

    def _permissions(self, permits: Iterable[Permit]) -> list[Doc]:
        permissions = []
        for protocol, ports, source in sorted(permits, key=str):
            numbers = [int(part) for part in ports.split("-")] if ports else [-1]
            permission = present(
                IpProtocol="-1" if protocol == "all" else protocol,
                FromPort=numbers[0] if _has_ports(protocol) else None,
                ToPort=numbers[-1] if _has_ports(protocol) else None,
            )
            if not isinstance(source, str):
                permission["UserIdGroupPairs"] = [{"GroupId": self.run.id_of(source)}]
            elif ":" in source:
                permission["Ipv6Ranges"] = [{"CidrIpv6": source}]
            else:
                permission["IpRanges"] = [{"CidrIp": source}]
            permissions.append(permission)
        return permissions

    async def delete(self, found: Observed[SecurityGroup]) -> None:
        await self.client.remove("ec2:DeleteSecurityGroup", GroupId=found.id)
