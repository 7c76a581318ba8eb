"""What all of Compute's kinds do alike."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, ClassVar

from fleetform.clouds.gcp.api import CONFLICT, FEW
from fleetform.clouds.gcp.names import (
    LABEL,
    Doc,
    from_labels,
    name_for,
    other_labels,
    path_of,
    to_labels,
)
from fleetform.clouds.shared import together
from fleetform.engine.calls import CloudError
from fleetform.engine.cloud import Kind, R
from fleetform.model.address import Address
from fleetform.model.marks import Mark, from_text, to_text
from fleetform.model.resource import Observed, State

if TYPE_CHECKING:
    from fleetform.clouds.gcp.cloud import Google

RELEASED = f"{LABEL}released"
STATES = {
    **dict.fromkeys(("CREATING", "RESTORING", "RESERVING", "PENDING"), State.BUSY),
    **dict.fromkeys(("PROVISIONING", "STAGING", "REPAIRING", "DEPROVISIONING"), State.BUSY),
    **dict.fromkeys(("PENDING_STOP", "STOPPING", "SUSPENDING"), State.BUSY),
    **dict.fromkeys(("FAILED", "INVALID"), State.FAILED),
    "DELETING": State.GOING,
}


class ComputeKind(Kind[R]):
    """A kind whose mark is in a description that can be patched."""

    name: ClassVar[str]  # Its Address.kind.
    listing: ClassVar[str]  # Such as "aggregated/disks" or "global/firewalls".

    def __init__(self, cloud: "Google") -> None:
        super().__init__(cloud.calls)
        self.cloud, self.api = cloud, cloud.api
        self.collection = self.listing.partition("/")[2]
        self._paths: dict[str, str] = {}

    @abstractmethod
    def read(self, doc: Doc, address: Address) -> R: ...

    @abstractmethod
    def body(self, desired: R) -> Doc:
        """Return what to insert, less the name and the mark."""

    def scope(self, desired: R) -> str:
        return "global"

    def mark_of(self, doc: Doc) -> Mark | None:
        return from_text(doc.get("description"))[0]

    def marked(self, body: Doc, mark: Mark) -> Doc:
        return body | {"description": to_text(mark)}

    def path(self, doc: Doc) -> str:
        """By id, which outlasts a renaming and never reaches a successor of the same name."""
        return f"{path_of(doc['selfLink']).rpartition('/')[0]}/{doc['id']}"

    def found(self, doc: Doc) -> Observed[R] | None:
        """Return the resource if it is the fleet's."""
        mark = self.cloud.assumed.get(doc["id"]) or self.mark_of(doc)
        if not mark or (mark.fleet, mark.address.kind) != (self.cloud.fleet.name, self.name):
            return None
        self._paths[doc["id"]] = self.path(doc)
        self.cloud.addresses[path_of(doc["selfLink"])] = mark.address
        status = doc.get("status", "READY")
        state = STATES.get(status, State.READY)
        if operation := self.cloud.pending.get(doc["id"]):
            status = f"in the middle of {operation['operationType']}"
            state = State.GOING if operation["operationType"] == "delete" else State.BUSY
        return Observed(
            resource=self.read(doc, mark.address),
            id=doc["id"],
            mark=mark,
            state=state,
            status=status,
            created=doc.get("creationTimestamp", ""),
            attached=bool(doc.get("users")),
            unused=state is State.FAILED and not doc.get("lastAttachTimestamp"),
            raw=doc,
        )

    async def poll(self, ids: Collection[str] | None) -> Mapping[str, Observed[R]]:
        if ids is None or not self.cloud.pending.keys().isdisjoint(ids):
            await self.cloud.read_pending()
        docs: dict[str, Doc | None] = {}
        if ids is None or len(ids) > 4 * FEW:
            docs = {d["id"]: d for d in await self.api.pages(f"{self.api.project}/{self.listing}")}
        # A listing may lag behind; a read by id does not.
        late = [id_ for id_ in ids or () if id_ not in docs]
        docs |= await together({id_: self.api.find(self._paths[id_]) for id_ in late})
        wanted = (docs[id_] for id_ in (docs if ids is None else ids))
        return {found.id: found for doc in wanted if doc and (found := self.found(doc))}

    async def create(self, desired: R, mark: Mark) -> str | Observed[R]:
        body = {"name": name_for(self.cloud.owner, desired.address), **self.body(desired)}
        collection = f"{self.api.project}/{self.scope(desired)}/{self.collection}"
        try:
            await self.api.write("POST", collection, self.marked(body, mark))
        except CloudError as error:
            if error.code != CONFLICT:
                raise
            # It may be the work of a killed run, and not finished yet.
            await self.cloud.read_pending()
        found = self.found(await self.api.get(f"{collection}/{body['name']}"))
        if not found or (found.mark.id, found.address) != (mark.id, mark.address):
            raise CloudError(
                f"{collection}/{body['name']} already exists, and is not {desired.address} of "
                "this fleet; delete it or adopt it"
            )
        return found

    async def delete(self, found: Observed[R]) -> None:
        if operation := self.cloud.pending.get(found.id):
            await self.api.ended(operation)
        await self.let_go(found)
        await self.api.delete(self.path(found.raw))
        self.cloud.addresses.pop(path_of(found.raw["selfLink"]), None)

    async def let_go(self, found: Observed[R]) -> None:
        """Undo what stands in the way of a deletion, or would be lost in it."""

    async def write_mark(self, found: Observed[R], mark: Mark | None) -> None:
        def body(doc: Doc) -> Doc:
            text = to_text(mark, from_text(doc.get("description"))[1])
            return {"description": text} | {key: doc[key] for key in ("fingerprint",) if key in doc}

        await self.api.edit(self.path(found.raw), "", body, "PATCH")


class LabelledKind(ComputeKind[R]):
    """A kind that is born with its mark in a description that can never change.

    Labels can only be set afterwards. From then on they speak for the resource.
    """

    def mark_of(self, doc: Doc) -> Mark | None:
        labels = doc.get("labels", {})
        return None if RELEASED in labels else from_labels(labels) or super().mark_of(doc)

    async def write_mark(self, found: Observed[R], mark: Mark | None) -> None:
        def body(doc: Doc) -> Doc:
            released = {RELEASED: "yes"} if from_text(doc.get("description"))[0] else {}
            labels = other_labels(doc.get("labels", {})) | (to_labels(mark) if mark else released)
            return {"labels": labels, "labelFingerprint": doc["labelFingerprint"]}

        await self.api.edit(self.path(found.raw), "/setLabels", body)


class FixedKind(ComputeKind[R]):
    """A kind with no labels and a description that can never change.

    It stops being ours when what it belongs to does, so releasing it takes no call.
    """

    async def write_mark(self, found: Observed[R], mark: Mark | None) -> None:
        if mark and mark != self.mark_of(found.raw):
            raise CloudError(f"Google Cloud cannot mark existing {self.collection}")
