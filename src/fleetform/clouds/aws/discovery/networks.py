"""Finds the selected VPCs that the file declares, with their subnets and their ways out."""

from collections.abc import Iterable, Mapping

from fleetform.clouds.aws.catalog import AwsView
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.kinds.gateway import Gateways, default_route
from fleetform.clouds.aws.kinds.nat import NatAddresses, Nats, allocation_of
from fleetform.clouds.aws.kinds.network import Subnets, Vpcs
from fleetform.clouds.aws.kinds.route_table import RouteTables, associations
from fleetform.clouds.aws.layout import PRIVATE
from fleetform.clouds.aws.tags import split, tags_of
from fleetform.clouds.discovery import (
    Candidate,
    Selection,
)
from fleetform.engine.listing import Doc
from fleetform.model.address import Address


async def discover_networks(
    client: Client, view: AwsView, selection: Selection
) -> dict[Address, Candidate]:
    """A VPC is known by its name, NAME or FLEET-NAME, and its range.

    In a zone it has at most one private subnet, and one other.
    """
    if not view.fleet.networks:
        return {}
    kinds = (Vpcs, Subnets, Gateways, NatAddresses, Nats, RouteTables)
    listed = {kind.name: await kind.by_id(client, selection.of(kind.name)) for kind in kinds}
    id_keys, found = {kind.name: kind.id_key for kind in kinds}, {}
    for key, wanted in view.fleet.networks.items():
        names = (key, f"{view.fleet.name}-{key}")
        fitting = [d for d in listed["network"] if tags_of(d).get("Name") in names]
        fitting = [d for d in fitting if d["CidrBlock"] == wanted.cidr]
        if len(fitting) != 1:
            continue
        vpc = fitting[0]["VpcId"]
        nat = _nat_parts(listed, vpc)
        inside = [doc for doc in listed["subnet"] if doc["VpcId"] == vpc]
        places = {_place(doc, nat.get("route_table", {}), names): doc for doc in inside}
        if len(places) < len(inside):
            continue
        parts = [("network", key, fitting[0]), *((kind, key, doc) for kind, doc in nat.items())]
        parts += (("subnet", f"{key}/{place}", doc) for place, doc in places.items())
        for doc in listed["gateway"]:
            if any(each["VpcId"] == vpc for each in doc.get("Attachments", ())):
                parts.append(("gateway", key, doc))
        for kind, name, doc in parts:
            found[Address("", kind, name)] = Candidate(
                kind, name, doc[id_keys[kind]], split(doc)[0]
            )
    return found


def _nat_parts(listed: Mapping[str, list[Doc]], vpc: str) -> dict[str, Doc]:
    """Return, by kind, a VPC's only NAT gateway, its address, and the one table that uses it."""
    nats = [doc for doc in listed["nat"] if (doc["VpcId"], doc["State"]) == (vpc, "available")]
    ids = [doc["NatGatewayId"] for doc in nats]
    tables = [doc for doc in listed["route_table"] if default_route(doc).get("NatGatewayId") in ids]
    held = [*map(allocation_of, nats)]
    addresses = [doc for doc in listed["nat_address"] if doc["AllocationId"] in held]
    if not len(nats) == len(tables) == len(addresses) == 1:
        return {}
    return {"nat": nats[0], "route_table": tables[0], "nat_address": addresses[0]}


def _place(subnet: Doc, table: Doc, names: Iterable[str]) -> str:
    """A private subnet that has lost its NAT is known by the name that an export gave it."""
    is_named = tags_of(subnet).get("Name") in [f"{name}-private" for name in names]
    is_private = is_named or subnet["SubnetId"] in associations(table)
    return f"{subnet['AvailabilityZone']}{PRIVATE if is_private else ''}"
