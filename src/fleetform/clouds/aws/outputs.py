"""What `output` prints and templates see of nodes and balancers."""

from typing import Any

from fleetform.clouds.aws.catalog import AwsView
from fleetform.clouds.aws.kinds.load_balancer import held_addresses
from fleetform.clouds.aws.kinds.server.instance import interfaces, public_ips, root_volume_id
from fleetform.model.address import Address
from fleetform.spec.node import Node


def private_ips(view: AwsView, node: Node) -> list[str]:
    nics = (view.live.get(Address(node.key, "nic", nic.key)) for nic in node.settings.nics)
    return [found.resource.ip for found in nics if found]


def node_outputs(view: AwsView, node: Node) -> dict[str, Any]:
    doc = view.live[Address(node.key, "server")].raw
    public = public_ips(doc)
    if (held := view.live.get(Address(node.key, "floating_ip"))) and held.attached:
        public = [held.raw["PublicIp"], *public]
    return {
        "floating_ips": list(dict.fromkeys(public)),
        "root_volume_id": root_volume_id(doc),
        "lb_ports": view.node_ports(node.key),
        "private_dns_name": doc.get("PrivateDnsName") or None,
        "network_interface_ids": [n["NetworkInterfaceId"] for n in interfaces(doc)],
        "volume_ids": {
            ref.key: view.live[ref].id
            for ref in view.live[Address(node.key, "server")].resource.volumes
            if isinstance(ref, Address) and ref in view.live
        },
    }


def balancer_outputs(view: AwsView, name: str) -> dict[str, Any] | None:
    if not (found := view.live.get(Address("", "load_balancer", name))):
        return None
    held = (each["IpAddress"] for each in held_addresses(found.raw))
    dns_name = found.raw["DNSName"]
    return {"address": next(held, dns_name), "dns_name": dns_name, "arn": found.id}
