"""Where the subnets of a VPC of the fleet's lie, and which of them a NIC belongs in.

Each zone has a subnet whose way out is the internet gateway, and which so serves only what has a
public address. Where the VPC offers NAT, other nodes go in a second subnet, `ZONE/private`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Network

from fleetform.clouds.aws.settings import Network, settings_of
from fleetform.model.address import Address
from fleetform.model.problems import FleetError, Problem
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node
from fleetform.topology.networks import subnet_ranges

PRIVATE = "/private"


def zone_of(place: str) -> str:
    return place.removesuffix(PRIVATE)


def is_private(subnet: Address | None) -> bool:
    return subnet is not None and subnet.key.endswith(PRIVATE)


@dataclass(frozen=True)
class Layout:
    """A VPC as the cloud, or else the last export, has it. The defaults stand for a new one."""

    ranges: Mapping[str, str] = field(default_factory=dict)  # By place: ZONE or ZONE/private.
    has_offered_nat: bool = True
    nat_zone: str = ""
    nics: Mapping[str, bool] = field(default_factory=dict)  # By address, whether each is private.

    def offers_nat(self, network: Network) -> bool:
        """On a VPC that has done without, NAT would move the nodes. So the file must ask for it."""
        return network.gateway and (self.has_offered_nat if network.nat is None else network.nat)

    def is_private(self, network: Network, node: Node, index: int) -> bool:
        """A NIC stays in its subnet, unless it gains a public address or `nat: true` moves it."""
        settings = settings_of(node)
        nic = settings.nics[index]
        if settings.is_public(nic):
            return False
        wanted = self.wants_nat(network, node, index)
        moves = wanted and network.nat and "nics" not in settings.ignore_changes
        return bool(moves) or self.nics.get(str(Address(node.key, "nic", nic.key)), wanted)

    def wants_nat(self, network: Network, node: Node, index: int) -> bool:
        """A guest's default route is that of its first NIC."""
        settings = settings_of(node)
        return index == 0 and not settings.is_public(settings.nics[0]) and self.offers_nat(network)


def halved_ranges(
    fleet: Fleet, name: str, places: Collection[str], held: Mapping[str, str]
) -> dict[str, str]:
    """Return ranges as `subnet_ranges` does, but let a zone's two subnets share its quarter.

    The private one comes first, so a private node can have the addresses that a zone begins with.
    """
    network = fleet.networks[name]
    whole, longest = IPv4Network(network.cidr), network.prefixes[-1]
    inside = {place for place, cidr in held.items() if IPv4Network(cidr).subnet_of(whole)}
    ranges = subnet_ranges(fleet, name, inside.intersection(places), held)
    quarters = whole.subnets(new_prefix=min(whole.prefixlen + 2, longest))
    pairs = [list(each.subnets(new_prefix=min(each.prefixlen + 1, longest))) for each in quarters]
    for place in sorted({*places} - ranges.keys(), key=lambda p: (zone_of(p), p == zone_of(p))):
        taken = [IPv4Network(cidr) for cidr in (*ranges.values(), *map(held.__getitem__, inside))]
        free = [half for pair in pairs for half in pair if not any(map(half.overlaps, taken))]
        kin = [
            IPv4Network(cidr) for each, cidr in ranges.items() if zone_of(each) == zone_of(place)
        ]
        beside = [half for pair in pairs if set(pair) & set(kin) for half in pair if half in free]
        apart = [pair[0] for pair in pairs if set(pair) <= set(free)]
        if not free:
            raise FleetError(
                Problem(
                    f"Network {name} has no room for the subnet {place}",
                    f"Each takes a /{pairs[0][0].prefixlen} of {whole}, and none is free.",
                    "Give smaller ranges under `subnets`, or write nat: false.",
                    fleet.locate("networks", name),
                )
            )
        ranges[place] = str([*beside, *apart, *free][0])
    return dict(sorted(ranges.items()))
