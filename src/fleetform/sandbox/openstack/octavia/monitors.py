"""Health monitors. Only real guests are checked, by `sandbox.guests`."""

from typing import ClassVar

from fleetform.sandbox import Doc, HttpError
from fleetform.sandbox.openstack.cloud import Cloud, public
from fleetform.sandbox.openstack.octavia.part import Part, refuse_on_ovn
from fleetform.sandbox.openstack.rules import (
    TEXT,
    UUID,
    Rules,
    checked,
    matching,
    one_of,
    optional,
    whole,
)

HTTP_DEFAULTS = {"http_method": "GET", "url_path": "/", "expected_codes": "200"}
UDP_TYPES = ("UDP-CONNECT", "SCTP", "TCP", "HTTP")


class Monitors(Part):
    kind, path = "healthmonitor", "/healthmonitors"
    required = ("type", "delay", "timeout", "max_retries")
    numbers = ("delay", "timeout", "max_retries", "max_retries_down")
    defaults: ClassVar[Doc] = {
        **dict.fromkeys((*HTTP_DEFAULTS, "http_version", "domain_name")),
        "max_retries_down": 3,
    }
    parents: ClassVar[Rules] = {"pool_id": UUID}
    fixed: ClassVar[Rules] = {"type": one_of("HTTPS", "PING", "TLS-HELLO", *UDP_TYPES)}
    editable: ClassVar[Rules] = {
        **dict.fromkeys(("delay", "timeout"), whole()),
        **dict.fromkeys(("max_retries", "max_retries_down"), whole(1, 10)),
        "http_method": optional(one_of("GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PATCH")),
        "url_path": optional(matching(r"/\S*")),
        "expected_codes": optional(matching(r"\d{3}(\s*,\s*\d{3})*|\d{3}-\d{3}")),
        "http_version": one_of(None, 1.0, 1.1),
        "domain_name": optional(TEXT),
    }

    def place(self, cloud: Cloud, body: Doc) -> Doc:
        checked(body, self.parents, self.parents, strict=False)
        pool = cloud.need("pool", body.pop("pool_id"))
        return {"_pool": pool["id"], "_balancer": pool["_balancer"]}

    def apply(self, cloud: Cloud, doc: Doc, old: Doc | None) -> None:
        refuse_on_ovn(cloud, doc, type=doc["type"] not in ("TCP", "UDP-CONNECT"))
        if old is None:
            datagrams = cloud.need("pool", doc["_pool"])["protocol"] in ("UDP", "SCTP")
            if doc["type"] not in UDP_TYPES if datagrams else doc["type"] in UDP_TYPES[:2]:
                raise HttpError(400, f"The type {doc['type']} does not suit the pool's protocol.")
            self.check_unique(cloud, doc, doc["_pool"], "This pool already has a health monitor")
        for key, default in HTTP_DEFAULTS.items():
            if doc["type"] in ("HTTP", "HTTPS"):
                doc[key] = doc[key] or default
            elif doc[key]:
                raise HttpError(400, f"{key} is not a valid option for type {doc['type']}")

    def view(self, cloud: Cloud, doc: Doc) -> Doc:
        return {**public(doc), "pools": [{"id": doc["_pool"]}]}


MONITORS = Monitors()
MONITORS.serve()
