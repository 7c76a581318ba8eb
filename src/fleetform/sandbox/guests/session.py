"""Runs the user's command beside the guests, and ends the guests after it."""

import fcntl
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from fleetform.model.problems import FleetError, Problem
from fleetform.sandbox import Store
from fleetform.sandbox.guests import host
from fleetform.sandbox.guests.hypervisor import Hypervisor
from fleetform.sandbox.store import FILE_NAME
from fleetform.spec.ssh import GUESTS_VARIABLE

_TICK_SECONDS = 0.2


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep others out of a data folder, since two guests on one disk would ruin it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            cause = "Another `fleetform sandbox guests` is running there."
            fix = "End it, or choose another folder with --data."
            raise FleetError(Problem(f"{folder} is in use", cause, fix)) from None
        yield
    finally:
        os.close(descriptor)


def erase(folder: Path) -> bool:
    """Delete a data folder's cloud and disks, but nothing else. Return whether it had any."""
    if not (folder / FILE_NAME).exists():
        return False
    with locked(folder):
        try:
            for name in "servers", "disks", "images":
                if (folder / name).exists():
                    shutil.rmtree(folder / name)
            for file in (*folder.glob(f"{FILE_NAME}*"), *folder.glob("known_hosts*")):
                file.unlink()
        except OSError as error:
            raise FleetError(Problem(f"Cannot empty {folder}", f"{error.strerror}.")) from None
    return True


def run(
    hypervisor: Hypervisor, store: Store, command: Sequence[str], variables: Mapping[str, str]
) -> int:
    """Return the command's exit status, as a shell would give it."""
    # The command ends with this process too, and does not inherit its right to change the network.
    launcher = [host.find("setpriv"), "--pdeathsig=KILL", "--inh-caps=-all", "--ambient-caps=-all"]
    environment = {**os.environ, **variables, GUESTS_VARIABLE: host.namespace()}
    process = subprocess.Popen([*launcher, "--", *command], env=environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to the command as well.
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda number, _: process.send_signal(number))
    while process.poll() is None:
        with store.transaction():
            hypervisor.update()
        time.sleep(_TICK_SECONDS)
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), store.transaction():
        _shut_down(hypervisor)
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _shut_down(hypervisor: Hypervisor) -> None:
    """Leave the disks clean for the next time."""
    while running := [guest for guest in hypervisor.guests.values() if not guest.has_ended()]:
        for guest in running:
            guest.press_power_button()
        time.sleep(_TICK_SECONDS)
