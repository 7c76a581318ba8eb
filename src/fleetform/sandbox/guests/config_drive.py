"""The config drive, from which cloud-init reads a guest's name, keys, addresses and user data."""

import base64
import json
import tempfile
from ipaddress import ip_network
from pathlib import Path

from fleetform.sandbox import Doc
from fleetform.sandbox.guests import host
from fleetform.sandbox.guests.ports import fixed_ipv4, tap_name
from fleetform.sandbox.openstack.cloud import Cloud
from fleetform.sandbox.openstack.nova.interfaces import ports_of
from fleetform.sandbox.openstack.nova.key_pairs import find_key_pair


def write(cloud: Cloud, server: Doc, iso: Path) -> None:
    with tempfile.TemporaryDirectory(dir=iso.parent) as top:
        folder = Path(top, "openstack/latest")
        folder.mkdir(parents=True)
        (folder / "meta_data.json").write_text(json.dumps(_meta_data(cloud, server)))
        (folder / "network_data.json").write_text(json.dumps(_network_data(cloud, server)))
        if server["_user_data"]:
            (folder / "user_data").write_bytes(base64.b64decode(server["_user_data"]))
        host.run("genisoimage", "-quiet", "-JrV", "config-2", "-o", iso, top)


def _meta_data(cloud: Cloud, server: Doc) -> Doc:
    pair = find_key_pair(cloud, server["user_id"], server["key_name"] or "")
    return {
        "uuid": server["id"],
        "name": server["name"],
        "hostname": f"{server['_hostname']}.novalocal",
        "availability_zone": server["_zone"],
        "launch_index": 0,
        "meta": server["metadata"],
        "public_keys": {pair["name"]: pair["public_key"]} if pair else {},
    }


def _network_data(cloud: Cloud, server: Doc) -> Doc:
    """Static addresses, as for subnets without DHCP. Only the first has a default route."""
    links: list[Doc] = []
    networks: list[Doc] = []
    for port in ports_of(cloud, server):
        link, mac = tap_name(port["id"]), port["mac_address"]
        links.append({"id": link, "type": "ovs", "mtu": 1500, "ethernet_mac_address": mac})
        for fixed in fixed_ipv4(port):
            subnet = cloud.need("subnet", fixed["subnet_id"])
            default = {"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": subnet["gateway_ip"]}
            networks.append(
                {
                    "id": f"network{len(networks)}",
                    "type": "ipv4",
                    "link": link,
                    "ip_address": fixed["ip_address"],
                    "netmask": str(ip_network(subnet["cidr"]).netmask),
                    "routes": [default] if subnet["gateway_ip"] and not networks else [],
                }
            )
    return {"links": links, "networks": networks, "services": []}
