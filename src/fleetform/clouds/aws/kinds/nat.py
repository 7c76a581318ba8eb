"""The NAT gateway of a VPC of the fleet's, and the Elastic IP that private nodes go out by."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from fleetform.clouds.aws.catalog import AwsView, ref
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.data_sources import foreign_tags, name_tag
from fleetform.clouds.aws.default_tags import Taggable
from fleetform.clouds.aws.kinds.base import Ec2Kind
from fleetform.clouds.aws.kinds.route_table import others_behind_nat
from fleetform.clouds.aws.tags import specification
from fleetform.clouds.terraform import TerraformMapping
from fleetform.engine.calls import CloudError
from fleetform.engine.listing import Doc
from fleetform.model.address import Address, Ref
from fleetform.model.marks import Mark
from fleetform.model.network import NetworkPart
from fleetform.model.resource import Observed, State, replaces

STATES = {"pending": State.BUSY, "deleting": State.GOING}
# Such a gateway holds nothing and costs nothing, and is listed for about an hour more.
ENDED = ("deleted", "failed")
NAT_QUOTA = "NAT gateways in "


@dataclass(frozen=True, kw_only=True)
class NatAddress(NetworkPart, Taggable):
    name: str = ""

    def usage(self) -> dict[str, int]:
        return {"elastic ips": 1}


@dataclass(frozen=True, kw_only=True)
class Nat(NetworkPart, Taggable):
    name: str = ""
    zone: str = ""
    subnet: Ref = replaces(terraform="subnet_id")
    ip: Ref | None = replaces(terraform="allocation_id")
    # It fails unless the VPC has its internet gateway, and keeps that from being detached.
    gateway: Address = replaces()

    def usage(self) -> dict[str, int]:
        return {NAT_QUOTA + self.zone: 1}

    def remark(self) -> str:
        return (
            f"AWS charges for {self.address} by the hour and by the GB, and for its address by the "
            "hour. It is the way out for nodes without a floating_ip; `nat: false` declines it."
        )


def allocation_of(nat: Doc) -> str:
    return str(next((each.get("AllocationId", "") for each in nat["NatGatewayAddresses"]), ""))


class NatAddresses(Ec2Kind[NatAddress]):
    name, resource = "nat_address", NatAddress
    action, key = "ec2:DescribeAddresses", "Addresses"
    id_key, id_filter = "AllocationId", "allocation-id"
    terraform = TerraformMapping(
        "aws_eip",
        arguments=lambda export, ip: {"domain": "vpc", "tags": name_tag(export, ip, ip.name)},
        ignored_after_import=foreign_tags,
    )

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: AwsView) -> Observed[NatAddress]:
        return cls.observed(
            NatAddress(address=mark.address),
            doc,
            mark,
            view,
            attached=bool(doc.get("AssociationId")),
            ips=(doc["PublicIp"],),
            undeletable=others_behind_nat(view.listing, mark.address.key),
        )

    async def create(self, desired: NatAddress, mark: Mark) -> str:
        tags = specification("elastic-ip", mark, desired.default_tags, {"Name": desired.name})
        reply = await self.client.create(
            "ec2:AllocateAddress", Domain="vpc", TagSpecifications=tags
        )
        return str(reply["AllocationId"])

    async def delete(self, found: Observed[NatAddress]) -> None:
        """A deleted gateway lets go of its address a little later, and nobody else can make it."""
        if await self.current(found.id):
            await self.wait(found.id, lambda now: not now.attached, "be free")
            await self.client.remove("ec2:ReleaseAddress", AllocationId=found.id)


class Nats(Ec2Kind[Nat]):
    name, resource = "nat", Nat
    action, key = "ec2:DescribeNatGateways", "NatGateways"
    id_key, id_filter = "NatGatewayId", "nat-gateway-id"
    terraform = TerraformMapping(
        "aws_nat_gateway",
        arguments=lambda export, nat: {"tags": name_tag(export, nat, nat.name)},
        ignored_after_import=foreign_tags,
    )

    @classmethod
    async def where(cls, client: Client, name: str, values: Iterable[str]) -> list[Doc]:
        """This action alone calls its filters `Filter`."""
        filters = [{"Name": name, "Values": (wanted := sorted(values))}]
        return await client.pages(cls.action, cls.key, Filter=filters) if wanted else []

    @classmethod
    def mark_of(cls, doc: Doc) -> Mark | None:
        return None if doc["State"] in ENDED else super().mark_of(doc)

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: AwsView) -> Observed[Nat]:
        allocation = allocation_of(doc)
        nat = Nat(
            address=mark.address,
            zone=view.listing.docs("subnet").get(doc["SubnetId"], {}).get("AvailabilityZone", ""),
            subnet=ref(view, doc["SubnetId"]),
            ip=ref(view, allocation) if allocation else None,
            gateway=mark.address._replace(kind="gateway"),
        )
        return cls.observed(
            nat,
            doc,
            mark,
            view,
            state=STATES.get(doc["State"], State.READY),
            status=doc["State"],
            created=doc.get("CreateTime", ""),
            undeletable=others_behind_nat(view.listing, mark.address.key),
        )

    async def fetch(self, ids: Collection[str] | None) -> list[Doc]:
        """EC2 accepts a gateway that it cannot make. Whoever waits for it learns the reason."""
        docs = await super().fetch(ids)
        for doc in docs if ids else ():
            if doc["State"] == "failed":
                raise CloudError(f"{doc['NatGatewayId']} failed: {doc.get('FailureMessage')}")
        return docs

    async def create(self, desired: Nat, mark: Mark) -> str:
        assert desired.ip
        reply = await self.create_once(
            "ec2:CreateNatGateway",
            desired.address,
            SubnetId=self.run.id_of(desired.subnet),
            AllocationId=self.run.id_of(desired.ip),
            TagSpecifications=specification(
                "natgateway", mark, desired.default_tags, {"Name": desired.name}
            ),
        )
        return str(reply["NatGateway"]["NatGatewayId"])

    async def delete(self, found: Observed[Nat]) -> None:
        if found.state is not State.GOING:
            await self.client.remove("ec2:DeleteNatGateway", NatGatewayId=found.id)
        await self.gone(found.id)
