"""What guests need of this machine, and the way into their network namespace."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from fleetform.model.problems import FleetError, Problem

QEMU = "qemu-system-x86_64"
# Each program, and the Debian package that has it.
PROGRAMS = {
    QEMU: "qemu-system-x86",
    "qemu-img": "qemu-utils",
    "genisoimage": "genisoimage",
    "nft": "nftables",
    "ip": "iproute2",
    "unshare": "util-linux",
    "setpriv": "util-linux",
}
_CPU_INFO = Path("/proc/cpuinfo")
_ENTERED_VARIABLE = "FLEETFORM_GUESTS_ENTERED_BY"
# QEMU's own needs beside the guest's memory, mostly for translated code.
OVERHEAD_MIB = 300
_PROBE = "ip tuntap add probe mode tap && nft 'add table ip t; add chain ip t c { %s; }'"
_NAT_CHAIN = "type nat hook output priority 0"


def find(program: str) -> str:
    """Return a program's path, or "". Users often lack the sbin folders in PATH."""
    return shutil.which(program, path=_search_path()) or ""


def _search_path() -> str:
    return os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])


def run(program: str, *arguments: str | Path, script: str = "") -> str:
    """Return a program's output, or raise FleetError with what it said."""
    command = [find(program), *arguments]
    # In a session of its own, because Ctrl-C is meant for the user's command.
    done = subprocess.run(
        command, input=script, capture_output=True, text=True, start_new_session=True
    )
    if done.returncode:
        raise FleetError(Problem(f"{program} failed", done.stderr.strip()))
    return done.stdout


def can_use_kvm() -> bool:
    """Some hosts offer /dev/kvm without Intel VT-x or AMD-V, for special guest kernels only."""
    has_hardware = bool({"vmx", "svm"} & set(_CPU_INFO.read_text().split()))
    return has_hardware and os.access("/dev/kvm", os.R_OK | os.W_OK)


def free_memory_mib() -> int:
    """The memory that is available, within a container's limit if there is one."""
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    free = int(fields["MemAvailable"].split()[0]) >> 10
    with suppress(OSError, ValueError):
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) >> 20)
    return free


def check_programs() -> None:
    if sys.platform != "linux":
        cause = "They run in a Linux network namespace."
        raise FleetError(Problem("Guests need Linux", cause, "Use a Linux machine or VM."))
    if missing := [program for program in PROGRAMS if not find(program)]:
        packages = " ".join(dict.fromkeys(PROGRAMS[program] for program in missing))
        fix = f"On Debian or Ubuntu: apt-get install {packages}"
        raise FleetError(Problem(f"Guests need {', '.join(missing)}", "Not found in PATH.", fix))


def check_memory(sizes_mib: list[int]) -> None:
    needed, free = sum(size + OVERHEAD_MIB for size in sizes_mib), free_memory_mib()
    if needed > free:
        guests = f"{len(sizes_mib)} guests need" if len(sizes_mib) > 1 else "A guest needs"
        cause = f"{guests} {needed:,} MiB, and {free:,} MiB are free."
        fix = "Lower --memory, or rehearse with fewer nodes."
        raise FleetError(Problem("Not enough memory", cause, fix))


def namespace() -> str:
    return os.readlink("/proc/self/ns/net")


def has_entered() -> bool:
    """Whether this process came through `enter`. A namespace with routes is never taken for it."""
    if os.environ.get(_ENTERED_VARIABLE) != str(os.getpid()):
        return False
    return not run("ip", "route", "show", "table", "all").strip()


def enter() -> NoReturn:
    """Start this process again, with the same arguments, in a new network namespace."""
    unshare = [find("unshare"), "--net"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        unshare += ["--map-current-user", "--keep-caps"]
    probe = subprocess.run(
        [*unshare, "sh", "-c", _PROBE % _NAT_CHAIN],
        env=os.environ | {"PATH": _search_path()},
        capture_output=True,
        text=True,
    )
    if probe.returncode:
        raise FleetError(
            Problem(
                "Cannot make the guests' network",
                probe.stderr.strip().partition("\n")[0],
                "It needs user namespaces, access to /dev/net/tun, and nftables with NAT. "
                "Allow those, or run as root.",
            )
        )
    variables = os.environ | {_ENTERED_VARIABLE: str(os.getpid())}
    os.execve(unshare[0], [*unshare, sys.executable, *sys.orig_argv[1:]], variables)
