"""What all of Compute's kinds do alike."""

import asyncio
from abc import abstractmethod
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import ClassVar

from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.client.compute import CONFLICT, FEW, Client
from fleetform.clouds.gcp.documents import PENDING, id_path, link_of, reserved_key, with_pending
from fleetform.clouds.gcp.labels import Labelled, set_labels
from fleetform.clouds.gcp.names import (
    LABEL,
    from_labels,
    name_for,
    name_of,
    other_labels,
    to_labels,
)
from fleetform.clouds.naming import TakenNames
from fleetform.clouds.shared import are_few, start_of_names, together
from fleetform.clouds.terraform import TerraformMapping
from fleetform.engine.calls import CloudError
from fleetform.engine.kind import Kind, R, Update
from fleetform.engine.listing import Doc
from fleetform.engine.observation import View
from fleetform.model.address import Address
from fleetform.model.marks import Mark, from_text, to_text
from fleetform.model.resource import Observed, State

RELEASED = f"{LABEL}released"
# The scheme of an internal balancer, and the purpose of its address.
INTERNAL, SHARED = "INTERNAL", "SHARED_LOADBALANCER_VIP"
STATES = {
    **dict.fromkeys(("CREATING", "RESTORING", "RESERVING", "PENDING"), State.BUSY),
    **dict.fromkeys(("PROVISIONING", "STAGING", "REPAIRING", "DEPROVISIONING"), State.BUSY),
    **dict.fromkeys(("PENDING_STOP", "STOPPING", "SUSPENDING"), State.BUSY),
    **dict.fromkeys(("FAILED", "INVALID"), State.FAILED),
    "DELETING": State.GOING,
}


class GoogleKind(Kind[R, Client, Catalog]):
    terraform: ClassVar[TerraformMapping]

    @classmethod
    def id_of(cls, doc: Doc) -> str:
        return str(doc["id"])


class ComputeKind(GoogleKind[R]):
    """A kind whose mark is in a description that can be patched."""

    collection: ClassVar[str]  # Such as "aggregated/disks" or "global/firewalls".
    # Where the parts of internal balancers are, if the kind is otherwise global.
    regional_collection: ClassVar[str] = ""

    @classmethod
    @abstractmethod
    def resource_of(cls, doc: Doc, address: Address, view: View[Catalog]) -> R: ...

    @abstractmethod
    def body(self, desired: R) -> Doc:
        """Return what to insert, less the name and the mark."""

    @classmethod
    def includes(cls, doc: Doc) -> bool:
        """Whether a document of the collection is of this kind."""
        is_regional = bool(cls.regional_collection) and "region" in doc
        return not is_regional or (
            doc.get("loadBalancingScheme") == INTERNAL and "target" not in doc
        )

    @classmethod
    def aliases(cls, doc: Doc) -> Iterable[str]:
        return (link_of(doc),)

    @classmethod
    def mark_of(cls, doc: Doc) -> Mark | None:
        return from_text(doc.get("description"))[0]

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: View[Catalog]) -> Observed[R]:
        status = doc.get("status", "READY")
        state = STATES.get(status, State.READY)
        if operation := doc.get(PENDING):
            status = f"in the middle of {operation['operationType']}"
            state = State.GOING if operation["operationType"] == "delete" else State.BUSY
        return Observed(
            resource=cls.resource_of(doc, mark.address, view),
            id=doc["id"],
            mark=mark,
            state=state,
            status=status,
            created=doc.get("creationTimestamp", ""),
            attached=bool(doc.get("users")),
            unused=state is State.FAILED and not doc.get("lastAttachTimestamp"),
            ips=(doc["address"],) if "address" in doc else (),
            raw=doc,
        )

    def scope(self, desired: R) -> str:
        """A resource is where its `zone` or `region` says, and else global."""
        places = (f"{key}s/{at}" for key in ("zone", "region") if (at := getattr(desired, key, "")))
        return next(places, "global")

    def marked(self, body: Doc, mark: Mark) -> Doc:
        return body | {"description": to_text(mark)}

    def path(self, doc: Doc) -> str:
        return id_path(doc)

    async def fetch(self, ids: Collection[str] | None) -> Iterable[Doc]:
        client, known = self.client, self.run.listing.docs(self.name)
        busy = ids is None or any(PENDING in known.get(id_, ()) for id_ in ids)
        pending = await client.pending() if busy else {}
        docs: dict[str, Doc | None] = {}
        if ids is None or not are_few(ids, known, 4 * FEW):
            start = start_of_names(ids or (), known)
            query = {"filter": f'name eq "{start}.*"'} if start else {}
            listed = await client.pages(f"{client.project}/{self.collection}", query=query)
            if self.regional_collection:
                listed += await client.permitted_pages(
                    f"{client.project}/{self.regional_collection}"
                )
            docs = {doc["id"]: doc for doc in listed}
        # A listing may lag behind; a read by id does not.
        late = [id_ for id_ in ids or () if id_ not in docs and id_ in known]
        docs |= await together({id_: client.find(self.path(known[id_])) for id_ in late})
        return [with_pending(doc, pending) for doc in docs.values() if doc and self.includes(doc)]

    @cached_property
    def _names(self) -> TakenNames:
        return TakenNames(self.run, self.name, "name")

    async def create(self, desired: R, mark: Mark) -> str | Observed[R]:
        name = self._names.free(desired.address, partial(name_for, self.run.owner))
        body = {"name": name, **self.body(desired)}
        place = f"{self.client.project}/{self.scope(desired)}/{self.collection.partition('/')[2]}"
        path, pending = f"{place}/{body['name']}", {}
        try:
            await self.insert(place, self.marked(body, mark))
        except CloudError as error:
            if error.code != CONFLICT:
                raise
            # It may be the work of a killed run, and not finished yet.
            pending = await self.client.pending()
        for found in self.read([with_pending(await self.client.get(path), pending)]):
            if (found.mark.id, found.address) == (mark.id, mark.address):
                return found
        raise CloudError(
            f"{path} already exists, and is not {desired.address} of this fleet; "
            "delete it or adopt it"
        )

    async def insert(self, place: str, body: Doc) -> None:
        await self.client.write("POST", place, body)

    async def delete(self, found: Observed[R]) -> None:
        if operation := found.raw.get(PENDING):
            # A stop that never ends must not keep a broken instance from being replaced.
            patience = self.timing.wait / 3 if operation["operationType"] == "stop" else None
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await self.client.ended(operation)
        await self.detach(found)
        await self.client.delete(self.path(found.raw))

    async def detach(self, found: Observed[R]) -> None:
        """Undo what stands in the way of a deletion, or would be lost in it."""

    async def write_mark(self, found: Observed[R], mark: Mark | None) -> None:
        def body(doc: Doc) -> Doc:
            text = to_text(mark, from_text(doc.get("description"))[1])
            required = {key: doc[key] for key in ("name", "fingerprint") if key in doc}
            return {"description": text} | required

        await self.client.edit(self.path(found.raw), "", body, "PATCH")


class LabelledKind(ComputeKind[R]):
    """A kind that is born with its mark in a description that can never change.

    Labels can only be set afterwards. From then on they speak for the resource.
    """

    @classmethod
    def mark_of(cls, doc: Doc) -> Mark | None:
        labels = doc.get("labels", {})
        return None if RELEASED in labels else from_labels(labels) or super().mark_of(doc)

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: View[Catalog]) -> Observed[R]:
        found = super().parse(doc, mark, view)
        if isinstance(found.resource, Labelled) and (labels := other_labels(doc.get("labels", {}))):
            own = {k: v for k, v in labels.items() if view.owner.has_added(mark, "labels", k)}
            return replace(found, resource=replace(found.resource, labels=labels, default_tags=own))
        return found

    async def change(self, update: Update[R]) -> None:
        if labels := update.diffs.get(update.desired.tags_field):
            await set_labels(self.client, self.path(update.found.raw), labels)

    async def write_mark(self, found: Observed[R], mark: Mark | None) -> None:
        def body(doc: Doc) -> Doc:
            released = {RELEASED: "yes"} if from_text(doc.get("description"))[0] else {}
            labels = other_labels(doc.get("labels", {})) | (to_labels(mark) if mark else released)
            return {"labels": labels, "labelFingerprint": doc["labelFingerprint"]}

        await self.client.edit(self.path(found.raw), "/setLabels", body)


class AddressKind(LabelledKind[R]):
    """One of the three kinds that are Compute's addresses: a NIC's, a node's and a balancer's."""

    collection = "aggregated/addresses"

    @classmethod
    def includes(cls, doc: Doc) -> bool:
        if "subnetwork" in doc:
            return cls.name == ("load_balancer" if doc.get("purpose") == SHARED else "private_ip")
        return cls.name == ("floating_ip" if "region" in doc else "load_balancer")

    @classmethod
    def aliases(cls, doc: Doc) -> Iterable[str]:
        return link_of(doc), reserved_key(doc)


class FixedKind(ComputeKind[R]):
    """A kind with no labels and a description that can never change.

    It stops being ours when what it belongs to does, so releasing it takes no call.
    """

    mark_is_fixed = True

    async def write_mark(self, found: Observed[R], mark: Mark | None) -> None:
        if mark and mark != self.mark_of(found.raw):
            raise CloudError(f"Google Cloud cannot mark existing {name_of(self.collection)}")
