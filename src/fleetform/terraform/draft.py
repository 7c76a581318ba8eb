"""The fleet file for a state's servers: groups from `count` and `for_each`, and no secrets."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from fleetform.clouds.terraform import DiscoveredServer, StateEntry, TerraformState, unique, word
from fleetform.model.address import natural
from fleetform.model.problems import some_of
from fleetform.spec.node import Node
from fleetform.spec.secrets import redactor
from fleetform.spec.writer import DraftNode
from fleetform.terraform.state import address_of

_NUMBERED = re.compile(r"(.*?[^ _./-])[ _./-]+(0|[1-9][0-9]{0,8})")
_SECRET_KEY = re.compile(
    r"pass(word|wd|phrase)|(^|[_.-])(pass|pwd)$|secret|token|credential|(private|api|access).?key|script",
    re.IGNORECASE,
)


def machines(servers: Sequence[DiscoveredServer], state: TerraformState) -> dict[str, DraftNode]:
    """Return a machine for each server, by the server's id. Its comments name what is withheld."""
    blocks: dict[str, list[DiscoveredServer]] = defaultdict(list)
    for server in servers:
        blocks[address_of(server.entry, indexed=False)].append(server)
    redact = redactor(state.secrets)
    names: set[str] = set()  # Of groups and nodes alike.
    drafted = {}
    for members in blocks.values():
        groups: dict[str, str] = {}
        for server, (group, label) in zip(members, _places(members), strict=True):
            if group and group not in groups:
                groups[group] = unique(group, names)
                names.add(groups[group])
            own = groups.get(group or "")
            key = unique(f"{own}-{label}" if isinstance(label, int) else label, names)
            names.add(key)
            withheld = list(server.withheld)
            settings = _without_secrets(server.settings, redact, withheld)
            number = label if isinstance(label, int) else None
            drafted[server.own.id] = DraftNode(key, settings, own, number, withheld)
    return drafted


def omissions(
    servers: Iterable[DiscoveredServer],
    drafted: Mapping[str, DraftNode],
    nodes: Mapping[str, Node] = {},
) -> Iterator[str]:
    """Say what a rebuilt node would lack. Given the file's nodes, only what they do not have."""
    secret: dict[str, list[str]] = defaultdict(list)
    unspoken: dict[str, list[str]] = defaultdict(list)
    for server in sorted(servers, key=lambda each: natural(drafted[each.own.id].key)):
        machine = drafted[server.own.id]
        node = nodes.get(machine.key)
        for name in machine.comments:
            if not (node and node.has(name)):
                secret[name].append(machine.key)
        for name in server.unspoken:
            unspoken[name].append(machine.key)
    for name, keys in secret.items():
        yield f"Any {name} of {some_of(keys, 3)} may be secret, and was not copied."
    if secret:
        yield (
            "A rebuilt node will lack it. To keep it, add it to the file as {file: PATH}\n"
            "or {env: NAME}. Then run adopt again before you apply, so that it does not\n"
            "count as a change."
        )
    for name, keys in unspoken.items():
        yield f"A fleet file has no {name}: {some_of(keys, 3)} will lose it if rebuilt."


def _places(members: Sequence[DiscoveredServer]) -> Iterator[tuple[str | None, str | int]]:
    """Yield each server's group, and its number or else its name."""
    stem = word(_stem(members[0].entry))
    indexes = [_indexes(server.entry) for server in members]
    texts = ["-".join(map(str, each)) for each in indexes]
    numbered = [_NUMBERED.fullmatch(text) for text in texts]
    for each, text, match in zip(indexes, texts, numbered, strict=True):
        if not each:
            yield None, stem
        elif all(re.fullmatch(r"0|[1-9][0-9]{0,8}", other) for other in texts):
            yield stem, int(text)
        elif match and all(numbered):
            yield word(match[1] if not match[1].isdigit() else f"{stem}-{match[1]}"), int(match[2])
        else:
            yield stem, word(text)


def _indexes(entry: StateEntry) -> list[str | int]:
    return [key for _, key in (*entry.modules, ("", entry.index)) if key is not None]


def _stem(entry: StateEntry) -> str:
    """A module's call says what its servers are for, unless the resource's own name does."""
    generic = re.fullmatch(
        r"this|main|default|((compute|ec2)_)?(instance|server|vm|node)s?", entry.name
    )
    return (
        entry.modules[-1][0] if entry.modules and (generic or entry.index is None) else entry.name
    )


def _without_secrets(
    settings: dict[str, Any], redact: Callable[[str], str], withheld: list[str]
) -> dict[str, Any]:
    """Drop free-form entries that look secret. The cloud keeps them, as another's entries."""

    def cleaned(value: Any, name: str) -> Any:
        if isinstance(value, dict) and name in ("metadata", "labels"):
            bad = [k for k, text in value.items() if _SECRET_KEY.search(k) or redact(text) != text]
            withheld.extend(f"{name}.{key}" for key in bad)
            return {key: text for key, text in value.items() if key not in bad} or None
        if isinstance(value, dict):
            return {key: cleaned(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [kept for item in value if (kept := cleaned(item, name)) is not None] or None
        if isinstance(value, str) and name in ("description", "tags") and redact(value) != value:
            withheld.append(name)
            return None
        return value

    result: dict[str, Any] = cleaned(settings, "")
    return result
