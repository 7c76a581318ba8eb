"""Adds the fleet's own VPCs and subnets to the catalog, whether they exist yet or not.

They are there under made-up ids, so that a security group's address, which holds its VPC, is the
same before and after that is made.
"""

from collections.abc import Sequence
from dataclasses import replace

from fleetform.clouds.aws.catalog import Catalog
from fleetform.clouds.aws.client import Client
from fleetform.clouds.shared import Index
from fleetform.clouds.terraform import Choices
from fleetform.engine.listing import Doc, Listing
from fleetform.model.address import Address
from fleetform.model.network import network_address
from fleetform.model.problems import FleetError, Problem, suggest
from fleetform.model.reference import Reference
from fleetform.spec.fleet import Fleet
from fleetform.spec.settings.network import DividedNetwork
from fleetform.topology.networks import held_ranges, subnet_ranges
from fleetform.topology.references import OWN_NETWORK

Held = dict[str, dict[str, str]]  # By network and zone, the ranges of the subnets that exist.


async def resolve(
    client: Client, fleet: Fleet, references: Sequence[Reference], listing: Listing, known: Catalog
) -> Catalog:
    groups = {
        str(mark.address): known.groups.get(id_) or Index("security group", ())
        for id_, mark in listing.marks("network").items()
    }
    if not fleet.networks:
        return known
    held = held_ranges((mark.address, doc["CidrBlock"]) for doc, mark in listing.ours("subnet"))
    listed = (await client.read("ec2:DescribeAvailabilityZones"))["AvailabilityZones"]
    # A longer name is a Local Zone's.
    zones = sorted((doc["ZoneName"] for doc in listed), key=lambda zone: (len(zone), zone))
    catalog = _with_subnets(known, fleet, references, held, zones[0])
    for name, docs in catalog.own_subnets.items():
        for zone in sorted({doc["AvailabilityZone"] for doc in docs} - {*zones}):
            cause, at = f"Network {name} needs a subnet there.", fleet.locate("networks", name)
            raise FleetError(Problem(f"Unknown zone {zone}", cause, suggest(zone, zones), at))
    return replace(catalog, groups={**known.groups, **groups})


def offline(
    fleet: Fleet, references: Sequence[Reference], choices: Choices, known: Catalog
) -> Catalog:
    held = {name: choices.recall(network_address(name), "ranges") or {} for name in fleet.networks}
    return _with_subnets(known, fleet, references, held, fleet.region and f"{fleet.region}a")


def _with_subnets(
    catalog: Catalog, fleet: Fleet, references: Sequence[Reference], held: Held, first: str | None
) -> Catalog:
    own: dict[str, list[Doc]] = {}
    for name, network in fleet.networks.items():
        assert isinstance(network, DividedNetwork)
        zones = {each.zone for each in references if each[:2] == (OWN_NETWORK, name)}
        if "" in zones:  # What has no zone in the file stays where it is, or joins the others.
            zones = {*zones, *held.get(name, ()), *network.subnets} - {""} or {first or ""}
        if "" in zones:
            cause, fix = "Its subnet needs a zone.", "Add region to the file, or zone to the nodes."
            at = fleet.locate("networks", name)
            raise FleetError(Problem(f"Network {name} is in no known region", cause, fix, at))
        own[name] = [
            {
                "SubnetId": str(address := Address("", "subnet", f"{name}/{zone}")),
                "VpcId": str(network_address(name)),
                "AvailabilityZone": zone,
                "CidrBlock": cidr,
                "Own": address,
            }
            for zone, cidr in subnet_ranges(fleet, name, zones, held.get(name, {})).items()
        ]
    by_id = {doc["SubnetId"]: doc for docs in own.values() for doc in docs}
    return replace(catalog, subnets={**catalog.subnets, **by_id}, own_subnets=own)
