"""Glance: images. An upload is measured and thrown away."""

import hashlib

from fleetform.sandbox import Doc, HttpError, Response
from fleetform.sandbox.openstack.cloud import PROJECT_ID, Call, Cloud, indexed, new_id, public
from fleetform.sandbox.openstack.paging import NOT_FILTERS, page, select
from fleetform.sandbox.openstack.rules import (
    TEXT,
    UUID,
    checked,
    flag,
    list_of,
    one_of,
    optional,
    whole,
)
from fleetform.sandbox.openstack.service import GLANCE

route = GLANCE.router.route
indexed("image", "id", "name")
RULES = {
    "id": UUID,
    "name": optional(TEXT),
    "visibility": one_of("public", "private", "shared", "community"),
    "tags": list_of(TEXT),
    **dict.fromkeys(("min_disk", "min_ram"), whole()),
    **dict.fromkeys(("protected", "os_hidden"), flag),
}


def add_image(cloud: Cloud, fields: Doc) -> Doc:
    id = fields.get("id") or new_id()
    image: Doc = {
        **dict.fromkeys(("name", "disk_format", "container_format", "size", "virtual_size")),
        **dict.fromkeys(("checksum", "os_hash_algo", "os_hash_value")),
        **dict.fromkeys(("created_at", "updated_at"), cloud.stamp()),
        "status": "queued",
        "visibility": "shared",
        "protected": False,
        "os_hidden": False,
        "min_ram": 0,
        "min_disk": 0,
        "owner": PROJECT_ID,
        "tags": [],
        "self": f"/v2/images/{id}",
        "file": f"/v2/images/{id}/file",
        "schema": "/v2/schemas/image",
    }
    return cloud.save("image", {**image, **fields, "id": id})


def fill(cloud: Cloud, image: Doc, data: bytes) -> None:
    image.update(status="active", size=len(data), virtual_size=len(data), os_hash_algo="sha512")
    image["checksum"] = hashlib.md5(data, usedforsecurity=False).hexdigest()
    image["os_hash_value"] = hashlib.sha512(data).hexdigest()
    cloud.save("image", image)


def usable_image(cloud: Cloud, id: str) -> Doc:
    image = cloud.need("image", id, 400)
    if image["status"] != "active":
        raise HttpError(400, f"Image {id} is not active.")
    return image


@route("GET", "/images")
def list_images(cloud: Cloud, call: Call) -> Response:
    request = call.request
    filters = {"os_hidden": ["false"]}
    for name, values in request.query.items():
        if name not in (*NOT_FILTERS, "member_status") and (name, values) != (
            "visibility",
            ["all"],
        ):
            many = values[-1].startswith("in:")
            choices = [each.strip('"') for each in values[-1][3:].split(",")] if many else values
            filters["tags" if name == "tag" else name] = choices
    images = select(cloud, request, "image", filters, newest_first=True)
    reply = page(cloud, request, "images", images)
    reply.body.update(first="/v2/images", schema="/v2/schemas/images")
    for link in reply.body.pop("images_links", []):
        reply.body["next"] = link["href"].removeprefix(f"{cloud.url}/image")
    return reply


@route("GET", "/images/{id}")
def show_image(cloud: Cloud, call: Call, id: str) -> Response:
    return Response(200, public(cloud.need("image", id)))


@route("POST", "/images")
def create_image(cloud: Cloud, call: Call) -> Response:
    body = call.request.json()
    checked(body, RULES, strict=False)
    properties = {key: optional(TEXT) for key in body if key[:1] not in ("", "_")}
    checked(body, {**properties, **RULES})
    if body.get("visibility") == "public" or body.keys() & {"status", "size", "checksum"}:
        raise HttpError(403, "You are not authorized to complete this action.")
    if cloud.store.get("image", body.get("id", "")):
        raise HttpError(409, f"Image with identifier {body['id']} already exists!")
    return Response(201, add_image(cloud, body))


@route("PUT", "/images/{id}/file")
def upload_image(cloud: Cloud, call: Call, id: str) -> Response:
    image = cloud.need("image", id)
    if image["status"] != "queued":
        raise HttpError(409, f"Image {id} already has its data.")
    fill(cloud, image, call.request.body)
    return Response(204)


@route("DELETE", "/images/{id}")
def delete_image(cloud: Cloud, call: Call, id: str) -> Response:
    image = cloud.need("image", id)
    if image["protected"]:
        raise HttpError(403, f"Image {id} is protected and cannot be deleted.")
    cloud.remove("image", image)
    return Response(204)
