"""The emulated project: its documents, its clock and its quotas.

A document has the shape that the service shows. Keys that start with `_` are for the sandbox alone.
"""

import random
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from fleetform.sandbox import Doc, HttpError, Request, Settings, Store
from fleetform.sandbox.openstack.backend import Backend, NotYet

PROJECT_ID = "5a4db0c5a4db0c5a4db0c5a4db0c0001"
OPERATOR = dict.fromkeys(("project_id", "tenant_id"), "5a4db0c5a4db0c5a4db0c5a4db0c0000")
# The status with which each quota's service refuses.
QUOTAS = {
    **dict.fromkeys(("instances", "cores", "ram", "server_groups", "server_group_members"), 403),
    **dict.fromkeys(("volumes", "gigabytes", "snapshots", "backups"), 413),
    **dict.fromkeys(("network", "subnet", "router", "port", "floatingip"), 409),
    **dict.fromkeys(("security_group", "security_group_rule"), 409),
    **dict.fromkeys(("loadbalancer", "listener", "pool", "member", "healthmonitor"), 403),
}
INDEXES: dict[str, Callable[[Doc], Iterable[str]]] = {}
INDEXED_FIELDS: dict[str, tuple[str, ...]] = {}
EVENTS: dict[str, Callable[..., None]] = {}

Event = TypeVar("Event", bound=Callable[..., None])


def event(action: Event) -> Event:
    """Lets `Cloud.later` run a function. Its name is stored, so it is part of the data format."""
    if EVENTS.setdefault(action.__name__, action) is not action:
        raise ValueError(f"Two events are named {action.__name__}.")
    return action


def indexed(kind: str, *fields: str, extra: Callable[[Doc], Iterable[str]] = lambda _: ()) -> None:
    """Makes documents findable by the key `field=value`, and by each item of a list."""

    def keys(doc: Doc) -> Iterable[str]:
        for name in fields:
            value = doc.get(name)
            yield from (f"{name}={each}" for each in listed(value) if each not in (None, ""))
        yield from extra(doc)

    INDEXES[kind] = keys
    INDEXED_FIELDS[kind] = fields


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def public(doc: Doc) -> Doc:
    return {key: value for key, value in doc.items() if key[0] != "_"}


def new_id() -> str:
    return str(uuid.uuid4())


def title(kind: str) -> str:
    return kind.replace("_", " ").capitalize()


@dataclass
class Call:
    """An authenticated request. Without microversions, `version` is 0; 2.47 is 47."""

    request: Request
    user_id: str
    version: int = 0


class Cloud:
    def __init__(self, store: Store, settings: Settings, url: str) -> None:
        self.store = store
        self.settings = settings
        self.url = url
        self.backend = Backend()
        self.random = random.Random(settings.seed)
        self.now = time.time()
        # What is stocked was always there: it needs no quota, takes no time and is listed at once.
        self.stocking = False
        # Whether the request in hand is an administrator's.
        self.privileged = False
        for kind, keys in INDEXES.items():
            store.index(kind, keys)

    @property
    def variant(self) -> str:
        return self.settings.variant

    def stamp(self, suffix: str = "Z") -> str:
        return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(self.now)) + suffix

    def need(self, kind: str, id: str, status: int = 404) -> Doc:
        if doc := self.store.get(kind, id):
            return doc
        name = title(kind)
        raise HttpError(
            status, f"{name} {id} could not be found.", name.title().replace(" ", "") + "NotFound"
        )

    def named(self, kind: str, name: str) -> Doc | None:
        """The document with this id, or else the first with this name."""
        return self.store.get(kind, name) or next(self.store.scan(kind, key=f"name={name}"), None)

    def save(self, kind: str, doc: Doc) -> Doc:
        self.store.put(kind, doc["id"], doc, born=0 if self.stocking else None)
        return doc

    def remove(self, kind: str, doc: Doc) -> None:
        self.charge(doc)
        self.store.delete(kind, doc["id"])

    def later(
        self,
        action: Callable[..., None],
        kind: str,
        doc: Doc,
        delay: float | None = None,
        /,
        **arguments: Any,
    ) -> None:
        """Calls `action(cloud, doc, **arguments)` after a while, if the document still exists."""
        delay = self.settings.transition_time if delay is None else delay
        due = self.now if self.stocking else self.now + delay
        entry = {"action": action.__name__, "kind": kind, "id": doc["id"], "with": arguments}
        self.store.schedule(due, entry)

    def catch_up(self) -> None:
        """Does what fell due since the last request, each thing as of its own time."""
        now = time.time()
        for due, entry in self.store.due_events(now):
            self.now = due
            if doc := self.store.get(entry["kind"], entry["id"]):
                try:
                    EVENTS[entry["action"]](self, doc, **entry["with"])
                except NotYet:
                    self.store.schedule(now + 0.2, entry)
        self.now = now

    def limit(self, quota: str) -> int:
        return self.settings.quotas.get(quota, -1)

    def used(self, quota: str) -> int:
        return self.store.counter(f"used:{quota}")

    def charge(self, doc: Doc, **usage: int) -> None:
        """Sets how much of each quota a document takes. Save the document afterwards."""
        before, doc["_usage"] = doc.get("_usage", {}), usage
        for quota in {**before, **usage}:
            more = usage.get(quota, 0) - before.get(quota, 0)
            total = self.store.counter(f"used:{quota}", more)
            if more > 0:
                self.check_quota(quota, total - more, more)

    def check_quota(self, quota: str, used: int, more: int) -> None:
        if not self.stocking and 0 <= self.limit(quota) < used + more:
            detail = f"requested {more}, but already used {used} of {self.limit(quota)}"
            raise HttpError(QUOTAS[quota], f"Quota exceeded for {quota}: {detail}.", "OverQuota")
