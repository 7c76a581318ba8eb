"""Where a guest finds its data volumes."""

from collections.abc import Iterator

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.kinds.server.resource import Server
from fleetform.clouds.openstack.settings import settings_of
from fleetform.engine.observation import View
from fleetform.model.address import Ref

# Nova gives a disk its volume's id as a serial number, of which some drivers keep 20 characters.
_VIRTIO = ("/dev/disk/by-id/virtio-{id:.20}",)
_SCSI = tuple(f"/dev/disk/by-id/scsi-0QEMU_QEMU_HARDDISK_{id_}" for id_ in ("{id}", "{id:.20}"))


def volume_paths(view: View[Catalog], server: Server) -> Iterator[tuple[Ref, tuple[str, ...]]]:
    """The image chooses the bus."""
    images, node = view.catalog.images, view.nodes[server.address.node]
    name = settings_of(node).image or ""
    newest = view.catalog.image_of(node).id if name and settings_of(node).newest_image else ""
    image = images.raw.get(newest or images.by_name(name).id, {})
    patterns = _SCSI + _VIRTIO if image.get("hw_disk_bus") == "scsi" else _VIRTIO + _SCSI
    return ((ref, patterns) for ref in server.devices)
