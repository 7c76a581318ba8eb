"""From the entries that were found to the machines and groups of a fleet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fleetform.model.problems import FleetError, Location, Problem
from fleetform.spec.limits import MAX_NODES
from fleetform.spec.writer import DraftNode, Template, escaped
from fleetform.terraform.convert import instance_module, networks
from fleetform.terraform.convert.items import Field
from fleetform.terraform.convert.notes import Notes
from fleetform.terraform.convert.placing import UNKNOWN, Flat, Keys, Placer
from fleetform.terraform.convert.resources.server import Server
from fleetform.terraform.convert.secrets import Secrets
from fleetform.terraform.convert.settings import finish
from fleetform.terraform.convert.shapes import Entry, Scope
from fleetform.terraform.convert.spellings import node_target
from fleetform.terraform.convert.targets import Placed

MAX_CHARACTERS = 8 * 1024 * 1024
"""Of all nodes' settings together, with what they share counted for each."""

_HEAD = ("fleet", "profile", "region", "project")
# A server's own value for one of these also puts the outer values of the others aside.
_RIVALS = (("zone", "@zones"), ("nics", "@nic.network"), ("nics", "@nic.subnet"))


@dataclass
class Builder:
    cloud: str
    notes: Notes
    secrets: Secrets
    folder: Path
    """Where Terraform's paths start."""
    head: Flat = field(default_factory=dict)
    machines: list[DraftNode] = field(default_factory=list)
    groups: dict[str, Flat] = field(default_factory=dict)
    servers: Counter[str] = field(default_factory=Counter)
    """How many each group has. A node outside any group stands under its own name."""
    placed: dict[Server, Placed] = field(default_factory=dict)
    _first_numbers: dict[str, int] = field(default_factory=dict)
    _scopes: dict[Scope, Flat] = field(default_factory=dict)
    _taken: set[str] = field(default_factory=set)
    _suffixes: dict[str, int] = field(default_factory=dict)
    _roles: dict[str, str] = field(default_factory=dict)
    _nodes: int = 0
    _characters: int = 0

    def add(self, entry: Entry) -> None:
        outer = self._shared(entry.outer)
        form = Keys.MODULE if entry.is_instance_call else Keys.USER
        own = self._place(entry.fields, Keys.SETTINGS if entry.server else form)
        if entry.is_instance_call:
            own = instance_module.complete(own, entry.at, self.notes)
            own["@hostname"] = own.pop("name", None)
        flat = _over(outer, own)
        networks.gather_public_address(flat, self.cloud, "@pool" in own, entry.at, self.notes)
        if self.cloud == "aws" and isinstance(tags := flat.get("@tags"), dict) and "Name" in tags:
            flat.setdefault("@hostname", tags["Name"])
            flat["@tags"] = {key: value for key, value in tags.items() if key != "Name"}
            if flat["@hostname"] != tags["Name"]:
                self.notes.unplaced("the Name tag", "The host name is used instead.", entry.at)
        name, hostname, role = (
            _word(flat.pop(f"@{k}", None)) for k in ("name", "hostname", "group")
        )
        if entry.is_assumed:
            cause = "The role has a flavor but no count."
            self.notes.doubt(f"{entry.key} is taken for one server", cause, "Check it.", entry.at)
        if entry.index is not None:
            self._add_numbered(entry, flat | {"name": hostname or name or None}, entry.index)
        elif flat.get("@count") is None:
            self._add_server(entry, flat, name, hostname, role or entry.group or "")
        else:
            self._add_group(entry, flat, name, hostname, role)

    def leave_out(self, values: Sequence[Field]) -> None:
        """Report values that no entry inherits, apart from those for the file's head."""
        for each in values:
            key = node_target(each.name, each.item)[1:]
            if key in _HEAD and key not in self.head and not each.item.origin:
                self._place([each])
            else:
                summary, cause = f"Cannot place {each.name}", "No server that was read uses it."
                self.notes.left_out(each.name, each.item, summary, cause, each.at)

    def _shared(self, scope: Scope | None) -> Flat:
        """Return what the entries of a scope inherit."""
        if scope is None:
            return {}
        if scope not in self._scopes:
            own = self._place(scope.fields)
            if scope.outer is None and "fleet" not in self.head and _word(own.get("@name")):
                self.head["fleet"] = own.pop("@name")
            for key in ("@name", "@count"):
                value = own.pop(key, None)
                if value is not None and (value is not UNKNOWN or key == "@count"):
                    giver = _giver(scope.fields, key)
                    self.notes.unplaced(giver.name, "It belongs to no one group.", giver.at)
            self._scopes[scope] = _over(self._shared(scope.outer), own)
        return self._scopes[scope]

    def _place(self, fields: Sequence[Field], form: Keys = Keys.USER) -> Flat:
        flat = Placer(self.cloud, self.notes, self.secrets, form).place(fields)
        for key in _HEAD:
            value = flat.pop(f"@{key}", None)
            if value not in (None, UNKNOWN) and self.head.setdefault(key, value) != value:
                cause = f"A fleet has one, and the first {key} in the file is used."
                at = _giver(fields, f"@{key}").at
                self.notes.add(f"Another {key}", cause, "Split the file into fleets.", at)
        return flat

    def _add_server(self, entry: Entry, flat: Flat, name: str, hostname: str, role: str) -> None:
        label = entry.key or name or hostname.partition(".")[0] or str(entry.position)
        if role and role != label and identifier(label, self.cloud) in self._taken:
            label = f"{role}-{label}"
        key = self._claim(f"{entry.collection}-{label}" if label.isdigit() else label, entry.at)
        if entry.key and hostname and name not in ("", entry.key, hostname):
            self.notes.unplaced("name", "The host name is used instead.", entry.at)
        if flat.pop("@zones", UNKNOWN) is not UNKNOWN:
            self.notes.unplaced("the list of zones", "Only a group spreads over zones.", entry.at)
        named = not label.isdigit() and not entry.is_exact
        flat["name"] = hostname or name or (label if named else None)
        group = self._role(role, entry.at) if role not in ("", label) else None
        self._count(group or key, 1, entry.at)
        self.machines.append(DraftNode(key, self._settings(flat, entry, group or key), group))

    def _add_numbered(self, entry: Entry, flat: Flat, index: int) -> None:
        """Add one of the servers that a resource makes with count."""
        if index == 0:
            self._roles.pop(entry.group or "", None)  # Another module may have used the name.
        group = self._role(entry.group or "", entry.at)
        counts_from_zero = re.search(r"(?<![0-9])0+(?![0-9])", flat["name"] or "")
        number = index + self._first_numbers.setdefault(group, 0 if counts_from_zero else 1)
        key = self._claim(f"{group}-{number}", entry.at)
        self._count(group, 1, entry.at)
        self.machines.append(DraftNode(key, self._settings(flat, entry, group), group, number))

    def _role(self, role: str, at: Location) -> str:
        if role not in self._roles:
            self._roles[role] = self._claim(role, at)
        return self._roles[role]

    def _add_group(self, entry: Entry, flat: Flat, name: str, hostname: str, role: str) -> None:
        given = flat.pop("@count")
        whole = re.fullmatch(r"\s*([0-9]{1,18})(\.0+)?\s*", str(given))
        count = int(whole[1]) if whole else 0
        self._check_room(count, entry.at)
        zone = _word(flat.get("zone")).replace("_", "-")
        alone = entry.collection == "node" and entry.outer is None
        label = entry.key or name or role or hostname or ("node" if alone else zone)
        label = label or str(entry.position)
        first = 0 if entry.is_instance_call else 1  # Terraform counts from 0.
        label = f"{entry.collection}-{label}" if label.isdigit() else label
        group = self._claim(label, entry.at, range(first, first + count))
        self._count(group, count, entry.at)
        if not whole:
            cause = "The file gives no whole number for it."
            self.notes.doubt(f"{group} has count 0 for now", cause, "Set its count.", entry.at)
        stem = hostname or (name if name != label else "")
        for key, value in (("role", role), ("name", name)):
            if value not in ("", label, stem):
                self.notes.unplaced(key, "The group has a name already.", entry.at)
        if stem:
            flat["name"] = Template(escaped(stem) + "-{{ number }}")
        zones = flat.pop("@zones", None)
        zones = _known(zones) if isinstance(zones, list) else _known([zones])
        if zones and flat.pop("zone", None):
            self.notes.unplaced("zone", "The list of zones is used instead.", entry.at)
        dealt = networks.per_node_columns(flat, count, entry.at, self.notes)
        if not dealt:
            layout = {"count": count, "first_number": None if first else 0, "zones": zones or None}
            self.groups[group] = settings = self._settings(flat, entry, group)
            settings |= layout
            return
        if len(zones) > count:
            self.notes.unplaced("every zone", "The group has fewer nodes than zones.", entry.at)
        for index in range(count):
            turns = dealt | ({"zone": zones} if zones else {})
            own = {key: values[index % len(values)] for key, values in turns.items()}
            settings = self._settings(flat | own, entry, group)
            self.machines.append(DraftNode(f"{group}-{index + 1}", settings, group, index + 1))

    def _settings(self, flat: Flat, entry: Entry, target: str) -> Flat:
        self._characters += len(repr(flat))
        if self._characters > MAX_CHARACTERS:
            cause = f"Together, the nodes' settings may take {MAX_CHARACTERS // 2**20} MiB."
            raise FleetError(Problem("The file holds too much", cause, "Split it.", entry.at))
        settings = finish(flat, self.cloud, entry.at, self.notes, self.folder)
        if entry.server:
            self.placed[entry.server] = Placed(target, settings)
        return settings

    def _count(self, group: str, more: int, at: Location) -> None:
        self._check_room(more, at)
        self._nodes += more
        self.servers[group] += more

    def _check_room(self, more: int, at: Location) -> None:
        if self._nodes + more > MAX_NODES:
            cause = f"A fleet has at most {MAX_NODES:,}."
            raise FleetError(Problem("Too many nodes", cause, "Check the counts.", at))

    def _claim(self, wanted: str, at: Location, numbers: range = range(0)) -> str:
        """Return a valid name that is free, for a group along with its nodes' names."""
        stem = name = identifier(wanted, self.cloud) or "node"
        while not self._taken.isdisjoint(keys := {name, *(f"{name}-{n}" for n in numbers)}):
            self._suffixes[stem] = self._suffixes.get(stem, 1) + 1
            name = f"{stem}-n{self._suffixes[stem]}"
        if name != stem:
            self.notes.add(f"{stem} is called {name}", "Its name was taken.", "", at)
        self._taken |= keys
        return name


def identifier(text: str, cloud: str) -> str:
    """Return the nearest name that marks, and on Google Cloud instance names, can hold."""
    words = re.findall(r"[a-z0-9]+", text.lower()) if cloud == "gcp" else []
    return "-".join(words or re.findall(r"[A-Za-z0-9_.-]+", text))[:50]


def _over(outer: Flat, own: Flat) -> Flat:
    hidden = {b for pair in _RIVALS for a, b in (pair, pair[::-1]) if a in own}
    flat = {key: value for key, value in outer.items() if key not in hidden}
    for key, value in own.items():
        merges = isinstance(value, dict) and isinstance(flat.get(key), dict)
        flat[key] = flat[key] | value if merges else value
    return flat


def _giver(fields: Sequence[Field], target: str) -> Field:
    return next(each for each in reversed(fields) if node_target(each.name, each.item) == target)


def _word(value: Any) -> str:
    return str(value) if isinstance(value, str | int) else ""


def _known(values: list[Any]) -> list[Any]:
    return [value for value in values if value not in (None, UNKNOWN)]
