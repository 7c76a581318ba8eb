"""Lists: filters, pages and the links between pages."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from urllib.parse import urlencode

from fleetform.sandbox import Doc, HttpError, Request, Response
from fleetform.sandbox.openstack.cloud import INDEXED_FIELDS, Cloud, listed, public
from fleetform.sandbox.openstack.rules import whole

TAG_FILTERS = ("tags", "tags-any", "not-tags", "not-tags-any")
NOT_FILTERS = ("limit", "marker", "fields", "sort", "sort_key", "sort_dir", *TAG_FILTERS)

Filters = Mapping[str, list[str]]


def tags_in(request: Request, name: str) -> list[str]:
    return [tag for value in request.query.get(name, []) for tag in value.split(",")]


def select(
    cloud: Cloud,
    request: Request,
    kind: str,
    filters: Filters,
    *,
    newest_first: bool = False,
    bad_marker: int = 400,
    key: str | None = None,
) -> Iterable[Doc]:
    """Documents past the marker in which each filtered field has one of its values.

    `key` names the index entry to read when no filter offers a narrower one.
    """
    store, lag, after = cloud.store, cloud.settings.listing_lag, None
    if (marker := request.arg("marker")) and (after := store.position(kind, marker)) is None:
        raise HttpError(bad_marker, f"Marker {marker} could not be found.")
    narrow = {**filters, "tags": tags_in(request, "tags")[:1]}
    usable = [name for name in INDEXED_FIELDS.get(kind, ()) if all(narrow.get(name) or [""])]
    keys = [f"{usable[0]}={value}" for value in narrow[usable[0]]] if usable else [key]
    scans = [
        store.scan(kind, key=each, after=after, newest_first=newest_first, lag=lag) for each in keys
    ]
    docs: Iterable[Doc] = scans[0]
    if len(scans) > 1:
        merged = {doc["id"]: doc for scan in scans for doc in scan}
        order = sorted(merged, key=lambda id: store.position(kind, id) or 0, reverse=newest_first)
        docs = (merged[id] for id in order)
    tagged = tag_filter(request)
    return (doc for doc in docs if tagged(doc) and passes(doc, filters))


def passes(doc: Doc, filters: Filters) -> bool:
    for name, wanted in filters.items():
        values = listed(doc.get(name))
        if values and isinstance(values[0], bool):
            wanted = [value.capitalize() for value in wanted]
        if not any(("" if value is None else str(value)) in wanted for value in values):
            return False
    return True


def tag_filter(request: Request) -> Callable[[Doc], bool]:
    every, some, not_every, none = (set(tags_in(request, name)) for name in TAG_FILTERS)

    def tagged(doc: Doc) -> bool:
        tags = set(doc.get("tags") or ())
        return (
            every <= tags
            and (not some or bool(some & tags))
            and not (not_every and not_every <= tags)
            and not none & tags
        )

    return tagged


def page(
    cloud: Cloud,
    request: Request,
    plural: str,
    docs: Iterable[Doc],
    view: Callable[[Doc], Doc] = public,
) -> Response:
    """As in the real services, a full page links to a next one, which may be empty."""
    if not whole()(limit := request.arg("limit", "0")):
        raise HttpError(400, "The limit must be a whole number that is not negative.")
    size = min(int(limit) or cloud.settings.page_size, cloud.settings.page_size)
    shown = list(islice(docs, size))
    body = {plural: [only_fields(request, view(doc)) for doc in shown]}
    if len(shown) == size:
        query = urlencode({**request.query, "marker": shown[-1]["id"]}, doseq=True)
        body[f"{plural}_links"] = [{"rel": "next", "href": f"{cloud.url}{request.path}?{query}"}]
    return Response(200, body)


def only_fields(request: Request, doc: Doc) -> Doc:
    """Neutron and Octavia cut a reply down to `fields`. The other services ignore it."""
    fields = request.query.get("fields")
    if not fields or not request.path.startswith(("/network", "/load-balancer")):
        return doc
    return {name: doc[name] for name in fields if name in doc}


def field_filters(request: Request, known: Iterable[str]) -> dict[str, list[str]]:
    """For Neutron and Octavia, which filter by any field and refuse other parameters."""
    filters = {name: values for name, values in request.query.items() if name not in NOT_FILTERS}
    if unknown := sorted(filters.keys() - set(known)):
        raise HttpError(400, f"{unknown} is invalid attribute for filtering.")
    return filters


def links(cloud: Cloud, path: str) -> list[Doc]:
    return [{"rel": "self", "href": cloud.url + path}]
