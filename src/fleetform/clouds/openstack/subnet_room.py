"""Counts free IPv4 addresses from the listing, since Neutron tells that only to administrators."""

import math
from collections.abc import Iterator
from functools import partial
from ipaddress import ip_address, ip_network
from typing import cast

from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.kinds.port.resource import Port
from fleetform.clouds.subnet_room import too_few_addresses
from fleetform.engine.plan.plan import Plan
from fleetform.model.address import Lookup
from fleetform.model.problems import Problem

RESERVED_ADDRESSES = 3  # The first, the gateway's and the last.


def crowded_subnets(plan: Plan) -> Iterator[Problem]:
    return too_few_addresses(plan, _new_addresses(plan), partial(_free_addresses, plan))


def _new_addresses(plan: Plan) -> Iterator[tuple[Lookup, str]]:
    """An address comes from the subnet that the file names, or else from any of its network."""
    for change in plan.changes:
        if not (isinstance(port := change.desired, Port) and port.ips):
            continue
        old = cast(Port, change.found.resource) if change.found else None
        held = old.ips if old and port.network.matches(old.network) else None
        answers = port.ips.among(held) if held else [None] * len(port.ips.entries)
        for (subnet, ip), answer in zip(port.ips.entries, answers, strict=True):
            if not (ip or answer or (held and held.deferred)):
                yield subnet or port.network, port.address.node


def _free_addresses(plan: Plan, place: Lookup) -> float:
    """Return the most that can be free. Other projects' ports on a shared network are not seen."""
    listing, id_ = plan.seen.listing, place.id
    subnets = [raw for raw in listing.docs("subnet").values() if raw["ip_version"] == 4]
    if place.own:
        cidr, found = plan.seen.fleet.networks[place.name].cidr, plan.live.get(place.own)
        id_ = found.id if found else ""
        if not any((raw["network_id"], raw["cidr"]) == (id_, cidr) for raw in subnets):
            return ip_network(cidr).num_addresses - RESERVED_ADDRESSES
    pools = {raw["id"]: _pools(raw) for raw in subnets if id_ in (raw["id"], raw["network_id"])}
    if not pools:
        return math.inf
    held = (each for port in listing.docs("port").values() for each in port["fixed_ips"])
    taken = sum(
        int(ip_address(each["ip_address"])) in pool
        for each in held
        for pool in pools.get(each["subnet_id"], ())
    )
    return sum(len(pool) for each in pools.values() for pool in each) - taken


def _pools(subnet: Json) -> list[range]:
    ends = ((ip_address(p["start"]), ip_address(p["end"])) for p in subnet["allocation_pools"])
    return [range(int(first), int(last) + 1) for first, last in ends]
