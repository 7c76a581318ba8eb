"""The sandbox's backend with real guests: one QEMU process for each server that runs."""

import shutil
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path

from fleetform.model.problems import FleetError
from fleetform.sandbox import Doc
from fleetform.sandbox.guests import config_drive, host, qemu
from fleetform.sandbox.guests.disks import Disks
from fleetform.sandbox.guests.health import HealthChecks
from fleetform.sandbox.guests.network import Network
from fleetform.sandbox.guests.ports import tap_name
from fleetform.sandbox.openstack.backend import Backend, BackendError, NotYet
from fleetform.sandbox.openstack.cloud import Cloud
from fleetform.sandbox.openstack.nova.interfaces import ports_of
from fleetform.sandbox.openstack.nova.server import change, fail
from fleetform.sandbox.openstack.nova.volumes import ROOT_DEVICE
from fleetform.sandbox.openstack.octavia.part import operating_status


class Hypervisor(Backend):
    """Use it only inside a store transaction, which also keeps other threads out."""

    def __init__(
        self, cloud: Cloud, network: Network, folder: Path, images: Mapping[str, Path], memory: int
    ) -> None:
        """`images` has a file for each image's name. `memory` is the most for a guest, in MiB."""
        self._cloud, self._network, self._memory = cloud, network, memory
        self._servers = folder / "servers"
        self._servers.mkdir(exist_ok=True)
        self._disks = Disks(folder)
        self._images = {name: self._disks.import_image(file) for name, file in images.items()}
        self._health = HealthChecks(cloud.store)
        # Taken once, because a guest uses its memory only bit by bit.
        self._memory_budget = host.free_memory_mib()
        self._volume_sizes: dict[str, int] = {}
        self.guests: dict[str, qemu.Guest] = {}

    def resume(self) -> None:
        """Boot the servers that were running when the sandbox last ended."""
        for server in self._cloud.store.find("server", "alive"):
            if _should_run(server):
                try:
                    self.power_on(server)
                except BackendError as error:
                    fail(self._cloud, server, str(error))

    def power_on(self, server: Doc) -> None:
        memory = min(server["_flavor"]["ram"], self._memory)
        sizes = [memory, *(guest.memory_mib for guest in self.guests.values())]
        if sum(size + host.OVERHEAD_MIB for size in sizes) > self._memory_budget:
            raise BackendError(
                f"this machine has no memory for {len(sizes)} guests. Lower --memory."
            )
        folder = self._servers / server["id"]
        try:
            folder.mkdir(exist_ok=True)
            devices = self._devices(server, folder / "config.iso")
            self._network.update(self._cloud.store)
            self.guests[server["id"]] = qemu.Guest(server["id"], memory, devices, folder)
        except (OSError, FleetError) as error:
            raise BackendError(str(error)) from None

    def power_off(self, server: Doc, *, hard: bool) -> None:
        if guest := self.guests.get(server["id"]):
            if not hard and not guest.has_ended():
                guest.press_power_button()
                raise NotYet
            self.guests.pop(server["id"]).kill()

    def plug(self, server: Doc, device_id: str) -> None:
        guest = self.guests.get(server["id"])
        if not guest or device_id in guest.devices:
            return
        try:
            if port := self._cloud.store.get("port", device_id):
                self._network.update(self._cloud.store)
                guest.plug(_nic(port))
            else:
                guest.plug(self._volume(device_id))
        except FleetError as error:
            raise BackendError(str(error)) from None

    def unplug(self, server: Doc, device_id: str) -> None:
        guest = self.guests.get(server["id"])
        if guest and device_id in guest.devices and not guest.unplug(device_id):
            raise NotYet

    def copy_disk(self, source_id: str, target_id: str) -> None:
        user = next((guest for guest in self.guests.values() if source_id in guest.devices), None)
        with user.frozen() if user else nullcontext():
            self._disks.copy(source_id, target_id)

    def console_log(self, server: Doc) -> str:
        log = self._servers / server["id"] / "console.log"
        return log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""

    def is_healthy(self, member: Doc) -> bool:
        return self._health.is_healthy(member)

    def update(self) -> None:
        """Follow what changed in the cloud and in the guests. Call it a few times a second."""
        cloud = self._cloud
        cloud.catch_up()
        servers = {server["id"]: server for server in cloud.store.find("server", "alive")}
        for server in servers.values():
            self._follow(server)
        self._health.update()
        for member in list(cloud.store.scan("member")):
            status = operating_status(cloud, "member", member)
            if member["provisioning_status"] == "ACTIVE" and member["operating_status"] != status:
                cloud.save("member", {**member, "operating_status": status})
        self._network.update(cloud.store)

        kinds = ("volume", "snapshot", "backup")
        self._disks.remove_unless(
            lambda id: id in servers or any(cloud.store.position(kind, id) for kind in kinds)
        )
        for folder in self._servers.iterdir():
            if folder.name not in servers:
                shutil.rmtree(folder)

    def close(self) -> None:
        self._health.close()
        for guest in self.guests.values():
            guest.kill()

    def _follow(self, server: Doc) -> None:
        if not (guest := self.guests.get(server["id"])):
            return
        if guest.has_ended():  # It powered itself off, or crashed.
            self.power_off(server, hard=True)
            if not server["_task"]:
                change(self._cloud, server, _state="stopped")
            return
        with suppress(BackendError):
            guest.pause(server["_state"] == "paused")
            for id in server["_volumes"].keys() & guest.devices.keys():
                if (size := self._cloud.need("volume", id)["size"]) > self._volume_sizes[id]:
                    self._volume_sizes[id] = size
                    guest.grow(id, size)

    def _devices(self, server: Doc, iso: Path) -> list[qemu.Device]:
        """In the order in which the guest numbers them."""
        letters = {each["device"]: id for id, each in server["_volumes"].items()}
        if root_id := letters.pop(ROOT_DEVICE, None):
            root = self._volume(root_id, boot=True)
        else:
            size = server["_flavor"]["disk"]
            root = self._disk(server["id"], size, server["_image"], boot=True)
        if not iso.exists():
            config_drive.write(self._cloud, server, iso)
        volumes = [self._volume(letters[letter]) for letter in sorted(letters)]
        nics = map(_nic, ports_of(self._cloud, server))
        return [root, *volumes, *nics, qemu.config_drive(iso)]

    def _volume(self, id: str, *, boot: bool = False) -> qemu.Device:
        volume = self._cloud.need("volume", id)
        self._volume_sizes[id] = volume["size"]
        image_id = volume.get("volume_image_metadata", {}).get("image_id")
        return self._disk(id, volume["size"], image_id, boot=boot)

    def _disk(self, id: str, size_gib: int, image_id: str | None, *, boot: bool) -> qemu.Device:
        name = (self._cloud.store.get("image", image_id or "") or {}).get("name", "")
        image = self._images.get(name)
        if boot and not image and not self._disks.path(id).exists():
            raise BackendError(f"image {name} has no file. Add --image {name}=FILE.")
        self._disks.prepare(id, size_gib, image)
        return qemu.disk(id, self._disks.path(id), boot=boot)


def _nic(port: Doc) -> qemu.Device:
    return qemu.nic(port["id"], tap_name(port["id"]), port["mac_address"])


def _should_run(server: Doc) -> bool:
    state = server["_before"]["_state"] if server["_state"] == "resized" else server["_state"]
    return state in ("active", "paused")
