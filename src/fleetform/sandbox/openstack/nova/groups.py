"""Server groups, and the choice of a host."""

from itertools import islice

from fleetform.sandbox import Doc, Response
from fleetform.sandbox.openstack.cloud import PROJECT_ID, Call, Cloud, indexed, new_id
from fleetform.sandbox.openstack.rules import checked, list_of, one_of, shape, text, unwrap, whole
from fleetform.sandbox.openstack.service import NOVA

route = NOVA.router.route
indexed("server_group", "name")


def members(cloud: Cloud, group_id: str) -> list[Doc]:
    return cloud.store.find("server", f"_group={group_id}")


def choose_host(cloud: Cloud, server: Doc) -> tuple[str, str] | None:
    """A zone and a host in it that meet the server's group policy and hints, if there is one."""
    store, hints, group_id = cloud.store, server["_hints"], server["_group"]
    group = store.get("server_group", group_id or "") or {"policy": "", "rules": {}}
    room = int(group["rules"].get("max_server_per_host", 1))
    zones = [server["_pinned"]] if server["_pinned"] else [z["id"] for z in store.scan("zone")]

    def hosts_of(hint: str) -> set[str]:
        others = (store.get("server", id) for id in hints.get(hint, []))
        return {other["_host"] for other in others if other and other["_host"]}

    def is_crowded(host: str) -> bool:
        return len(list(islice(store.scan("server", key=f"seat={group_id}/{host}"), room))) == room

    required, avoided = hosts_of("same_host"), hosts_of("different_host")
    if group["policy"].endswith("affinity") and "anti" not in group["policy"]:
        mate = next(store.scan("server", key=f"seated={group_id}"), None)
        if mate and (group["policy"] == "affinity" or mate["_zone"] in zones):
            required = {mate["_host"]}
    hosts, fallback = cloud.settings.hosts_per_zone, None
    for zone in zones:
        first = store.counter(f"host:{zone}", 1)
        every = (f"{zone}/{(first + step) % hosts}" for step in range(hosts))
        for host in sorted(required) or every:
            if host.rpartition("/")[0] == zone and host not in avoided:
                if "anti" not in group["policy"] or not is_crowded(host):
                    return zone, host
                fallback = fallback or (zone, host)
    return fallback if group["policy"].startswith("soft") else None


def _view(cloud: Cloud, call: Call, group: Doc) -> Doc:
    shown = {"id": group["id"], "name": group["name"]}
    shown["members"] = [server["id"] for server in members(cloud, group["id"])]
    if call.version >= 13:
        shown |= {"project_id": PROJECT_ID, "user_id": group["user_id"]}
    if call.version >= 64:
        return shown | {"policy": group["policy"], "rules": group["rules"]}
    return shown | {"policies": [group["policy"]], "metadata": {}}


@route("GET", "/os-server-groups")
def list_groups(cloud: Cloud, call: Call) -> Response:
    """Nova pages these by offset, and gives no link to the next page."""
    query = {name: call.request.arg(name, "0") for name in ("limit", "offset")}
    limit, offset = map(int, checked(query, dict.fromkeys(query, whole())).values())
    size = min(limit or cloud.settings.page_size, cloud.settings.page_size)
    groups = cloud.store.scan("server_group", lag=cloud.settings.listing_lag)
    shown = [_view(cloud, call, group) for group in islice(groups, offset, offset + size)]
    return Response(200, {"server_groups": shown})


@route("POST", "/os-server-groups")
def create_group(cloud: Cloud, call: Call) -> Response:
    soft = ("soft-affinity", "soft-anti-affinity") if call.version >= 15 else ()
    policy, body = one_of("affinity", "anti-affinity", *soft), unwrap(call, "server_group")
    if call.version >= 64:
        limits = {"max_server_per_host": whole(1)} if body.get("policy") == "anti-affinity" else {}
        rules = {"name": text(255, 1), "policy": policy, "rules": shape(**limits)}
        checked(body, rules, ["name", "policy"])
    else:
        rules = {"name": text(255, 1), "policies": lambda v: list_of(policy, 1)(v) and bool(v)}
        body["policy"] = checked(body, rules, rules).pop("policies")[0]
    group = {"id": new_id(), "user_id": call.user_id, "rules": {}, **body}
    cloud.charge(group, server_groups=1)
    return Response(200, {"server_group": _view(cloud, call, cloud.save("server_group", group))})


@route("GET", "/os-server-groups/{id}")
def show_group(cloud: Cloud, call: Call, id: str) -> Response:
    return Response(200, {"server_group": _view(cloud, call, cloud.need("server_group", id))})


@route("DELETE", "/os-server-groups/{id}")
def delete_group(cloud: Cloud, call: Call, id: str) -> Response:
    cloud.remove("server_group", cloud.need("server_group", id))
    for server in members(cloud, id):
        cloud.save("server", {**server, "_group": None})
    return Response(204)
