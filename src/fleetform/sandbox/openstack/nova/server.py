"""A stored server: finding it, changing it and checking its state.

A deleted server stays in the store, as in Nova: `changes-since` shows it, and it remains a marker.
"""

import re
from collections.abc import Iterable

from fleetform.sandbox import Doc, HttpError
from fleetform.sandbox.openstack.cloud import Cloud, indexed
from fleetform.sandbox.openstack.rules import TEXT, list_of, map_of, matching

NAME = matching(r"(?=.{1,255}$)\S(.*\S)?")
TAG = matching(r"[^,/]{1,60}")
TAGS = list_of(TAG, 50)
METADATA = map_of(matching(r"[a-zA-Z0-9_:. -]{1,255}"), TEXT)
HOSTNAME = matching(r"[a-zA-Z0-9]([a-zA-Z0-9.-]{0,253}[a-zA-Z0-9])?")


def _keys(server: Doc) -> Iterable[str]:
    if server["_state"] == "soft_deleted":
        yield "soft-deleted"
    elif server["_state"] != "deleted":
        yield "alive"
    if server["_group"] and server["_host"]:
        yield f"seated={server['_group']}"
        yield f"seat={server['_group']}/{server['_host']}"


indexed("server", "tags", "_group", extra=_keys)


def need_server(cloud: Cloud, id: str) -> Doc:
    server = cloud.store.get("server", id)
    if not server or server["_state"] == "deleted":
        raise HttpError(404, f"Instance {id} could not be found.")
    return server


def change(cloud: Cloud, server: Doc, **changes: object) -> Doc:
    server.update(changes, updated=cloud.stamp())
    # Kept in order of last change, so that `changes-since` reads only what changed.
    cloud.store.delete("server_change", server["id"])
    cloud.save("server_change", {"id": server["id"], "at": server["updated"]})
    return cloud.save("server", server)


def fail(cloud: Cloud, server: Doc, message: str) -> None:
    cloud.backend.power_off(server, hard=True)
    fault = {"code": 500, "message": message, "created": cloud.stamp()}
    change(cloud, server, _state="error", _task=None, _host=None, fault=fault)


def fail_migration(cloud: Cloud, server: Doc) -> None:
    """A live migration fails at its last step. The guest runs on, and a hard reboot ends ERROR."""
    fault = {"code": 500, "message": "Live migration failed.", "created": cloud.stamp()}
    change(cloud, server, _state="error", _task=None, fault=fault)


def check_state(server: Doc, action: str, *states: str, idle: bool = True) -> None:
    """Refuses unless the server is in one of `states` and, if `idle`, has no task."""
    if server["_state"] not in states:
        state = f"vm_state {server['_state']}"
    elif idle and server["_task"]:
        state = f"task_state {server['_task']}"
    else:
        return
    raise HttpError(409, f"Cannot '{action}' instance {server['id']} while it is in {state}")


def hostname_for(name: str, id: str) -> str:
    dashed = re.sub(r"[ _.]", "-", name[:63])
    return re.sub(r"[^A-Za-z0-9-]", "", dashed).lower().strip("-") or f"Server-{id}"
