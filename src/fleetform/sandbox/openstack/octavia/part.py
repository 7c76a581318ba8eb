"""What a balancer and its parts share: the same five calls, and one change at a time."""

from collections.abc import Iterable
from typing import ClassVar

from fleetform.sandbox import Doc, HttpError, Response
from fleetform.sandbox.openstack.cloud import Call, Cloud, event, indexed, new_id, public
from fleetform.sandbox.openstack.neutron.resource import OWNER
from fleetform.sandbox.openstack.paging import field_filters, only_fields, page, select
from fleetform.sandbox.openstack.rules import (
    TEXT,
    Rules,
    checked,
    flag,
    list_of,
    optional,
    unwrap,
)
from fleetform.sandbox.openstack.service import OCTAVIA

KINDS = ("healthmonitor", "member", "listener", "pool", "loadbalancer")
COMMON = {"name": optional(TEXT), "admin_state_up": flag, "tags": optional(list_of(TEXT))}
STANDARD_FIELDS = ("id", "provisioning_status", "operating_status", "created_at", "updated_at")
FILTER_ALIASES = dict.fromkeys(("loadbalancer_id", "load_balancer_id"), "_balancer")


def _keys(doc: Doc) -> Iterable[str]:
    if doc["provisioning_status"] != "ACTIVE":
        yield f"pending={doc['_balancer']}"
    if "_unique" in doc:
        yield f"unique={doc['_unique']}"


for _kind in KINDS:
    indexed(_kind, "id", "_pool", "default_pool_id", "_balancer", "name", "tags", extra=_keys)


def claim(cloud: Cloud, balancer_id: str, also_from: str = "") -> None:
    """Starts a change to a balancer or any part of it, or refuses because one is under way."""
    balancer = cloud.need("loadbalancer", balancer_id)
    if balancer["provisioning_status"] not in ("ACTIVE", also_from):
        raise HttpError(409, f"Load Balancer {balancer_id} is immutable and cannot be updated.")
    mark(cloud, "loadbalancer", balancer, "PENDING_UPDATE")
    cloud.later(finish_balancer, "loadbalancer", balancer)


def mark(cloud: Cloud, kind: str, doc: Doc, status: str) -> Doc:
    doc.update(provisioning_status=status, updated_at=cloud.stamp(""))
    return cloud.save(kind, doc)


def operating_status(cloud: Cloud, kind: str, doc: Doc) -> str:
    if not doc["admin_state_up"]:
        return "OFFLINE"
    if kind != "member":
        return "ONLINE"
    return "ONLINE" if cloud.backend.is_healthy(doc) and not _fails(cloud, doc) else "ERROR"


def _fails(cloud: Cloud, member: Doc) -> bool:
    failing = cloud.settings.failing_checks
    monitors = cloud.store.find("healthmonitor", f"_pool={member['_pool']}") if failing else ()
    return any(failing & {each["url_path"], str(member["monitor_port"])} for each in monitors)


@event
def finish_balancer(cloud: Cloud, balancer: Doc) -> None:
    for monitor in cloud.store.find("healthmonitor", f"pending={balancer['id']}"):
        for member in cloud.store.find("member", f"_pool={monitor['_pool']}"):
            if member["provisioning_status"] == "ACTIVE":  # Its check changes, and so its status.
                mark(cloud, "member", member, "PENDING_UPDATE")
    for kind in KINDS:
        for doc in cloud.store.find(kind, f"pending={balancer['id']}"):
            if doc["provisioning_status"] == "PENDING_DELETE":
                PARTS[kind].remove(cloud, doc)
                continue
            doc["operating_status"] = operating_status(cloud, kind, doc)
            is_new_member = kind == "member" and doc["provisioning_status"] == "PENDING_CREATE"
            if (
                is_new_member
                and balancer["provider"] == "ovn"
                and doc["operating_status"] == "ERROR"
            ):
                _trust_at_first(cloud, doc)
            mark(cloud, kind, doc, "ACTIVE")


def _trust_at_first(cloud: Cloud, member: Doc) -> None:
    """OVN calls a member ONLINE as soon as it finds its port, and until enough checks fail."""
    member["operating_status"] = "ONLINE"
    for monitor in cloud.store.find("healthmonitor", f"_pool={member['_pool']}"):
        cloud.later(judge_member, "member", member, monitor["delay"] * monitor["max_retries_down"])


@event
def judge_member(cloud: Cloud, member: Doc) -> None:
    member["operating_status"] = operating_status(cloud, "member", member)
    cloud.save("member", member)


def references(cloud: Cloud, kind: str, key: str) -> list[Doc]:
    return [{"id": doc["id"]} for doc in cloud.store.find(kind, key)]


class Part:
    kind: str
    path: str
    defaults: ClassVar[Doc] = {}
    required: tuple[str, ...] = ()
    parents: ClassVar[Rules] = {}  # Left out when the part is nested in its parent.
    fixed: ClassVar[Rules] = {}  # Given at creation only.
    editable: ClassVar[Rules] = {}
    numbers: tuple[str, ...] = ()

    def place(self, cloud: Cloud, body: Doc) -> Doc:
        """Takes the parent's id out of a request. Returns `_balancer` and any other links."""
        raise NotImplementedError

    def apply(self, cloud: Cloud, doc: Doc, old: Doc | None) -> None:
        """Checks and completes `doc`, and makes what is nested in it. `old` is None at creation."""

    def view(self, cloud: Cloud, doc: Doc) -> Doc:
        return public(doc)

    def remove(self, cloud: Cloud, doc: Doc) -> None:
        cloud.remove(self.kind, doc)

    def accept(self, body: object, rules: Rules, required: Iterable[str] = ()) -> Doc:
        fields = checked(body, {**COMMON, **self.editable, **rules}, required)
        for key, value in fields.items():
            if value is None:  # Null restores the default.
                fields[key] = {"name": "", "tags": [], **self.defaults}.get(key)
            elif key in self.numbers:
                fields[key] = int(value)
        return fields

    def add(self, cloud: Cloud, body: object, place: Doc) -> Doc:
        fields = self.accept(body, {**self.fixed, **dict.fromkeys(OWNER, TEXT)}, self.required)
        doc = {"id": new_id(), "name": "", "admin_state_up": True, "tags": [], **self.defaults}
        doc |= {**fields, **place, **OWNER, "created_at": cloud.stamp(""), "updated_at": None}
        doc |= {"provisioning_status": "PENDING_CREATE", "operating_status": "OFFLINE"}
        cloud.charge(doc, **{self.kind: 1})
        self.apply(cloud, doc, None)
        return cloud.save(self.kind, doc)

    def edit(self, cloud: Cloud, old: Doc, body: object) -> Doc:
        doc = {**old, **self.accept(body, {})}
        self.apply(cloud, doc, old)
        return mark(cloud, self.kind, doc, "PENDING_UPDATE")

    def check_unique(self, cloud: Cloud, doc: Doc, identity: str, message: str) -> None:
        if cloud.store.has(self.kind, f"unique={identity}"):
            raise HttpError(409, message)
        doc["_unique"] = identity

    def serve(self) -> None:
        PARTS[self.kind] = self
        route, many = OCTAVIA.router.route, f"/lbaas{self.path}"
        route("GET", many)(self.list)
        route("POST", many)(self.create)
        route("GET", many + "/{id}")(self.show)
        route("PUT", many + "/{id}")(self.update)
        route("DELETE", many + "/{id}")(self.delete)

    def need(self, cloud: Cloud, id: str, pool_id: str | None) -> Doc:
        doc = cloud.need(self.kind, id)
        if pool_id and doc["_pool"] != pool_id:
            raise HttpError(404, f"Member {id} not found.")
        return doc

    def list(self, cloud: Cloud, call: Call, pool_id: str | None = None) -> Response:
        known = (*STANDARD_FIELDS, *OWNER, *COMMON, *FILTER_ALIASES)
        asked = field_filters(call.request, (*known, *self.defaults, *self.fixed, *self.editable))
        filters = {FILTER_ALIASES.get(name, name): values for name, values in asked.items()}
        if pool_id:
            filters["_pool"] = [cloud.need("pool", pool_id)["id"]]
        docs = select(cloud, call.request, self.kind, filters)
        reply = page(cloud, call.request, f"{self.kind}s", docs, lambda doc: self.view(cloud, doc))
        reply.body.setdefault(f"{self.kind}s_links", [])
        return reply

    def show(self, cloud: Cloud, call: Call, id: str, pool_id: str | None = None) -> Response:
        doc = self.view(cloud, self.need(cloud, id, pool_id))
        return Response(200, {self.kind: only_fields(call.request, doc)})

    def create(self, cloud: Cloud, call: Call, **path: str) -> Response:
        body = unwrap(call, self.kind) | path
        self.accept(
            body, {**self.fixed, **self.parents, **dict.fromkeys(OWNER, TEXT)}, self.required
        )
        place = self.place(cloud, body)
        claim(cloud, place["_balancer"])
        return Response(201, {self.kind: self.view(cloud, self.add(cloud, body, place))})

    def update(self, cloud: Cloud, call: Call, id: str, pool_id: str | None = None) -> Response:
        body, old = self.accept(unwrap(call, self.kind), {}), self.need(cloud, id, pool_id)
        claim(cloud, old["_balancer"])
        return Response(200, {self.kind: self.view(cloud, self.edit(cloud, old, body))})

    def delete(self, cloud: Cloud, call: Call, id: str, pool_id: str | None = None) -> Response:
        doc = self.need(cloud, id, pool_id)
        claim(cloud, doc["_balancer"])
        mark(cloud, self.kind, doc, "PENDING_DELETE")
        return Response(204)


PARTS: dict[str, Part] = {}


def refuse_on_ovn(cloud: Cloud, part: Doc, **options: object) -> None:
    """Refuses those of `options` that are set, if the part's balancer is OVN's."""
    if cloud.need("loadbalancer", part["_balancer"])["provider"] == "ovn":
        for name in (name for name, value in options.items() if value):
            raise HttpError(501, f"Provider 'ovn' does not support a requested option: {name}")
