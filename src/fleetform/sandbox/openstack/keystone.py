"""Keystone: passwords, tokens and the catalog. Any user name is a member of the one project.

The user `admin` may also choose hosts and port bindings.
"""

import hashlib
import secrets
from datetime import UTC, datetime
from typing import Any

from fleetform.sandbox import Doc, HttpError, Request, Response
from fleetform.sandbox.openstack.cloud import PROJECT_ID, Call, Cloud, event
from fleetform.sandbox.openstack.rules import OBJECT, TEXT, checked, unwrap
from fleetform.sandbox.openstack.service import KEYSTONE, offered

PASSWORD = PROJECT = "sandbox"
REGION = "RegionOne"
DOMAIN = {"id": "default", "name": "Default"}
ROLES = ("member", "reader", "load-balancer_member")
route = KEYSTONE.router.route


def _unauthorized() -> HttpError:
    return HttpError(401, "The request you have made requires authentication.")


def _id_of(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]


ADMIN_ID = _id_of("admin")


def _token(cloud: Cloud, id: str) -> Doc:
    if token := cloud.store.get("token", id):
        return token
    raise _unauthorized()


def authenticate(cloud: Cloud, request: Request) -> str:
    """The id of the user whose token the request carries."""
    return _id_of(_token(cloud, request.headers.get("x-auth-token", ""))["user"])


def _part(body: Doc, *path: str) -> Doc:
    for key in path:
        body = checked(body, {key: OBJECT}, [key], strict=False)[key]
    return body


@route("POST", "/auth/tokens")
def sign_in(cloud: Cloud, call: Call) -> Response:
    auth = unwrap(call, "auth")
    if "token" in _part(auth, "identity"):
        name = _token(cloud, str(_part(auth, "identity", "token").get("id")))["user"]
    else:
        rules = {"name": TEXT, "id": TEXT, "password": TEXT}
        user = checked(_part(auth, "identity", "password", "user"), rules, strict=False)
        name = user.get("name") or user.get("id")
        if not name or user.get("password") != PASSWORD:
            raise _unauthorized()
    if isinstance(auth.get("scope"), dict):
        project = auth["scope"].get("project")
        if not OBJECT(project) or project.get("id", project.get("name")) not in (
            PROJECT_ID,
            PROJECT,
        ):
            raise _unauthorized()
    lifetime = cloud.settings.token_lifetime
    token = {"id": secrets.token_hex(), "user": name, "from": cloud.now, "to": cloud.now + lifetime}
    cloud.save("token", token)
    cloud.later(expire_token, "token", token, lifetime)
    return _reply(cloud, 201, token)


@event
def expire_token(cloud: Cloud, token: Doc) -> None:
    cloud.remove("token", token)


@route("GET", "/auth/tokens")
def show_token(cloud: Cloud, call: Call) -> Response:
    return _reply(cloud, 200, cloud.need("token", call.request.headers.get("x-subject-token", "")))


@route("DELETE", "/auth/tokens")
def revoke_token(cloud: Cloud, call: Call) -> Response:
    expire_token(cloud, cloud.need("token", call.request.headers.get("x-subject-token", "")))
    return Response(204)


@route("GET", "/registered_limits")
def list_registered_limits(cloud: Cloud, call: Call) -> Response:
    """Unified limits. With none, Nova's own quotas apply."""
    return Response(200, {"registered_limits": list(cloud.store.scan("registered_limit"))})


def _reply(cloud: Cloud, status: int, token: Doc) -> Response:
    def stamp(moment: float) -> str:
        return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

    roles = (*ROLES, "admin") if token["user"] == "admin" else ROLES
    body = {
        "methods": ["password"],
        "user": {"id": _id_of(token["user"]), "name": token["user"], "domain": DOMAIN},
        "project": {"id": PROJECT_ID, "name": PROJECT, "domain": DOMAIN},
        "roles": [{"id": _id_of(role), "name": role} for role in roles],
        "is_domain": False,
        "audit_ids": [_id_of(token["id"])[:22]],
        "issued_at": stamp(token["from"]),
        "expires_at": stamp(token["to"]),
        "catalog": _catalog(cloud.url, cloud.variant),
    }
    return Response(status, {"token": body}, {"X-Subject-Token": token["id"]})


def _catalog(url: str, variant: str) -> list[Any]:
    return [
        {
            "id": _id_of(kind),
            "type": kind,
            "name": service.name,
            "endpoints": [
                {"id": _id_of(kind + interface), "interface": interface}
                | {"region": REGION, "region_id": REGION, "url": service.endpoint(url)}
                for interface in ("public", "internal")
            ],
        }
        for service in offered(variant)
        for kind in service.types
    ]
