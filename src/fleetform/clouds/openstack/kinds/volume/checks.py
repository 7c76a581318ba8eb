"""What Cinder would refuse. A replacement deletes first, so the plan must find these."""

from collections.abc import Iterator

from fleetform.clouds.openstack.catalog import Catalog, image_gigabytes
from fleetform.clouds.openstack.kinds.attachments import is_shelved
from fleetform.clouds.openstack.kinds.base import misnamed_hints
from fleetform.clouds.openstack.kinds.volume.resource import Volume, path_of
from fleetform.engine.observation import View
from fleetform.model.address import Lookup
from fleetform.model.plan import Change
from fleetform.model.problems import Problem

ONLINE_EXTEND, FROM_BACKUP = 42, 47


def unmakeable(view: View[Catalog], volume: Volume) -> Iterator[Problem]:
    catalog, newest = view.catalog, view.catalog.cinder_version
    node, path = view.nodes[volume.address.node], path_of(volume.address)
    if volume.backup and newest < FROM_BACKUP:
        yield Problem(
            "This cloud cannot make a volume from a backup",
            f"That needs Cinder 3.{FROM_BACKUP}, and this is 3.{newest}.",
            "Restore the backup yourself, and name the result in source_volume.",
            node.locate(*path, "backup"),
        )
    yield from misnamed_hints(volume.hints, "volume", node, *path, "scheduler_hints")
    if volume.zone and catalog.volume_zones.raw:
        zone = catalog.volume_zones.find(volume.zone, node, *path, "zone")
        yield from filter(None, [zone.problem])
    image = catalog.images.raw.get(volume.image.id, {}) if volume.image else {}
    least = max(volume.expected_size, image_gigabytes(image))
    if volume.size and volume.size < least:
        cause, fix = f"Its source needs {least} GiB.", f"Set size to {least} or more."
        yield Problem("The volume is too small", cause, fix, node.locate(*path, "size"))

    if volume.origin:
        yield from _unrestorable(view, volume, volume.origin)
        return
    original_id = volume.source_volume.id if volume.source_volume else ""
    if volume.snapshot:
        original_id = catalog.snapshots.raw.get(volume.snapshot.id, {}).get("volume_id", "")
    if not (original := catalog.volumes.raw.get(original_id)):
        return
    source = "snapshot" if volume.snapshot else "source_volume"
    if volume.zone not in (None, original["availability_zone"]):
        yield Problem(
            f"The {source} is in another zone",
            f"It is in {original['availability_zone']}, and Cinder makes a copy beside it.",
            "Remove zone, or use a backup, which can be restored anywhere.",
            node.locate(*path, "zone"),
        )
    if volume.boots and original.get("bootable") == "false":
        yield Problem(
            f"The {source} is not bootable",
            f"Nova refuses to boot from a copy of volume {original_id}.",
            "Choose another, or run `openstack volume set --bootable` on that volume.",
            node.locate(*path, source),
        )


def _unrestorable(view: View[Catalog], volume: Volume, origin: Lookup) -> Iterator[Problem]:
    original_id = view.listing.docs("snapshot")[origin.id]["volume_id"]
    zone = view.listing.docs("volume").get(original_id, {}).get("availability_zone")
    if zone and volume.zone not in (None, zone):
        yield Problem(
            f"Cannot restore {volume.address} to {origin}",
            f"That snapshot is in {zone}, and Cinder makes no copy of it in {volume.zone}.",
            f"Move the node back to {zone}, or choose another snapshot. "
            "`fleetform apply --cancel-replace` withdraws an earlier request.",
        )


def unchangeable(view: View[Catalog], volume: Volume, change: Change) -> Iterator[Problem]:
    node, path = view.nodes[volume.address.node], path_of(volume.address)
    changed = {diff.name for diff in change.diffs} & {"size", "type"}
    if not (changed and change.found and change.found.attached):
        return
    at, newest = node.locate(*path, min(changed)), view.catalog.cinder_version
    if is_shelved(view, node.key):
        yield Problem(
            f"{change.address} cannot change while its server is shelved",
            "Cinder neither grows nor retypes a volume that is reserved for a server.",
            "Set power_state: active, and apply that first.",
            at,
        )
    summary = f"{change.address} cannot grow while it is attached"
    if "size" in changed and not volume.online_resize:
        yield Problem(summary, "Its online_resize is false.", "Set that to true.", at)
    elif "size" in changed and newest < ONLINE_EXTEND:
        cause = f"That needs Cinder 3.{ONLINE_EXTEND}, and this is 3.{newest}."
        yield Problem(summary, cause, "Keep the size, or add another volume.", at)
