"""Which nodes the fleet has, and in which zones."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from fleetform.model.address import natural
from fleetform.model.problems import Location, suggest
from fleetform.spec.limits import MAX_NODES
from fleetform.spec.report import Report
from fleetform.spec.settings.base import ValidationError, identifier
from fleetform.spec.settings.common import NodeSettings
from fleetform.spec.settings.layout import Group, Rollout
from fleetform.spec.shape import Shape, with_listed_rules
from fleetform.spec.tree import Item, layered


@dataclass(frozen=True, slots=True)
class Member:
    """A node before its zone is chosen."""

    key: str
    group: str | None
    number: int | None
    shape: Shape
    at: Location


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Order names that are not checked yet, and so may hold more digits than `int` takes."""
    return natural(name[:255]), name


def place(members: Mapping[str, Member], placed: Mapping[str, str]) -> dict[str, str | None]:
    """Keep each node where it is if it may stay, and send the others to the emptiest zone."""
    zones: dict[str, str | None] = {}
    filled: Counter[tuple[str | None, str | None]] = Counter()
    for key, member in members.items():
        stays = placed.get(key) in member.shape.zones
        zones[key] = placed[key] if stays else member.shape.fixed_zone
        filled[member.group, zones[key]] += 1
    for key, member in members.items():
        if member.shape.zones and zones[key] is None:
            zones[key] = min(member.shape.zones, key=lambda zone: filled[member.group, zone])
            filled[member.group, zones[key]] += 1
    return zones


class Roster:
    """Reads `defaults`, `groups` and `nodes`."""

    def __init__(self, root: Item, model: type[NodeSettings], report: Report) -> None:
        self.groups: dict[str, Group] = {}
        self.members: dict[str, Member] = {}
        self.shapes: dict[str, Shape] = {}
        self.idle_sources: set[str] = set()
        self._model, self._report = model, report
        self._defaults = defaults = root.get("defaults")
        report.entries(defaults, "defaults")
        self.default_rollout = self._shape(defaults.at, defaults).rollout
        groups, nodes = root.get("groups"), root.get("nodes")
        for name, item in report.entries(groups, "groups").items():
            self._add_group(name, item, groups.keys[name].at)
        for name, item in report.entries(nodes, "nodes").items():
            self._add_node(name, item, nodes.keys[name].at)
            if name in groups.map:
                cause = "In targets and allow rules, the name could mean either."
                at = nodes.keys[name].at
                report.add(f"{name} is both a group and a node", cause, "Rename one.", at)
        if not self.members:
            self._check_unused(self._shape(defaults.at, defaults))
        self.members = {key: self.members[key] for key in sorted(self.members, key=natural_order)}

    def _shape(self, at: Location, *layers: Item) -> Shape:
        merged = layered(at, *layers)
        given = merged.get("rollout")
        self._report.entries(given, "rollout")
        rollout = self._report.validate(Rollout, given) if given.map else None
        return Shape(self._model, merged.without("rollout"), rollout or Rollout())

    def _check_unused(self, shape: Shape) -> None:
        for zone in shape.zones or [shape.fixed_zone]:
            shape.prepare(zone, self._report, partial=True)

    def _add_node(self, name: str, item: Item, at: Location) -> None:
        self._report.entries(item, f"node {name}")
        if item.value is None or isinstance(item.value, dict):
            self._add(Member(name, None, None, self._shape(at, self._defaults, item), at))

    def _add_group(self, name: str, item: Item, at: Location) -> None:
        self._check_name(name, at)
        if not self._report.entries(item, f"group {name}") and item.value:
            return
        own = Group.model_fields.keys() - {"rollout"}
        base = self._shape(at, self._defaults, item.without("nodes", *own))
        base.zones = {z.text.strip(): z for z in item.get("zones").items if z.text}
        if base.zones and item.get("zone").value is not None:
            cause, fix = "zones spreads the group, and zone keeps it in one.", "Remove one."
            self._report.add("Both zone and zones", cause, fix, item.locate("zone"))
        group = self._report.validate(Group, layered(at, item.only(own)))
        if group is None or not self._has_room(group.count, item.locate("count")):
            self._check_unused(base)
            return
        retired = self._retired(name, item.get("retired"))
        group = group.model_copy(update={"retired": retired, "rollout": base.rollout})
        self.groups[name], self.shapes[name] = group, base
        members = group.members(name)
        shapes = self._overrides(name, group, item.get("nodes"), base)
        if any(key not in shapes for key in members):
            for zone in base.zones:  # Any of them may come into use without the file changing.
                base.prepare(zone, self._report)
        elif not members:
            self._check_unused(base)
            for rule in with_listed_rules(base.layers, self._report).get("allow").items:
                self.idle_sources.update(each.text for each in rule.get("from").items if each.text)
        for index, (key, number) in enumerate(members.items()):
            where = item.locate("names", index) if group.names else at
            self._add(Member(key, name, number, shapes.pop(key, base), where))
        for shape in shapes.values():
            self._check_unused(shape)

    def _retired(self, group: str, given: Item) -> tuple[str, ...]:
        keys = []
        for entry in given.items:
            if key := numbered(group, entry.text or ""):
                keys.append(key)
            else:
                cause = f"{entry.text} is not a node of {group}."
                self._report.add("Invalid retired", cause, "List numbers, such as [2].", entry.at)
        return tuple(keys)

    def _overrides(self, name: str, group: Group, given: Item, base: Shape) -> dict[str, Shape]:
        layers: dict[str, list[Item]] = {}
        for typed, item in self._report.entries(given, "nodes").items():
            at = given.keys[typed].at
            if item.value is None:
                continue
            if group.names is None:
                key, fix = numbered(name, typed), f"Write its number, or {name}-NUMBER."
                if key and int(key.rpartition("-")[2]) < group.first_number:
                    key, fix = None, f"Its numbers start at {group.first_number}."
            else:
                key = typed if typed in group.names else None
                fix = "" if key else suggest(typed, group.names)
            if key is None:
                cause = "These overrides would never apply."
                self._report.add(f"Group {name} has no node {typed}", cause, fix, at)
                continue
            if any(earlier.at.file == at.file for earlier in layers.get(key, ())):
                cause = "Its number and its name are the same node."
                self._report.add(f"{key} is overridden twice", cause, "Join the two.", at)
            self._report.entries(item, f"node {typed}")
            layers.setdefault(key, []).append(item)
        shapes = {}
        for key, items in layers.items():
            pinned = any(item.get("zone").value is not None for item in items)
            merged = layered(base.layers.at, base.layers, *items)
            own = frozenset(setting for item in items for setting in item.map)
            shapes[key] = Shape(
                self._model, merged, base.rollout, {} if pinned else base.zones, own
            )
        return shapes

    def _add(self, member: Member) -> None:
        self._check_name(member.key, member.at)
        if other := self.members.get(member.key):
            cause = f"It is also made at {other.at}."
            self._report.add(f"Repeated node {member.key}", cause, "Rename one.", member.at, "key")
        elif self._has_room(1, member.at):
            self.members[member.key] = member

    def _has_room(self, more: int, at: Location) -> bool:
        if len(self.members) + more > MAX_NODES:
            cause = f"A fleet has at most {MAX_NODES:,}."
            self._report.add("Too many nodes", cause, "Split it into several fleets.", at)
        return len(self.members) + more <= MAX_NODES

    def _check_name(self, name: str, at: Location) -> None:
        try:
            identifier(name)
        except ValidationError as error:
            problem = error.problems[0]
            self._report.add(problem.summary, problem.cause, problem.fix, at, once="name")


def numbered(group: str, typed: str) -> str | None:
    """Return the key of a numbered node, given as "2" or "app-2"."""
    number = typed.strip().removeprefix(f"{group}-")
    return f"{group}-{int(number)}" if re.fullmatch(r"[0-9]{1,12}", number) else None
