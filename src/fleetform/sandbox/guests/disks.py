"""The files behind images, root disks, volumes and snapshots."""

import hashlib
import json
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fleetform.model.problems import FleetError, Location, Problem
from fleetform.sandbox.guests import host

_BOOT_SIGNATURE = b"\x55\xaa"


class Disks:
    """Each disk is a qcow2 file, named by the id of its server, volume or snapshot."""

    def __init__(self, folder: Path) -> None:
        self._images, self._disks = folder / "images", folder / "disks"
        for each in self._images, self._disks:
            each.mkdir(exist_ok=True)
        self._remover = ThreadPoolExecutor(1, "disk remover")

    def import_image(self, file: Path) -> Path:
        """Return a raw copy of an image. Disks build on that, so the user's file may change."""

        def refuse(cause: str) -> FleetError:
            fix = "Give a qcow2 or raw cloud image, or build one with scripts/build-guest-image."
            return FleetError(Problem("Cannot boot this image", cause, fix, Location(str(file))))

        try:
            facts = file.stat()
            identity = f"{file.resolve()} {facts.st_size} {facts.st_mtime_ns}"
            copy = self._images / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.raw"
            if not copy.exists():
                draft = self._images / "draft"
                host.run("qemu-img", "convert", "-O", "raw", file.resolve(), draft)
                with draft.open("rb") as disk:
                    first_sector = disk.read(512)
                if first_sector.endswith(_BOOT_SIGNATURE) and any(first_sector[:440]):
                    draft.rename(copy)
                draft.unlink(missing_ok=True)
        except OSError as error:
            raise refuse(f"{error.strerror}.") from None
        except FleetError as error:
            raise refuse(error.problems[0].cause) from None
        if not copy.exists():
            raise refuse("It has no BIOS boot loader, or it is an archive such as .xz.")
        return copy

    def path(self, id: str) -> Path:
        return self._disks / f"{id}.qcow2"

    def prepare(self, id: str, size_gib: int, image: Path | None = None) -> None:
        """Make a disk, blank or from an image, or grow it. No guest may be using it."""
        file = self.path(id)
        if not file.exists():
            # A relative path, so that the data folder can be moved.
            base = ["-b", f"../images/{image.name}", "-F", "raw"] if image else []
            host.run("qemu-img", "create", "-f", "qcow2", *base, file, *([] if image else ["0"]))
        facts = json.loads(host.run("qemu-img", "info", "--output=json", file))
        if facts["virtual-size"] < size_gib << 30:
            host.run("qemu-img", "resize", file, f"{size_gib}G")

    def copy(self, source_id: str, target_id: str) -> None:
        """A disk that no guest has used has no file, and neither has its copy."""
        if self.path(source_id).exists():
            shutil.copyfile(self.path(source_id), self.path(target_id))

    def remove_unless(self, is_needed: Callable[[str], bool]) -> None:
        """In the background, since freeing a large file can take many seconds."""
        for file in self._disks.iterdir():
            if not is_needed(file.stem):
                self._remover.submit(file.unlink, missing_ok=True)
