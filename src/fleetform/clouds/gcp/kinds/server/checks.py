"""What Compute would refuse only once the old instance is gone, or has been stopped."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.documents import boot_disk
from fleetform.clouds.gcp.kinds.server.resource import USUAL_SHIELDING, Server
from fleetform.clouds.gcp.names import name_of
from fleetform.clouds.gcp.relations import disk_at
from fleetform.clouds.gcp.series import WITH_GPUS, default_disk, refused_disks, series_of
from fleetform.clouds.gcp.settings import settings_of
from fleetform.clouds.shared import taken_devices
from fleetform.engine.listing import Doc
from fleetform.engine.observation import Observation
from fleetform.model.address import Address
from fleetform.model.plan import Action, Change
from fleetform.model.problems import Problem
from fleetform.model.reference import Reference
from fleetform.model.renames import WAS
from fleetform.model.resource import Observed

_ARCHITECTURES = ("ARM64", "X86_64")
_KIB = 1024


class Checks:
    """Checks one server's creation, replacement or update."""

    def __init__(self, server: Server, change: Change, seen: Observation[Catalog]) -> None:
        self.server, self.seen, self.catalog = server, seen, seen.catalog
        self.node = seen.nodes[server.address.node]
        self.settings, self.locate = settings_of(self.node), self.node.locate
        # The instance as it is, if it stays.
        self.staying: Observed[Any] | None = (
            change.found if change.action is Action.UPDATE else None
        )
        self.change, self.changed = change, {diff.name for diff in change.diffs}
        self.flavor = server.flavor.id
        if self.staying and "flavor" not in self.changed:
            self.flavor = name_of(self.staying.raw["machineType"])

    def problems(self) -> Iterator[Problem]:
        yield from self._devices()
        if self.staying:
            yield from self._host_name(self.staying)
            yield from self._staying_boot_disk()
            yield from taken_devices(self.change, self.node)
        else:
            yield from self._image()
        if self._sets("flavor", "volumes"):
            yield from self._data_disks()
        if self._sets("flavor"):
            yield from self._machine()
        if self._sets("metadata", "ssh_keys"):
            yield from self._metadata()
        if len(self.server.labels) > 64:
            cause = "An instance takes 64, with those of default_tags."
            yield Problem("Too many labels", cause, "Drop some.", self.locate("labels"))
        if self._sets(*USUAL_SHIELDING) and any(
            getattr(self.server, n) is not None for n in USUAL_SHIELDING
        ):
            features = {each["type"] for each in self._boot.get("guestOsFeatures", ())}
            if self._boot and "UEFI_COMPATIBLE" not in features:
                cause, fix = "Its image does not boot by UEFI.", "Remove shielded, or change image."
                yield Problem(
                    f"{self.node.key} cannot be shielded", cause, fix, self.locate("shielded")
                )

    def _sets(self, *fields: str) -> bool:
        return not self.staying or not self.changed.isdisjoint(fields)

    @cached_property
    def _boot(self) -> Doc:
        """The disk that it boots from, or else the image that this is to be made from."""
        if self.staying:
            return disk_at(self.seen, boot_disk(self.staying.raw).get("source", ""))
        return self.catalog.doc(Reference("image", self.settings.image))

    def _misfit(self, cause: str, fix: str, *path: str) -> Problem:
        if self.staying and path == ("flavor",):
            fix = f"Choose another flavor, or rebuild it with --replace {self.node.key}."
        return Problem(
            f"{self.node.key} cannot run on {self.flavor}", cause, fix, self.locate(*path)
        )

    def _devices(self) -> Iterator[Problem]:
        server = self.server
        if server.flavor.id and len(server.nics) > (most := max(2, server.cpus)):
            cause, fix = f"{server.flavor} takes {most} at most.", "Choose one with more vCPUs."
            yield Problem("Too many NICs for the flavor", cause, fix, self.locate("nics"))
        for device, count in Counter(server.volumes.values()).items():
            if count > 1:
                cause, fix = "A device is named after its volume.", "Give one a device of its own."
                yield Problem(
                    f"Two volumes have the device name {device}", cause, fix, self.locate("volumes")
                )
        if server.gpus and not self.staying:
            type_ = self.catalog.doc(
                Reference("GPU type", server.gpus.type.name, self.settings.zone)
            )
            if server.gpus.cards > (
                most := type_.get("maximumCardsPerInstance", server.gpus.cards)
            ):
                cause = f"An instance takes {most} of {server.gpus.type} at most."
                yield Problem("Too many GPUs", cause, "Lower count.", self.locate("gpus", "count"))

    def _image(self) -> Iterator[Problem]:
        image, least = self.server.image, int(self._boot.get("diskSizeGb", 0))
        if (self.server.boot_size or least) < least:
            cause, fix = f"{image} takes {least} GiB.", f"Set size to {least} or more."
            yield Problem(
                "The boot disk is too small", cause, fix, self.locate("boot_volume", "size")
            )
        state = self._boot.get("deprecated", {}).get("state")
        state = state if state in ("OBSOLETE", "DELETED") else self._boot.get("status", "READY")
        if state != "READY":
            cause, fix = f"It is {state}.", "Choose another, or name its family."
            yield Problem(f"Cannot boot the image {image}", cause, fix, self.locate("image"))
        kept = next(filter(None, map(self.seen.live.get, self.server.boot_disk)), None)
        wanted = self.settings.boot_volume and self.settings.boot_volume.type
        if (type_ := wanted or (kept and kept.resource.type_name)) in refused_disks(self.flavor):
            fix = f"Set the boot disk's type to {default_disk(self.flavor)}."
            yield self._misfit(f"It takes no {type_} disk.", fix, "boot_volume", "type")

    def _host_name(self, found: Observed[Any]) -> Iterator[Problem]:
        """Peers may know a node by its host name, so that changes only when `name` alone asks."""
        if "name" not in self.changed or WAS not in found.mark.notes:
            return
        old = template = found.resource.name
        if self.node.number is not None and old.endswith(f"-{self.node.number}"):
            template = old.rpartition("-")[0] + "-{{ number }}"
        yield Problem(
            f"`was` would change the host name of {self.node.key}",
            f"On Google Cloud the instance {old} would restart as {self.server.name}, and its "
            "old name would stop resolving.",
            f'To keep it, add name: "{template}". To change it, remove that line in a later '
            "apply. Nothing was changed.",
            self.locate("name"),
        )

    def _staying_boot_disk(self) -> Iterator[Problem]:
        assert self.staying
        type_ = name_of(self._boot.get("type", ""))
        if "flavor" in self.changed and type_ in refused_disks(self.flavor):
            yield self._misfit(
                f"It takes no {type_} disk, which the node boots from.", "", "flavor"
            )
        kept = Address(self.node.key, "boot_volume")
        is_other = kept in self.seen.live and kept not in self.staying.resource.boot_disk
        if self.server.boot_disk and is_other:
            yield Problem(
                f"An earlier boot disk of {self.node.key} is still kept",
                "The instance now boots from another.",
                "Raise generation to boot from the earlier one. To keep the present one, first "
                "apply with --delete-data and without delete_on_termination.",
                self.locate("boot_volume"),
            )

    def _data_disks(self) -> Iterator[Problem]:
        for (key, wanted), disk in zip(
            self.settings.volumes.items(), self.server.volumes, strict=False
        ):
            held = self.seen.live.get(disk) if isinstance(disk, Address) else None
            doc = (
                held.raw
                if held
                else {}
                if isinstance(disk, Address)
                else disk_at(self.seen, disk.id)
            )
            if (type_ := wanted.type or name_of(doc.get("type", ""))) in refused_disks(self.flavor):
                fix = f"Choose another flavor, or a disk of type {default_disk(self.flavor)}."
                yield self._misfit(
                    f"It takes no {type_} disk, which {key} is.", fix, "volumes", key
                )

    def _machine(self) -> Iterator[Problem]:
        has = self.catalog.machine_type(self.flavor, self.server.zone).get("architecture")
        needs = self._boot.get("architecture")
        if has != needs and has in _ARCHITECTURES and needs in _ARCHITECTURES:
            cause = f"That is an {has} machine, and the image is for {needs}."
            yield self._misfit(cause, "Choose a flavor and an image that match.", "flavor")
        if self.staying and self.flavor:
            old: Server = self.staying.resource
            series = {series_of(self.flavor), series_of(old.flavor.id)}
            if len(series) > 1 and (old.gpus or not series.isdisjoint(WITH_GPUS)):
                yield self._misfit("A resize cannot add, change or drop GPUs.", "", "flavor")

    def _metadata(self) -> Iterator[Problem]:
        """Each value may be 256 KiB long, and all of them together twice that."""
        server = self.server
        sizes = [len(f"{key}{text}".encode()) for key, text in server.metadata.items()]
        sizes += [len("\n".join(server.ssh_keys).encode()), len((server.user_data or "").encode())]
        longest = max((len(text.encode()) for text in server.metadata.values()), default=0)
        if sum(sizes) > 511 * _KIB or longest > 256 * _KIB:  # One KiB is left for the mark.
            cause = "An instance takes 256 KiB in a value, and 512 KiB with keys and user data."
            yield Problem("Too much metadata", cause, "Shorten it.", self.locate("metadata"))
