"""What a member can only read in Nova: flavors, zones and limits."""

from fleetform.sandbox import Doc, Response
from fleetform.sandbox.openstack.cloud import Call, Cloud, indexed, public
from fleetform.sandbox.openstack.paging import links, page, select
from fleetform.sandbox.openstack.service import NOVA

route = NOVA.router.route
indexed("flavor", "name")
METADATA_ITEMS, FILES, FILE_BYTES = 128, 5, 10240
LIMITS = {
    "instances": ("maxTotalInstances", "totalInstancesUsed"),
    "cores": ("maxTotalCores", "totalCoresUsed"),
    "ram": ("maxTotalRAMSize", "totalRAMUsed"),
    "server_groups": ("maxServerGroups", "totalServerGroupsUsed"),
}


def _flavor(cloud: Cloud, call: Call, flavor: Doc) -> Doc:
    return {
        **public(flavor),
        "swap": 0 if call.version >= 75 else "",
        "rxtx_factor": 1.0,
        "OS-FLV-EXT-DATA:ephemeral": 0,
        "OS-FLV-DISABLED:disabled": False,
        "os-flavor-access:is_public": True,
        "links": links(cloud, f"/compute/v2.1/flavors/{flavor['id']}"),
        **({"description": None} if call.version >= 55 else {}),
        **({"extra_specs": {}} if call.version >= 61 else {}),
    }


@route("GET", "/flavors")
@route("GET", "/flavors/detail")
def list_flavors(cloud: Cloud, call: Call) -> Response:
    def show(flavor: Doc) -> Doc:
        whole = _flavor(cloud, call, flavor)
        return whole if detail else {key: whole[key] for key in ("id", "name", "links")}

    detail = "/detail" in call.request.path
    return page(cloud, call.request, "flavors", select(cloud, call.request, "flavor", {}), show)


@route("GET", "/flavors/{id}")
def show_flavor(cloud: Cloud, call: Call, id: str) -> Response:
    return Response(200, {"flavor": _flavor(cloud, call, cloud.need("flavor", id))})


@route("GET", "/flavors/{id}/os-extra_specs")
def show_extra_specs(cloud: Cloud, call: Call, id: str) -> Response:
    cloud.need("flavor", id)
    return Response(200, {"extra_specs": {}})


@route("GET", "/os-availability-zone")
def list_zones(cloud: Cloud, call: Call) -> Response:
    info = [
        {"zoneName": zone["id"], "zoneState": {"available": True}, "hosts": None}
        for zone in cloud.store.scan("zone")
    ]
    return Response(200, {"availabilityZoneInfo": info})


@route("GET", "/limits")
def show_limits(cloud: Cloud, call: Call) -> Response:
    absolute = {
        "maxServerMeta": METADATA_ITEMS,
        "maxTotalKeypairs": -1,
        "maxServerGroupMembers": cloud.limit("server_group_members"),
    }
    if call.version < 57:
        absolute |= {"maxPersonality": FILES, "maxPersonalitySize": FILE_BYTES}
    for quota, (limit, used) in LIMITS.items():
        absolute |= {limit: cloud.limit(quota), used: cloud.used(quota)}
    return Response(200, {"limits": {"rate": [], "absolute": absolute}})
