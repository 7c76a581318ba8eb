"""The subnets of the fleet's own networks, on clouds that need one in each zone or region."""

from collections.abc import Collection, Iterable, Mapping
from ipaddress import IPv4Network

from fleetform.model.address import Address
from fleetform.model.problems import FleetError, Problem
from fleetform.spec.fleet import Fleet
from fleetform.spec.settings.network import DividedNetwork


def held_ranges(subnets: Iterable[tuple[Address, str]]) -> dict[str, dict[str, str]]:
    """Sort the ranges of the subnets that exist by network, and then by zone or region."""
    held: dict[str, dict[str, str]] = {}
    for address, cidr in subnets:
        name, _, place = address.key.partition("/")
        held.setdefault(name, {})[place] = cidr
    return held


def covering(subnets: Iterable[str]) -> str:
    """Return a range for a network with these subnets, of which the first is at most a quarter."""
    blocks = sorted(map(IPv4Network, subnets)) or [IPv4Network("10.20.0.0/18")]
    whole = blocks[0].supernet(2)
    while not all(block.subnet_of(whole) for block in blocks):
        whole = whole.supernet()
    return str(whole)


def subnet_ranges(
    fleet: Fleet, name: str, places: Collection[str], held: Mapping[str, str]
) -> dict[str, str]:
    """Return the range of a network in each of `places`, and in each that its `subnets` lists.

    `held` has the ranges of the subnets that exist, which never move. A new one takes the first
    quarter of the network that is free, also of subnets that are about to go.
    """
    network = fleet.networks[name]
    assert isinstance(network, DividedNetwork)
    whole = IPv4Network(network.cidr)
    inside = {
        place: cidr
        for place, cidr in held.items()
        if IPv4Network(cidr)[0] in whole and IPv4Network(cidr)[-1] in whole
    }
    ranges = {place: inside[place] for place in places if place in inside} | network.subnets
    for place, cidr in network.subnets.items():
        for other in sorted(inside.keys() - {place}):
            if IPv4Network(cidr).overlaps(IPv4Network(inside[other])):
                cause = f"The subnet in {other} has {inside[other]}."
                at = fleet.locate("networks", name, "subnets", place)
                raise FleetError(Problem(f"{cidr} is taken", cause, "Choose another range.", at))
    quarters = list(whole.subnets(new_prefix=min(whole.prefixlen + 2, network.prefixes[-1])))
    for place in sorted({*places} - ranges.keys()):
        taken = [IPv4Network(cidr) for cidr in (*ranges.values(), *inside.values())]
        if not (free := [each for each in quarters if not any(map(each.overlaps, taken))]):
            raise FleetError(
                Problem(
                    f"Network {name} has no room for a subnet in {place}",
                    f"Each subnet takes a /{quarters[0].prefixlen} of {whole}, and none is free.",
                    "Give smaller ranges under `subnets`, or use another network there.",
                    fleet.locate("networks", name),
                )
            )
        ranges[place] = str(free[0])
    return dict(sorted(ranges.items()))
