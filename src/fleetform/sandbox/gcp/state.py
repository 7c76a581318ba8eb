"""Resources by path, the references between them, and their share of quota.

A document is the resource as Compute shows it, plus our own keys, which start with `_`.
"""

import base64
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from fleetform.sandbox import Doc, HttpError, Request, Settings, Store
from fleetform.sandbox.gcp.conditions import Conditions
from fleetform.sandbox.gcp.rules import (
    OperationError,
    check_description,
    check_labels,
    check_name,
    invalid,
    not_found,
    not_ready,
)

# Links name Google's own host, as they do behind any endpoint. Nobody should follow them.
LINK = "https://www.googleapis.com/compute/v1/"

# Changes a document, and may return the fields that it gains when the operation ends.
Action = Callable[["Compute", Doc, Request], Doc | None]


@dataclass(frozen=True, kw_only=True)
class Kind:
    """One collection of the API. Everything else about it is the same for all."""

    singular: str
    scopes: tuple[str, ...]
    # Checks a new document and fills in what Compute fills in.
    prepare: Callable[["Compute", Doc], None] = lambda cloud, doc: None
    # Links to what it keeps from being deleted, and addresses that it holds.
    uses: Callable[[Doc], Iterable[str]] = lambda doc: ()
    usage: Callable[[Doc], dict[str, int]] = lambda doc: {}
    # Fields that are worked out at each read.
    derive: Callable[["Compute", Doc], Doc] = lambda cloud, doc: {}
    # The key that its users hold, when that is not its link.
    used_as: Callable[[Doc], str] = lambda doc: str(doc["selfLink"])
    on_delete: Callable[["Compute", Doc], None] = lambda cloud, doc: None
    actions: Mapping[str, Action] = field(default_factory=dict)
    # POST methods that only read.
    queries: Mapping[str, Callable[["Compute", Doc, Request], Doc]] = field(default_factory=dict)
    # Its status while it is made, once it is, and while it is deleted.
    states: tuple[str, str, str] | None = None
    labelled: bool = False
    patchable: bool = False
    # Its PUT or PATCH, where that is not the usual one.
    update: Action | None = None


def path_of(link: str) -> str:
    return link[link.find("projects/") :] if "projects/" in link else link.lstrip("/")


def scope_of(link: str) -> str:
    """`projects/p/zones/z`, from the link of something in that zone."""
    return path_of(link).rsplit("/", 2)[0]


def project_of(link: str) -> str:
    return "/".join(path_of(link).split("/")[:2])


def region_of(link: str) -> str:
    """The path of the region that holds a resource, or `projects/p/global`."""
    parts = path_of(link).split("/")
    if parts[2] == "global":
        return "/".join(parts[:3])
    name = parts[3].rpartition("-")[0] if parts[2] == "zones" else parts[3]
    return f"{project_of(link)}/regions/{name}"


def collection_of(link: str) -> str:
    return link.split("/")[-2]


def name_of(link: str) -> str:
    return link.rpartition("/")[2]


def timestamp() -> str:
    return datetime.fromtimestamp(time.time(), UTC).isoformat(timespec="milliseconds")


class Compute:
    def __init__(self, store: Store, settings: Settings, kinds: Mapping[str, Kind]) -> None:
        self.store = store
        self.settings = settings
        self.conditions = Conditions()
        self.kinds = kinds
        for collection in kinds:
            store.index(collection, self._keys)

    def _keys(self, doc: Doc) -> Iterator[str]:
        link = doc["selfLink"]
        yield from (project_of(link), scope_of(link), f"id {doc['id']}")
        yield from (f"uses {key}" for key in self.kind_of(doc).uses(doc))
        if "address" in doc:
            yield f"reserves {self.kind_of(doc).used_as(doc)}"

    def kind_of(self, doc: Doc) -> Kind:
        return self.kinds[collection_of(doc["selfLink"])]

    def new_id(self) -> str:
        return str(4_000_000_000_000_000_000 + self.store.counter("id", 1))

    def fingerprint(self) -> str:
        return base64.b64encode(self.store.counter("fingerprint", 1).to_bytes(6)).decode()

    def get(self, link: str) -> Doc | None:
        """A resource by its link, which may end with its numeric id."""
        collection, name = collection_of(link), name_of(link)
        if not name.isdigit():
            return self.store.get(collection, path_of(link))
        found = self.store.find(collection, f"id {name}")
        return next((doc for doc in found if scope_of(doc["selfLink"]) == scope_of(link)), None)

    def need(self, link: str) -> Doc:
        if (doc := self.get(link)) is None:
            raise not_found(path_of(link))
        return doc

    def refer(self, source: Doc, field: str, link: str, collection: str) -> Doc:
        """What a field of `source` points at. It must exist, and be ready."""
        path = path_of(link)
        if not path.startswith("projects/"):
            path = f"{project_of(source['selfLink'])}/{path}"
        if path.count("/") < 4 or collection_of(path) != collection:
            raise invalid(field, link, "The URL is malformed.")
        doc = self.need(path)
        if doc.get("_busy"):
            raise not_ready(path)
        return doc

    def users(self, key: str, *collections: str) -> list[Doc]:
        found = (self.store.find(name, f"uses {key}") for name in collections or self.kinds)
        return [doc for docs in found for doc in docs]

    def create(self, scope: str, collection: str, body: Doc, born: float | None = None) -> Doc:
        """Checks and saves a resource that is ready at once."""
        kind = self.kinds[collection]
        check_name("resource.name", body.get("name"))
        check_description(body)
        path = f"{scope}/{collection}/{body['name']}"
        if self.get(path):
            raise HttpError(409, f"The resource '{path}' already exists", "alreadyExists")
        doc: Doc = body | {
            "kind": f"compute#{kind.singular}",
            "id": self.new_id(),
            "creationTimestamp": timestamp(),
            "selfLink": LINK + path,
        }
        if not scope.endswith("/global"):
            doc[collection_of(scope).removesuffix("s")] = LINK + scope
        if kind.labelled:
            check_labels(doc.get("labels", {}))
            doc["labelFingerprint"] = self.fingerprint()
        if kind.states:
            doc["status"] = kind.states[1]
        kind.prepare(self, doc)
        self.save(doc, born)
        return doc

    def save(self, doc: Doc, born: float | None = None) -> None:
        self._charge(doc, self.kind_of(doc).usage(doc))
        self.store.put(collection_of(doc["selfLink"]), path_of(doc["selfLink"]), doc, born)

    def remove(self, doc: Doc) -> None:
        self._charge(doc, {})
        self.store.delete(collection_of(doc["selfLink"]), path_of(doc["selfLink"]))
        self.kind_of(doc).on_delete(self, doc)

    def _charge(self, doc: Doc, usage: dict[str, int]) -> None:
        before, region = doc.get("_usage", {}), region_of(doc["selfLink"])
        for metric in before | usage:
            if more := usage.get(metric, 0) - before.get(metric, 0):
                whole = metric.endswith("_ALL_REGIONS")
                scope = f"{project_of(region)}/global" if whole else region
                used = self.store.counter(f"{scope} {metric}", more)
                limit = self.settings.quotas.get(metric, used)
                if more > 0 and used > limit:
                    message = f"Quota '{metric}' exceeded. Limit: {limit:.1f} in {name_of(scope)}."
                    raise OperationError("QUOTA_EXCEEDED", message, 403)
        doc["_usage"] = usage

    def show(self, doc: Doc) -> Doc:
        """Compute leaves out what is empty."""
        whole = doc | self.kind_of(doc).derive(self, doc)
        return {key: v for key, v in whole.items() if key[0] != "_" and v not in ([], {}, None)}
