"""An export's folder: what the next export must know, and writing without loss."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from fleetform.model.problems import FleetError, Location, Problem
from fleetform.spec.fleet import Fleet
from fleetform.spec.source import read_text

FILE = "fleetform-pins.json"
_LIMIT = 2**28


class Pins(BaseModel):
    format_version: Literal[1] = 1
    fleet: str
    cloud: str
    zones: dict[str, str] = {}
    ports: dict[str, dict[str, int]] = {}  # By BALANCER/ENTRY, then node.
    chosen: dict[str, tuple[str, Any]] = {}  # See Export.pin.
    imports: dict[str, str] = {}
    ignored: dict[str, list[str]] = {}
    released_keys: bool = True  # The first release wrote no such pin. See Guest.released_keys.
    early_defaults: bool = True  # Nor did the second write this. See Export.keeps_early_defaults.
    files: dict[str, str] = {}  # Digests, which tell our text from the user's.


def read(folder: Path, fleet: Fleet) -> Pins:
    path = folder / FILE
    if not path.exists():
        return Pins(fleet=fleet.name, cloud=fleet.cloud, released_keys=False, early_defaults=False)
    try:
        pins = Pins.model_validate_json(read_text(path, _LIMIT))
    except ValidationError:
        cause = "It is damaged, or comes from a newer fleetform. Without it, ports could move."
        fix = "Restore it from version control."
        raise FleetError(Problem("Cannot read the pins", cause, fix, Location(str(path)))) from None
    if (pins.fleet, pins.cloud) != (fleet.name, fleet.cloud):
        cause = f"It holds the export of fleet {pins.fleet} on {pins.cloud}."
        at = Location(str(folder))
        raise FleetError(Problem("The folder is taken", cause, "Export to another.", at))
    return pins


def write(folder: Path, files: Mapping[str, str], pins: Pins, force: bool) -> None:
    """Replace the earlier export. The pins go last, so that a rerun mends an interrupted one."""
    stale = [name for name in pins.files if name not in files and Path(name).name == name]
    for name in () if force else (*files, *stale):
        ours = (pins.files.get(name), _digest(files.get(name, "")))
        if (path := folder / name).exists() and _digest(read_text(path, _LIMIT)) not in ours:
            cause = "It was edited since the last export, or no export wrote it."
            fix = "Move your own blocks to another file in the folder, then add --force."
            raise FleetError(
                Problem("The file would be overwritten", cause, fix, Location(str(path)))
            )
    pins.files = {name: _digest(text) for name, text in files.items()}
    for name, text in files.items():
        replace_file(folder / name, text)
    for name in stale:
        (folder / name).unlink(missing_ok=True)
    replace_file(folder / FILE, json.dumps(pins.model_dump(), indent=2) + "\n")


def replace_file(path: Path, text: str) -> None:
    """Write all of the text or none of it, for its owner alone: user data may hold secrets."""
    draft = path.with_name(f".{path.name}.new")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        draft.touch(0o600, exist_ok=False)
        draft.write_text(text, encoding="utf-8")
        os.replace(draft, path)
    except OSError as error:
        fix = "Check the path, and that you may write there."
        at = Location(str(path))
        raise FleetError(Problem("Cannot write the file", f"{error.strerror}.", fix, at)) from None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
