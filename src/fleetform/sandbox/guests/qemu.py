"""One QEMU process, and the commands that it takes over QMP."""

import json
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleetform.sandbox import Doc
from fleetform.sandbox.guests import host
from fleetform.sandbox.openstack.backend import BackendError

SHUTDOWN_SECONDS = 60  # Nova's shutdown_timeout.
_REPLY_SECONDS = 60
# x86-64-v2, which the newest distributions need, and no more.
_EMULATED_CPU = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand"
# A guest is killed when the thread that started it ends, so one lasting thread starts them all.
_LAUNCHER = ThreadPoolExecutor(1, "launcher")


@dataclass(frozen=True)
class Device:
    """A disk or a NIC: what the guest sees, and the file or tap behind it."""

    id: str
    front: Doc
    back: Doc

    @property
    def is_disk(self) -> bool:
        return "drive" in self.front


def _name(id: str) -> str:
    """QEMU's names start with a letter and have at most 31 characters."""
    return "d" + id.replace("-", "")[:30]


def _drive(id: str, file: Path, format: str) -> Doc:
    # Writes need only reach this machine's kernel to outlive a killed guest.
    storage = {"driver": "file", "filename": str(file)}
    return {"node-name": _name(id), "driver": format, "file": storage, "cache": {"no-flush": True}}


def disk(id: str, file: Path, *, boot: bool = False) -> Device:
    """As under Nova, the guest sees the first 20 characters of the id as the serial number."""
    front: Doc = {"driver": "virtio-blk-pci", "drive": _name(id), "serial": id[:20]}
    return Device(id, front | ({"bootindex": 0} if boot else {}), _drive(id, file, "qcow2"))


def config_drive(file: Path) -> Device:
    """On NVMe, where it takes no letter from the volumes. Some cloud kernels have no CD driver."""
    front = {"driver": "nvme", "drive": _name("config"), "serial": "config"}
    return Device("config", front, _drive("config", file, "raw"))


def nic(id: str, tap: str, mac: str) -> Device:
    front = {"driver": "virtio-net-pci", "netdev": _name(id), "mac": mac, "romfile": ""}
    back = {"type": "tap", "id": _name(id), "ifname": tap, "script": "no", "downscript": "no"}
    return Device(id, front, back)


class Guest:
    def __init__(self, id: str, memory_mib: int, devices: Sequence[Device], folder: Path) -> None:
        """Start it, or raise BackendError. Its console and QEMU's messages go to `folder`.

        The console log starts afresh, so that nobody takes an earlier boot's lines for this one's.
        """
        self.memory_mib = memory_mib
        self.devices: dict[str, Device] = {}
        self.is_paused = True
        self._deadline: float | None = None
        self._log = folder / "qemu.log"
        ours, theirs = socket.socketpair()
        ours.settimeout(_REPLY_SECONDS)
        engine = ["-accel", "kvm", "-cpu", "max"] if host.can_use_kvm() else ["-cpu", _EMULATED_CPU]
        command = [
            *(host.find("setpriv"), "--pdeathsig=KILL", host.find(host.QEMU), "-uuid", id),
            *("-S", "-nodefaults", "-no-user-config", "-display", "none", "-machine", "pc"),
            *(*engine, "-accel", "tcg,tb-size=256", "-m", str(memory_mib)),
            *("-chardev", "file,id=console,path=console.log"),
            *("-serial", "chardev:console"),
            *("-chardev", f"socket,id=qmp,fd={theirs.fileno()}", "-mon", "qmp,mode=control"),
        ]
        with ours, theirs, self._log.open("w") as log:
            self._qmp = ours.makefile("rw")
            self._process = _LAUNCHER.submit(
                lambda: subprocess.Popen(
                    command,
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            ).result()
        try:
            self._ask("qmp_capabilities")
            for device in devices:
                self.plug(device)
            self._ask("system_reset")  # Makes the firmware see the devices, and their boot order.
            self.pause(False)
        except BackendError:
            self.kill()
            raise

    def _ask(self, command: str, **arguments: Any) -> Any:
        with suppress(OSError, ValueError):
            print(json.dumps({"execute": command, "arguments": arguments}), file=self._qmp)
            self._qmp.flush()
            for reply in map(json.loads, self._qmp):  # Events come between the replies.
                if "error" in reply:
                    raise BackendError(f"QEMU refused {command}: {reply['error']['desc']}")
                if "return" in reply:
                    return reply["return"]
        self.kill()
        raise BackendError(f"QEMU has ended. {self._log.read_text().strip()}")

    def plug(self, device: Device) -> None:
        self._ask("blockdev-add" if device.is_disk else "netdev_add", **device.back)
        try:
            self._ask("device_add", id=_name(device.id), **device.front)
        except BackendError:
            self._close(device)
            raise
        self.devices[device.id] = device

    def unplug(self, id: str) -> bool:
        """Ask the guest to let go of a device, and return whether it has."""
        with suppress(BackendError):  # It has gone, or the last request is still open.
            self._ask("device_del", id=_name(id))
        with suppress(BackendError):
            plugged = self._ask("qom-list", path="/machine/peripheral")
            if all(each["name"] != _name(id) for each in plugged):
                self._close(self.devices[id])
                del self.devices[id]
        return id not in self.devices or self.has_ended()

    def _close(self, device: Device) -> None:
        if device.is_disk:
            self._ask("blockdev-del", **{"node-name": _name(device.id)})
        else:
            self._ask("netdev_del", id=_name(device.id))

    def grow(self, id: str, size_gib: int) -> None:
        self._ask("block_resize", **{"node-name": _name(id), "size": size_gib << 30})

    def pause(self, paused: bool) -> None:
        if paused != self.is_paused:
            self._ask("stop" if paused else "cont")
            self.is_paused = paused

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Hold the guest still, with all that it has written in its files."""
        was_paused = self.is_paused
        with suppress(BackendError):  # A guest that has ended is as still.
            self.pause(True)
        try:
            yield
        finally:
            with suppress(BackendError):
                self.pause(was_paused)

    def press_power_button(self) -> None:
        """Call it until the guest has ended: one that is still booting misses the press."""
        self._deadline = self._deadline or time.monotonic() + SHUTDOWN_SECONDS
        if self.is_paused or time.monotonic() > self._deadline:
            self.kill()
        with suppress(BackendError):
            self._ask("system_powerdown")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._qmp.close()

    def has_ended(self) -> bool:
        return self._process.poll() is not None
