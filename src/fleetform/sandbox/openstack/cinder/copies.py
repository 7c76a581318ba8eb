"""Snapshots and backups."""

from functools import partial

from fleetform.sandbox import Doc, Response
from fleetform.sandbox.openstack.cinder.volumes import EDITABLE, begin, change, check_status, search
from fleetform.sandbox.openstack.cloud import Call, Cloud, indexed, new_id, public
from fleetform.sandbox.openstack.paging import page
from fleetform.sandbox.openstack.rules import UUID, checked, flag, is_true, optional, unwrap
from fleetform.sandbox.openstack.service import CINDER


def add_copy(cloud: Cloud, kind: str, volume: Doc, body: Doc) -> Doc:
    copy = {
        "id": body.get("id") or new_id(),
        "name": body.get("name"),
        "description": body.get("description"),
        "metadata": body.get("metadata") or {},
        "volume_id": volume["id"],
        "size": volume["size"],
        "created_at": cloud.stamp(".000000"),
        "_type": volume["volume_type_id"],
        "_zone": volume["availability_zone"],
        "_image": volume.get("volume_image_metadata"),
        "_metadata": volume["metadata"],
    }
    usage = {"snapshots": 1, "gigabytes": copy["size"]} if kind == "snapshot" else {"backups": 1}
    cloud.charge(copy, **usage)
    cloud.backend.copy_disk(volume["id"], copy["id"])
    return begin(cloud, kind, copy, "creating")


def _create(kind: str, cloud: Cloud, call: Call) -> Response:
    rules = {**EDITABLE, "volume_id": UUID, "force": optional(flag)}
    body = checked(unwrap(call, kind), rules, ["volume_id"], strict=False)
    volume = cloud.need("volume", body["volume_id"])
    forced = is_true(body.get("force")) or (kind == "snapshot" and call.version >= 66)
    check_status("volume", volume, "available", *(["in-use"] if forced else []))
    return Response(202, {kind: public(add_copy(cloud, kind, volume, body))})


def _list(kind: str, cloud: Cloud, call: Call) -> Response:
    return page(cloud, call.request, f"{kind}s", search(cloud, call, kind, "volume_id"))


def _show(kind: str, cloud: Cloud, call: Call, id: str) -> Response:
    return Response(200, {kind: public(cloud.need(kind, id))})


def _update(kind: str, cloud: Cloud, call: Call, id: str) -> Response:
    body = checked(unwrap(call, kind), {key: EDITABLE[key] for key in ("name", "description")})
    return Response(200, {kind: public(change(cloud, kind, cloud.need(kind, id), **body))})


def _delete(kind: str, cloud: Cloud, call: Call, id: str) -> Response:
    copy = cloud.need(kind, id)
    check_status(kind, copy, "available", "error")
    begin(cloud, kind, copy, "deleting")
    return Response(202)


for _kind in "snapshot", "backup":
    indexed(_kind, "name", "volume_id")
    for _method, _path, _handler in (
        ("POST", "", partial(_create, _kind)),
        ("GET", "", partial(_list, _kind)),
        ("GET", "/detail", partial(_list, _kind)),
        ("GET", "/{id}", partial(_show, _kind)),
        ("PUT", "/{id}", partial(_update, _kind)),
        ("DELETE", "/{id}", partial(_delete, _kind)),
    ):
        CINDER.router.route(_method, f"/{_kind}s{_path}")(_handler)
