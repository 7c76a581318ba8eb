"""Finds the servers and groups in a file's data, however they are nested."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fleetform.model.problems import Location
from fleetform.spec.tree import Item
from fleetform.terraform.convert import roles
from fleetform.terraform.convert.items import Field, fields_of, made
from fleetform.terraform.convert.resources.server import Server
from fleetform.terraform.convert.spellings import (
    is_role,
    names_machines,
    node_target,
    normal,
    singular,
)

# Their entries may look like servers, with a count or a type of their own.
_OPAQUE = ("metadata", "@tags", "@labels", "nics", "volumes", "boot_volume", "@nic.network")
_BESIDE_AN_IMAGE = {"@count", "@hostname", "@nic.network", "@nic.subnet", "@nic.ip", "nics", "zone"}
_OF_MACHINES = re.compile("node|instance|server|vm")
_OWN_NAMES = re.compile(r"names|members|(node|instance|server|vm|host|machine)(s|_?names)")
_ADDRESS = re.compile(r"[0-9]{1,3}(\.[0-9]{1,3}){3}")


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
    group: str | None = None
    """The group that a single server belongs to."""
    index: int | None = None
    """Its count.index there."""
    is_exact: bool = False
    """Whether a resource or the instance module makes it, so that no guess went into it."""
    is_counted: bool = True
    """False if the files do not say how often its block repeats."""
    is_assumed: bool = False
    """Whether a role that has no count was taken for one server."""
    server: Server | None = None
    """What was read of its resource, whose fields are in the fleet file's own spelling."""


def find(values: Sequence[Field], at: Location, outer: Scope | None = None) -> list[Entry]:
    values = roles.fold(values)
    found = _deal_out(list(_within(values, outer)))
    return found or ([Entry(None, "node", 1, values, at)] if _is_machine(values) else [])


def _within(
    fields: Sequence[Field], outer: Scope | None, name: str = "", group: str | None = None
) -> Iterator[Entry]:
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
        if _lists_own_names(each, fields) and group:
            found = _named(each, scope, group) or [_empty_group(group, each.at, scope)]
        elif not is_setting or (listed and _is_machine(own)):
            found = list(_below(each, scope, all_maps and names_machines(name)))
            expected = names_machines(each.name.rstrip("s") + "s") or is_role(each.name)
            if not found and (listed or _is_machine(own, expected)):
                is_assumed = each.item.style == roles.ASSUMED
                found = [
                    Entry(each.name, name, position, own, each.at, scope, is_assumed=is_assumed)
                ]
        yield from found
        beside += [] if found else [each]


def _below(holder: Field, scope: Scope, is_server: bool) -> Iterator[Entry]:
    """Yield the entries within a value. Within a listed server, a counter is no role."""
    named = names_machines(holder.name)
    if not isinstance(entries := holder.item.value, list):
        own = fields_of(holder.item)
        if named and own and all(_ADDRESS.fullmatch(each.item.text or "") for each in own):
            for position, each in enumerate(own, 1):
                address = [each._replace(name="ip")]
                yield Entry(each.name, holder.name, position, address, each.at, scope)
        else:
            yield from _within(
                own if is_server else roles.fold(own), scope, holder.name, holder.name
            )
    elif named and all(map(_is_name, entries)):
        yield from _named(holder, scope, None)
    elif any(_is_listed_machine(entry, holder.name) for entry in entries):
        for position, entry in enumerate(entries, 1):
            if isinstance(entry.value, dict):
                own = fields_of(entry)
                label = entry.get("name").text if not entry.get("name").origin else None
                rest = [each for each in own if not (label and each.name == "name")]
                nested = list(_within(rest, scope, group=label or f"{holder.name}-{position}"))
                yield from nested or [Entry(None, holder.name, position, own, entry.at, scope)]
            else:  # It has no place, and will be reported.
                scope.fields.append(Field(f"{holder.name}.{position - 1}", entry, entry.at))


def _is_name(item: Item) -> bool:
    return bool(item.text and item.style and not item.origin)


def _is_listed_machine(entry: Item, holder: str) -> bool:
    expected = is_role(holder) or bool(re.search("pools$|groups$", holder))
    return _is_machine(fields_of(entry), expected) or bool(names_machines(holder) and entry.map)


def _lists_own_names(each: Field, siblings: Sequence[Field]) -> bool:
    """Whether a key lists the names of the group that it stands in."""
    word, entries = normal(each.name), each.item.value
    if not (isinstance(entries, list) and _OWN_NAMES.fullmatch(word)):
        return False
    is_sure = (bool(entries) and names_machines(word)) or _is_machine(siblings)
    return all(map(_is_name, entries)) and (is_sure or each.item.style == roles.LISTED)


def _named(holder: Field, scope: Scope, group: str | None) -> list[Entry]:
    found = []
    for position, entry in enumerate(holder.item.items, 1):
        is_address = _ADDRESS.fullmatch(entry.text or "")
        key, own = (None, [Field("ip", entry, entry.at)]) if is_address else (entry.text, [])
        found.append(Entry(key, group or holder.name, position, own, entry.at, scope, group=group))
    return found


def _empty_group(name: str, at: Location, scope: Scope) -> Entry:
    return Entry(name, "", 1, [Field("count", made(0, at), at)], at, scope)


def _deal_out(entries: list[Entry]) -> list[Entry]:
    """Hand each entry its share of the maps by role, such as `volumes = {db = ...}`."""
    labels = [_labels(entry) for entry in entries]
    below: dict[Scope, list[int]] = {}
    for position, entry in enumerate(entries):
        scope = entry.outer
        while scope:
            below.setdefault(scope, []).append(position)
            scope = scope.outer
    for scope, positions in below.items():
        known = {label for position in positions for label in labels[position]}
        for given in [each for each in scope.fields if roles.is_by_role(each, known)]:
            left = {each.name: each for each in fields_of(given.item)}
            for position in positions:
                share, taken = roles.share_of(given, labels[position])
                entry = entries[position]
                entries[position] = replace(entry, fields=[*share, *entry.fields])
                left = {key: each for key, each in left.items() if key not in taken}
            scope.fields.remove(given)
            scope.fields.extend(f._replace(name=f"{given.name}.{f.name}") for f in left.values())
    return entries


def _labels(entry: Entry) -> list[str]:
    """Return the words by which a map by role may mean an entry."""
    words = [entry.key, entry.group, entry.collection]
    for each in entry.fields:
        if node_target(each.name, each.item) in ("@name", "@group", "@tags"):
            words += [item.text for item in each.item.items if not item.origin]
    return [singular(word) for word in words if word]


def _targets(fields: Sequence[Field]) -> dict[str, str]:
    return {node_target(f.name, f.item): f.name for f in fields if not f.item.map}


def _is_machine(fields: Sequence[Field], expected: bool = False) -> bool:
    found = _targets([each for each in fields if each.item.text is not None])
    if "flavor" in found or ("image" in found and _BESIDE_AN_IMAGE & _targets(fields).keys()):
        return True
    # Many things have a count, and few a node_count.
    return "@count" in found and (expected or bool(_OF_MACHINES.search(normal(found["@count"]))))
