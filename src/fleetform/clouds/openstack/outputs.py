"""A node's outputs, under the names that Terraform's instance module gives them."""

from typing import Any

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.kinds.addressing import addresses
from fleetform.clouds.openstack.kinds.loans import lent_to
from fleetform.clouds.openstack.settings import settings_of
from fleetform.clouds.openstack.settings_nic import Nic
from fleetform.engine.observation import View
from fleetform.model.address import Address
from fleetform.spec.node import Node


def node_ports(view: View[Catalog], node: Node) -> list[tuple[Nic, Json]]:
    """Return the ports that exist: those for boot and then the hot ones, in the file's order."""
    nics = sorted(settings_of(node).nics, key=lambda nic: nic.hotplug)
    ports = ((nic, view.live.get(Address(node.key, "port", nic.key))) for nic in nics)
    return [(nic, port.raw) for nic, port in ports if port]


def private_ips(view: View[Catalog], node: Node) -> list[str]:
    ips = [
        ips[0] for nic, port in node_ports(view, node) if (ips := addresses(nic.addresses, port))
    ]
    server = view.live.get(Address(node.key, "server"))
    if server and settings_of(node).network_mode == "auto":
        chosen = (each for network in server.raw["addresses"].values() for each in network)
        fixed = [each["addr"] for each in chosen if each.get("OS-EXT-IPS:type") != "floating"]
        return [ip for ip in fixed if ip not in ips][:1] + ips
    return ips


def node_outputs(view: View[Catalog], node: Node) -> dict[str, Any]:
    settings, ports = settings_of(node), node_ports(view, node)
    server = view.live.get(Address(node.key, "server"))
    root = view.live.get(Address(node.key, "boot_volume"))
    own = view.live.get(Address(node.key, "floating_ip"))
    floating = [own.raw["floating_ip_address"]] if own and own.attached else []
    floating += [str(ip) for _, port in ports for ip in lent_to(view, port["id"])]
    outputs: dict[str, Any] = {
        "floating_ips": floating,
        "root_volume_id": root.id if root else None,
        "lb_ports": dict(sorted(view.node_ports(node.key).items())),
    }
    if server is None:
        return outputs
    fixed = [ip for nic, port in ports for ip in addresses(nic.addresses, port)]
    reachable = fixed or private_ips(view, node)
    volumes = [
        found.id if found else volume.id
        for key, volume in settings.volumes.items()
        if (found := view.live.get(Address(node.key, "volume", key))) or volume.id
    ]
    for sort, hot in (("boot", False), ("hot", True)):
        chosen = [_port(nic, port) for nic, port in ports if nic.hotplug == hot]
        outputs[f"{sort}_ports"] = chosen
        outputs[f"{sort}_port_ids"] = [port["id"] for port in chosen]
    return outputs | {
        "instance_ids": [server.id],
        "all_fixed_ips": fixed,
        "access_ip_v4": next((ip for ip in reachable if ":" not in ip), ""),
        "access_ip_v6": next((ip for ip in reachable if ":" in ip), ""),
        "admin_pass": settings.admin_pass,
        "instance_info": [_port_details(nic, port) for nic, port in ports],
        "extra_volume_ids": volumes,
        "extra_volume_attachment_ids": [f"{server.id}/{id_}" for id_ in volumes],
        "instance_metadata": dict(settings.metadata),
        "all_metadata": server.raw["metadata"],
        "all_tags": sorted(server.resource.tags),
        "root_volume_metadata": root.raw["metadata"] if root else {},
        "availability_info": {"zone": server.resource.zone, "zone_hints": settings.zone_hints},
        "created_at": server.raw["created"],
        "updated_at": server.raw["updated"],
    }


def _port(nic: Nic, port: Json) -> Json:
    return {"id": port["id"], "name": port["name"], "fixed_ips": addresses(nic.addresses, port)}


def _port_details(nic: Nic, port: Json) -> Json:
    binding = ("host_id", "profile", "vif_details", "vif_type", "vnic_type")
    return _port(nic, port) | {
        "type": "hot" if nic.hotplug else "boot",
        "tags": sorted(port.get("tags") or ()),
        "mac_address": port["mac_address"],
        "description": nic.description or "",
        "binding": [{name: port.get(f"binding:{name}") for name in binding}],
    }


def balancer_outputs(view: View[Catalog], name: str) -> dict[str, Any] | None:
    if not (balancer := view.live.get(Address("", "load_balancer", name))):
        return None
    address = private = balancer.raw["vip_address"]
    if wanted := view.fleet.load_balancers[name].floating_ip:
        own = view.live.get(Address("", "floating_ip", name))
        address = wanted.address or (own and own.raw["floating_ip_address"])
    # The private address never stands in for a public one: a template would keep it for good.
    return {"address": address, "private_ip": private, "id": balancer.id} if address else None
