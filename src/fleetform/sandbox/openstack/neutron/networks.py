"""Networks and subnets, and the addresses in them.

A stocked network is on the operator's router, which leads to every external network. One made
through the API needs a router before its ports can take a floating IP.
"""

from ipaddress import ip_address, ip_network
from typing import ClassVar

from fleetform.sandbox import Doc, HttpError
from fleetform.sandbox.openstack.cloud import OPERATOR, PROJECT_ID, Cloud, indexed, public
from fleetform.sandbox.openstack.neutron.resource import Resource, forbidden
from fleetform.sandbox.openstack.rules import (
    ADDRESS,
    OBJECT,
    RANGE,
    TEXT,
    UUID,
    Rules,
    flag,
    list_of,
    one_of,
    optional,
    shape,
    whole,
)

INTERFACE = "network:router_interface"
OPERATORS_ROUTER = "5a4db0c5-0000-4000-8000-000000000002"

indexed("network", "id", "name")
indexed("subnet", "id", "name", "network_id")


def check_owner(doc: Doc, rule: str) -> None:
    if doc["project_id"] != PROJECT_ID:
        raise forbidden(f"rule:{rule}")


def is_shared(cloud: Cloud, network: Doc) -> bool:
    """Whether a network is one that another project shares with this one."""
    return cloud.variant == "shared-network" and _is_stock(network)


def has_segments(cloud: Cloud, network: Doc) -> bool:
    """Whether it is a routed network. Only an operator can make one."""
    return cloud.variant == "routed" and _is_stock(network)


def _is_stock(network: Doc) -> bool:
    return bool(network["_routed"] and not network["router:external"])


class Networks(Resource):
    kind, path = "network", "/networks"
    admin_only = ("provider:network_type", "provider:physical_network", "provider:segmentation_id")
    defaults: ClassVar[Doc] = {
        "name": "",
        "status": "ACTIVE",
        "admin_state_up": True,
        "shared": False,
        "router:external": False,
        "port_security_enabled": True,
        "mtu": 1450,
        "subnets": [],
        "dns_domain": "",
        "qos_policy_id": None,
        "availability_zones": [],
        "availability_zone_hints": [],
    }
    editable: ClassVar[Rules] = {
        **dict.fromkeys(("name", "dns_domain"), TEXT),
        **dict.fromkeys(("admin_state_up", "port_security_enabled"), flag),
        **dict.fromkeys(("shared", "router:external"), flag),
        "mtu": whole(68),
    }

    def apply(self, cloud: Cloud, doc: Doc, body: Doc, old: Doc | None) -> None:
        if not cloud.stocking:
            check_owner(doc, "update_network")
            if body.get("shared") or body.get("router:external"):
                raise forbidden("rule:create_network:shared")
        doc.setdefault("_routed", cloud.stocking)

    def view(self, cloud: Cloud, doc: Doc) -> Doc:
        shown = public(doc) | ({"l2_adjacency": False} if has_segments(cloud, doc) else {})
        return shown | ({**OPERATOR, "shared": True} if is_shared(cloud, doc) else {})

    def release(self, cloud: Cloud, doc: Doc) -> None:
        check_owner(doc, "delete_network")
        if cloud.store.has("port", f"network_id={doc['id']}"):
            raise HttpError(409, f"Network {doc['id']} still has ports in use.", "NetworkInUse")
        for subnet in cloud.store.find("subnet", f"network_id={doc['id']}"):
            cloud.remove("subnet", subnet)


class Subnets(Resource):
    kind, path = "subnet", "/subnets"
    required = ("network_id", "cidr", "ip_version")
    defaults: ClassVar[Doc] = {
        **dict.fromkeys(("subnetpool_id", "ipv6_ra_mode", "ipv6_address_mode")),
        "name": "",
        "enable_dhcp": True,
        "router:external": False,
        "host_routes": [],
        "dns_nameservers": [],
        "service_types": [],
    }
    fixed: ClassVar[Rules] = {"network_id": UUID, "cidr": RANGE, "ip_version": one_of(4, 6)}
    editable: ClassVar[Rules] = {
        "name": TEXT,
        "enable_dhcp": flag,
        "gateway_ip": optional(ADDRESS),
        "dns_nameservers": list_of(ADDRESS),
        "host_routes": list_of(OBJECT),
        "allocation_pools": list_of(shape("start", "end", start=ADDRESS, end=ADDRESS)),
    }

    def apply(self, cloud: Cloud, doc: Doc, body: Doc, old: Doc | None) -> None:
        network, block = cloud.need("network", doc["network_id"]), ip_network(doc["cidr"], False)
        if not cloud.stocking:
            check_owner(network, "create_subnet")
        if block.version != doc["ip_version"] or block.num_addresses < 4:
            raise HttpError(400, f"{block} is not a usable IPv{doc['ip_version']} range.")
        doc.setdefault("gateway_ip", str(block[1]))
        gateway = doc["gateway_ip"] and ip_address(doc["gateway_ip"])
        first = block[2] if gateway == block[1] else block[1]
        doc.setdefault("allocation_pools", [{"start": str(first), "end": str(block[-2])}])
        if old and gateway != (old["gateway_ip"] and ip_address(old["gateway_ip"])):
            _check_new_gateway(cloud, doc)
        for pool in doc["allocation_pools"]:
            start, end = ip_address(pool["start"]), ip_address(pool["end"])
            if start not in block or end not in block or int(start) > int(end):
                raise HttpError(400, f"The allocation pool {start}-{end} does not fit {block}.")
        if old is None:
            if any(block.overlaps(ip_network(each["cidr"])) for each in subnets_of(cloud, network)):
                raise HttpError(400, f"Requested subnet {block} overlaps with another subnet.")
            doc["cidr"] = str(block)
            doc.update(
                {key: network[key] for key in ("project_id", "tenant_id", "router:external")}
            )
            NETWORKS.touch(cloud, network, subnets=[*network["subnets"], doc["id"]])

    def release(self, cloud: Cloud, doc: Doc) -> None:
        check_owner(doc, "delete_subnet")
        if cloud.store.has("port", f"subnet={doc['id']}"):
            raise HttpError(409, f"Subnet {doc['id']} still has ports in use.", "SubnetInUse")
        network = cloud.need("network", doc["network_id"])
        NETWORKS.touch(cloud, network, subnets=[id for id in network["subnets"] if id != doc["id"]])


def _check_new_gateway(cloud: Cloud, subnet: Doc) -> None:
    ports = cloud.store.find("port", f"network_id={subnet['network_id']}")
    for port in (port for port in ports if port["device_owner"] == INTERFACE):
        if port["fixed_ips"][0]["subnet_id"] == subnet["id"]:
            message = f"Current gateway ip already in use by port {port['id']}. Unable to update."
            raise HttpError(409, message, "GatewayIpInUse")
    for pool in subnet["allocation_pools"] if subnet["gateway_ip"] else ():
        start, gateway, end = (
            int(ip_address(ip)) for ip in (pool["start"], subnet["gateway_ip"], pool["end"])
        )
        if start <= gateway <= end:
            message = f"Gateway ip {subnet['gateway_ip']} conflicts with an allocation pool."
            raise HttpError(409, message, "GatewayConflictWithAllocationPools")


def subnets_of(cloud: Cloud, network: Doc) -> list[Doc]:
    return [cloud.need("subnet", id) for id in network["subnets"]]


def address_key(subnet_id: str, address: str) -> str:
    return f"address={subnet_id}/{address}"


def allocate(cloud: Cloud, network: Doc, wish: Doc, held: list[Doc], version: int = 0) -> Doc:
    """A free fixed IP that meets `wish`, which may name a subnet, an address or both."""

    def is_free(subnet: Doc, address: str) -> bool:
        key = address_key(subnet["id"], address)
        return (
            address != subnet["gateway_ip"]
            and {"subnet_id": subnet["id"], "ip_address": address} not in held
            and not (cloud.store.has("port", key) or cloud.store.has("floatingip", key))
        )

    subnets = [each for each in subnets_of(cloud, network) if version in (0, each["ip_version"])]
    if wish.get("subnet_id"):
        subnets = [cloud.need("subnet", wish["subnet_id"])]
        if subnets[0]["network_id"] != network["id"]:
            raise HttpError(400, f"Subnet {wish['subnet_id']} is not on network {network['id']}.")
    if wish.get("ip_address"):
        address = ip_address(wish["ip_address"])
        for subnet in subnets:
            block = ip_network(subnet["cidr"])
            if address in block and address not in (block[0], block[-1]):
                if is_free(subnet, str(address)):
                    return {"subnet_id": subnet["id"], "ip_address": str(address)}
                message = f"IP address {address} already allocated in subnet {subnet['id']}"
                raise HttpError(409, message, "IpAddressAlreadyAllocated")
        where = "Subnet" if wish.get("subnet_id") else "Network"
        message = f"IP address {address} is not a valid IP for the specified {where.lower()}."
        raise HttpError(400, message, f"InvalidIpFor{where}")
    for subnet in subnets:
        for pool in subnet["allocation_pools"]:
            start = ip_address(pool["start"])
            size = int(ip_address(pool["end"])) - int(start) + 1
            for _ in range(size):
                # Neutron picks at random. Going round from the middle also keeps clear of the low
                # addresses that people pin, and does not give a freed address straight back.
                turn = cloud.store.counter(f"pool:{subnet['id']}/{start}", 1)
                if is_free(subnet, candidate := str(start + (size // 2 + turn) % size)):
                    return {"subnet_id": subnet["id"], "ip_address": candidate}
    message = f"No more IP addresses available on network {network['id']}."
    raise HttpError(409, message, "IpAddressGenerationFailure")


NETWORKS, SUBNETS = Networks(), Subnets()
NETWORKS.serve()
SUBNETS.serve()
