"""What the services share at their front door: discovery, microversions and error shapes."""

import re
from dataclasses import dataclass, field
from http import HTTPStatus

from fleetform.sandbox import Doc, HttpError, Request, Router

NOVA_NEWEST = 100
CINDER_NEWEST = 71
FAULT_NAMES = {
    400: "badRequest",
    403: "forbidden",
    404: "itemNotFound",
    405: "badMethod",
    409: "conflictingRequest",
    413: "overLimit",
    429: "overLimit",
    503: "serviceUnavailable",
}


@dataclass
class Service:
    name: str
    prefix: str  # Also the service's name in a microversion header.
    types: tuple[str, ...]
    root: str  # The version's part of the path.
    versions: tuple[str, ...]  # The last is the current one.
    catalog_has_root: bool = True
    oldest: str = ""  # The first microversion, if there are any.
    router: Router = field(default_factory=Router)

    def endpoint(self, url: str) -> str:
        return f"{url}/{self.prefix}" + (f"/{self.root}" if self.catalog_has_root else "")

    def discovery(self, url: str, newest: int) -> list[Doc]:
        link = {"rel": "self", "href": f"{url}/{self.prefix}/{self.root}/"}
        span = {"min_version": self.oldest, "version": f"{self.oldest[:1]}.{newest}"}
        current = "stable" if self is KEYSTONE else "CURRENT"
        return [
            {"id": id, "status": current if id == self.versions[-1] else "SUPPORTED"}
            | {"links": [link]}
            | (span if self.oldest else {})
            for id in self.versions
        ]

    def microversion(self, request: Request, newest: int) -> int:
        """The minor number that a request asks for."""
        header = request.headers.get("openstack-api-version", "")
        named = re.search(rf"\b{self.prefix} +([^\s,]+)", header)
        legacy = request.headers.get("x-openstack-nova-api-version") if self is NOVA else None
        asked = named[1] if named else legacy or self.oldest
        if asked == "latest":
            return newest
        if not re.fullmatch(r"[0-9]{1,4}\.[0-9]{1,4}", asked):
            raise HttpError(400, f"The API version {asked} is not of the form MAJOR.MINOR.")
        major, minor = map(int, asked.split("."))
        if major != int(self.oldest[0]) or not int(self.oldest[2:]) <= minor <= newest:
            span = f"Minimum is {self.oldest} and maximum is {self.oldest[0]}.{newest}."
            raise HttpError(406, f"Version {asked} is not supported by the API. {span}")
        return minor


def _up_to(last: int) -> tuple[str, ...]:
    return tuple(f"v2.{minor}" for minor in range(last + 1))


KEYSTONE = Service("keystone", "identity", ("identity",), "v3", ("v3.14",))
NOVA = Service("nova", "compute", ("compute",), "v2.1", ("v2.1",), oldest="2.1")
NEUTRON = Service("neutron", "network", ("network",), "v2.0", ("v2.0",), catalog_has_root=False)
GLANCE = Service("glance", "image", ("image",), "v2", _up_to(9), catalog_has_root=False)
CINDER = Service(
    "cinder", "volume", ("block-storage", "volumev3", "volumev2"), "v3", ("v3.0",), oldest="3.0"
)
OCTAVIA = Service(
    "octavia", "load-balancer", ("load-balancer",), "v2", _up_to(30), catalog_has_root=False
)
SERVICES = {each.prefix: each for each in (KEYSTONE, NOVA, NEUTRON, GLANCE, CINDER, OCTAVIA)}


def offered(variant: str) -> list[Service]:
    absent = (CINDER, OCTAVIA) if variant == "minimal" else ()
    return [each for each in SERVICES.values() if each not in absent]


def error_body(service: Service | None, error: HttpError) -> Doc:
    status, message = error.status, error.message
    phrase = next((each.phrase for each in HTTPStatus if each == status), "Error")
    if status == 401 or service in (None, KEYSTONE):
        return {"error": {"code": status, "title": phrase, "message": message}}
    if service is NEUTRON:
        kind = error.kind or "HTTP" + phrase.replace(" ", "")
        return {"NeutronError": {"type": kind, "message": message, "detail": ""}}
    if service is OCTAVIA:
        side = "Client" if status < 500 else "Server"
        return {"faultcode": side, "faultstring": message, "debuginfo": None}
    if service is GLANCE:
        return {"code": f"{status} {phrase}", "title": phrase, "message": message}
    return {FAULT_NAMES.get(status, "computeFault"): {"code": status, "message": message}}
