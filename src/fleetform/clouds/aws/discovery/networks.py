"""Finds the selected VPCs that the file declares, with their subnets and gateways."""

from fleetform.clouds.aws.catalog import AwsView
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.kinds.gateway import Gateways
from fleetform.clouds.aws.kinds.network import Subnets, Vpcs
from fleetform.clouds.aws.tags import split, tags_of
from fleetform.clouds.discovery import (
    Candidate,
    Selection,
)
from fleetform.model.address import Address


async def discover_networks(
    client: Client, view: AwsView, selection: Selection
) -> dict[Address, Candidate]:
    """A VPC is known by its name, NAME or FLEET-NAME, and its range. It has one subnet a zone."""
    if not view.fleet.networks:
        return {}
    vpcs, subnets, gateways = [
        await kind.by_id(client, selection.of(kind.name)) for kind in (Vpcs, Subnets, Gateways)
    ]
    found = {}
    for key, wanted in view.fleet.networks.items():
        names = (key, f"{view.fleet.name}-{key}")
        fitting = [d for d in vpcs if tags_of(d).get("Name") in names]
        fitting = [d for d in fitting if d["CidrBlock"] == wanted.cidr]
        if len(fitting) != 1:
            continue
        vpc = fitting[0]["VpcId"]
        inside = [doc for doc in subnets if doc["VpcId"] == vpc]
        if len({doc["AvailabilityZone"] for doc in inside}) < len(inside):
            continue
        parts = [("network", key, vpc, fitting[0])]
        parts += (("subnet", f"{key}/{d['AvailabilityZone']}", d["SubnetId"], d) for d in inside)
        for doc in gateways:
            if any(each["VpcId"] == vpc for each in doc.get("Attachments", ())):
                parts.append(("gateway", key, doc["InternetGatewayId"], doc))
        for kind, name, id_, doc in parts:
            found[Address("", kind, name)] = Candidate(kind, name, id_, split(doc)[0])
    return found
