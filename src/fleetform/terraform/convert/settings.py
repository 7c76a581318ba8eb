"""From a node's targets to its settings, with a note for each gap."""

import re
from pathlib import Path
from typing import Any

from fleetform.model.problems import Location
from fleetform.spec.writer import Reference
from fleetform.terraform.convert import files, networks
from fleetform.terraform.convert.notes import Notes
from fleetform.terraform.convert.placing import UNKNOWN, Flat

GAPS = {
    "flavor": ("Missing flavor", "Add flavor: NAME."),
    "image": ("Missing image", "Add image: NAME, or on AWS the AMI's id."),
    "nics": ("The node has no nics", "Add nics: [{network: NAME}] or [{subnet: NAME}]."),
}
"""Under the summaries that validation uses. It would find some only once others are mended."""

_INSTEAD = {"image": ("snapshot", "source_volume", "backup"), "nics": ("network_mode",)}


def finish(given: Flat, cloud: str, at: Location, notes: Notes, folder: Path) -> Flat:
    flat = dict(given)
    if isinstance(boot := flat.get("boot_volume"), dict) and "@image" in boot:
        flat["boot_volume"] = {key: value for key, value in boot.items() if key != "@image"}
        flat["image"] = boot["@image"]
    networks.gather_nics(flat, at, notes)
    _gather_labels(flat, cloud, at, notes)
    _gather_access(flat, cloud, at, notes)
    if data := {
        key: flat.pop(f"@data.{key}") for key in ("size", "type") if f"@data.{key}" in flat
    }:
        _merge(flat, "volumes", {"data": data} if data.get("size") != 0 else {})
    settings: Flat = {}
    for target, value in sorted(flat.items(), key=lambda pair: "." in pair[0]):
        outer, _, inner = target.partition(".")
        _merge(settings, outer, {inner: value} if inner else value)
    known: Flat = _known(files.located(settings, folder, at, notes))
    if isinstance(public := known.get("floating_ip"), dict) and list(public) == ["network"]:
        known["floating_ip"] = public["network"]
    boot = known["boot_volume"] if isinstance(known.get("boot_volume"), dict) else {}
    for key, (summary, fix) in GAPS.items():
        if not any(known.get(name) or boot.get(name) for name in (key, *_INSTEAD.get(key, ()))):
            notes.add(summary, "The data does not give it.", fix, at)
    return known


def _gather_labels(flat: Flat, cloud: str, at: Location, notes: Notes) -> None:
    """Each cloud means something else by tags."""
    for value in (flat.pop("@tags", None), flat.pop("@labels", None)):
        if isinstance(value, dict):
            _merge(flat, "labels" if cloud == "gcp" else "metadata", value)
        elif value in (None, UNKNOWN):
            continue
        elif cloud == "aws":
            notes.unplaced("tags", "On AWS each tag has a key and a value.", at)
        else:
            more = value if isinstance(value, list) else [value]
            flat["tags"] = (
                [*flat.get("tags", ()), *more] if isinstance(flat.get("tags"), list) else more
            )


def _gather_access(flat: Flat, cloud: str, at: Location, notes: Notes) -> None:
    if script := flat.pop("@startup_script", None):
        _merge(flat, "metadata", {"startup-script": script})
    if path := flat.pop("@user_data_file", None):
        file = Reference("file", path) if isinstance(path, str) else path
        if flat.setdefault("user_data", file) != file:
            notes.unplaced("the user data file", "user_data is used instead.", at)
    user, key = flat.pop("@ssh_user", None), flat.pop("@ssh_key", None)
    if isinstance(key, str) and " " not in key.strip():
        if re.search(r"/|\.pub$", key):
            key = Reference("file", key)
        elif cloud != "gcp" and flat.setdefault("key_pair", key) == key:
            key = None
    if key and isinstance(user, str):
        _merge(flat, "ssh_keys", {user: key})
    elif key not in (None, UNKNOWN):
        notes.unplaced("the SSH key", "ssh_keys needs a user for it: {USER: KEY}.", at)
    elif user not in (None, UNKNOWN):
        notes.unplaced("the SSH user", "ssh_keys needs a public key for it: {USER: KEY}.", at)


def _merge(settings: Flat, key: str, value: Any) -> None:
    if isinstance(settings.get(key), dict) and isinstance(value, dict):
        settings[key] = settings[key] | value
    elif value != {}:
        settings[key] = value


def _known(value: Any) -> Any:
    """Leave out what an expression gives, and what that leaves empty."""
    if isinstance(value, dict):
        inner = {key: _known(item) for key, item in value.items()}
        return {
            key: item
            for key, item in inner.items()
            if item not in (None, [], {}) or value[key] in ([], {})
        }
    if isinstance(value, list):
        return [item for item in map(_known, value) if item is not None]
    return None if value is UNKNOWN else value
