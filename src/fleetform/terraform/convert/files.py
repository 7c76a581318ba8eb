"""Makes each `{file:}` lead to its file from where the fleet file is saved."""

import os
from pathlib import Path
from typing import Any

from fleetform.model.problems import Location
from fleetform.spec.writer import Reference
from fleetform.terraform.convert.notes import Notes


def located(value: Any, folder: Path, at: Location, notes: Notes) -> Any:
    """Return settings whose paths start at the current folder, and no longer at Terraform's."""
    if isinstance(value, dict):
        return {key: located(each, folder, at, notes) for key, each in value.items()}
    if isinstance(value, list):
        return [located(each, folder, at, notes) for each in value]
    if not (isinstance(value, Reference) and value.kind == "file"):
        return value
    path = os.path.normpath(folder.absolute() / os.path.expanduser(value.target.replace("\0", "")))
    if not os.path.isfile(path):
        cause, fix = "There is no such file.", "Put it there, and convert again."
        notes.add(f"What reads {value.target} is left out", cause, fix, at)
        return None
    if value.target.startswith("~"):
        return value
    is_below = Path(path).is_relative_to(Path.cwd())
    return Reference("file", os.path.relpath(path) if is_below else path)
