"""The internet gateway of a VPC of the fleet's, and the default route in its main route table."""

from collections.abc import Iterator
from dataclasses import dataclass

from fleetform.clouds.aws.catalog import AwsView
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.data_sources import AwsExport, foreign_tags, name_tag
from fleetform.clouds.aws.default_tags import Taggable
from fleetform.clouds.aws.kinds.base import Ec2Kind
from fleetform.clouds.aws.kinds.network import others_in
from fleetform.clouds.aws.tags import specification
from fleetform.clouds.terraform import Attr, ExportedResource, TerraformMapping
from fleetform.engine.calls import CloudError
from fleetform.engine.kind import Update
from fleetform.engine.listing import Doc
from fleetform.model.address import Address
from fleetform.model.effects import NONE
from fleetform.model.marks import Mark
from fleetform.model.network import NetworkPart, network_address
from fleetform.model.resource import Observed, replaces, updates
from fleetform.spec.fleet import Fleet

ANYWHERE = "0.0.0.0/0"


@dataclass(frozen=True, kw_only=True)
class Gateway(NetworkPart, Taggable):
    name: str = ""
    network: Address = replaces(terraform="vpc_id")  # It goes with it, as it holds it.
    attached: bool = updates(True, effect=NONE)
    routed: bool = updates(True, effect=NONE)
    offers_nat: bool = False

    def remark(self) -> str:
        rest = (
            "" if self.offers_nat else " Other nodes have no way out, unless you write nat: true."
        )
        return f"{self.address} is free. AWS charges for each public address by the hour.{rest}"


def _vpc_of(gateway: Doc) -> str:
    return str(next((each["VpcId"] for each in gateway.get("Attachments", ())), ""))


def default_route(table: Doc) -> Doc:
    routes = table.get("Routes", ())
    return next((each for each in routes if each.get("DestinationCidrBlock") == ANYWHERE), {})


async def set_default_route(client: Client, table: Doc, sort: str, target: str, fix: str) -> None:
    """`sort` is EC2's name for the target's id. A route that still leads somewhere is not taken."""
    route, id_ = default_route(table), table["RouteTableId"]
    if route.get(sort) == target:
        return
    if route and route.get("State") != "blackhole":
        raise CloudError(f"{id_} has somebody else's default route", fix=fix)
    action = "ec2:ReplaceRoute" if route else "ec2:CreateRoute"
    await client.create(action, RouteTableId=id_, DestinationCidrBlock=ANYWHERE, **{sort: target})


def _is_routed(gateway: Doc) -> bool:
    target = default_route(gateway.get("MainTable", {})).get("GatewayId")
    return bool(target == gateway["InternetGatewayId"])


def is_private(subnet: str, tables: list[Doc]) -> bool:
    """Given its VPC's route tables. A firewall's endpoint or interface may stand in between."""
    by_user = {
        "main" if each.get("Main") else each.get("SubnetId"): table
        for table in tables
        for each in table.get("Associations", ())
    }
    table = by_user.get(subnet) or by_user.get("main")
    return table is not None and not any(
        route.get("GatewayId", "").startswith(("igw-", "vpce-")) or "NetworkInterfaceId" in route
        for route in table.get("Routes", ())
        if "DestinationCidrBlock" in route and route.get("State") != "blackhole"
    )


async def _main_table(client: Client, vpc: str) -> Doc:
    tables = await client.where("ec2:DescribeRouteTables", "RouteTables", "vpc-id", [vpc])
    return next((t for t in tables if any(a.get("Main") for a in t.get("Associations", ()))), {})


def _route(export: AwsExport, gateway: Gateway) -> Iterator[ExportedResource]:
    found = export.view.live.get(gateway.address)
    table = found.raw["MainTable"]["RouteTableId"] if found and _is_routed(found.raw) else ""
    body = {
        "route_table_id": Attr(gateway.network, "main_route_table_id"),
        "destination_cidr_block": ANYWHERE,
        "gateway_id": Attr(gateway.address),
    }
    address = gateway.address._replace(kind="route")
    yield ExportedResource("aws_route", address, body, table and f"{table}_{ANYWHERE}")


class Gateways(Ec2Kind[Gateway]):
    name, resource = "gateway", Gateway
    action, key = "ec2:DescribeInternetGateways", "InternetGateways"
    id_key, id_filter = "InternetGatewayId", "internet-gateway-id"
    terraform = TerraformMapping(
        "aws_internet_gateway",
        arguments=lambda export, gateway: {"tags": name_tag(export, gateway, gateway.name)},
        ignored_after_import=foreign_tags,
        companions=_route,
    )

    @classmethod
    async def complete(cls, client: Client, fleet: Fleet, ours: list[tuple[Doc, Mark]]) -> None:
        for doc, _ in ours:
            if vpc := _vpc_of(doc):
                doc["MainTable"] = await _main_table(client, vpc)

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: AwsView) -> Observed[Gateway]:
        network, vpc = network_address(mark.address.key), _vpc_of(doc)
        gateway = Gateway(
            address=mark.address,
            network=network,
            attached=view.listing.address(vpc) == network,
            routed=_is_routed(doc),
        )
        others = others_in(view.listing, vpc)
        if vpc and not gateway.attached:
            others = f"somebody has attached it to {vpc}"
        return cls.observed(gateway, doc, mark, view, attached=bool(vpc), undeletable=others)

    async def create(self, desired: Gateway, mark: Mark) -> str:
        tags = specification("internet-gateway", mark, desired.default_tags, {"Name": desired.name})
        reply = await self.client.create("ec2:CreateInternetGateway", TagSpecifications=tags)
        return str(reply["InternetGateway"]["InternetGatewayId"])

    async def change(self, update: Update[Gateway]) -> None:
        id_, vpc = update.found.id, self.run.id_of(update.desired.network)
        if "attached" in update.diffs:
            await self.client.create("ec2:AttachInternetGateway", InternetGatewayId=id_, VpcId=vpc)
        if not (table := await _main_table(self.client, vpc)):
            raise CloudError(f"EC2 does not show the main route table of {vpc} yet")
        fix = "Delete that route, or remove `gateway` from the network."
        await set_default_route(self.client, table, "GatewayId", id_, fix)

    async def delete(self, found: Observed[Gateway]) -> None:
        doc = (await self.current(found.id) or found).raw
        if vpc := _vpc_of(doc):
            # First, as EC2 refuses it while any public address needs the gateway.
            await self.client.remove(
                "ec2:DetachInternetGateway",
                "Gateway.NotAttached",
                InternetGatewayId=found.id,
                VpcId=vpc,
            )
        if _is_routed(doc):
            table = doc["MainTable"]["RouteTableId"]
            await self.client.remove(
                "ec2:DeleteRoute", RouteTableId=table, DestinationCidrBlock=ANYWHERE
            )
        await self.client.remove("ec2:DeleteInternetGateway", InternetGatewayId=found.id)
