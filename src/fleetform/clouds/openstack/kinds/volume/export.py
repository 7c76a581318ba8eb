"""A volume in Terraform."""

from collections.abc import Iterator

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.data_sources import (
    foreign_keys,
    hints_block,
    id_of,
    image_id,
    sourceless,
)
from fleetform.clouds.openstack.kinds.volume.resource import Volume
from fleetform.clouds.openstack.settings import settings_of
from fleetform.clouds.terraform import Body, Data, Export, TerraformMapping
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Observed


def _volume(export: Export[Catalog], volume: Volume) -> Body:
    node, address = export.node(volume), volume.address
    settings = settings_of(node)
    wanted = settings.volumes[address.key] if address.key else settings.boot_volume
    assert wanted
    source, sort = (
        volume.snapshot or volume.source_volume,
        "snapshot" if volume.snapshot else "volume",
    )
    size = volume.size or export.pin(address, "size", lambda found: found.resource.size)
    size = size or volume.expected_size or id_of(sort, source, "size")
    if not isinstance(size, int | Data):
        cause, fix = "Terraform needs one, even for a copy.", "Give it a size."
        raise FleetError(Problem(f"{address} has no size", cause, fix, node.locate(volume.setting)))
    # A source that has been deleted since must not fail every plan.
    gone = export.pin(address, "gone", lambda _: _deleted_source(volume), [volume.image, source])
    return {
        "name": export.pin(address, "name", lambda found: found.resource.name, volume.name)
        or volume.name,
        "size": size,
        "volume_type": export.pin(
            address, "type", lambda f: wanted.type and str(f.resource.type), wanted.type
        )
        or wanted.type,
        "availability_zone": wanted.zone
        or export.pin(address, "zone", lambda found: found.resource.zone, node.zone)
        or volume.zone,
        "image_id": None if gone else image_id(export, node, volume.image),
        "snapshot_id": None if gone else id_of("snapshot", volume.snapshot),
        "source_vol_id": None if gone else id_of("volume", volume.source_volume),
        "backup_id": None if gone else sourceless(export, address, "backup", volume.backup),
        "enable_online_resize": volume.online_resize or None,
        "scheduler_hints": hints_block(wanted.scheduler_hints),
    }


def _deleted_source(volume: Volume) -> bool:
    sources = (volume.image, volume.snapshot, volume.source_volume, volume.backup)
    return any(source and source.problem for source in sources)


def _volume_differs(export: Export[Catalog], found: Observed[Volume]) -> Iterator[str]:
    wanted = export.desired[found.address]
    yield "description"
    if wanted.metadata:
        yield from foreign_keys(export, found)
    for argument, name in (("snapshot_id", "snapshot"), ("source_vol_id", "source_volume")):
        if getattr(found.resource, name) != getattr(wanted, name):
            yield argument


VOLUME_MAPPING = TerraformMapping(
    "openstack_blockstorage_volume_v3",
    {"retype_policy": "volume_retype_policy"},
    _volume,
    unread_on_import=("backup_id", "consistency_group_id", "scheduler_hints"),
    ignored_after_import=_volume_differs,
)
