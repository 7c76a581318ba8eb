"""Works out where each node is: its zone, and the subnet of each NIC."""

import ipaddress
from dataclasses import dataclass

from fleetform.clouds.aws.catalog import AwsObservation
from fleetform.clouds.aws.layout import PRIVATE
from fleetform.clouds.aws.settings import Nic, network_of, settings_of
from fleetform.clouds.shared import failed
from fleetform.model.address import Address, Lookup
from fleetform.spec.node import Node


@dataclass(frozen=True)
class Site:
    zone: str
    subnets: dict[str, Lookup]  # By the NIC's key.


def site_of(seen: AwsObservation, node: Node) -> Site:
    zone, subnets = node.zone or _zone(seen, node), {}
    keeps = seen.topology.keeps
    if keeps(node, "zone") or (keeps(node, "nics") and not node.zone):
        # Or its interfaces would move, and take it along.
        zone = seen.live[Address(node.key, "server")].resource.zone
    for index, nic in enumerate(settings_of(node).nics):
        at = node.locate("nics", index, "subnet")
        private = _is_private(seen, node, index)
        subnet = seen.catalog.subnet(nic.subnet or "", nic.network, zone, at, private)
        if nic.ip and subnet.id:
            block = ipaddress.ip_network(seen.catalog.subnets[subnet.id]["CidrBlock"])
            if not 4 <= int(ipaddress.ip_address(nic.ip)) - int(block[0]) < block.num_addresses - 1:
                otherwise = _other_ways(seen, nic, zone, private)
                subnet = failed(
                    subnet.name,
                    f"The address {nic.ip} is not free to use in {subnet}",
                    f"The subnet is {block}, and AWS keeps its first four addresses and its last.",
                    f"Choose one from {block[4]} to {block[-2]}{otherwise}.",
                    node.locate("nics", index, "ip"),
                )
        subnets[nic.key] = subnet
    return Site(zone, subnets)


def _is_private(seen: AwsObservation, node: Node, index: int) -> bool:
    name = node.settings.nics[index].network or ""
    layout = seen.catalog.layouts.get(name)
    return bool(layout and layout.is_private(network_of(seen.fleet, name), node, index))


def _other_ways(seen: AwsObservation, nic: Nic, zone: str, private: bool) -> str:
    if nic.network not in seen.catalog.layouts:
        return ""
    place = f"{zone}{PRIVATE if private else ''}"
    return f", or give {place} another range under networks.{nic.network}.subnets"


def _zone(seen: AwsObservation, node: Node) -> str:
    """Of the zones that have all of its subnets: the one that it is in, or else the first."""
    settings = settings_of(node)
    offered = []
    for index, nic in enumerate(settings.nics):
        private = _is_private(seen, node, index)
        docs = seen.catalog.subnets_called(nic.subnet or "", nic.network, private)
        ip = ipaddress.ip_address(nic.ip) if nic.ip else None
        fitting = [doc for doc in docs if ip and ip in ipaddress.ip_network(doc["CidrBlock"])]
        offered.append([doc["AvailabilityZone"] for doc in fitting or docs])
    possible = [zone for zone in offered[0] if all(zone in zones for zones in offered)]
    parts = [Address(node.key, "server")]
    parts += [Address(node.key, "volume", name) for name in settings.volumes]
    parts += [Address(node.key, "nic", nic.key) for nic in settings.nics]
    docs = [seen.live[part].raw for part in parts if part in seen.live]
    docs += [seen.catalog.volumes.get(each.id or "", {}) for each in settings.volumes.values()]
    homes = (doc.get("Placement", doc).get("AvailabilityZone") for doc in docs)
    return str(next((zone for zone in homes if zone in possible), [*possible, *offered[0], ""][0]))
