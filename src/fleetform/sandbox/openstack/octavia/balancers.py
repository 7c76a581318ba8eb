"""Load balancers, their status trees and Octavia's quotas."""

from typing import ClassVar

from fleetform.sandbox import Doc, HttpError, Response
from fleetform.sandbox.openstack.cloud import PROJECT_ID, Call, Cloud, indexed, new_id, public
from fleetform.sandbox.openstack.neutron.ports import PORTS
from fleetform.sandbox.openstack.octavia.listeners import LISTENERS
from fleetform.sandbox.openstack.octavia.part import (
    KINDS,
    Part,
    claim,
    finish_balancer,
    mark,
    references,
)
from fleetform.sandbox.openstack.octavia.pools import POOLS
from fleetform.sandbox.openstack.rules import (
    ADDRESS,
    OBJECT,
    TEXT,
    UUID,
    Rules,
    is_true,
    list_of,
    optional,
    unwrap,
)
from fleetform.sandbox.openstack.service import OCTAVIA

route = OCTAVIA.router.route
indexed("balancer_flavor", "name")


def providers(cloud: Cloud) -> tuple[str, ...]:
    """The first is the default."""
    return ("ovn",) if cloud.variant == "ovn" else ("amphora", "octavia", "ovn")


class Balancers(Part):
    kind, path = "loadbalancer", "/loadbalancers"
    defaults: ClassVar[Doc] = {
        **dict.fromkeys(("flavor_id", "availability_zone", "vip_qos_policy_id")),
        "description": "",
        "additional_vips": [],
    }
    fixed: ClassVar[Rules] = {
        **dict.fromkeys(("vip_subnet_id", "vip_network_id", "vip_port_id"), UUID),
        **dict.fromkeys(("listeners", "pools"), list_of(OBJECT)),
        "vip_address": ADDRESS,
        "provider": TEXT,
        "flavor_id": UUID,
    }
    editable: ClassVar[Rules] = {"description": optional(TEXT)}

    def create(self, cloud: Cloud, call: Call, **path: str) -> Response:
        id = new_id()
        balancer = self.add(cloud, unwrap(call, self.kind), {"id": id, "_balancer": id})
        # A new balancer waits for a virtual machine of its own.
        cloud.later(finish_balancer, self.kind, balancer, cloud.settings.boot_time)
        shown, key = self.view(cloud, balancer), f"_balancer={id}"
        shown["listeners"] = [LISTENERS.view(cloud, d) for d in cloud.store.find("listener", key)]
        shown["pools"] = [_whole_pool(cloud, pool) for pool in cloud.store.find("pool", key)]
        return Response(201, {self.kind: shown})

    def apply(self, cloud: Cloud, doc: Doc, old: Doc | None) -> None:
        if old is None:
            listeners, pools = doc.pop("listeners", []), doc.pop("pools", [])
            if doc.setdefault("provider", providers(cloud)[0]) not in providers(cloud):
                raise HttpError(400, f"Provider '{doc['provider']}' is not enabled.")
            if doc.get("flavor_id"):
                flavor = cloud.store.get("balancer_flavor", doc["flavor_id"])
                if not (flavor and flavor["enabled"]):
                    raise HttpError(400, "Validation failure: Invalid flavor_id.")
            if cloud.variant == "old-release" and any(e.get("allowed_cidrs") for e in listeners):
                raise HttpError(400, "Validation failure: a CIDR is not of the VIP's IP version.")
            _take_vip(cloud, doc)
            cloud.save(self.kind, doc)
            _add_tree(cloud, {"_balancer": doc["id"]}, listeners, pools)

    def delete(self, cloud: Cloud, call: Call, id: str, pool_id: str | None = None) -> Response:
        balancer = cloud.need(self.kind, id)
        has_parts = any(cloud.store.has(kind, f"_balancer={id}") for kind in ("listener", "pool"))
        if has_parts and not is_true(call.request.arg("cascade")):
            raise HttpError(
                400, f"Validation failure: Cannot delete Load Balancer {id} with children"
            )
        claim(cloud, id, also_from="ERROR")
        mark(cloud, self.kind, balancer, "PENDING_DELETE")
        return Response(204)

    def remove(self, cloud: Cloud, doc: Doc) -> None:
        for kind in KINDS:
            for part in cloud.store.find(kind, f"_balancer={doc['id']}"):
                cloud.remove(kind, part)
        port = cloud.store.get("port", doc["vip_port_id"])
        if port and port["device_id"] == f"lb-{doc['id']}":
            PORTS.remove(cloud, port)

    def view(self, cloud: Cloud, doc: Doc) -> Doc:
        key = f"_balancer={doc['id']}"
        parts = {f"{kind}s": references(cloud, kind, key) for kind in ("listener", "pool")}
        return {**public(doc), **parts}


def _take_vip(cloud: Cloud, balancer: Doc) -> None:
    id, subnet_id = balancer["id"], balancer.get("vip_subnet_id")
    if "vip_port_id" in balancer:
        port = cloud.need("port", balancer["vip_port_id"], 400)
    elif subnet_id or "vip_network_id" in balancer:
        home = cloud.need("subnet", subnet_id, 400)["network_id"] if subnet_id else ""
        network = cloud.need("network", balancer.get("vip_network_id") or home, 400)
        wish = {"subnet_id": subnet_id, "ip_address": balancer.get("vip_address")}
        body = {"network_id": network["id"], "name": f"octavia-lb-{id}", "admin_state_up": False}
        body |= {"device_id": f"lb-{id}", "device_owner": "Octavia"}
        if any(wish.values()):
            body["fixed_ips"] = [{key: value for key, value in wish.items() if value}]
        port = PORTS.add(cloud, body)
    else:
        raise HttpError(400, "VIP must contain one of: vip_port_id, vip_network_id, vip_subnet_id.")
    if not port["fixed_ips"]:
        raise HttpError(400, "Validation failure: the VIP has no subnet.")
    fixed = port["fixed_ips"][0]
    balancer.update(vip_port_id=port["id"], vip_network_id=port["network_id"])
    balancer.update(vip_subnet_id=fixed["subnet_id"], vip_address=fixed["ip_address"])


def _add_tree(cloud: Cloud, place: Doc, listeners: list[Doc], pools: list[Doc]) -> None:
    """A listener's pool is either given whole, or named and given under `pools`."""
    defaults = [listener.pop("default_pool", None) for listener in listeners]
    if not all(OBJECT(pool) and pool.get("name") for pool in defaults if pool is not None):
        raise HttpError(400, "Pools must be named when creating a fully populated loadbalancer.")
    ids: Doc = {}
    for body in pools + [pool for pool in defaults if pool and len(pool) > 1]:
        pool = POOLS.add(cloud, body, place)
        if ids.setdefault(pool["name"], pool["id"]) != pool["id"]:
            raise HttpError(400, "Pool names must be unique in a fully populated loadbalancer.")
    for listener, default in zip(listeners, defaults, strict=True):
        if default:
            if not (pool_id := ids.get(str(default["name"]))):
                raise HttpError(400, f"Pool '{default['name']}' was referenced but not defined.")
            listener["default_pool_id"] = pool_id
        LISTENERS.add(cloud, listener, place)


def _whole_pool(cloud: Cloud, pool: Doc) -> Doc:
    key = f"_pool={pool['id']}"
    monitors = [public(monitor) for monitor in cloud.store.find("healthmonitor", key)]
    members = [public(member) for member in cloud.store.find("member", key)]
    return POOLS.view(cloud, pool) | {
        "members": members,
        "healthmonitor": next(iter(monitors), None),
    }


@route("GET", "/lbaas/loadbalancers/{id}/status")
@route("GET", "/lbaas/loadbalancers/{id}/statuses")
def show_statuses(cloud: Cloud, call: Call, id: str) -> Response:
    """Pools appear under their listeners only."""

    def status(doc: Doc, *more: str) -> Doc:
        keys = ("id", "name", "provisioning_status", "operating_status", *more)
        return {key: doc[key] for key in keys}

    def pools_of(listener: Doc) -> list[Doc]:
        if not listener["default_pool_id"]:
            return []
        pool = _whole_pool(cloud, cloud.need("pool", listener["default_pool_id"]))
        members = [status(member, "address", "protocol_port") for member in pool["members"]]
        monitor = pool["healthmonitor"]
        extra = {"health_monitor": status(monitor, "type")} if monitor else {}
        return [{**status(pool), **extra, "members": members}]

    tree = status(cloud.need("loadbalancer", id))
    listeners = cloud.store.find("listener", f"_balancer={id}")
    tree["listeners"] = [{**status(each), "pools": pools_of(each)} for each in listeners]
    return Response(200, {"statuses": {"loadbalancer": tree}})


@route("GET", "/lbaas/quotas/{project}")
def show_quota(cloud: Cloud, call: Call, project: str) -> Response:
    """Once one limit is set for a project, the others are null, which means the default."""
    own = {kind: cloud.settings.quotas.get(kind) for kind in KINDS}
    is_set = any(limit is not None for limit in own.values())
    return _quota(project, own) if is_set else show_default_quota(cloud, call, project)


@route("GET", "/lbaas/quotas/{project}/default")
def show_default_quota(cloud: Cloud, call: Call, project: str) -> Response:
    return _quota(project, dict.fromkeys(KINDS, -1))


def _quota(project: str, quota: Doc) -> Response:
    if project != PROJECT_ID:
        raise HttpError(403, "Policy does not allow this request to be performed.")
    quota |= {"load_balancer": quota["loadbalancer"], "health_monitor": quota["healthmonitor"]}
    return Response(200, {"quota": {**quota, "l7policy": -1, "l7rule": -1, "project_id": project}})


@route("GET", "/lbaas/flavors")
def list_flavors(cloud: Cloud, call: Call) -> Response:
    return Response(200, {"flavors": list(cloud.store.scan("balancer_flavor"))})


@route("GET", "/lbaas/providers")
def list_providers(cloud: Cloud, call: Call) -> Response:
    return Response(
        200, {"providers": [{"name": name, "description": ""} for name in providers(cloud)]}
    )


Balancers().serve()
