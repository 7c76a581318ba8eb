"""Boot and data volumes. The mark is in the description: a restored backup overwrites metadata."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar
from urllib.parse import quote

from fleetform.clouds.openstack.catalog import Shelf, settings_of
from fleetform.clouds.openstack.kind import ApiKind, given, hints
from fleetform.clouds.openstack.service import Json
from fleetform.clouds.shared import basics
from fleetform.engine.calls import CloudError
from fleetform.engine.cloud import Update
from fleetform.model import marks
from fleetform.model.address import Address, Lookup
from fleetform.model.marks import Mark
from fleetform.model.plan import Action, Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Disk, Found, State, cannot_shrink, replaces, updates
from fleetform.spec import Node
from fleetform.spec.settings import openstack as spec

_ONLINE_EXTEND, _FROM_BACKUP = 42, 47
_BUSY = {
    "creating",
    "downloading",
    "restoring-backup",
    "extending",
    "retyping",
    "attaching",
    "detaching",
}
_FAILED = {"error", "error_restoring", "error_deleting"}


@dataclass(frozen=True, kw_only=True)
class Volume(Disk):
    setting: ClassVar[str] = "volumes"

    name: str = updates(setting="name")
    size: int | None = updates(None, refuse=cannot_shrink, setting="size")
    type: Lookup | None = updates(None, setting="type")
    zone: str | None = replaces(None, setting="zone")
    image: Lookup | None = replaces(None, remembered="digest", setting="image")
    snapshot: Lookup | None = replaces(None, remembered="digest", setting="source")
    source_volume: Lookup | None = replaces(None, remembered="digest", setting="source")
    backup: Lookup | None = replaces(None, remembered="digest", setting="source")
    description: str = updates("", setting="description")
    metadata: dict[str, str] = updates({}, shared=True, setting="volume metadata")
    consistency_group: str | None = replaces(None, setting="placement")
    hints: Json = replaces({}, remembered="digest", setting="placement")
    expected_size: int = 0  # Of the source, where the file gives none.
    online_resize: bool = True
    retype_policy: str | None = None

    def usage(self) -> dict[str, int]:
        return {"volumes": 1, "gigabytes": self.size or self.expected_size}


@dataclass(frozen=True, kw_only=True)
class BootVolume(Volume):
    setting: ClassVar[str] = "boot_volume"
    boots: ClassVar[bool] = True

    generation: int = replaces(0, remembered="text", setting="generation")

    def loss(self) -> str:
        return "its root disk"


# Both kinds share their fields, so ignoring `volumes` or `boot_volume` stands for these.
_OWN_SETTINGS = {"size", "type", "source", "description", "volume metadata", "placement", "zone"}


class Volumes(ApiKind[Volume]):
    kinds, path, singular, listing = ("volume", "boot_volume"), "/volumes", "volume", "/detail"

    def desire_boot(self, node: Node) -> BootVolume | None:
        settings = settings_of(node)
        if not (wanted := settings.boot_volume):
            return None
        images = self.cloud.catalog.images
        return BootVolume(
            address=Address(node.key, "boot_volume"),
            name=node.name,
            image=images.find(settings.image, node, "image") if settings.image else None,
            generation=settings.generation,
            keep=not wanted.delete_on_termination,
            **self._fields(node, wanted, "boot_volume"),
        )

    def desire_data(self, node: Node, key: str) -> Volume:
        return Volume(
            address=Address(node.key, "volume", key),
            name=f"{node.name}-{key}",
            keep=True,
            **self._fields(node, settings_of(node).volumes[key], "volumes", key),
        )

    def _fields(self, node: Node, wanted: spec.Volume, *path: str) -> dict[str, Any]:
        catalog = self.cloud.catalog

        def find(shelf: Shelf, name: str) -> Lookup | None:
            text = getattr(wanted, name)
            return shelf.find(text, node, *path, name) if text else None

        fields = basics(self.cloud.fleet, node)
        if path[0] in fields["ignored"]:
            fields["ignored"] |= _OWN_SETTINGS
        shelves = {
            "snapshot": catalog.snapshots,
            "source_volume": catalog.volumes,
            "backup": catalog.backups,
        }
        for name, shelf in shelves.items():
            if source := find(shelf, name):
                fields |= {
                    name: source,
                    "expected_size": shelf.raw.get(source.id, {}).get("size", 0),
                }
        # A copy is made where its source is. Another disk joins its node, if storage is there.
        follows = node.zone and node.zone in catalog.volume_zones and not wanted.has_source
        return fields | {
            "size": wanted.size,
            "type": find(catalog.volume_types, "type"),
            "zone": wanted.zone or (node.zone if follows else None),
            "description": wanted.description or "",
            "metadata": wanted.metadata,
            "consistency_group": wanted.consistency_group,
            "hints": hints(wanted.scheduler_hints),
            "online_resize": wanted.online_resize,
            "retype_policy": wanted.retype_policy,
            "protect": node.settings.protect,
        }

    async def list_all(self) -> list[Json]:
        return await self._list() if self.service.present else []

    def read(self, raw: Json, mark: Mark) -> Found[Volume]:
        catalog, status = self.cloud.catalog, raw["status"]
        image = (raw.get("volume_image_metadata") or {}).get("image_id")
        source = raw.get("snapshot_id") or raw.get("source_volid") or ""
        volume = (BootVolume if mark.address.kind == "boot_volume" else Volume)(
            address=mark.address,
            name=raw["name"] or "",
            size=raw["size"],
            type=catalog.volume_types.by_name(raw.get("volume_type") or ""),
            zone=raw["availability_zone"],
            image=catalog.images.by_id(image) if image and "image" in mark.notes else None,
            snapshot=catalog.snapshots.by_id(source) if raw.get("snapshot_id") else None,
            source_volume=catalog.volumes.by_id(source) if raw.get("source_volid") else None,
            description=marks.from_text(raw["description"])[1],
            metadata=raw["metadata"],
            consistency_group=raw.get("consistencygroup_id"),
        )
        state = State.BUSY if status in _BUSY else State.READY
        if status == "deleting":
            state = State.GOING
        elif status in _FAILED and not raw["attachments"]:  # A disk in use is never written off.
            state = State.FAILED
        return Found(
            resource=volume,
            id=raw["id"],
            mark=mark,
            state=state,
            status=status,
            created=raw["created_at"],
            attached=bool(raw["attachments"]) or status == "reserved",
            raw=raw,
        )

    async def create(self, desired: Volume, mark: Mark) -> str:
        def id_of(lookup: Lookup | None) -> str | None:
            return lookup.id if lookup else None

        volume = {
            "name": desired.name,
            "description": marks.to_text(mark, desired.description),
            "size": desired.size or desired.expected_size,
            "volume_type": id_of(desired.type),
            "availability_zone": desired.zone,
            "imageRef": id_of(desired.image),
            "snapshot_id": id_of(desired.snapshot),
            "source_volid": id_of(desired.source_volume),
            "backup_id": id_of(desired.backup),
            "metadata": desired.metadata,
            "consistencygroup_id": desired.consistency_group,
        }
        body = given({"volume": given(volume), "OS-SCH-HNT:scheduler_hints": desired.hints or None})
        reply = await self.service.post(
            self.path, body, version=_FROM_BACKUP if desired.backup else 0
        )
        return str(reply["volume"]["id"])

    async def change(self, update: Update[Volume]) -> None:
        desired, diffs, id_ = update.desired, update.diffs, update.found.id
        body = {"name": desired.name} if "name" in diffs else {}
        if "description" in diffs:
            body["description"] = marks.to_text(update.interim_mark, desired.description)
        if body:
            await self.put(id_, body)
        if metadata := diffs.get("metadata"):
            path = f"/volumes/{id_}/metadata"
            if desired.metadata:
                await self.service.post(path, {"metadata": desired.metadata}, repeatable=True)
            for key in metadata.old.keys() - metadata.new.keys():
                await self.service.delete(f"{path}/{quote(key, safe='')}")
        if "type" in diffs and desired.type:
            retype = {"new_type": desired.type.id, "migration_policy": desired.retype_policy}
            found = await self._act(id_, {"os-retype": given(retype)})
            if not desired.type.matches(found.resource.type):
                raise CloudError(
                    f"Cinder kept the type {found.resource.type}; "
                    "if the volume must move to another back end, set retype_policy: on-demand"
                )
        if "size" in diffs:
            found = await self._act(id_, {"os-extend": {"new_size": desired.size}})
            if found.resource.size != desired.size:
                raise CloudError(f"Cinder did not extend it, and it is now {found.status}")

    async def delete(self, found: Found[Volume]) -> None:
        raw: Json | None = self.raw.get(found.id, found.raw)
        if raw and raw["status"] not in ("available", "deleting", *_FAILED):
            raw = await self.watch(
                found.id, lambda raw: not raw or raw["status"] not in _BUSY, "settle"
            )
        for attachment in raw["attachments"] if raw else ():
            if attachment["server_id"] in self.cloud.servers.ours:
                await self.cloud.servers.attachments.detach_volume(
                    attachment["server_id"], found.id
                )
        if raw and raw["status"] != "deleting":
            try:
                await self.service.delete(f"/volumes/{found.id}")
            except CloudError:
                # A request that was sent again finds the first one at work.
                if (raw := await self.fetch_one(found.id)) and raw["status"] != "deleting":
                    raise
        await self.gone(found.id)
        self.forget(found.id)

    def check(self, change: Change) -> Iterator[Problem]:
        yield from super().check(change)
        desired, newest = change.desired, self.service.newest
        assert isinstance(desired, Volume)
        at = self.cloud.nodes[change.address.node].locate(desired.setting)
        if change.action is not Action.UPDATE:
            if desired.backup and newest < _FROM_BACKUP:
                cause = f"That needs Cinder 3.{_FROM_BACKUP}, and this is 3.{newest}."
                fix = "Restore the backup yourself, and name the result in source_volume."
                yield Problem("This cloud cannot make a volume from a backup", cause, fix, at)
            if desired.zone and (zones := self.cloud.catalog.volume_zones).raw:
                node = self.cloud.nodes[change.address.node]
                yield from filter(None, [zones.find(desired.zone, node, desired.setting).problem])
        elif change.found and change.found.attached and any(d.name == "size" for d in change.diffs):
            summary = f"{change.address} cannot grow while it is attached"
            if not desired.online_resize:
                yield Problem(summary, "Its online_resize is false.", "Set that to true.", at)
            elif newest < _ONLINE_EXTEND:
                cause = f"That needs Cinder 3.{_ONLINE_EXTEND}, and this is 3.{newest}."
                yield Problem(summary, cause, "Keep the size, or add another volume.", at)

    async def _act(self, id_: str, action: Json) -> Found[Volume]:
        await self.service.post(f"/volumes/{id_}/action", action, version=_ONLINE_EXTEND)
        return await self.settled(id_)
