"""Data disks, which outlive their instance."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fleetform.clouds import passthrough
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.data_sources import Job, mapping
from fleetform.clouds.gcp.documents import data_disks, id_path, link_of
from fleetform.clouds.gcp.kinds.base import LabelledKind
from fleetform.clouds.gcp.names import name_of, named, path_of, region_of, to_labels
from fleetform.clouds.shared import copied, kept_twin
from fleetform.clouds.terraform import Body
from fleetform.engine.kind import Update
from fleetform.engine.listing import Doc
from fleetform.engine.snapshot import Snapshot, View
from fleetform.model.address import Address, Lookup
from fleetform.model.effects import NONE
from fleetform.model.marks import Mark
from fleetform.model.plan import Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Disk, Observed, cannot_shrink, replaces, updates


@dataclass(frozen=True, kw_only=True)
class Volume(Disk):
    setting = "volumes"

    zone: str = replaces(setting="zone", terraform="zone")
    size: int | None = updates(
        None, effect=NONE, setting="volumes", terraform="size", refuse=cannot_shrink
    )
    type: Lookup | None = replaces(None, setting="volumes")

    def usage(self) -> Mapping[str, int]:
        return disk_usage(self.zone, self.type, self.size)


def disk_usage(zone: str | None, type_: Lookup | None, size: int | None) -> dict[str, int]:
    kind = name_of(type_.id) if type_ else "pd-standard"
    metrics = {"pd-standard": "DISKS", "pd-balanced": "SSD", "pd-ssd": "SSD"}
    if kind not in metrics:
        return {}
    return {f"{metrics[kind]}_TOTAL_GB in {region_of(zone or '')}": size or 10}


def _arguments(export: Job, volume: Volume) -> Body:
    type_ = export.pin(volume.address, "type", lambda found: str(found.resource.type))
    return {"type": str(volume.type) if volume.type else type_}


class Volumes(LabelledKind[Volume]):
    name, collection = "volume", "aggregated/disks"
    resource = Volume
    terraform = mapping("disk", _arguments)

    @classmethod
    def resource_of(cls, doc: Doc, address: Address, view: View[Catalog]) -> Volume:
        zone, size = name_of(doc.get("zone", "")), int(doc["sizeGb"])
        return Volume(
            address=address,
            zone=zone,
            size=size,
            type=named(doc["type"]),
            origin=Lookup(id_) if (id_ := doc.get("sourceSnapshotId")) else None,
            **passthrough.from_document(Volume, doc),
        )

    def body(self, desired: Volume) -> Doc:
        body = {"sizeGb": str(desired.size), **passthrough.to_request(desired)}
        if desired.type:
            body["type"] = f"{self.client.project}/zones/{desired.zone}/diskTypes/{desired.type.id}"
        if desired.origin:
            body["sourceSnapshot"] = link_of(self.run.listing.docs("snapshot")[desired.origin.id])
        return body

    def marked(self, body: Doc, mark: Mark) -> Doc:
        # A disk takes labels at birth, so it needs no description that release could not remove.
        return body | {"labels": to_labels(mark)}

    @classmethod
    def check_removal(cls, change: Change, snapshot: Snapshot[Catalog]) -> Iterator[Problem]:
        """A disk of ours has one name in every run, so a lost reply leaves no second one."""
        if change.found and (kept := kept_twin(snapshot, change)):
            paths = (link_of(each.raw) for each in (change.found, kept))
            yield copied(change.address, paths, "fleetform- labels")

    async def change(self, update: Update[Volume]) -> None:
        if "size" in update.diffs:
            body = {"sizeGb": str(update.desired.size)}
            await self.client.write("POST", f"{self.path(update.found.raw)}/resize", body)

    async def detach(self, found: Observed[Volume]) -> None:
        doc = await self.client.find(self.path(found.raw)) or {}
        for user in map(path_of, doc.get("users", [])):
            if self.run.listing.address(user) and (instance := await self.client.find(user)):
                for disk in data_disks(instance):
                    if path_of(disk["source"]) == link_of(doc):
                        action = f"{id_path(instance)}/detachDisk"
                        await self.client.write("POST", action, deviceName=disk["deviceName"])
