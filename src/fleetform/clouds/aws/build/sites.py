"""Works out where each node is: its zone, and the subnet of each NIC."""

import ipaddress
from dataclasses import dataclass

from fleetform.clouds.aws.catalog import AwsObservation
from fleetform.clouds.aws.settings import settings_of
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
        subnet = seen.catalog.subnet(nic.subnet or "", nic.network, zone, at)
        if nic.ip and subnet.id:
            block = ipaddress.ip_network(seen.catalog.subnets[subnet.id]["CidrBlock"])
            if not 4 <= int(ipaddress.ip_address(nic.ip)) - int(block[0]) < block.num_addresses - 1:
                subnet = failed(
                    subnet.name,
                    f"The address {nic.ip} is not free to use in {subnet}",
                    f"The subnet is {block}, and AWS keeps its first four addresses and its last.",
                    f"Choose one from {block[4]} to {block[-2]}.",
                    node.locate("nics", index, "ip"),
                )
        subnets[nic.key] = subnet
    return Site(zone, subnets)


def _zone(seen: AwsObservation, node: Node) -> str:
    """Of the zones that have all of its subnets: the one that it is in, or else the first."""
    settings = settings_of(node)
    offered = [
        [
            doc["AvailabilityZone"]
            for doc in seen.catalog.subnets_called(nic.subnet or "", nic.network)
            if not nic.ip or ipaddress.ip_address(nic.ip) in ipaddress.ip_network(doc["CidrBlock"])
        ]
        or [
            d["AvailabilityZone"]
            for d in seen.catalog.subnets_called(nic.subnet or "", nic.network)
        ]
        for nic in settings.nics
    ]
    possible = [zone for zone in offered[0] if all(zone in zones for zones in offered)]
    parts = [Address(node.key, "server")]
    parts += [Address(node.key, "volume", name) for name in settings.volumes]
    parts += [Address(node.key, "nic", nic.key) for nic in settings.nics]
    docs = [seen.live[part].raw for part in parts if part in seen.live]
    docs += [seen.catalog.volumes.get(each.id or "", {}) for each in settings.volumes.values()]
    homes = (doc.get("Placement", doc).get("AvailabilityZone") for doc in docs)
    return str(next((zone for zone in homes if zone in possible), [*possible, *offered[0], ""][0]))
