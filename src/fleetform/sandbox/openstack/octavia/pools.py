"""Pools."""

from typing import ClassVar

from fleetform.sandbox import Doc, HttpError
from fleetform.sandbox.openstack.cloud import Cloud, public
from fleetform.sandbox.openstack.octavia.members import MEMBERS
from fleetform.sandbox.openstack.octavia.monitors import MONITORS
from fleetform.sandbox.openstack.octavia.part import Part, references, refuse_on_ovn
from fleetform.sandbox.openstack.rules import OBJECT, TEXT, UUID, Rules, list_of, one_of, optional

# A listener's protocol, and the protocols that its pool may have.
SUITABLE = {
    "TCP": ("TCP", "HTTP", "HTTPS", "PROXY", "PROXYV2"),
    "HTTP": ("HTTP", "PROXY", "PROXYV2"),
    "HTTPS": ("HTTPS", "TCP", "PROXY", "PROXYV2"),
    "UDP": ("UDP",),
    "SCTP": ("SCTP",),
}


def check_suitable(listener: Doc, pool: Doc) -> None:
    if pool["protocol"] not in SUITABLE[listener["protocol"]]:
        protocols = (
            f"'{pool['protocol']}' is invalid while the listener's is '{listener['protocol']}'"
        )
        raise HttpError(400, f"Validation failure: The pool protocol {protocols}.")


class Pools(Part):
    kind, path = "pool", "/pools"
    required = ("protocol", "lb_algorithm")
    defaults: ClassVar[Doc] = {"description": "", "session_persistence": None, "tls_enabled": False}
    parents: ClassVar[Rules] = dict.fromkeys(("loadbalancer_id", "listener_id"), UUID)
    fixed: ClassVar[Rules] = {
        "protocol": one_of(*SUITABLE, "PROXY", "PROXYV2"),
        "members": list_of(OBJECT),
        "healthmonitor": OBJECT,
    }
    editable: ClassVar[Rules] = {
        "description": optional(TEXT),
        "lb_algorithm": one_of("ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT"),
        "session_persistence": optional(OBJECT),
    }

    def place(self, cloud: Cloud, body: Doc) -> Doc:
        balancer_id, listener_id = body.pop("loadbalancer_id", None), body.pop("listener_id", None)
        # Octavia takes these here and makes nothing of them. Only a nested pool brings its parts.
        body.pop("members", None)
        body.pop("healthmonitor", None)
        if listener_id:
            balancer_id = cloud.need("listener", listener_id)["_balancer"]
        if not balancer_id:
            raise HttpError(400, "Must provide at least one of: loadbalancer_id, listener_id")
        return {"_balancer": balancer_id, "_listener": listener_id}

    def apply(self, cloud: Cloud, doc: Doc, old: Doc | None) -> None:
        by_port = doc["lb_algorithm"] == "SOURCE_IP_PORT"
        refuse_on_ovn(cloud, doc, lb_algorithm=not by_port, protocol=doc["protocol"] == "HTTP")
        if by_port and cloud.need("loadbalancer", doc["_balancer"])["provider"] != "ovn":
            raise HttpError(
                501, "Provider 'amphora' does not support the SOURCE_IP_PORT algorithm."
            )
        if listener_id := doc.pop("_listener", None):
            listener = cloud.need("listener", listener_id)
            check_suitable(listener, doc)
            if listener["default_pool_id"]:
                raise HttpError(409, "This listener already has a default pool")
            cloud.save("listener", {**listener, "default_pool_id": doc["id"]})
        members, monitor = doc.pop("members", []), doc.pop("healthmonitor", None)
        cloud.save(self.kind, doc)
        place = {"_pool": doc["id"], "_balancer": doc["_balancer"]}
        for member in members:
            MEMBERS.add(cloud, member, place)
        if monitor:
            MONITORS.add(cloud, monitor, place)

    def remove(self, cloud: Cloud, doc: Doc) -> None:
        for kind in "member", "healthmonitor":
            for part in cloud.store.find(kind, f"_pool={doc['id']}"):
                cloud.remove(kind, part)
        for listener in cloud.store.find("listener", f"default_pool_id={doc['id']}"):
            cloud.save("listener", {**listener, "default_pool_id": None})
        cloud.remove(self.kind, doc)

    def view(self, cloud: Cloud, doc: Doc) -> Doc:
        monitors = references(cloud, "healthmonitor", f"_pool={doc['id']}")
        return {
            **public(doc),
            "loadbalancers": [{"id": doc["_balancer"]}],
            "listeners": references(cloud, "listener", f"default_pool_id={doc['id']}"),
            "members": references(cloud, "member", f"_pool={doc['id']}"),
            "healthmonitor_id": monitors[0]["id"] if monitors else None,
        }


POOLS = Pools()
POOLS.serve()
