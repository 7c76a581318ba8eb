"""From `networks` to networks, and a subnet and a Cloud NAT in each region that has nodes."""

from collections.abc import Iterator

from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.kinds.network import Network, Router, Subnet
from fleetform.engine.observation import Observation
from fleetform.model.address import Address
from fleetform.model.network import network_address
from fleetform.model.resource import Resource
from fleetform.spec.settings.network import DividedNetwork


def build_networks(seen: Observation[Catalog]) -> Iterator[Resource]:
    for name, wanted in seen.fleet.networks.items():
        assert isinstance(wanted, DividedNetwork)
        network = network_address(name)
        yield Network(address=network, mtu=wanted.mtu)
        for region, cidr in seen.catalog.own_ranges[name].items():
            subnet, router = (
                Address("", kind, f"{name}/{region}") for kind in ("subnet", "router")
            )
            yield Subnet(address=subnet, region=region, network=network, cidr=cidr)
            if wanted.gateway:
                yield Router(address=router, region=region, network=network)
