"""Routers, their gateways and their interfaces."""

from typing import ClassVar

from fleetform.sandbox import Doc, HttpError, Response
from fleetform.sandbox.openstack.cloud import Call, Cloud, indexed
from fleetform.sandbox.openstack.neutron.networks import INTERFACE, check_owner
from fleetform.sandbox.openstack.neutron.ports import PORTS
from fleetform.sandbox.openstack.neutron.resource import Resource
from fleetform.sandbox.openstack.rules import TEXT, UUID, Rules, checked, flag, optional, shape
from fleetform.sandbox.openstack.service import NEUTRON

indexed("router", "id", "name")


class Routers(Resource):
    kind, path = "router", "/routers"
    defaults: ClassVar[Doc] = {
        "name": "",
        "status": "ACTIVE",
        "admin_state_up": True,
        "external_gateway_info": None,
        "routes": [],
        "availability_zones": [],
        "availability_zone_hints": [],
    }
    editable: ClassVar[Rules] = {
        "name": TEXT,
        "admin_state_up": flag,
        "external_gateway_info": optional(shape(network_id=UUID)),
    }

    def apply(self, cloud: Cloud, doc: Doc, body: Doc, old: Doc | None) -> None:
        if old and _gateway(old) != _gateway(doc) and _floating_ips(cloud, doc):
            message = f"Gateway cannot be updated for router {doc['id']}: floating IPs need it."
            raise HttpError(409, message, "RouterExternalGatewayInUseByFloatingIp")
        doc["external_gateway_info"] = doc["external_gateway_info"] or None
        if network := _gateway(doc):
            if not cloud.need("network", network)["router:external"]:
                raise HttpError(400, f"Network {network} is not an external network.", "BadRequest")
            doc["external_gateway_info"] |= {"enable_snat": True, "external_fixed_ips": []}

    def release(self, cloud: Cloud, doc: Doc) -> None:
        if cloud.store.has("port", f"device_id={doc['id']}"):
            raise HttpError(409, f"Router {doc['id']} still has ports.", "RouterInUse")


def router_between(cloud: Cloud, network_id: str, external_id: str) -> str | None:
    for router in list(cloud.store.scan("router")):
        ports = cloud.store.find("port", f"device_id={router['id']}")
        if _gateway(router) == external_id and any(p["network_id"] == network_id for p in ports):
            return str(router["id"])
    return None


def _gateway(router: Doc) -> str | None:
    return (router["external_gateway_info"] or {}).get("network_id")


def _floating_ips(cloud: Cloud, router: Doc) -> list[Doc]:
    return [each for each in cloud.store.scan("floatingip") if each["router_id"] == router["id"]]


def _interface(router_id: str, port: Doc) -> Response:
    subnet = port["fixed_ips"][0]["subnet_id"]
    place = {"network_id": port["network_id"], "subnet_id": subnet, "subnet_ids": [subnet]}
    return Response(200, {"id": router_id, "port_id": port["id"], **place})


@NEUTRON.router.route("PUT", "/routers/{id}/add_router_interface")
def add_interface(cloud: Cloud, call: Call, id: str) -> Response:
    cloud.need("router", id)
    body = checked(call.request.json(), {"subnet_id": UUID}, ["subnet_id"])
    subnet = cloud.need("subnet", body["subnet_id"])
    check_owner(subnet, "add_router_interface")
    if not subnet["gateway_ip"]:
        raise HttpError(400, "Subnet for router interface must have a gateway IP.", "BadRequest")
    if any(port["device_id"] == id for port in cloud.store.find("port", f"subnet={subnet['id']}")):
        raise HttpError(400, f"Router already has a port on subnet {subnet['id']}.", "BadRequest")
    owner = {"device_id": id, "device_owner": INTERFACE, "port_security_enabled": False}
    port = PORTS.add(cloud, {"network_id": subnet["network_id"], "fixed_ips": [], **owner})
    address = {"subnet_id": subnet["id"], "ip_address": subnet["gateway_ip"]}
    return _interface(id, PORTS.touch(cloud, port, fixed_ips=[address], status="ACTIVE"))


@NEUTRON.router.route("PUT", "/routers/{id}/remove_router_interface")
def remove_interface(cloud: Cloud, call: Call, id: str) -> Response:
    router = cloud.need("router", id)
    body = checked(call.request.json(), {"subnet_id": UUID, "port_id": UUID})
    for port in list(cloud.store.find("port", f"device_id={id}")):
        if not {port["id"], port["fixed_ips"][0]["subnet_id"]}.isdisjoint(body.values()):
            ends = (cloud.need("port", each["port_id"]) for each in _floating_ips(cloud, router))
            if any(end["network_id"] == port["network_id"] for end in ends):
                message = f"The interface of router {id} is required by one or more floating IPs."
                raise HttpError(409, message, "RouterInterfaceInUseByFloatingIP")
            cloud.remove("port", port)
            return _interface(id, port)
    raise HttpError(404, f"Router {id} has no such interface.", "RouterInterfaceNotFound")


Routers().serve()
