"""A server's volumes."""

from itertools import count, product
from string import ascii_lowercase

from fleetform.sandbox import Doc, HttpError, Response
from fleetform.sandbox.openstack.backend import BackendError
from fleetform.sandbox.openstack.cinder import volumes as cinder
from fleetform.sandbox.openstack.cloud import Call, Cloud, event, new_id
from fleetform.sandbox.openstack.nova.server import TAG, change, check_state, need_server
from fleetform.sandbox.openstack.rules import (
    UUID,
    checked,
    flag,
    is_true,
    matching,
    optional,
    since,
    unwrap,
)
from fleetform.sandbox.openstack.service import NOVA

route = NOVA.router.route
ATTACHABLE = ("active", "paused", "stopped", "resized", "shelved_offloaded")
ROOT_DEVICE = "/dev/vda"
DEVICE = matching(r"/dev/x?[a-z]?d?[a-z]+[0-9]*")


def reserve(cloud: Cloud, server: Doc, volume: Doc, wish: Doc, *, root: bool = False) -> Doc:
    """Claims a volume for a server. Save the server afterwards."""
    cinder.check_status("volume", volume, "available")
    cinder.change(cloud, "volume", volume, status="reserved")
    # Like libvirt, this ignores the device name that was asked for.
    taken = {ROOT_DEVICE, *(each["device"] for each in server["_volumes"].values())}
    names = (
        "/dev/vd" + "".join(n) for size in count(1) for n in product(ascii_lowercase, repeat=size)
    )
    attachment = {
        "volumeId": volume["id"],
        "serverId": server["id"],
        "device": ROOT_DEVICE if root else next(name for name in names if name not in taken),
        "tag": wish.get("tag"),
        "delete_on_termination": is_true(wish.get("delete_on_termination")),
        "attachment_id": new_id(),
        "bdm_uuid": new_id(),
    }
    server["_volumes"][volume["id"]] = attachment
    return attachment


@event
def connect_volume(cloud: Cloud, server: Doc, volume_id: str) -> None:
    if attachment := server["_volumes"].get(volume_id):
        try:
            cloud.backend.plug(server, volume_id)
        except BackendError:  # Nova tells nobody: the volume just becomes available again.
            release_volume(cloud, server, volume_id)
            return
        seen = {
            **dict.fromkeys(("id", "volume_id"), volume_id),
            "server_id": server["id"],
            "attachment_id": attachment["attachment_id"],
            "device": attachment["device"],
            "host_name": None,
            "attached_at": cloud.stamp(".000000"),
        }
        volume = cloud.need("volume", volume_id)
        cinder.change(cloud, "volume", volume, status="in-use", attachments=[seen])


@event
def release_volume(cloud: Cloud, server: Doc, volume_id: str) -> None:
    cloud.backend.unplug(server, volume_id)
    if attachment := server["_volumes"].pop(volume_id, None):
        volume = cloud.need("volume", volume_id)
        cinder.change(cloud, "volume", volume, status="available", attachments=[])
        change(cloud, server)
        doomed = server["_task"] == "deleting" and attachment["delete_on_termination"]
        if doomed and not cloud.store.has("snapshot", f"volume_id={volume_id}"):
            cinder.begin(cloud, "volume", volume, "deleting")


def _view(call: Call, attachment: Doc) -> Doc:
    newer = {"tag": 70, "delete_on_termination": 79, "attachment_id": 89, "bdm_uuid": 89}
    shown = {key: value for key, value in attachment.items() if call.version >= newer.get(key, 0)}
    return shown if call.version >= 89 else {**shown, "id": attachment["volumeId"]}


def _attachment(server: Doc, volume_id: str) -> Doc:
    attachment: Doc | None = server["_volumes"].get(volume_id)
    if not attachment:
        raise HttpError(404, f"Instance {server['id']} is not attached to volume {volume_id}")
    return attachment


@route("GET", "/servers/{id}/os-volume_attachments")
def list_attachments(cloud: Cloud, call: Call, id: str) -> Response:
    shown = [_view(call, each) for each in need_server(cloud, id)["_volumes"].values()]
    return Response(200, {"volumeAttachments": shown})


@route("GET", "/servers/{id}/os-volume_attachments/{volume_id}")
def show_attachment(cloud: Cloud, call: Call, id: str, volume_id: str) -> Response:
    attachment = _attachment(need_server(cloud, id), volume_id)
    return Response(200, {"volumeAttachment": _view(call, attachment)})


@route("POST", "/servers/{id}/os-volume_attachments")
def attach_volume(cloud: Cloud, call: Call, id: str) -> Response:
    rules = {"volumeId": UUID, "device": optional(DEVICE), **since(call, 49, tag=TAG)}
    rules |= since(call, 79, delete_on_termination=flag)
    body = checked(unwrap(call, "volumeAttachment"), rules, ["volumeId"])
    server = need_server(cloud, id)
    check_state(server, "attach_volume", *ATTACHABLE)
    attachment = reserve(cloud, server, cloud.need("volume", body["volumeId"]), body)
    cloud.later(connect_volume, "server", change(cloud, server), volume_id=body["volumeId"])
    shown = {key: value for key, value in attachment.items() if not key.endswith(("_id", "_uuid"))}
    return Response(200, {"volumeAttachment": {**_view(call, shown), "id": body["volumeId"]}})


@route("PUT", "/servers/{id}/os-volume_attachments/{volume_id}")
def update_attachment(cloud: Cloud, call: Call, id: str, volume_id: str) -> Response:
    rules = {"volumeId": UUID, **since(call, 85, delete_on_termination=flag)}
    body = checked(unwrap(call, "volumeAttachment"), rules, ["volumeId"])
    if body["volumeId"] != volume_id or call.version < 85:
        raise HttpError(403, "Policy doesn't allow os-volumes-attachments:swap to be performed.")
    server = need_server(cloud, id)
    attachment = _attachment(server, volume_id)
    if "delete_on_termination" in body:
        attachment["delete_on_termination"] = is_true(body["delete_on_termination"])
    change(cloud, server)
    return Response(202)


@route("DELETE", "/servers/{id}/os-volume_attachments/{volume_id}")
def detach_volume(cloud: Cloud, call: Call, id: str, volume_id: str) -> Response:
    server = need_server(cloud, id)
    if _attachment(server, volume_id)["device"] == ROOT_DEVICE:
        raise HttpError(400, "Cannot detach a root device volume")
    check_state(server, "detach_volume", *ATTACHABLE)
    volume = cloud.need("volume", volume_id)
    cinder.check_status("volume", volume, "in-use")
    cinder.change(cloud, "volume", volume, status="detaching")
    cloud.later(release_volume, "server", server, volume_id=volume_id)
    return Response(202)
