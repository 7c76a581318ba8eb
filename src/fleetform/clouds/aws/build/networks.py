"""Translates `networks` into VPCs, subnets, and their ways out."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from fleetform.clouds.aws.build.sites import Site
from fleetform.clouds.aws.catalog import AwsObservation
from fleetform.clouds.aws.kinds.gateway import Gateway
from fleetform.clouds.aws.kinds.nat import Nat, NatAddress
from fleetform.clouds.aws.kinds.network import Subnet, Vpc
from fleetform.clouds.aws.kinds.route_table import RouteTable
from fleetform.clouds.aws.layout import is_private
from fleetform.clouds.aws.settings import network_of
from fleetform.model.address import Address
from fleetform.model.network import network_address
from fleetform.model.problems import Problem
from fleetform.model.resource import Resource
from fleetform.spec.settings.network import DividedNetwork


def build_networks(seen: AwsObservation, sites: Mapping[str, Site]) -> Iterator[Resource]:
    used = {subnet.own for site in sites.values() for subnet in site.subnets.values()}
    for key in seen.fleet.networks:
        wanted, layout = network_of(seen.fleet, key), seen.catalog.layouts[key]
        network, name = network_address(key), f"{seen.fleet.name}-{key}"
        offers_nat, found = layout.offers_nat(wanted), seen.live.get(network)
        is_new = not found or found.resource.cidr != wanted.cidr
        yield Vpc(
            address=network,
            name=name,
            cidr=wanted.cidr,
            dns_hostnames=is_new or bool(found and "dns_hostnames" in found.mark.notes),
            offers_nat=offers_nat,
        )
        private = []
        for doc in seen.catalog.own_subnets[key]:
            address, zone, cidr = doc["Own"], doc["AvailabilityZone"], doc["CidrBlock"]
            subnet = Subnet(address=address, name=name, network=network, zone=zone, cidr=cidr)
            if not is_private(address):
                yield subnet
            elif address in used or address.key.partition("/")[2] in wanted.subnets:
                private.append(replace(subnet, name=f"{name}-private"))
        yield from private
        if wanted.gateway:
            address = Address("", "gateway", key)
            yield Gateway(address=address, name=name, network=network, offers_nat=offers_nat)
        if offers_nat and (zones := [each.zone for each in private if each.address in used]):
            yield from _nat(key, name, layout.nat_zone or zones[0], private)


def _nat(key: str, name: str, zone: str, private: list[Subnet]) -> Iterator[Resource]:
    ip, nat = Address("", "nat_address", key), Address("", "nat", key)
    yield NatAddress(address=ip, name=f"{name}-nat")
    yield Nat(
        address=nat,
        name=name,
        zone=zone,
        subnet=Address("", "subnet", f"{key}/{zone}"),
        ip=ip,
        gateway=Address("", "gateway", key),
    )
    yield RouteTable(
        address=Address("", "route_table", key),
        name=f"{name}-private",
        network=network_address(key),
        nat=nat,
        subnets=frozenset(each.address for each in private),
    )


def unrouted(seen: AwsObservation) -> Iterator[Problem]:
    """Refuse a public address in a VPC of the fleet's that has no gateway."""
    fleet = seen.fleet
    public = {
        node.locate("floating_ip"): nic.network
        for node in seen.nodes.values()
        for nic in node.settings.nics
        if node.settings.floating_ip and node.settings.floating_ip.nic == nic.key
    }
    for name, balancer in fleet.load_balancers.items():
        if balancer.floating_ip:
            public[fleet.locate("load_balancers", name, "floating_ip")] = balancer.network
    for at, network in public.items():
        wanted = fleet.networks.get(network or "")
        if isinstance(wanted, DividedNetwork) and not wanted.gateway:
            fix = f"Write gateway: true under networks.{network}, or remove floating_ip."
            summary = f"Network {network} has no route for a floating IP"
            yield Problem(summary, "It has no gateway.", fix, at)
