"""Adds the fleet's own networks and subnets to the catalog, whether they exist yet or not.

Their names are the same in every run, so their paths are known beforehand.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleetform.clouds.gcp.catalog import Catalog, Match
from fleetform.clouds.gcp.names import name_for, region_of
from fleetform.clouds.terraform import Choices
from fleetform.engine.listing import Listing
from fleetform.engine.owner import Owner
from fleetform.model.address import Address, Lookup
from fleetform.model.network import network_address, network_name
from fleetform.model.reference import Reference
from fleetform.spec.fleet import Fleet
from fleetform.topology.networks import held_ranges, subnet_ranges
from fleetform.topology.references import OWN_NETWORK


def resolve(
    fleet: Fleet, references: Sequence[Reference], listing: Listing, known: Catalog
) -> Catalog:
    held = held_ranges((mark.address, doc["ipCidrRange"]) for doc, mark in listing.ours("subnet"))
    return _with_subnets(known, fleet, references, held)


def offline(
    fleet: Fleet, references: Sequence[Reference], choices: Choices, known: Catalog
) -> Catalog:
    held = {name: choices.recall(network_address(name), "ranges") or {} for name in fleet.networks}
    return _with_subnets(known, fleet, references, held)


def _with_subnets(
    catalog: Catalog,
    fleet: Fleet,
    references: Sequence[Reference],
    held: Mapping[str, Mapping[str, str]],
) -> Catalog:
    owner, answers, own_ranges = Owner(fleet.name, fleet.id or ""), dict(catalog.answers), {}

    def lookup(place: str, part: Address) -> Lookup:
        path = f"{catalog.project}/{place}/{name_for(owner, part)}"
        return Lookup(path, network_name(part), own=part)

    for name in fleet.networks:
        zones = {each.zone for each in references if each[:2] == (OWN_NETWORK, name)}
        ranges = subnet_ranges(fleet, name, set(map(region_of, zones)), held.get(name, {}))
        own_ranges[name], network = ranges, lookup("global/networks", network_address(name))
        for zone in zones:
            region = region_of(zone)
            subnet = lookup(
                f"regions/{region}/subnetworks", Address("", "subnet", f"{name}/{region}")
            )
            doc = {"ipCidrRange": ranges[region]}
            answers[Reference("network", name, zone)] = Match(subnet, doc, network)
    return replace(catalog, answers=answers, own_ranges=own_ranges)
