"""Translates `networks` into VPCs, subnets and internet gateways."""

from collections.abc import Iterator

from fleetform.clouds.aws.catalog import AwsObservation
from fleetform.clouds.aws.kinds.gateway import Gateway
from fleetform.clouds.aws.kinds.network import Subnet, Vpc
from fleetform.model.address import Address
from fleetform.model.network import network_address
from fleetform.model.problems import Problem
from fleetform.model.resource import Resource
from fleetform.spec.settings.network import DividedNetwork


def build_networks(seen: AwsObservation) -> Iterator[Resource]:
    for key, wanted in seen.fleet.networks.items():
        assert isinstance(wanted, DividedNetwork)
        network, name = network_address(key), f"{seen.fleet.name}-{key}"
        yield Vpc(address=network, name=name, cidr=wanted.cidr)
        for doc in seen.catalog.own_subnets[key]:
            zone, cidr = doc["AvailabilityZone"], doc["CidrBlock"]
            yield Subnet(address=doc["Own"], name=name, network=network, zone=zone, cidr=cidr)
        if wanted.gateway:
            yield Gateway(address=Address("", "gateway", key), name=name, network=network)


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
