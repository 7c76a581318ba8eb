"""Gathers what is given by role: worker_count with worker_flavor, or a map from role to value."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fleetform.spec.tree import Item
from fleetform.terraform.convert.items import Field, fields_of, made, map_of
from fleetform.terraform.convert.spellings import (
    counts_other_things,
    is_role,
    names_machines,
    node_target,
    normal,
    singular,
)

_MACHINE = r"(?:_(?:node|instance|server|vm|machine|host)s?)?"
_COUNTER = re.compile(
    rf"(?:number_of|num_of|num|nb|count)_(\w+?){_MACHINE}"
    rf"|(\w+?){_MACHINE}_(?:count|num|number|replicas|amount)"
    r"|(\w+?)_(?:nodes|instances|servers|vms)"
)
_NAMES = re.compile(rf"(\w+?){_MACHINE}_(?:names|hostnames|nodes|hosts|instances|servers|vms)")
_FLAVOR = re.compile(rf"(\w+?){_MACHINE}_(?:flavou?r(?:_name|_id)?|(?:instance|machine)_type)")
_ANY_MACHINE = re.compile(r"(instance|vm|server|machine|node|host)s?")
_MACHINE_WORD = re.compile(
    r"_(node|instance|server|vm)s?(_count)?$|_(nodes|instances|servers|vms|masters|workers)_"
)
_BY_ROLE = ("flavor", "image", "volumes", "boot_volume", "boot_volume.size", "@data.size", "zone")
LISTED = "listed"
"""The `style` of a role's list of names."""
ASSUMED = "assumed"
"""The `style` of a role that has a flavor but no count, and is taken for one server."""


def fold(values: Sequence[Field]) -> list[Field]:
    """Read worker_count and worker_flavor as a map, worker."""
    values = [each for given in values for each in _counters_in(given)]
    roles = _roles(values)
    givers: dict[str, list[Field]] = {name: [] for name in roles}
    counters = {role.at for role in roles.values() if role.item.map}
    for each in (each for each in values if each.at not in counters):
        for name, key in _splits(each.name):
            if name in roles and key not in (item := roles[name].item).map:
                item.map[key], item.keys[key] = each.item, Item(key, each.at)
                givers[name].append(each)
                break
    kept = {name: role for name, role in roles.items() if _is_of_servers(role)}
    if len(kept) == 1 and _ANY_MACHINE.fullmatch(next(iter(kept))):
        return list(values)  # With node_count alone, the whole map is the group.
    starts = {role.at: role for role in kept.values()}
    used = {each.at for name in kept for each in givers[name]} - starts.keys()
    return [starts.get(each.at, each) for each in values if each.at not in used]


def _roles(values: Sequence[Field]) -> dict[str, Field]:
    """Start a map for each role that has a count or names, and then for each with a flavor."""
    roles: dict[str, Field] = {}
    for each in values:
        if found := _role_of(each):
            role, key = singular(found[0]), found[1]
            value = replace(each.item, style=LISTED) if key == "names" else each.item
            item = Item({key: value}, each.at, {key: Item(each.name, each.at)})
            roles.setdefault(role, Field(role, item, each.at))
    for each in values if roles else ():
        flavor = _FLAVOR.fullmatch(normal(each.name)[:99])
        role = singular(flavor[1]) if flavor and each.item.text else ""
        if is_role(role) and not _ANY_MACHINE.fullmatch(role):
            roles.setdefault(role, Field(role, Item({}, each.at, style=ASSUMED), each.at))
    return roles


def _counters_in(given: Field) -> list[Field]:
    """Spell out `counts = {web = 2}` as `web = {node_count = 2}`."""
    inner, item = fields_of(given.item), given.item
    is_counter = node_target(singular(given.name), item) == "@count" or names_machines(given.name)
    has_numbers = all((each.item.text or "").isdecimal() for each in inner)
    has_settings = any(node_target(each.name, each.item) or _is_bound(each.name) for each in inner)
    if not (is_counter and inner and has_numbers) or has_settings:
        return [given]
    return [f._replace(item=map_of([f._replace(name="node_count")], f.at)) for f in inner]


def _is_bound(key: str) -> bool:
    return bool(re.search(r"(^|_)(min|max|minimum|maximum|desired|initial)(_|$)", normal(key)))


def _role_of(each: Field) -> tuple[str, str] | None:
    """Return the role that a key counts or lists, and the key's name within the role."""
    word, item = normal(each.name)[:99], each.item
    if counts_other_things(word) or _is_bound(word) or node_target(each.name, item) == "local_ssds":
        return None
    if isinstance(item.value, list):
        names = _NAMES.fullmatch(word)
        is_list = names and is_role(names[1]) and all(entry.text for entry in item.value)
        return (names[1], "names") if names and is_list else None
    is_number = (item.text or "").isdecimal()
    if item.text is None or not (is_number or item.origin):
        return None
    if counter := _COUNTER.fullmatch(word):
        role = counter[1] or counter[2] or (is_number and counter[3])
        return (role, "node_count") if role else None
    return (word, "node_count") if is_number and word.endswith("s") and is_role(word) else None


def _splits(key: str) -> Iterator[tuple[str, str]]:
    """Yield the ways to read a key as a role and a setting, in either order."""
    words = normal(key).split("_", 5)
    cuts = [("_".join(words[:n]), "_".join(words[n:])) for n in range(len(words) - 1, 0, -1)]
    for role, setting in (*cuts, *((last, first) for first, last in reversed(cuts))):
        yield singular(role), setting
        yield singular(re.sub(rf"{_MACHINE}$", "", role, count=1)), setting


def _is_of_servers(role: Field) -> bool:
    targets = {node_target(each.name, each.item) for each in fields_of(role.item)}
    counter = role.item.keys.get("node_count")
    says_so = counter and _MACHINE_WORD.search(normal(counter.text or ""))
    return bool(says_so or targets & {"flavor", "image"}) or is_role(role.name)


def is_by_role(given: Field, roles: set[str]) -> bool:
    """Whether a setting is a map from roles to values, as in `volumes = {db = {...}}`."""
    inner = given.item.map
    if not inner or not (target := _target(given)):
        return False
    if target == "volumes" and any(map(_holds_volumes, inner.values())):
        return True
    return bool(roles & set(map(singular, inner)))


def share_of(given: Field, roles: Sequence[str]) -> tuple[list[Field], list[str]]:
    """Return what a map by role holds for a server with these roles, and the keys that it took."""
    keys = [key for key in given.item.map if singular(key) in roles]
    name = given.name if node_target(given.name, given.item) else singular(given.name)
    shares = [Field(name, given.item.map[key], given.item.keys[key].at) for key in keys]
    if _target(given) == "volumes" and shares:
        volumes = {
            key: volume for role, each in zip(keys, shares, strict=True)
            for key, volume in _volumes(role, each.item).items()
        }  # fmt: skip
        return [Field("volumes", made(volumes, shares[0].at), shares[0].at)], keys
    return shares, keys


def _target(given: Field) -> str:
    targets = (node_target(name, given.item) for name in (given.name, singular(given.name)))
    return next((target for target in targets if target in _BY_ROLE), "")


def _holds_volumes(item: Item) -> bool:
    if isinstance(item.value, list):
        return True
    return bool(item.map) and all(isinstance(each.value, dict) for each in item.map.values())


def _volumes(role: str, item: Item) -> dict[str, Item]:
    if isinstance(item.value, list):
        return {
            each.get("name").text or f"{role}-{n}": each for n, each in enumerate(item.value, 1)
        }
    return item.map if _holds_volumes(item) or item.value == {} else {"data": item}
