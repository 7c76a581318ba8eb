"""A port's network and fixed addresses."""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.kinds.base import given
from fleetform.clouds.openstack.settings_nic import Nic
from fleetform.model.address import Lookup
from fleetform.model.problems import Location, Problem
from fleetform.spec.node import Node

_network = lru_cache(maxsize=1024)(ipaddress.ip_network)


class FixedIp(NamedTuple):
    """What is None is left to Neutron."""

    subnet: Lookup | None = None
    ip: str | None = None

    def __str__(self) -> str:
        return self.ip or (f"any on {self.subnet}" if self.subnet else "any")


@dataclass(frozen=True)
class FixedIps:
    entries: tuple[FixedIp, ...]
    # Of a port on a routed network: Neutron will choose once the port has a host.
    deferred: bool = field(default=False, compare=False, repr=False)

    def matches(self, held: object) -> bool:
        """Further addresses do no harm: other software and IPv6 autoconfiguration add them."""
        if not isinstance(held, FixedIps):
            return False
        if held.deferred and self.entries == (FixedIp(),):
            return True
        return None not in self.among(held) if self.entries else not held.entries

    def among(self, held: "FixedIps") -> list[FixedIp | None]:
        """Return, for each entry, the held address that answers it."""
        spare = [each for each in held.entries if all(each.ip != e.ip for e in self.entries)]
        answers = []
        for subnet, ip in self.entries:
            pool = [each for each in held.entries if each.ip == ip] if ip else spare
            answer = next((each for each in pool if subnet in (None, each.subnet)), None)
            if answer and not ip:
                spare.remove(answer)
            answers.append(answer)
        return answers

    def main_among(self, held: "FixedIps") -> FixedIp | None:
        """Return the answer to the first entry that gives an address, or else to the first."""
        pairs = list(zip(self.entries, self.among(held), strict=True))
        return min(pairs, key=lambda pair: not pair[0].ip)[1] if pairs else None

    def request(self, held: "FixedIps") -> list[Json]:
        """Return Neutron's `fixed_ips`, keeping the addresses that the port has."""
        chosen = (a or entry for a, entry in zip(self.among(held), self.entries, strict=True))
        return [given({"subnet_id": s.id if s else None, "ip_address": ip}) for s, ip in chosen]

    def __str__(self) -> str:
        return ", ".join(map(str, self.entries)) or "none"


def held_ips(raw: Json) -> FixedIps:
    entries = [FixedIp(Lookup(each["subnet_id"]), each["ip_address"]) for each in raw["fixed_ips"]]
    # Neutron lists them in no fixed order.
    entries.sort(key=lambda entry: (":" in str(entry), str(entry)))
    return FixedIps(tuple(entries), raw.get("ip_allocation") == "deferred" and not entries)


def addresses(pinned: Iterable[str], port: Json) -> list[str]:
    """Return a port's addresses, first those that the file gives."""
    held = held_ips(port)
    given = FixedIps(tuple(FixedIp(None, ip) for ip in pinned)).among(held)
    return list(dict.fromkeys(str(entry) for entry in (*given, *held.entries) if entry))


def resolve_nic(
    catalog: Catalog, node: Node, index: int, nic: Nic, current: Lookup | None
) -> tuple[Lookup, FixedIps | None, list[Problem]]:
    """Return the NIC's network, the addresses that it asks for, and what is wrong with those.

    `current` is the network of the port, if that exists. A namesake made since does not unseat it.
    """
    network = None
    if nic.network:
        network = catalog.networks.find(nic.network, node, "nics", index, "network")
        if network.problem:
            if not (current and network.matches(current) and current.id in catalog.subnets_of):
                return network, None, []
            network = current
    entries, problems = [], []
    for entry in nic.fixed_ips:
        subnet = None
        if entry.subnet:
            known = catalog.subnets_of[network.id] if network else catalog.subnets
            subnet = known.find(str(entry.subnet), node, "nics", index, "subnet")
            if subnet.problem and current and current.id in catalog.subnets_of:
                beside = catalog.subnets_of[current.id].find(str(entry.subnet), node)
                subnet = subnet if network or beside.problem else beside
            if subnet.problem:
                return network or subnet, FixedIps((FixedIp(subnet),)), [subnet.problem]
            network = network or catalog.networks.by_id(known.raw[subnet.id]["network_id"])
        entries.append(FixedIp(subnet, entry.ip))
    assert network
    subnets = catalog.subnets_of[network.id].raw
    for position, (subnet, ip) in enumerate(entries):
        candidates = [subnets[subnet.id]] if subnet else list(subnets.values())
        if ip and candidates:
            at = node.locate("nics", index, *(("ip",) if nic.ip else ("fixed_ips", position)))
            problems += _outside(ip, candidates, str(subnet or network), at)
    if not entries and not nic.no_fixed_ip:
        return network, FixedIps((FixedIp(),)) if subnets else None, []
    return network, FixedIps(tuple(entries)), problems


def _outside(ip: str, subnets: list[Json], where: str, at: Location) -> list[Problem]:
    address = ipaddress.ip_address(ip)
    ranges = [_network(subnet["cidr"]) for subnet in subnets]
    for each in ranges:
        edges = (each.network_address, each.broadcast_address)[: 2 if each.version == 4 else 1]
        if address in each and (address not in edges or each.num_addresses <= 2):
            return []
    cause = f"The host addresses of {where} are in {', '.join(map(str, ranges))}."
    fix = "Choose one of those, or remove the address to let the cloud choose."
    return [Problem(f"{ip} is outside its subnet", cause, fix, at)]
