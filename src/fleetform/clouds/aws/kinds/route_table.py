"""The route table that sends a VPC's private subnets out through its NAT gateway."""

from collections.abc import Iterator
from dataclasses import dataclass

from fleetform.clouds.aws.catalog import AwsView, ref
from fleetform.clouds.aws.data_sources import AwsExport, foreign_tags, name_tag
from fleetform.clouds.aws.default_tags import Taggable
from fleetform.clouds.aws.kinds.base import Ec2Kind
from fleetform.clouds.aws.kinds.gateway import ANYWHERE, default_route, set_default_route
from fleetform.clouds.aws.kinds.network import others_in
from fleetform.clouds.aws.layout import PRIVATE
from fleetform.clouds.aws.tags import specification
from fleetform.clouds.terraform import Attr, ExportedResource, TerraformMapping
from fleetform.engine.kind import Update
from fleetform.engine.listing import Doc, Listing
from fleetform.model.address import Address, Ref
from fleetform.model.effects import NONE
from fleetform.model.marks import Mark
from fleetform.model.network import NetworkPart
from fleetform.model.resource import Observed, replaces, updates


@dataclass(frozen=True, kw_only=True)
class RouteTable(NetworkPart, Taggable):
    name: str = ""
    network: Ref = replaces(terraform="vpc_id")
    nat: Ref | None = updates(None, effect=NONE)
    # One leaves the table only when the subnet itself goes.
    subnets: frozenset[Ref] = updates(frozenset(), effect=NONE, shared=True)


def associations(table: Doc) -> dict[str, str]:
    """Return the id of each association, by subnet."""
    return {
        each["SubnetId"]: each["RouteTableAssociationId"]
        for each in table.get("Associations", ())
        if "SubnetId" in each and each.get("AssociationState", {}).get("State") != "disassociated"
    }


def others_behind_nat(listing: Listing, network: str) -> str:
    """A NAT gateway is dear, so it stays for other people only if they are routed through it."""
    tables = (doc for doc, mark in listing.ours("route_table") if mark.address.key == network)
    return "".join(others_in(listing, doc["VpcId"], associations(doc)) for doc in tables)


def _companions(export: AwsExport, table: RouteTable) -> Iterator[ExportedResource]:
    assert isinstance(table.nat, Address)
    found, own = export.view.live.get(table.address), {"route_table_id": Attr(table.address)}
    yield ExportedResource(
        "aws_route",
        Address("", "route", table.address.key + PRIVATE),
        own | {"destination_cidr_block": ANYWHERE, "nat_gateway_id": Attr(table.nat)},
        f"{found.id}_{ANYWHERE}" if found and default_route(found.raw) else "",
    )
    for subnet in sorted(each for each in table.subnets if isinstance(each, Address)):
        is_there = found and subnet in found.resource.subnets
        yield ExportedResource(
            "aws_route_table_association",
            subnet._replace(kind="routing"),
            own | {"subnet_id": Attr(subnet)},
            f"{export.view.live[subnet].id}/{found.id}" if found and is_there else "",
        )


class RouteTables(Ec2Kind[RouteTable]):
    name, resource = "route_table", RouteTable
    action, key = "ec2:DescribeRouteTables", "RouteTables"
    id_key, id_filter = "RouteTableId", "route-table-id"
    terraform = TerraformMapping(
        "aws_route_table",
        arguments=lambda export, table: {"tags": name_tag(export, table, table.name)},
        ignored_after_import=foreign_tags,
        companions=_companions,
    )

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: AwsView) -> Observed[RouteTable]:
        nat, subnets = default_route(doc).get("NatGatewayId"), associations(doc)
        table = RouteTable(
            address=mark.address,
            network=ref(view, doc["VpcId"]),
            nat=ref(view, nat) if nat else None,
            subnets=frozenset(ref(view, id_) for id_ in subnets),
        )
        others = others_in(view.listing, doc["VpcId"], subnets)
        return cls.observed(table, doc, mark, view, attached=bool(subnets), undeletable=others)

    async def create(self, desired: RouteTable, mark: Mark) -> str:
        reply = await self.create_once(
            "ec2:CreateRouteTable",
            desired.address,
            VpcId=self.run.id_of(desired.network),
            TagSpecifications=specification(
                "route-table", mark, desired.default_tags, {"Name": desired.name}
            ),
        )
        return str(reply["RouteTable"]["RouteTableId"])

    async def change(self, update: Update[RouteTable]) -> None:
        table, nat = update.found.raw, update.desired.nat
        if "nat" in update.diffs and nat:
            fix = "Delete that route, or write nat: false for the network."
            await set_default_route(self.client, table, "NatGatewayId", self.run.id_of(nat), fix)
        if diff := update.diffs.get("subnets"):
            held, wanted = associations(table), set(map(self.run.id_of, diff.new))
            for subnet in sorted(wanted - held.keys()):
                action = "ec2:AssociateRouteTable"
                await self.client.create(action, RouteTableId=update.found.id, SubnetId=subnet)
            await self._disassociate([held[subnet] for subnet in sorted(held.keys() - wanted)])

    async def _disassociate(self, ids: list[str]) -> None:
        for id_ in ids:
            await self.client.remove("ec2:DisassociateRouteTable", AssociationId=id_)

    async def delete(self, found: Observed[RouteTable]) -> None:
        now = await self.current(found.id) or found
        await self._disassociate(list(associations(now.raw).values()))
        await self.client.remove("ec2:DeleteRouteTable", RouteTableId=found.id)
