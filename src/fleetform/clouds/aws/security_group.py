"""Security groups that the fleet owns. Rules that others add to them stay."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fleetform.clouds.aws.api import Doc, present
from fleetform.clouds.aws.kind import Ec2Kind
from fleetform.clouds.aws.tags import specification
from fleetform.engine.cloud import Update
from fleetform.model.address import Ref
from fleetform.model.marks import Mark
from fleetform.model.resource import Observed, Resource, updates


class Permit(NamedTuple):
    protocol: str
    ports: str  # "22", "8000-8100", or empty for all.
    source: str | Ref  # A CIDR or a security group.


def span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


@dataclass(frozen=True, kw_only=True)
class SecurityGroup(Resource):
    """Its key ends in @VPC, so that a fleet that moves has both until the last node has."""

    setting = "allow"

    rules: frozenset[Permit] = updates(shared=True, setting="allow")


class SecurityGroups(Ec2Kind[SecurityGroup]):
    name = "security_group"
    action, key = "ec2:DescribeSecurityGroups", "SecurityGroups"
    id_key, id_filter = "GroupId", "group-id"

    def read(self, doc: Doc, mark: Mark) -> Observed[SecurityGroup]:
        rules = frozenset(p for each in doc.get("IpPermissions", []) for p in self._permits(each))
        return self.found(SecurityGroup(address=mark.address, rules=rules), doc, mark)

    def _permits(self, permission: Doc) -> Iterator[Permit]:
        protocol = "all" if permission["IpProtocol"] == "-1" else permission["IpProtocol"]
        protocol = "icmpv6" if protocol == "58" else protocol
        first, last = permission.get("FromPort", -1), permission.get("ToPort", -1)
        ports = "" if protocol == "all" or first == last == -1 else span(first, last)
        sources: list[str | Ref] = [each["CidrIp"] for each in permission.get("IpRanges", [])]
        sources += [each["CidrIpv6"] for each in permission.get("Ipv6Ranges", [])]
        sources += [self.cloud.ref(g["GroupId"]) for g in permission.get("UserIdGroupPairs", [])]
        return (Permit(protocol, ports, source) for source in sources)

    async def create(self, desired: SecurityGroup, mark: Mark) -> str:
        name = self.cloud_name(desired.address)
        reply = await self.create_named(
            "ec2:CreateSecurityGroup",
            GroupName=name,
            Description=f"Part of the fleet {self.cloud.fleet.name}",
            VpcId=desired.address.key.rpartition("@")[2],
            TagSpecifications=specification("security-group", mark, {"Name": name}),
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
                await self.api.remove(
                    action, done, GroupId=update.found.id, IpPermissions=permissions
                )

    def _permissions(self, permits: Iterable[Permit]) -> list[Doc]:
        permissions = []
        for protocol, ports, source in sorted(permits, key=str):
            numbers = [int(part) for part in ports.split("-")] if ports else [-1]
            permission = present(
                IpProtocol="-1" if protocol == "all" else protocol,
                FromPort=None if protocol == "all" else numbers[0],
                ToPort=None if protocol == "all" else numbers[-1],
            )
            if not isinstance(source, str):
                permission["UserIdGroupPairs"] = [{"GroupId": self.cloud.id_of(source)}]
            elif ":" in source:
                permission["Ipv6Ranges"] = [{"CidrIpv6": source}]
            else:
                permission["IpRanges"] = [{"CidrIp": source}]
            permissions.append(permission)
        return permissions

    async def delete(self, found: Observed[SecurityGroup]) -> None:
        await self.api.remove("ec2:DeleteSecurityGroup", GroupId=found.id)
