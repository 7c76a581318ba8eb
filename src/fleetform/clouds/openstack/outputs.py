"""A node's outputs, under the names that Terraform's instance module gives them."""

from typing import TYPE_CHECKING, Any

from fleetform.clouds.openstack.addressing import FixedIp, FixedIps, held_ips
from fleetform.clouds.openstack.catalog import settings_of
from fleetform.clouds.openstack.service import Json
from fleetform.clouds.openstack.settings_nic import Nic
from fleetform.model.address import Address
from fleetform.spec.node import Node

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack


def node_ports(cloud: "OpenStack", node: Node) -> list[tuple[Nic, Json]]:
    """Return the ports that exist: those for boot and then the hot ones, in the file's order."""
    nics = sorted(settings_of(node).nics, key=lambda nic: nic.hotplug)
    ports = ((nic, cloud.live.get(Address(node.key, "port", nic.key))) for nic in nics)
    return [(nic, port.raw) for nic, port in ports if port]


def addresses(nic: Nic, port: Json) -> list[str]:
    """Return a port's addresses, first those that the file gives."""
    held = held_ips(port)
    given = FixedIps(tuple(FixedIp(None, ip) for ip in nic.addresses)).among(held)
    return list(dict.fromkeys(str(entry) for entry in (*given, *held.entries) if entry))


def private_ips(cloud: "OpenStack", node: Node) -> list[str]:
    ips = [ips[0] for nic, port in node_ports(cloud, node) if (ips := addresses(nic, port))]
    server = cloud.live.get(Address(node.key, "server"))
    if server and settings_of(node).network_mode == "auto":
        chosen = (each for network in server.raw["addresses"].values() for each in network)
        fixed = [each["addr"] for each in chosen if each.get("OS-EXT-IPS:type") != "floating"]
        return [ip for ip in fixed if ip not in ips][:1] + ips
    return ips


def node_outputs(cloud: "OpenStack", node: Node) -> dict[str, Any]:
    settings, ports = settings_of(node), node_ports(cloud, node)
    server = cloud.live.get(Address(node.key, "server"))
    root = cloud.live.get(Address(node.key, "boot_volume"))
    own = cloud.live.get(Address(node.key, "floating_ip"))
    floating = [own.raw["floating_ip_address"]] if own else []
    floating += [str(ip) for _, port in ports for ip in cloud.floating_ips.lent_to(port["id"])]
    outputs: dict[str, Any] = {
        "floating_ips": floating,
        "root_volume_id": root.id if root else None,
        "lb_ports": cloud.balancing.node_ports(node.key),
    }
    if server is None:
        return outputs
    fixed = [ip for nic, port in ports for ip in addresses(nic, port)]
    reachable = fixed or private_ips(cloud, node)
    volumes = [
        found.id if found else volume.id
        for key, volume in settings.volumes.items()
        if (found := cloud.live.get(Address(node.key, "volume", key))) or volume.id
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
    return {"id": port["id"], "name": port["name"], "fixed_ips": addresses(nic, port)}


def _port_details(nic: Nic, port: Json) -> Json:
    binding = ("host_id", "profile", "vif_details", "vif_type", "vnic_type")
    return _port(nic, port) | {
        "type": "hot" if nic.hotplug else "boot",
        "tags": sorted(port.get("tags") or ()),
        "mac_address": port["mac_address"],
        "description": nic.description or "",
        "binding": [{name: port.get(f"binding:{name}") for name in binding}],
    }
