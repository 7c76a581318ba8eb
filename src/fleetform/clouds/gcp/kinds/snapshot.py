"""Snapshots of data disks."""

from collections.abc import Iterator
from dataclasses import replace

from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.client.compute import DENIED, Client
from fleetform.clouds.gcp.documents import link_of
from fleetform.clouds.gcp.kinds.base import LabelledKind
from fleetform.clouds.gcp.names import to_labels
from fleetform.clouds.snapshots import NOT_EXPORTED, copies
from fleetform.engine.calls import CloudError
from fleetform.engine.listing import Doc
from fleetform.engine.observation import Observation, View
from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.plan import Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Observed, State
from fleetform.model.snapshots import SNAPSHOT, VolumeSnapshot


class Snapshots(LabelledKind[VolumeSnapshot]):
    name, collection = SNAPSHOT, "global/snapshots"
    resource, terraform = VolumeSnapshot, NOT_EXPORTED

    @classmethod
    async def if_permitted(cls, client: Client) -> list[Doc]:
        """A fleet that takes no snapshots needs no permission for them."""
        try:
            return await client.pages(f"{client.project}/{cls.collection}")
        except CloudError as error:
            if error.code != DENIED:
                raise
            return []

    @classmethod
    def resource_of(cls, doc: Doc, address: Address, view: View[Catalog]) -> VolumeSnapshot:
        source, size = doc.get("sourceDiskId", ""), int(doc.get("diskSizeGb", 0))
        return VolumeSnapshot(address=address, source=source, size=size)

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: View[Catalog]) -> Observed[VolumeSnapshot]:
        found = super().parse(doc, mark, view)
        return replace(found, state=State.BUSY) if found.status == "UPLOADING" else found

    @classmethod
    def check_removal(cls, change: Change, seen: Observation[Catalog]) -> Iterator[Problem]:
        return copies(change, seen, "fleetform- labels")

    def body(self, desired: VolumeSnapshot) -> Doc:
        return {"sourceDisk": link_of(self.run.listing.docs("volume")[desired.source])}

    def marked(self, body: Doc, mark: Mark) -> Doc:
        return body | {"labels": to_labels(mark)}
