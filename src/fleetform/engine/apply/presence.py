"""Tell whether a run on this host is still alive.

Each run locks a file named by its token. The kernel drops the lock when the process dies, so
neither a reused process id nor a container with the same host name can mislead us.
"""

import fcntl
import getpass
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


def user_name() -> str:
    with suppress(OSError, KeyError):
        return getpass.getuser()
    return "someone"


def _path(token: str) -> Path:
    return Path(tempfile.gettempdir(), f"fleetform-run-{re.sub('[^0-9a-z]', '', token)}")


def announce(token: str) -> BinaryIO | None:
    """Return the file to keep open. Without one, our lease can only lapse."""
    try:
        file = _path(token).open("xb")
        fcntl.flock(file, fcntl.LOCK_EX)
    except OSError:
        return None
    return file


def died_here(token: str) -> bool:
    try:
        with _path(token).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def lives_here(token: str) -> bool:
    return os.access(_path(token), os.R_OK) and not died_here(token)


def forget(token: str) -> None:
    with suppress(OSError):
        _path(token).unlink()
