"""Key pairs. Each belongs to one user, except that every user has the stocked ones."""

import base64
import hashlib

from fleetform.sandbox import Doc, HttpError, Response
from fleetform.sandbox.openstack.cloud import Call, Cloud, indexed
from fleetform.sandbox.openstack.rules import TEXT, checked, matching, one_of, since, text, unwrap
from fleetform.sandbox.openstack.service import NOVA

route = NOVA.router.route
indexed("key_pair", "user_id", "name")
EVERYONE = "*"


def find_key_pair(cloud: Cloud, user_id: str, name: str) -> Doc | None:
    get = cloud.store.get
    return get("key_pair", f"{user_id}/{name}") or get("key_pair", f"{EVERYONE}/{name}")


def add_key_pair(cloud: Cloud, user_id: str, name: str, public_key: str) -> Doc:
    try:
        algorithm, encoded, *_ = public_key.split()
        blob = base64.b64decode(encoded, validate=True)
        if not blob[4:].startswith(algorithm.encode()):
            raise ValueError(algorithm)
    except ValueError:
        raise HttpError(400, "Keypair data is invalid: failed to generate fingerprint") from None
    pair = {"id": f"{user_id}/{name}", "user_id": user_id, "name": name, "public_key": public_key}
    pair["fingerprint"] = hashlib.md5(blob, usedforsecurity=False).digest().hex(":")
    return cloud.save("key_pair", {**pair, "created_at": cloud.stamp(".000000")})


def _view(call: Call, pair: Doc) -> Doc:
    shown = {key: pair[key] for key in ("name", "public_key", "fingerprint")}
    return shown | ({"type": "ssh"} if call.version >= 2 else {})


def _need(cloud: Cloud, call: Call, name: str) -> Doc:
    if pair := find_key_pair(cloud, call.user_id, name):
        return pair
    raise HttpError(404, f"Keypair {name} not found for user {call.user_id}")


@route("GET", "/os-keypairs")
def list_key_pairs(cloud: Cloud, call: Call) -> Response:
    owners = call.user_id, EVERYONE
    pairs = [pair for user in owners for pair in cloud.store.find("key_pair", f"user_id={user}")]
    marker = call.request.arg("marker") if call.version >= 35 else ""
    shown = [_view(call, pair) for pair in pairs if pair["name"] > marker]
    shown.sort(key=lambda pair: pair["name"])
    return Response(200, {"keypairs": [{"keypair": pair} for pair in shown]})


@route("POST", "/os-keypairs")
def create_key_pair(cloud: Cloud, call: Call) -> Response:
    extra = "@." if call.version >= 92 else ""
    rules = {"name": matching(rf"[A-Za-z0-9_ {extra}-]{{1,255}}"), "public_key": text(65535)}
    rules |= {**since(call, 2, type=one_of("ssh")), **since(call, 10, user_id=TEXT)}
    # As from microversion 2.92, the sandbox makes no private keys.
    body = checked(unwrap(call, "keypair"), rules, ["name", "public_key"])
    if body.get("user_id", call.user_id) != call.user_id:
        raise HttpError(403, "Policy doesn't allow os-keypairs:create to be performed.")
    if find_key_pair(cloud, call.user_id, body["name"]):
        raise HttpError(409, f"Key pair '{body['name']}' already exists.")
    pair = add_key_pair(cloud, call.user_id, body["name"], body["public_key"])
    shown = {**_view(call, pair), "user_id": call.user_id}
    return Response(201 if call.version >= 2 else 200, {"keypair": shown})


@route("GET", "/os-keypairs/{name}")
def show_key_pair(cloud: Cloud, call: Call, name: str) -> Response:
    pair = _need(cloud, call, name)
    more = {"user_id": call.user_id, "created_at": pair["created_at"], "deleted": False}
    return Response(200, {"keypair": _view(call, pair) | more})


@route("DELETE", "/os-keypairs/{name}")
def delete_key_pair(cloud: Cloud, call: Call, name: str) -> Response:
    cloud.remove("key_pair", _need(cloud, call, name))
    return Response(204 if call.version >= 2 else 202)
