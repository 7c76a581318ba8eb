"""Adds the fleet's own VPCs and subnets to the catalog, whether they exist yet or not.

They are there under made-up ids, so that a security group's address, which holds its VPC, is the
same before and after that is made.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleetform.clouds.aws.catalog import Catalog
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.layout import PRIVATE, Layout, halved_ranges, is_private, zone_of
from fleetform.clouds.aws.settings import NAT_USER, network_of
from fleetform.clouds.shared import Index
from fleetform.clouds.terraform import Choices
from fleetform.engine.listing import Doc, Listing
from fleetform.model.address import Address
from fleetform.model.network import network_address, network_name
from fleetform.model.problems import FleetError, Problem, suggest
from fleetform.model.reference import Reference
from fleetform.spec.fleet import Fleet
from fleetform.topology.networks import held_ranges, subnet_ranges
from fleetform.topology.references import OWN_NETWORK


async def resolve(
    client: Client, fleet: Fleet, references: Sequence[Reference], listing: Listing, known: Catalog
) -> Catalog:
    groups = {
        str(mark.address): known.groups.get(id_) or Index("security group", ())
        for id_, mark in listing.marks("network").items()
    }
    if not fleet.networks:
        return known
    listed = (await client.read("ec2:DescribeAvailabilityZones"))["AvailabilityZones"]
    # A longer name is a Local Zone's.
    zones = sorted((doc["ZoneName"] for doc in listed), key=lambda zone: (len(zone), zone))
    layouts = {name: _listed_layout(listing, name) for name in fleet.networks}
    catalog = _with_subnets(known, fleet, references, layouts, zones[0])
    for name, docs in catalog.own_subnets.items():
        for zone in sorted({doc["AvailabilityZone"] for doc in docs} - {*zones}):
            cause, at = f"Network {name} needs a subnet there.", fleet.locate("networks", name)
            raise FleetError(Problem(f"Unknown zone {zone}", cause, suggest(zone, zones), at))
    return replace(catalog, groups={**known.groups, **groups})


def _listed_layout(listing: Listing, name: str) -> Layout:
    marks = [mark for mark in listing.marks("network").values() if mark.address.key == name]
    if not marks:
        return Layout()
    subnets = {
        id_: mark.address
        for id_, mark in listing.marks("subnet").items()
        if network_name(mark.address) == name
    }
    ranges = held_ranges((mark.address, doc["CidrBlock"]) for doc, mark in listing.ours("subnet"))
    homes = [doc["SubnetId"] for doc, mark in listing.ours("nat") if mark.address.key == name]
    zones = (listing.docs("subnet")[id_]["AvailabilityZone"] for id_ in homes if id_ in subnets)
    return Layout(
        ranges=ranges.get(name, {}),
        has_offered_nat=bool(homes) or any("offers_nat" in mark.notes for mark in marks),
        nat_zone=min(zones, default=""),
        nics={
            str(mark.address): is_private(subnets[doc["SubnetId"]])
            for doc, mark in listing.ours("nic")
            if doc["SubnetId"] in subnets
        },
    )


def offline(
    fleet: Fleet, references: Sequence[Reference], choices: Choices, known: Catalog
) -> Catalog:
    layouts = {}
    for name in fleet.networks:
        ranges = choices.recall(network_address(name), "ranges")
        rest = choices.recall(network_address(name), "layout") or {"has_offered_nat": False}
        layouts[name] = Layout() if ranges is None else Layout(ranges, **rest)
    return _with_subnets(known, fleet, references, layouts, fleet.region and f"{fleet.region}a")


def _with_subnets(
    catalog: Catalog,
    fleet: Fleet,
    references: Sequence[Reference],
    layouts: Mapping[str, Layout],
    first: str | None,
) -> Catalog:
    own: dict[str, list[Doc]] = {}
    for name, layout in layouts.items():
        places = _places(fleet, name, references, layout, first)
        divide = halved_ranges if layout.offers_nat(network_of(fleet, name)) else subnet_ranges
        own[name] = [
            {
                "SubnetId": str(address := Address("", "subnet", f"{name}/{place}")),
                "VpcId": str(network_address(name)),
                "AvailabilityZone": zone_of(place),
                "CidrBlock": cidr,
                "Own": address,
            }
            for place, cidr in divide(fleet, name, places, layout.ranges).items()
        ]
    by_id = {doc["SubnetId"]: doc for docs in own.values() for doc in docs}
    return replace(catalog, subnets={**catalog.subnets, **by_id}, own_subnets=own, layouts=layouts)


def _places(
    fleet: Fleet, name: str, references: Sequence[Reference], layout: Layout, first: str | None
) -> set[str]:
    """Return where the network has subnets. `build` leaves out the private ones that stay empty."""
    network = network_of(fleet, name)
    zones = {each.zone for each in references if each[:2] == (OWN_NETWORK, name)}
    private = {each.zone for each in references if each[:2] == (NAT_USER, name)}
    if "" in zones:  # What has no zone in the file stays where it is, or joins the others.
        others = map(zone_of, (*layout.ranges, *network.subnets))
        zones = {*zones, *others} - {""} or {first or ""}
    if "" in zones:
        cause, fix = "Its subnet needs a zone.", "Add region to the file, or zone to the nodes."
        at = fleet.locate("networks", name)
        raise FleetError(Problem(f"Network {name} is in no known region", cause, fix, at))
    places = {*zones, *map(zone_of, network.subnets)}
    places.update(place for place in layout.ranges if zone_of(place) in zones)
    if private and layout.offers_nat(network):
        places.update(zone + PRIVATE for zone in (zones if "" in private else private))
        places.update(filter(None, [layout.nat_zone]))  # The NAT gateway stays where it is.
    return places
