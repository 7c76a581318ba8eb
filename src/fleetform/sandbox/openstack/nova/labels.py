"""A server's name, metadata and tags."""

from fleetform.sandbox import Doc, HttpError, Response
from fleetform.sandbox.openstack.cloud import Call, Cloud
from fleetform.sandbox.openstack.nova.info import METADATA_ITEMS
from fleetform.sandbox.openstack.nova.listing import Viewer
from fleetform.sandbox.openstack.nova.server import (
    HOSTNAME,
    METADATA,
    NAME,
    TAGS,
    change,
    check_state,
    need_server,
)
from fleetform.sandbox.openstack.rules import ADDRESS, TEXT, checked, optional, since, unwrap
from fleetform.sandbox.openstack.service import NOVA

route = NOVA.router.route
EDITABLE = ("active", "paused", "stopped")


@route("PUT", "/servers/{id}")
def update_server(cloud: Cloud, call: Call, id: str) -> Response:
    rules = {"name": NAME, "accessIPv4": ADDRESS, "accessIPv6": ADDRESS}
    rules |= {**since(call, 19, description=optional(TEXT)), **since(call, 90, hostname=HOSTNAME)}
    body = checked(unwrap(call, "server"), rules)
    if "hostname" in body:
        body["_hostname"] = body.pop("hostname")
    server = change(cloud, need_server(cloud, id), **body)
    return Response(200, {"server": Viewer(cloud, call).whole(server)})


def _set_metadata(cloud: Cloud, server: Doc, metadata: Doc) -> None:
    check_state(server, "update metadata", *EDITABLE, idle=False)
    if len(metadata) > METADATA_ITEMS:
        raise HttpError(403, f"Maximum number of metadata items exceeds {METADATA_ITEMS}")
    change(cloud, server, metadata=metadata)


@route("GET", "/servers/{id}/metadata")
@route("POST", "/servers/{id}/metadata")
@route("PUT", "/servers/{id}/metadata")
def all_metadata(cloud: Cloud, call: Call, id: str) -> Response:
    server, method = need_server(cloud, id), call.request.method
    if method != "GET":
        kept = server["metadata"] if method == "POST" else {}
        _set_metadata(cloud, server, kept | unwrap(call, "metadata", METADATA))
    return Response(200, {"metadata": server["metadata"]})


@route("GET", "/servers/{id}/metadata/{key}")
@route("PUT", "/servers/{id}/metadata/{key}")
@route("DELETE", "/servers/{id}/metadata/{key}")
def one_metadata_item(cloud: Cloud, call: Call, id: str, key: str) -> Response:
    server = need_server(cloud, id)
    if call.request.method == "PUT":
        item = unwrap(call, "meta", lambda meta: METADATA(meta) and list(meta) == [key])
        _set_metadata(cloud, server, server["metadata"] | item)
    if key not in server["metadata"]:
        raise HttpError(404, "Metadata item was not found")
    if call.request.method == "DELETE":
        _set_metadata(cloud, server, {k: v for k, v in server["metadata"].items() if k != key})
        return Response(204)
    return Response(200, {"meta": {key: server["metadata"][key]}})


def _tagged_server(cloud: Cloud, call: Call, id: str) -> Doc:
    if call.version < 26:
        raise HttpError(404, "Server tags need microversion 2.26.")
    server = need_server(cloud, id)
    if call.request.method != "GET":
        check_state(server, "update tags", *EDITABLE, idle=False)
    return server


def _set_tags(cloud: Cloud, server: Doc, tags: list[str]) -> None:
    # Tags have a table of their own in Nova, so a change does not count for `changes-since`.
    server.update(checked({"tags": sorted(set(tags))}, {"tags": TAGS}))
    cloud.save("server", server)


@route("GET", "/servers/{id}/tags")
@route("PUT", "/servers/{id}/tags")
@route("DELETE", "/servers/{id}/tags")
def all_tags(cloud: Cloud, call: Call, id: str) -> Response:
    server = _tagged_server(cloud, call, id)
    if call.request.method == "DELETE":
        _set_tags(cloud, server, [])
        return Response(204)
    if call.request.method == "PUT":
        _set_tags(cloud, server, unwrap(call, "tags", TAGS))
    return Response(200, {"tags": server["tags"]})


@route("GET", "/servers/{id}/tags/{tag}")
@route("PUT", "/servers/{id}/tags/{tag}")
@route("DELETE", "/servers/{id}/tags/{tag}")
def one_tag(cloud: Cloud, call: Call, id: str, tag: str) -> Response:
    server = _tagged_server(cloud, call, id)
    if tag not in server["tags"]:
        if call.request.method != "PUT":
            raise HttpError(404, f"Server {id} has no tag '{tag}'")
        _set_tags(cloud, server, [*server["tags"], tag])
        return Response(201)
    if call.request.method == "DELETE":
        _set_tags(cloud, server, [each for each in server["tags"] if each != tag])
    return Response(204)
