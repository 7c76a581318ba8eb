"""Data disks, which outlive their instance."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from fleetform.clouds import passthrough
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.data_sources import Job, mapping
from fleetform.clouds.gcp.documents import data_disks, id_path, link_of
from fleetform.clouds.gcp.kinds.base import LabelledKind
from fleetform.clouds.gcp.labels import Labelled
from fleetform.clouds.gcp.names import lookup, name_of, named, path_of, region_of, to_labels
from fleetform.clouds.gcp.settings import settings_of
from fleetform.clouds.shared import copied, kept_twin
from fleetform.clouds.terraform import Body
from fleetform.engine.kind import Update
from fleetform.engine.listing import Doc
from fleetform.engine.observation import Observation, View
from fleetform.model.address import Address, Lookup
from fleetform.model.effects import NONE
from fleetform.model.marks import Mark
from fleetform.model.plan import Action, Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Disk, Observed, cannot_shrink, replaces, updates

_METRICS = {
    "pd-standard": "DISKS_TOTAL_GB",
    "pd-balanced": "SSD_TOTAL_GB",
    "pd-ssd": "SSD_TOTAL_GB",
    "hyperdisk-balanced": "HDB_TOTAL_GB",
}
_PERFORMANCE = {"iops": "provisionedIops", "throughput": "provisionedThroughput"}


def disk_usage(zone: str | None, type_: str, size: int | None) -> dict[str, int]:
    return (
        {f"{_METRICS[type_]} in {region_of(zone or '')}": size or 10} if type_ in _METRICS else {}
    )


@dataclass(frozen=True, kw_only=True)
class Volume(Labelled, Disk):
    setting = "volumes"

    zone: str = replaces(setting="zone", terraform="zone")
    size: int | None = updates(
        None, effect=NONE, setting="volumes", terraform="size", refuse=cannot_shrink
    )
    type: Lookup | None = replaces(None, setting="volumes")
    snapshot: Lookup | None = replaces(None, setting="volumes.snapshot", remembered="digest")
    iops: int | None = updates(
        None, effect=NONE, setting="volumes.iops", terraform="provisioned_iops"
    )
    throughput: int | None = updates(
        None, effect=NONE, setting="volumes.throughput", terraform="provisioned_throughput"
    )
    # What a new disk gets if the file names no type, and takes if it names no size.
    default_type: str = "pd-standard"
    source_size: int = 0

    @property
    def type_name(self) -> str:
        return self.type.name if self.type else self.default_type

    def usage(self) -> Mapping[str, int]:
        return disk_usage(self.zone, self.type_name, self.size or self.source_size)


def arguments(export: Job, volume: Volume) -> Body:
    held = export.pin(volume.address, "type", lambda found: str(found.resource.type))
    type_ = str(volume.type) if volume.type else held or volume.default_type
    wanted = settings_of(export.node(volume)).volumes.get(volume.address.key)
    return {
        "type": type_ if volume.type or held or type_ != "pd-standard" else None,
        "snapshot": wanted.snapshot if wanted and volume.snapshot else None,
    }


def differs(export: Job, found: Observed[Volume]) -> Iterator[str]:
    """A source would replace the disk if it read back in another spelling, or not at all."""
    sources = {"description": "description", "sourceSnapshot": "snapshot", "sourceImage": "image"}
    return (argument for key, argument in sources.items() if found.raw.get(key))


def _performance(volume: Volume, names: Iterable[str]) -> Doc:
    values = ((_PERFORMANCE[name], getattr(volume, name)) for name in names if name in _PERFORMANCE)
    return {key: str(value) for key, value in values if value}


class Volumes(LabelledKind[Volume]):
    name, collection = "volume", "aggregated/disks"
    resource: ClassVar[type[Volume]] = Volume
    terraform = replace(mapping("disk", arguments), ignored_after_import=differs)

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: View[Catalog]) -> Observed[Volume]:
        found = super().parse(doc, mark, view)
        # A disk that was made empty, and never attached, is still empty.
        filled = any(key.startswith(("source", "users", "lastAttach", "lastDetach")) for key in doc)
        return replace(found, unused=found.unused or not filled)

    @classmethod
    def resource_of(cls, doc: Doc, address: Address, view: View[Catalog]) -> Volume:
        return cls.resource(
            address=address,
            zone=name_of(doc.get("zone", "")),
            size=int(doc["sizeGb"]),
            type=named(doc["type"]),
            origin=Lookup(id_) if (id_ := doc.get("sourceSnapshotId")) else None,
            snapshot=lookup(doc["sourceSnapshot"]) if "sourceSnapshot" in doc else None,
            iops=int(doc.get("provisionedIops", 0)),
            throughput=int(doc.get("provisionedThroughput", 0)),
            **passthrough.from_document(Volume, doc),
        )

    @classmethod
    def check(cls, change: Change, seen: Observation[Catalog]) -> Iterator[Problem]:
        if not isinstance(volume := change.desired, Volume):
            return
        key, locate = volume.address.key, seen.nodes[volume.address.node].locate
        where = ("boot_volume",) if volume.boots else ("volumes", key)
        least = volume.source_size
        if change.action is not Action.UPDATE and (volume.size or least) < least:
            cause, fix = f"Its source takes {least} GiB.", f"Set size to {least} or more."
            yield Problem(f"{volume.address} is too small", cause, fix, locate(*where, "size"))
        retuned = change.action is Action.UPDATE and any(d.name == "iops" for d in change.diffs)
        if retuned and volume.type_name == "pd-extreme":
            cause, fix = "A pd-extreme disk keeps those it was made with.", "Undo the change."
            yield Problem(f"Cannot change the iops of {volume.address}", cause, fix, locate(*where))

    def body(self, desired: Volume) -> Doc:
        body = passthrough.to_request(desired) | _performance(desired, _PERFORMANCE)
        if desired.size:
            body["sizeGb"] = str(desired.size)
        if desired.type or desired.default_type != "pd-standard":
            body["type"] = (
                f"{self.client.project}/zones/{desired.zone}/diskTypes/{desired.type_name}"
            )
        if desired.origin:
            body["sourceSnapshot"] = link_of(self.run.listing.docs("snapshot")[desired.origin.id])
        elif desired.snapshot:
            body["sourceSnapshot"] = desired.snapshot.id
        return body

    def marked(self, body: Doc, mark: Mark) -> Doc:
        # A disk takes labels at birth, so it needs no description that release could not remove.
        return body | {"labels": {**self.run.fleet.default_tags, **to_labels(mark)}}

    @classmethod
    def check_removal(cls, change: Change, seen: Observation[Catalog]) -> Iterator[Problem]:
        """A disk of ours has one name in every run, so a lost reply leaves no second one."""
        if change.found and (kept := kept_twin(seen, change)):
            paths = (link_of(each.raw) for each in (change.found, kept))
            yield copied(change.address, paths, "fleetform- labels")

    async def change(self, update: Update[Volume]) -> None:
        path, desired, diffs = self.path(update.found.raw), update.desired, update.diffs
        await super().change(update)
        if "size" in diffs:
            await self.client.write("POST", f"{path}/resize", {"sizeGb": str(desired.size)})
        # In one request, as Compute takes a change of performance only every few hours.
        if body := passthrough.to_request(desired, diffs) | _performance(desired, diffs):
            await self.client.write("PATCH", path, body, urgent=False, updateMask=",".join(body))

    async def detach(self, found: Observed[Volume]) -> None:
        doc = await self.client.find(self.path(found.raw)) or {}
        for user in map(path_of, doc.get("users", [])):
            if self.run.listing.address(user) and (instance := await self.client.find(user)):
                for disk in data_disks(instance):
                    if path_of(disk["source"]) == link_of(doc):
                        action = f"{id_path(instance)}/detachDisk"
                        await self.client.write("POST", action, deviceName=disk["deviceName"])
