"""The calls that every Neutron resource has: list, show, create, update, delete and tags."""

from collections.abc import Iterable
from typing import ClassVar

from fleetform.sandbox import Doc, HttpError, Response
from fleetform.sandbox.openstack.cloud import PROJECT_ID, Call, Cloud, new_id, public
from fleetform.sandbox.openstack.paging import field_filters, only_fields, page, select
from fleetform.sandbox.openstack.rules import (
    OBJECT,
    TEXT,
    Rules,
    anything,
    checked,
    flag,
    is_true,
    list_of,
    text,
    unwrap,
)
from fleetform.sandbox.openstack.service import NEUTRON

OWNER = {"project_id": PROJECT_ID, "tenant_id": PROJECT_ID}
STANDARD_FIELDS = ("id", "description", "created_at", "updated_at", "revision_number", *OWNER)


def forbidden(what: str) -> HttpError:
    return HttpError(403, f"({what}) is disallowed by policy", "PolicyNotAuthorized")


class Resource:
    kind: str
    path: str
    defaults: ClassVar[Doc] = {}
    required: tuple[str, ...] = ()
    fixed: ClassVar[Rules] = {}  # Given at creation only.
    editable: ClassVar[Rules] = {}
    admin_only: tuple[str, ...] = ()

    def apply(self, cloud: Cloud, doc: Doc, body: Doc, old: Doc | None) -> None:
        """Checks and completes `doc`, which already holds `body`. `old` is None at creation."""

    def release(self, cloud: Cloud, doc: Doc) -> None:
        """Refuses a deletion, or clears up for it."""

    def view(self, cloud: Cloud, doc: Doc) -> Doc:
        return public(doc)

    def add(self, cloud: Cloud, body: Doc) -> Doc:
        doc = {"id": new_id(), "description": "", **OWNER, **self.defaults, **body}
        doc.update(tags=[], created_at=cloud.stamp(), updated_at=cloud.stamp(), revision_number=1)
        cloud.charge(doc, **{self.kind: 1})
        self.apply(cloud, doc, body, None)
        return cloud.save(self.kind, doc)

    def touch(self, cloud: Cloud, doc: Doc, **changes: object) -> Doc:
        doc.update(changes, updated_at=cloud.stamp(), revision_number=doc["revision_number"] + 1)
        return cloud.save(self.kind, doc)

    def remove(self, cloud: Cloud, doc: Doc) -> None:
        self.release(cloud, doc)
        cloud.remove(self.kind, doc)

    def search(self, cloud: Cloud, call: Call, filters: dict[str, list[str]]) -> Iterable[Doc]:
        return select(cloud, call.request, self.kind, filters, bad_marker=404)

    def serve(self) -> None:
        one, route = f"{self.path}/{{id}}", NEUTRON.router.route
        route("GET", self.path)(self._list)
        route("POST", self.path)(self._create)
        route("GET", one)(self._show)
        route("PUT", one)(self._update)
        route("DELETE", one)(self._delete)
        for method in "GET", "PUT", "POST", "DELETE":
            route(method, f"{one}/tags")(self._tags)
        for method in "GET", "PUT", "DELETE":
            route(method, f"{one}/tags/{{tag}}")(self._tag)

    def _accept(
        self, cloud: Cloud, body: object, rules: Rules, required: Iterable[str] = ()
    ) -> Doc:
        reserved = dict.fromkeys(self.admin_only, anything)
        rules = {**reserved, "description": TEXT, **self.editable, **rules}
        fields = checked(body, rules, required)
        for name, value in fields.items():
            if (name in reserved and not cloud.privileged) or (
                name in OWNER and value != PROJECT_ID
            ):
                raise forbidden(f"rule:{self.kind}:{name}")
        return {key: is_true(v) if rules[key] is flag else v for key, v in fields.items()}

    def _list(self, cloud: Cloud, call: Call) -> Response:
        known = (*STANDARD_FIELDS, *self.defaults, *self.fixed, *self.editable)
        docs = self.search(cloud, call, field_filters(call.request, known))
        return page(cloud, call.request, f"{self.kind}s", docs, lambda doc: self.view(cloud, doc))

    def _show(self, cloud: Cloud, call: Call, id: str) -> Response:
        doc = self.view(cloud, cloud.need(self.kind, id))
        return Response(200, {self.kind: only_fields(call.request, doc)})

    def _create(self, cloud: Cloud, call: Call) -> Response:
        def create(body: object) -> Doc:
            rules = {**self.fixed, **dict.fromkeys(OWNER, TEXT)}
            return self.view(
                cloud, self.add(cloud, self._accept(cloud, body, rules, self.required))
            )

        plural = f"{self.kind}s"
        if plural not in checked(call.request.json(), {plural: bool}, strict=False):
            return Response(201, {self.kind: create(unwrap(call, self.kind))})
        return Response(201, {plural: [create(b) for b in unwrap(call, plural, list_of(OBJECT))]})

    def _current(self, cloud: Cloud, call: Call, id: str) -> Doc:
        doc = cloud.need(self.kind, id)
        have = f"revision_number={doc['revision_number']}"
        if (wanted := call.request.headers.get("if-match", have)) != have:
            message = f"Constrained to {wanted}, but current revision is {doc['revision_number']}"
            raise HttpError(412, message, "RevisionNumberConstraintFailed")
        return doc

    def _update(self, cloud: Cloud, call: Call, id: str) -> Response:
        body = self._accept(cloud, unwrap(call, self.kind), {})
        old = self._current(cloud, call, id)
        doc = {**old, **body}
        self.apply(cloud, doc, body, old)
        return Response(200, {self.kind: self.view(cloud, self.touch(cloud, doc))})

    def _delete(self, cloud: Cloud, call: Call, id: str) -> Response:
        self.remove(cloud, self._current(cloud, call, id))
        return Response(204)

    def _set_tags(self, cloud: Cloud, doc: Doc, tags: list[str]) -> None:
        checked({"tags": list(set(tags))}, {"tags": list_of(text(255, 1), 50)})
        self.touch(cloud, doc, tags=sorted(set(tags)))

    def _tags(self, cloud: Cloud, call: Call, id: str) -> Response:
        doc, method = cloud.need(self.kind, id), call.request.method
        if method == "DELETE":
            self._set_tags(cloud, doc, [])
            return Response(204)
        if method != "GET":
            kept = doc["tags"] if method == "POST" else []
            self._set_tags(cloud, doc, kept + unwrap(call, "tags", list_of(TEXT)))
        return Response(201 if method == "POST" else 200, {"tags": doc["tags"]})

    def _tag(self, cloud: Cloud, call: Call, id: str, tag: str) -> Response:
        doc = cloud.need(self.kind, id)
        if call.request.method == "PUT":
            self._set_tags(cloud, doc, [*doc["tags"], tag])
            return Response(201)
        if tag not in doc["tags"]:
            raise HttpError(404, f"Tag {tag} could not be found.", "TagNotFound")
        if call.request.method == "DELETE":
            self._set_tags(cloud, doc, [each for each in doc["tags"] if each != tag])
        return Response(204)
