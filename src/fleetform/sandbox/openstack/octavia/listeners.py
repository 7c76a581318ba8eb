"""Listeners."""

from ipaddress import ip_network
from typing import ClassVar

from fleetform.sandbox import Doc, HttpError, Response
from fleetform.sandbox.openstack.cloud import Call, Cloud, public
from fleetform.sandbox.openstack.octavia.part import Part, refuse_on_ovn
from fleetform.sandbox.openstack.octavia.pools import SUITABLE, check_suitable
from fleetform.sandbox.openstack.rules import (
    OBJECT,
    RANGE,
    TEXT,
    UUID,
    Rules,
    checked,
    list_of,
    one_of,
    optional,
    whole,
)
from fleetform.sandbox.openstack.service import OCTAVIA

TIMEOUTS = {
    "timeout_client_data": 50000,
    "timeout_member_connect": 5000,
    "timeout_member_data": 50000,
    "timeout_tcp_inspect": 0,
}


class Listeners(Part):
    kind, path = "listener", "/listeners"
    required = ("protocol", "protocol_port")
    numbers = ("protocol_port", "connection_limit", *TIMEOUTS)
    defaults: ClassVar[Doc] = {
        **TIMEOUTS,
        **dict.fromkeys(("default_pool_id", "allowed_cidrs", "default_tls_container_ref")),
        "description": "",
        "connection_limit": -1,
        "insert_headers": {},
        "sni_container_refs": [],
        "l7policies": [],
    }
    parents: ClassVar[Rules] = {"loadbalancer_id": UUID, "default_pool": OBJECT}
    fixed: ClassVar[Rules] = {"protocol": one_of(*SUITABLE), "protocol_port": whole(1, 65535)}
    editable: ClassVar[Rules] = {
        **dict.fromkeys(TIMEOUTS, optional(whole())),
        "description": optional(TEXT),
        "connection_limit": optional(whole(-1)),
        "default_pool_id": optional(UUID),
        "allowed_cidrs": optional(list_of(RANGE)),
        "insert_headers": optional(OBJECT),
    }

    def place(self, cloud: Cloud, body: Doc) -> Doc:
        checked(body, self.parents, ["loadbalancer_id"], strict=False)
        # Octavia takes a nested pool here and makes nothing of it, unlike in a new balancer.
        body.pop("default_pool", None)
        return {"_balancer": body.pop("loadbalancer_id")}

    def apply(self, cloud: Cloud, doc: Doc, old: Doc | None) -> None:
        refuse_on_ovn(cloud, doc, allowed_cidrs=doc["allowed_cidrs"])
        if doc["default_pool_id"]:
            pool = cloud.need("pool", doc["default_pool_id"])
            if pool["_balancer"] != doc["_balancer"]:
                raise HttpError(404, f"Pool {pool['id']} not found.")
            check_suitable(doc, pool)
        blocks = {ip_network(each, strict=False) for each in doc["allowed_cidrs"] or []}
        doc["allowed_cidrs"] = sorted(map(str, blocks)) or None
        vip = ip_network(cloud.need("loadbalancer", doc["_balancer"])["vip_address"])
        if any(block.version != vip.version for block in blocks):
            raise HttpError(400, "Validation failure: a CIDR is not of the VIP's IP version.")
        if old is None:
            transport = doc["protocol"] if doc["protocol"] in ("UDP", "SCTP") else "TCP"
            where = f"protocol {transport} and protocol_port {doc['protocol_port']}"
            message = f"Another Listener on this Load Balancer is already using {where}"
            self.check_unique(cloud, doc, f"{doc['_balancer']} {where}", message)

    def view(self, cloud: Cloud, doc: Doc) -> Doc:
        return {**public(doc), "loadbalancers": [{"id": doc["_balancer"]}]}


LISTENERS = Listeners()
LISTENERS.serve()


@OCTAVIA.router.route("GET", "/lbaas/listeners/{id}/stats")
def show_stats(cloud: Cloud, call: Call, id: str) -> Response:
    """Nothing counts connections here. A test may set a listener's `_connections`."""
    connections = cloud.need("listener", id).get("_connections", 0)
    stats = dict.fromkeys(("active_connections", "bytes_in", "bytes_out", "request_errors"), 0)
    return Response(200, {"stats": stats | {"total_connections": connections}})
