"""Where a guest finds its data volumes."""

from collections.abc import Iterator

from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.kinds.server.resource import Server
from fleetform.engine.observation import View
from fleetform.model.address import Ref


def volume_paths(view: View[Catalog], server: Server) -> Iterator[tuple[Ref, tuple[str, ...]]]:
    """Google's udev rules make the first link. The second is there without them, on SCSI."""
    for ref, device in server.volumes.items():
        names = f"google-{device}", f"scsi-0Google_PersistentDisk_{device}"
        yield ref, tuple(f"/dev/disk/by-id/{name}" for name in names)
