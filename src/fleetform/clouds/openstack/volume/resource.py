"""A volume, as the file wants it and as Cinder shows it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from fleetform.clouds.openstack.catalog import settings_of
from fleetform.clouds.openstack.kind import hints
from fleetform.clouds.openstack.service import Json
from fleetform.clouds.shared import basics
from fleetform.model import marks
from fleetform.model.address import Address, Lookup
from fleetform.model.marks import Mark
from fleetform.model.resource import Disk, Observed, State, cannot_shrink, replaces, updates
from fleetform.spec.node import Node
from fleetform.spec.settings import openstack as spec

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack

BUSY = {
    "creating",
    "downloading",
    "restoring-backup",
    "extending",
    "retyping",
    "attaching",
    "detaching",
}
FAILED = {"error", "error_restoring", "error_deleting"}
# Both kinds share their fields, so ignoring `volumes` or `boot_volume` stands for these.
_OWN_SETTINGS = {"size", "type", "source", "description", "volume metadata", "placement", "zone"}


@dataclass(frozen=True, kw_only=True)
class Volume(Disk):
    setting: ClassVar[str] = "volumes"

    # Remembered, so that an adopted volume keeps its name until its node is renamed.
    name: str = updates(remembered="digest", setting="name")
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
    expected_size: int = 0  # That of the source.
    online_resize: bool = True
    retype_policy: str | None = None

    def usage(self) -> dict[str, int]:
        return {"volumes": 1, "gigabytes": self.size or self.expected_size}


@dataclass(frozen=True, kw_only=True)
class BootVolume(Volume):
    setting: ClassVar[str] = "boot_volume"
    boots: ClassVar[bool] = True

    generation: int = replaces(0, remembered="text", setting="generation")
    # A backup's driver may restore the data without the flag that Nova asks for.
    unbootable: bool = updates(False)

    def loss(self) -> str:
        return "its root disk"


def desire_boot_volume(cloud: "OpenStack", node: Node) -> BootVolume | None:
    settings = settings_of(node)
    if not (wanted := settings.boot_volume):
        return None
    return BootVolume(
        name=node.name,
        image=cloud.catalog.images.find(settings.image, node, "image") if settings.image else None,
        generation=settings.generation,
        keep=not wanted.delete_on_termination,
        **_fields(cloud, node, wanted, Address(node.key, "boot_volume")),
    )


def desire_data_volume(cloud: "OpenStack", node: Node, key: str) -> Volume:
    wanted, address = settings_of(node).volumes[key], Address(node.key, "volume", key)
    return Volume(name=f"{node.name}-{key}", keep=True, **_fields(cloud, node, wanted, address))


def path_of(address: Address) -> tuple[str, ...]:
    """Return where a volume's settings are in its node's."""
    return ("volumes", address.key) if address.key else ("boot_volume",)


def read_volume(cloud: "OpenStack", raw: Json, mark: Mark) -> Observed[Volume]:
    catalog, status = cloud.catalog, raw["status"]
    image = (raw.get("volume_image_metadata") or {}).get("image_id")
    snapshot, original = raw.get("snapshot_id"), raw.get("source_volid")
    volume = (BootVolume if mark.address.kind == "boot_volume" else Volume)(
        address=mark.address,
        name=raw["name"] or "",
        size=raw["size"],
        type=catalog.volume_types.by_name(raw.get("volume_type") or ""),
        zone=raw["availability_zone"],
        image=catalog.images.by_id(image) if image and "image" in mark.notes else None,
        snapshot=catalog.snapshots.by_id(snapshot) if snapshot else None,
        source_volume=catalog.volumes.by_id(original) if original else None,
        description=marks.from_text(raw["description"])[1],
        metadata=raw["metadata"],
        consistency_group=raw.get("consistencygroup_id"),
    )
    if isinstance(volume, BootVolume) and status == "available" and raw["bootable"] == "false":
        volume = replace(volume, unbootable=True)
    state = State.BUSY if status in BUSY else State.READY
    if status == "deleting":
        state = State.GOING
    elif status in FAILED and not raw["attachments"]:  # A disk in use is never written off.
        state = State.FAILED
    return Observed(
        resource=volume,
        id=raw["id"],
        mark=mark,
        state=state,
        status=status,
        created=raw["created_at"],
        attached=bool(raw["attachments"]) or status == "reserved",
        raw=raw,
    )


def _fields(
    cloud: "OpenStack", node: Node, wanted: spec.Volume, address: Address
) -> dict[str, Any]:
    catalog, path = cloud.catalog, path_of(address)
    fields = basics(cloud.fleet, node)
    if path[0] in fields["ignored"]:
        fields["ignored"] |= _OWN_SETTINGS
    for name, shelf in (
        ("type", catalog.volume_types),
        ("snapshot", catalog.snapshots),
        ("source_volume", catalog.volumes),
        ("backup", catalog.backups),
    ):
        if text := getattr(wanted, name):
            fields[name] = lookup = shelf.find(text, node, *path, name)
            fields["expected_size"] = shelf.raw.get(lookup.id, {}).get("size", 0)
    return fields | {
        "address": address,
        "size": wanted.size,
        "zone": wanted.zone or _implied_zone(cloud, node, wanted, address),
        "description": wanted.description or "",
        "metadata": wanted.metadata,
        "consistency_group": wanted.consistency_group,
        "hints": hints(wanted.scheduler_hints),
        "online_resize": wanted.online_resize,
        "retype_policy": wanted.retype_policy,
        "protect": node.settings.protect,
    }


def _implied_zone(
    cloud: "OpenStack", node: Node, wanted: spec.Volume, address: Address
) -> str | None:
    """A volume joins its node if storage is there, and then stays until the node moves."""
    if wanted.snapshot or wanted.source_volume:
        return None  # Cinder makes a copy where its source is.
    server, volume = cloud.live.get(Address(node.key, "server")), cloud.live.get(address)
    here = server.resource.zone if server else None
    zone = node.zone or (settings_of(node).zone_hints or "").partition(":")[0]
    if not zone or (here and "zone" in node.settings.ignore_changes):
        zone = here or ""
    if volume and zone in (here, ""):
        return str(volume.resource.zone)
    return zone if zone in cloud.catalog.volume_zones else None
