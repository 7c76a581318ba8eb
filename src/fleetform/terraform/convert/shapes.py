"""Finds the servers and groups in a file's data, however they are nested."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fleetform.model.problems import Location
from fleetform.spec.tree import Item
from fleetform.terraform.convert.document import Field, fields_of
from fleetform.terraform.convert.spellings import names_machines, node_target, normal

# Their entries may look like servers, with a count or a type of their own.
_OPAQUE = ("metadata", "@tags", "@labels", "nics", "volumes", "boot_volume", "@nic.network")
_BESIDE_AN_IMAGE = {"@count", "@hostname", "@nic.network", "@nic.subnet", "@nic.ip", "nics", "zone"}
_OF_MACHINES = re.compile("node|instance|server|vm")
_COUNTED = re.compile(r"(?:number_of|num)_(\w+?)s?|(\w+?)s?_count")


@dataclass(frozen=True, eq=False)
class Scope:
    """The keys that stand beside servers and groups, and so apply to them."""

    fields: list[Field]
    outer: "Scope | None"


@dataclass(frozen=True)
class Entry:
    """One server, or one group."""

    key: str | None
    """None in a list."""
    collection: str
    position: int
    fields: Sequence[Field]
    at: Location
    outer: Scope | None = None
    is_instance_call: bool = False


def find(values: Sequence[Field], at: Location) -> list[Entry]:
    values = _fold_flat_groups(values)
    found = list(_within(values, None))
    return found or ([Entry(None, "node", 1, values, at)] if _is_machine(values) else [])


def _within(fields: Sequence[Field], outer: Scope | None, name: str = "") -> Iterator[Entry]:
    """Yield the entries below a map. Its other keys become their scope."""
    beside: list[Field] = []
    scope = Scope(beside, outer)
    # Among servers, a map that has only an address, or nothing at all, is one too.
    all_maps = bool(name) and all(isinstance(each.item.value, dict) for each in fields)
    among = all_maps and any(_is_machine(fields_of(each.item)) for each in fields)
    for position, each in enumerate(fields, 1):
        own, found = fields_of(each.item), []
        listed = (all_maps and names_machines(name)) or (among and _targets(own).keys() - {""})
        is_setting = node_target(each.name, each.item) in _OPAQUE
        if not is_setting or (listed and _is_machine(own)):
            found = list(_below(each, scope))
            expected = names_machines(each.name.rstrip("s") + "s")
            if not found and (listed or _is_machine(own, expected)):
                found = [Entry(each.name, name, position, own, each.at, scope)]
        yield from found
        beside += [] if found else [each]


def _below(holder: Field, scope: Scope) -> Iterator[Entry]:
    if not isinstance(entries := holder.item.value, list):
        yield from _within(fields_of(holder.item), scope, holder.name)
        return
    named = names_machines(holder.name)
    if named and all(entry.text and entry.style and not entry.origin for entry in entries):
        for position, entry in enumerate(entries, 1):
            yield Entry(entry.text, holder.name, position, (), entry.at, scope)
    elif any(_is_machine(fields_of(entry)) or (named and entry.map) for entry in entries):
        for position, entry in enumerate(entries, 1):
            if isinstance(entry.value, dict):
                own = fields_of(entry)
                nested = list(_within(own, scope))
                yield from nested or [Entry(None, holder.name, position, own, entry.at, scope)]
            else:  # It has no place, and will be reported.
                scope.fields.append(Field(f"{holder.name}[{position - 1}]", entry, entry.at))


def _targets(fields: Sequence[Field]) -> dict[str, str]:
    return {node_target(f.name, f.item): f.name for f in fields if not f.item.map}


def _is_machine(fields: Sequence[Field], expected: bool = False) -> bool:
    found = _targets([each for each in fields if each.item.text is not None])
    if "flavor" in found or ("image" in found and _BESIDE_AN_IMAGE & _targets(fields).keys()):
        return True
    # Many things have a count, and few a node_count.
    return "@count" in found and (expected or bool(_OF_MACHINES.search(normal(found["@count"]))))


def _fold_flat_groups(values: Sequence[Field]) -> list[Field]:
    """Read worker_count and worker_flavor as a group, worker."""
    groups: dict[str, Field] = {}
    for each in values:
        match = _COUNTED.fullmatch(normal(each.name)[:99])
        if match and node_target(each.name, each.item) != "local_ssds":
            item = Item({"count": each.item}, each.at, {"count": Item("count", each.at)})
            groups.setdefault(match[1] or match[2], Field(match[1] or match[2], item, each.at))
    for each in values:
        words = normal(each.name).split("_", 4)
        splits = [("_".join(words[:n]), "_".join(words[n:])) for n in range(len(words) - 1, 0, -1)]
        for name, key in (*splits, *((last, first) for first, last in splits)):
            group = groups.get(name) or groups.get(name.removesuffix("s"))
            if group and key not in group.item.map and each.at != group.at:
                group.item.map[key], group.item.keys[key] = each.item, Item(key, each.at)
                break
    kept = {
        group.at: group
        for name, group in groups.items()
        if _is_machine(fields_of(group.item), names_machines(f"{name}s"))
    }
    if all(node_target(each.name, each.item) == "@count" for each in values if each.at in kept):
        return list(values)  # With node_count alone, the whole file is the group.
    used = {key.at for group in kept.values() for key in group.item.keys.values()}
    return [kept.get(each.at, each) for each in values if each.at in kept or each.at not in used]
