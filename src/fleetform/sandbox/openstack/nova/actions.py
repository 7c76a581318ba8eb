"""What can be done to a server: power, resize and deletion."""

from collections.abc import Callable
from functools import partial

from fleetform.sandbox import Doc, HttpError, Response
from fleetform.sandbox.openstack.backend import BackendError
from fleetform.sandbox.openstack.cloud import Call, Cloud, event
from fleetform.sandbox.openstack.nova import groups, interfaces, volumes
from fleetform.sandbox.openstack.nova.server import change, check_state, fail, need_server
from fleetform.sandbox.openstack.rules import (
    OBJECT,
    TEXT,
    anything,
    checked,
    optional,
    whole,
)
from fleetform.sandbox.openstack.service import NOVA

route = NOVA.router.route
# Action: the states it starts from, the task shown meanwhile, and the state it ends in.
POWER = {
    "os-stop": (("active", "error"), "powering-off", "stopped"),
    "os-start": (("stopped",), "powering-on", "active"),
    "reboot": (("active",), "rebooting", "active"),
    "rescue": (("active", "stopped"), "rescuing", "rescue"),
    "unrescue": (("rescue",), "unrescuing", "active"),
    "pause": (("active",), "pausing", "paused"),
    "unpause": (("paused",), "unpausing", "active"),
    # By default Nova offloads a shelved server at once.
    "shelve": (("active", "stopped", "paused"), "shelving", "shelved_offloaded"),
    "unshelve": (("shelved_offloaded",), "unshelving", "active"),
}


def _begin(cloud: Cloud, server: Doc, task: str, **outcome: object) -> None:
    cloud.later(
        finish_task, "server", change(cloud, server, _task=task), task=task, outcome=outcome
    )


@event
def finish_task(cloud: Cloud, server: Doc, task: str, outcome: Doc) -> None:
    if server["_task"] != task or server["id"] in cloud.settings.dead_hosts:
        return
    if task == "rebooting_hard" and not server["_host"]:  # It has nowhere to run.
        outcome = {}
    if task == "shelving":
        outcome.update(_host=None, _zone="")
    elif task == "unshelving":
        place = groups.choose_host(cloud, server)
        outcome = {**outcome, "_zone": place[0], "_host": place[1]} if place else {}
    if outcome and task not in ("pausing", "unpausing"):
        after = {**server, **outcome}
        state = after["_before"]["_state"] if after["_state"] == "resized" else after["_state"]
        cloud.backend.power_off(server, hard=task.endswith("_hard"))
        try:
            if state == "active":
                cloud.backend.power_on(after)
        except BackendError as error:
            fail(cloud, server, str(error))
            return
    change(cloud, server, _task=None, **outcome)


def _charge(cloud: Cloud, server: Doc, flavor: Doc) -> None:
    cloud.charge(server, instances=1, cores=flavor["vcpus"], ram=flavor["ram"])


def _resize(cloud: Cloud, server: Doc, body: Doc) -> int:
    wanted = checked(body, {"flavorRef": anything, "OS-DCF:diskConfig": TEXT}, ["flavorRef"])
    check_state(server, "resize", "active", "stopped")
    old, new = server["_flavor"], cloud.need("flavor", str(wanted["flavorRef"]), 400)
    if new["id"] == old["id"]:
        raise HttpError(400, "When resizing, instances must change flavor!")
    _charge(cloud, server, new)
    # A host refuses to shrink a local root disk, but only after the API has accepted the request.
    shrinks = server["_image"] and new["disk"] < old["disk"]
    if shrinks or server["name"] in cloud.settings.ignored_resizes:
        _charge(cloud, server, old)
        _begin(cloud, server, "resize_prep")
    else:
        before = {"_state": server["_state"], "_flavor": old}
        _begin(cloud, server, "resize_prep", _state="resized", _flavor=new, _before=before)
    return 202


def _confirm_resize(cloud: Cloud, server: Doc, body: Doc) -> int:
    check_state(server, "confirmResize", "resized")
    if server.get("_confirming"):
        raise HttpError(400, "Instance has not been resized.")
    # The server shows VERIFY_RESIZE, and no task, until the old host has cleared up.
    cloud.later(finish_resize, "server", change(cloud, server, _confirming=True))
    return 204


@event
def finish_resize(cloud: Cloud, server: Doc) -> None:
    if server["_state"] == "resized":
        change(cloud, server, _state=server["_before"]["_state"], _confirming=False)


def _revert_resize(cloud: Cloud, server: Doc, body: Doc) -> int:
    check_state(server, "revertResize", "resized")
    if server.get("_confirming"):
        raise HttpError(400, "Instance has not been resized.")
    _charge(cloud, server, server["_before"]["_flavor"])
    _begin(cloud, server, "resize_reverting", **server["_before"])
    return 202


def _change_password(cloud: Cloud, server: Doc, body: Doc) -> int:
    checked(body, {"adminPass": TEXT}, ["adminPass"])
    check_state(server, "changePassword", "active")
    return 202


def _shelve_offload(cloud: Cloud, server: Doc, body: Doc) -> int:
    raise HttpError(403, "Policy doesn't allow os-shelve:shelve_offload to be performed.")


def _delete(cloud: Cloud, server: Doc, body: Doc) -> int:
    if server["_task"] != "deleting":
        cloud.later(finish_delete, "server", change(cloud, server, _task="deleting"))
    return 202


@event
def finish_delete(cloud: Cloud, server: Doc) -> None:
    cloud.backend.power_off(server, hard=True)  # Nova gives the guest no time to shut down.
    for port in interfaces.ports_of(cloud, server):
        interfaces.unplug(cloud, server, port)
    for volume_id in list(server["_volumes"]):
        volumes.release_volume(cloud, server, volume_id)
    cloud.charge(server)
    server["OS-SRV-USG:terminated_at"] = cloud.stamp(".000000")
    change(cloud, server, _state="deleted", _task=None, _group=None, _host=None, tags=[])


# Nova's libvirt driver gives only the end of a console log.
CONSOLE_BYTES = 100 * 1024


def _console_output(cloud: Cloud, server: Doc, body: Doc) -> Response:
    length = checked(body, {"length": optional(whole(-1))}).get("length")
    if not server["_host"] or not server["OS-SRV-USG:launched_at"]:
        raise HttpError(409, f"Instance {server['id']} is not ready")
    lines = cloud.backend.console_log(server)[-CONSOLE_BYTES:].splitlines(keepends=True)
    if length is not None and int(length) >= 0:
        lines = lines[max(0, len(lines) - int(length)) :]
    return Response(200, {"output": "".join(lines)})


def _lock(cloud: Cloud, server: Doc, body: Doc, *, locked: bool) -> int:
    change(cloud, server, locked=locked)
    return 202


def _unlocked(cloud: Cloud, id: str) -> Doc:
    server = need_server(cloud, id)
    if server.get("locked") and not cloud.privileged:
        raise HttpError(409, f"Instance {id} is locked")
    return server


OTHERS: dict[str, Callable[[Cloud, Doc, Doc], int]] = {
    "lock": partial(_lock, locked=True),
    "unlock": partial(_lock, locked=False),
    "resize": _resize,
    "confirmResize": _confirm_resize,
    "revertResize": _revert_resize,
    "changePassword": _change_password,
    "shelveOffload": _shelve_offload,
    "forceDelete": _delete,
}


@route("POST", "/servers/{id}/action")
def act(cloud: Cloud, call: Call, id: str) -> Response:
    body = call.request.json()
    name = next(iter(body), "") if OBJECT(body) else ""
    if name == "os-getConsoleOutput":
        return _console_output(cloud, need_server(cloud, id), body[name])
    if name not in POWER and name not in OTHERS:
        raise HttpError(400, f"There is no such action: {name}")
    server = need_server(cloud, id) if name.endswith("lock") else _unlocked(cloud, id)
    if name in OTHERS:
        return Response(OTHERS[name](cloud, server, body[name]))
    states, task, outcome = POWER[name]
    if name == "reboot" and OBJECT(body[name]) and str(body[name].get("type")).upper() == "HARD":
        states, task = ("active", "stopped", "paused", "error"), "rebooting_hard"
    check_state(server, name.removeprefix("os-"), *states)
    if not server["OS-SRV-USG:launched_at"]:
        raise HttpError(409, f"Cannot '{name}' instance {id}, which has never been launched")
    _begin(cloud, server, task, _state=outcome)
    return Response(202)


@route("DELETE", "/servers/{id}")
def delete_server(cloud: Cloud, call: Call, id: str) -> Response:
    server = _unlocked(cloud, id)
    if cloud.variant == "soft-delete" and server["OS-SRV-USG:launched_at"]:
        # Nothing reclaims it here, as if the operator had chosen a long interval.
        cloud.charge(server)
        change(cloud, server, _state="soft_deleted", _task=None, _group=None)
    else:
        _delete(cloud, server, {})
    return Response(204)
