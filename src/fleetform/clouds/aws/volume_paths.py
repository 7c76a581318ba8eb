"""Where a guest finds its data volumes."""

from collections.abc import Iterator

from fleetform.clouds.aws.catalog import Catalog
from fleetform.clouds.aws.kinds.server.instance import Instance
from fleetform.engine.observation import View
from fleetform.model.address import Ref

_NVME = "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{serial}"


def volume_paths(view: View[Catalog], server: Instance) -> Iterator[tuple[Ref, tuple[str, ...]]]:
    """Nitro numbers NVMe disks as they come. Xen has no serial numbers, but keeps the letter."""
    is_xen = view.catalog.flavors.get(server.flavor.id, {}).get("Hypervisor") == "xen"
    for ref, device in server.volumes.items():
        letters = device.removeprefix("/dev/").removeprefix("sd").removeprefix("xvd")
        xen = "/dev/xvd" + "".join(filter(str.isalnum, letters))
        yield ref, (xen, _NVME) if is_xen else (_NVME, xen)
