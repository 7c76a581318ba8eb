"""What a member can only read in Cinder: types, zones and limits."""

from fleetform.sandbox import Doc, HttpError, Response
from fleetform.sandbox.openstack.cloud import Call, Cloud, indexed, public
from fleetform.sandbox.openstack.paging import page, select
from fleetform.sandbox.openstack.service import CINDER

route = CINDER.router.route
indexed("volume_type", "name")
LIMITS = {
    "volumes": ("maxTotalVolumes", "totalVolumesUsed"),
    "gigabytes": ("maxTotalVolumeGigabytes", "totalGigabytesUsed"),
    "snapshots": ("maxTotalSnapshots", "totalSnapshotsUsed"),
    "backups": ("maxTotalBackups", "totalBackupsUsed"),
}


def volume_type(cloud: Cloud, name: str | None) -> Doc:
    """The type with this name or id. The first type is the default."""
    found = cloud.named("volume_type", name) if name else next(cloud.store.scan("volume_type"))
    if not found:
        raise HttpError(404, f"Volume type with name {name} could not be found.")
    return found


@route("GET", "/types")
def list_types(cloud: Cloud, call: Call) -> Response:
    return page(cloud, call.request, "volume_types", select(cloud, call.request, "volume_type", {}))


@route("GET", "/types/{id}")
def show_type(cloud: Cloud, call: Call, id: str) -> Response:
    found = volume_type(cloud, None) if id == "default" else cloud.need("volume_type", id)
    return Response(200, {"volume_type": public(found)})


@route("GET", "/os-availability-zone")
def list_zones(cloud: Cloud, call: Call) -> Response:
    zones = cloud.store.scan("volume_zone")
    info = [{"zoneName": zone["id"], "zoneState": {"available": True}} for zone in zones]
    return Response(200, {"availabilityZoneInfo": info})


@route("GET", "/limits")
def show_limits(cloud: Cloud, call: Call) -> Response:
    absolute: Doc = {}
    for quota, (limit, used) in LIMITS.items():
        absolute |= {limit: cloud.limit(quota), used: cloud.used(quota)}
    return Response(200, {"limits": {"rate": [], "absolute": absolute}})


@route("GET", "/os-quota-sets/{project}")
def show_quota_set(cloud: Cloud, call: Call, project: str) -> Response:
    """Only with `usage`, and only each type's own quotas. A type's `_limits` are not enforced."""
    quotas: Doc = {"id": project}
    for each in cloud.store.scan("volume_type"):
        sizes = [v["size"] for v in cloud.store.scan("volume") if v["volume_type"] == each["name"]]
        copies = [s["size"] for s in cloud.store.scan("snapshot") if s["_type"] == each["id"]]
        usage = {"volumes": len(sizes), "snapshots": len(copies), "gigabytes": sum(sizes + copies)}
        for quota, used in usage.items():
            limit = each.get("_limits", {}).get(quota, -1)
            quotas[f"{quota}_{each['name']}"] = {"limit": limit, "in_use": used, "reserved": 0}
    return Response(200, {"quota_set": quotas})
