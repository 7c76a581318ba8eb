"""What `output` prints and templates see of nodes and balancers."""

from typing import Any

from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.documents import boot_disk, data_disks, nat_ips
from fleetform.clouds.gcp.names import name_of
from fleetform.clouds.gcp.relations import disk_at, ip_in_use, private_ip
from fleetform.engine.observation import View
from fleetform.model.address import Address
from fleetform.spec.node import Node


def private_ips(view: View[Catalog], node: Node) -> list[str]:
    ips = []
    for index, nic in enumerate(node.settings.nics):
        subnet = view.catalog.subnet(node, index)
        held = view.live.get(private_ip(node.key, subnet))
        ips.append(ip_in_use(view, node.key, subnet) or (held.resource.ip if held else nic.ip))
    return [ip for ip in ips if ip]


def node_outputs(view: View[Catalog], node: Node) -> dict[str, Any]:
    server = view.live.get(Address(node.key, "server"))
    doc = server.raw if server else {"networkInterfaces": []}
    return {
        "floating_ips": nat_ips(doc),
        "root_volume_id": disk_at(view, boot_disk(doc).get("source", "")).get("id"),
        "lb_ports": view.node_ports(node.key),
        "self_link": doc.get("selfLink"),
        "disks": {d["deviceName"]: name_of(d["source"]) for d in data_disks(doc)},
    }


def balancer_outputs(view: View[Catalog], name: str) -> dict[str, Any] | None:
    public = view.fleet.load_balancers[name].floating_ip
    if public and public.address:
        return {"address": public.address}
    found = view.live.get(Address("", "load_balancer", name))
    return {"address": found.raw["address"]} if found else None
