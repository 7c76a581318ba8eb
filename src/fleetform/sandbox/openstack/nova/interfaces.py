"""A server's ports. The port's `device_id` is the truth; the server keeps order and tags."""

from fleetform.sandbox import Doc, HttpError, Response
from fleetform.sandbox.openstack.backend import BackendError
from fleetform.sandbox.openstack.cloud import PROJECT_ID, Call, Cloud, event
from fleetform.sandbox.openstack.neutron.ports import PORTS
from fleetform.sandbox.openstack.nova.server import TAG, change, check_state, need_server
from fleetform.sandbox.openstack.rules import ADDRESS, UUID, checked, list_of, shape, since, unwrap
from fleetform.sandbox.openstack.service import NOVA

route = NOVA.router.route
PLUGGABLE = ("active", "paused", "stopped")


def ports_of(cloud: Cloud, server: Doc) -> list[Doc]:
    order = {id: place for place, id in enumerate(server["_ports"])}
    ports = cloud.store.find("port", f"device_id={server['id']}")
    return sorted(ports, key=lambda port: order.get(port["id"], len(order)))


def shown_ports(cloud: Cloud, server: Doc) -> list[Doc]:
    ports = ports_of(cloud, server)
    if cloud.settings.shuffle_interfaces:
        cloud.random.shuffle(ports)
    return ports


def free_port(cloud: Cloud, id: str, missing: int) -> Doc:
    port = cloud.need("port", id, missing)
    if port["device_id"]:
        raise HttpError(409, f"Port {id} is still in use.")
    return port


def own_networks(cloud: Cloud) -> list[Doc]:
    return [each for each in cloud.store.scan("network") if each["project_id"] == PROJECT_ID]


def plug(cloud: Cloud, server: Doc, wish: Doc) -> Doc:
    """Binds the port that `wish` names, or a new one on its network. Save the server afterwards."""
    if wish.get("port"):
        port = free_port(cloud, wish["port"], 404)
        if any(port["id"] in each["_ports"] for each in cloud.store.find("server", "soft-deleted")):
            raise HttpError(500, "Creation of virtual interface with a unique MAC address failed.")
        # At boot this fails only the first host's try, which clears the name for the next.
        if port["dns_name"] not in ("", server["_hostname"]) and server["_state"] != "building":
            message = f"The dns_name {port['dns_name']} does not match {server['_hostname']}."
            raise HttpError(500, f"Unexpected API Error: PortNotUsableDNS. {message}")
    else:
        body: Doc = {"network_id": wish["uuid"]}
        if wish.get("fixed_ip"):
            body["fixed_ips"] = [{"ip_address": wish["fixed_ip"]}]
        if server["_security_groups"]:
            body["security_groups"] = server["_security_groups"]
        port = PORTS.add(cloud, body)
    server["_ports"][port["id"]] = {"tag": wish.get("tag"), "made": not wish.get("port")}
    PORTS.bind(cloud, port)
    port.update(device_id=server["id"], device_owner=f"compute:{server['_zone']}")
    status = "ACTIVE" if port["admin_state_up"] else "DOWN"
    return PORTS.touch(cloud, port, status=status, dns_name=server["_hostname"])


def unplug(cloud: Cloud, server: Doc, port: Doc) -> None:
    """Nova deletes the ports that it made, and hands back the others."""
    if server["_ports"].pop(port["id"], {}).get("made"):
        PORTS.remove(cloud, port)
    else:
        PORTS.touch(cloud, port, device_id="", device_owner="", status="DOWN", dns_name="")


def _view(call: Call, server: Doc, port: Doc) -> Doc:
    return {
        "port_id": port["id"],
        "net_id": port["network_id"],
        "mac_addr": port["mac_address"],
        "port_state": port["status"],
        "fixed_ips": port["fixed_ips"],
        **({"tag": server["_ports"].get(port["id"], {}).get("tag")} if call.version >= 70 else {}),
    }


def _attached(cloud: Cloud, server: Doc, port_id: str) -> Doc:
    port = cloud.need("port", port_id)
    if port["device_id"] != server["id"]:
        raise HttpError(404, f"Port {port_id} is not attached to instance {server['id']}.")
    return port


@route("GET", "/servers/{id}/os-interface")
def list_interfaces(cloud: Cloud, call: Call, id: str) -> Response:
    server = need_server(cloud, id)
    shown = [_view(call, server, port) for port in shown_ports(cloud, server)]
    return Response(200, {"interfaceAttachments": shown})


@route("GET", "/servers/{id}/os-interface/{port_id}")
def show_interface(cloud: Cloud, call: Call, id: str, port_id: str) -> Response:
    server = need_server(cloud, id)
    port = _attached(cloud, server, port_id)
    return Response(200, {"interfaceAttachment": _view(call, server, port)})


@route("POST", "/servers/{id}/os-interface")
def attach_interface(cloud: Cloud, call: Call, id: str) -> Response:
    addresses = list_of(shape("ip_address", ip_address=ADDRESS), 1)
    rules = {"port_id": UUID, "net_id": UUID, "fixed_ips": addresses, **since(call, 49, tag=TAG)}
    body = checked(unwrap(call, "interfaceAttachment"), rules)
    if ("port_id" in body and "net_id" in body) or ("fixed_ips" in body and "net_id" not in body):
        raise HttpError(400, "Give either port_id, or net_id with or without fixed_ips.")
    server = need_server(cloud, id)
    check_state(server, "attach_interface", *PLUGGABLE)
    wish = {"port": body.get("port_id"), "uuid": body.get("net_id"), "tag": body.get("tag")}
    if not wish["port"] and not wish["uuid"]:
        raise HttpError(400, "Multiple possible networks found, use a Network ID.")
    for fixed in body.get("fixed_ips", []):
        wish["fixed_ip"] = fixed["ip_address"]
    port = plug(cloud, server, wish)
    try:
        cloud.backend.plug(server, port["id"])
    except BackendError as error:
        raise HttpError(500, f"Failed to attach network adapter device: {error}") from None
    return Response(200, {"interfaceAttachment": _view(call, change(cloud, server), port)})


@route("DELETE", "/servers/{id}/os-interface/{port_id}")
def detach_interface(cloud: Cloud, call: Call, id: str, port_id: str) -> Response:
    server = need_server(cloud, id)
    check_state(server, "detach_interface", *PLUGGABLE)
    _attached(cloud, server, port_id)
    cloud.later(finish_unplug, "server", server, port_id=port_id)
    return Response(202)


@event
def finish_unplug(cloud: Cloud, server: Doc, port_id: str) -> None:
    port = cloud.store.get("port", port_id)
    if port and port["device_id"] == server["id"]:
        cloud.backend.unplug(server, port_id)
        unplug(cloud, server, port)
        change(cloud, server)
