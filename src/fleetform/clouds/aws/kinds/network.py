"""The fleet's own VPCs, and their subnets."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from fleetform.clouds.aws.catalog import AwsView
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.data_sources import AwsExport, foreign_tags, name_tag
from fleetform.clouds.aws.default_tags import Taggable
from fleetform.clouds.aws.kinds.base import Ec2Kind
from fleetform.clouds.aws.kinds.nic import Nics
from fleetform.clouds.aws.layout import is_private
from fleetform.clouds.aws.tags import specification
from fleetform.clouds.networks import used_by_others
from fleetform.clouds.terraform import Attr, Body, TerraformMapping
from fleetform.engine.kind import Update
from fleetform.engine.listing import Doc, Listing
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.effects import NONE
from fleetform.model.marks import Mark
from fleetform.model.network import NetworkPart, network_name
from fleetform.model.resource import Observed, State, noted, replaces, updates
from fleetform.spec.fleet import Fleet


@dataclass(frozen=True, kw_only=True)
class Vpc(NetworkPart, Taggable):
    name: str = ""
    cidr: str = replaces(terraform="cidr_block")
    # Private host names and zones need it. It is wanted, and read, only where we made the VPC so.
    dns_hostnames: bool = updates(False, effect=NONE, shared=True)
    offers_nat: bool = noted(False)

    def usage(self) -> dict[str, int]:
        return {"VPCs": 1}


@dataclass(frozen=True, kw_only=True)
class Subnet(NetworkPart, Taggable):
    name: str = ""
    network: Ref = replaces()
    zone: str = replaces(terraform="availability_zone")
    cidr: str = replaces(terraform="cidr_block")


def foreign_interfaces(listing: Listing, interfaces: Iterable[Doc]) -> list[Doc]:
    """Return other people's interfaces. AWS makes some for the fleet, with a description only."""
    ours = {f"ELB {arn.partition('/')[2]}" for arn in listing.marks("load_balancer")}
    ours |= {f"Interface for NAT Gateway {id_}" for id_ in listing.marks("nat")}
    return [
        doc
        for doc in interfaces
        if not listing.our_mark(Nics, doc) and doc.get("Description") not in ours
    ]


def others_in(listing: Listing, vpc: str, subnets: Collection[str] | None = None) -> str:
    """Say which interfaces of other people's are in a VPC, or in these of its subnets."""
    interfaces = listing.docs("network").get(vpc, {}).get("Interfaces", ())
    theirs = [
        doc["NetworkInterfaceId"]
        for doc in foreign_interfaces(listing, interfaces)
        if subnets is None or doc["SubnetId"] in subnets
    ]
    return used_by_others("interfaces", theirs)


def _state(doc: Doc) -> dict[str, Any]:
    status = doc["State"]
    return {"status": status, "state": State.BUSY if status == "pending" else State.READY}


def _vpc_arguments(export: AwsExport, vpc: Vpc) -> Body:
    _keep_layout(export, vpc)
    held = export.pin(vpc.address, "host names", lambda found: [found.resource.dns_hostnames])
    has_names = held[0] if held else not export.keeps_early_defaults
    return {"enable_dns_hostnames": has_names or None, "tags": name_tag(export, vpc, vpc.name)}


def _keep_layout(export: AwsExport, vpc: Vpc) -> None:
    """Pin what `Layout` is made from offline."""
    name, desired = vpc.address.key, export.desired
    subnets = {
        address: each
        for address, each in desired.items()
        if isinstance(each, Subnet) and each.network == vpc.address
    }
    ranges = {address.key.partition("/")[2]: each.cidr for address, each in subnets.items()}
    export.keep(vpc.address, "ranges", ranges)
    nics = {
        str(address): is_private(each.subnet.own)
        for address, each in desired.items()
        if address.kind == "nic" and each.subnet.own in subnets
    }
    nat = desired.get(Address("", "nat", name))
    layout = {"has_offered_nat": vpc.offers_nat, "nat_zone": nat.zone if nat else "", "nics": nics}
    export.keep(vpc.address, "layout", layout)


class Vpcs(Ec2Kind[Vpc]):
    name, resource = "network", Vpc
    action, key = "ec2:DescribeVpcs", "Vpcs"
    id_key, id_filter = "VpcId", "vpc-id"
    terraform = TerraformMapping(
        "aws_vpc", arguments=_vpc_arguments, ignored_after_import=foreign_tags
    )

    @classmethod
    async def complete(cls, client: Client, fleet: Fleet, ours: list[tuple[Doc, Mark]]) -> None:
        interfaces = await Nics.where(client, "vpc-id", (doc["VpcId"] for doc, _ in ours))
        for doc, mark in ours:
            doc["Interfaces"] = [each for each in interfaces if each["VpcId"] == doc["VpcId"]]
            if "dns_hostnames" in mark.notes:
                action, name = "ec2:DescribeVpcAttribute", "enableDnsHostnames"
                doc |= await client.optional(action, VpcId=doc["VpcId"], Attribute=name)

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: AwsView) -> Observed[Vpc]:
        return cls.observed(
            Vpc(
                address=mark.address,
                cidr=doc["CidrBlock"],
                dns_hostnames=doc.get("EnableDnsHostnames", {}).get("Value", False),
            ),
            doc,
            mark,
            view,
            attached=any(each["VpcId"] == doc["VpcId"] for each, _ in view.listing.ours("subnet")),
            undeletable=others_in(view.listing, doc["VpcId"]),
            **_state(doc),
        )

    async def create(self, desired: Vpc, mark: Mark) -> str:
        tags = specification("vpc", mark, desired.default_tags, {"Name": desired.name})
        reply = await self.client.create(
            "ec2:CreateVpc", CidrBlock=desired.cidr, TagSpecifications=tags
        )
        return str(reply["Vpc"]["VpcId"])

    async def change(self, update: Update[Vpc]) -> None:
        if diff := update.diffs.get("dns_hostnames"):
            action, wanted = "ec2:ModifyVpcAttribute", {"Value": diff.new}
            await self.client.write(action, VpcId=update.found.id, EnableDnsHostnames=wanted)

    async def delete(self, found: Observed[Vpc]) -> None:
        await self.client.remove("ec2:DeleteVpc", VpcId=found.id)


def _subnet_arguments(export: AwsExport, subnet: Subnet) -> Body:
    assert isinstance(subnet.network, Address)
    gateway = Address("", "gateway", network_name(subnet.address))
    # By way of the gateway, so that Terraform has that attached before any public address.
    vpc = Attr(gateway, "vpc_id") if gateway in export.desired else Attr(subnet.network)
    return {"vpc_id": vpc, "tags": name_tag(export, subnet, subnet.name)}


class Subnets(Ec2Kind[Subnet]):
    name, resource = "subnet", Subnet
    action, key = "ec2:DescribeSubnets", "Subnets"
    id_key, id_filter = "SubnetId", "subnet-id"
    terraform = TerraformMapping(
        "aws_subnet", arguments=_subnet_arguments, ignored_after_import=foreign_tags
    )

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: AwsView) -> Observed[Subnet]:
        subnet = Subnet(
            address=mark.address,
            network=view.listing.address(doc["VpcId"]) or Lookup(doc["VpcId"]),
            zone=doc["AvailabilityZone"],
            cidr=doc["CidrBlock"],
        )
        others = others_in(view.listing, doc["VpcId"])
        return cls.observed(subnet, doc, mark, view, undeletable=others, **_state(doc))

    async def create(self, desired: Subnet, mark: Mark) -> str:
        reply = await self.client.create(
            "ec2:CreateSubnet",
            VpcId=self.run.id_of(desired.network),
            AvailabilityZone=desired.zone,
            CidrBlock=desired.cidr,
            TagSpecifications=specification(
                "subnet", mark, desired.default_tags, {"Name": desired.name}
            ),
        )
        return str(reply["Subnet"]["SubnetId"])

    async def delete(self, found: Observed[Subnet]) -> None:
        await self.client.remove("ec2:DeleteSubnet", SubnetId=found.id)
