"""Pairs discovered servers and their parts with the resources of the file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fleetform.clouds.discovery import (
    Candidate,
    DiscoveredServer,
)
from fleetform.model.address import Address
from fleetform.model.resource import Resource
from fleetform.spec.fleet import Fleet


def match_servers(
    fleet: Fleet, servers: list[DiscoveredServer], drafted: Mapping[str, str]
) -> dict[str, DiscoveredServer]:
    """Return servers by node: by their marks, then their names, then their drafted keys."""
    names = {node.name: key for key, node in fleet.nodes().items()}
    matched: dict[str, DiscoveredServer] = {}
    taken: set[str] = set()
    by_mark = [server.own.mark.address.node if server.own.mark else "" for server in servers]
    by_name = [names.get(server.settings.get("name", ""), "") for server in servers]
    for keys in (by_mark, by_name, [drafted[server.own.id] for server in servers]):
        for key, server in zip(keys, servers, strict=True):
            if key in fleet.members and key not in matched and server.own.id not in taken:
                matched[key] = server
                taken.add(server.own.id)
    return matched


def match_parts(
    desired: Iterable[Resource], parts: Iterable[tuple[str, Candidate]]
) -> Iterator[tuple[Address, Candidate]]:
    """Pair resources with the parts of their node, the best fits first."""
    offered: dict[tuple[str, str], list[Candidate]] = defaultdict(list)
    for node, part in parts:
        offered[node, part.kind].append(part)
    pairs = [
        (resource, part)
        for resource in desired
        for part in offered[resource.address.node, resource.address.kind]
        if _agreement(resource, part.needs) == len(part.needs)
    ]
    pairs.sort(key=lambda pair: _fit(*pair), reverse=True)
    done: set[object] = set()
    for resource, part in pairs:
        if done.isdisjoint((resource.address, part.id)):
            done |= {resource.address, part.id}
            yield resource.address, part


def _fit(resource: Resource, part: Candidate) -> tuple[bool, int, bool]:
    marked = part.mark is not None and part.mark.address == resource.address
    return marked, _agreement(resource, part.hints), part.key == resource.address.key


def _agreement(resource: Resource, values: Mapping[str, Any]) -> int:
    wanted = ((getattr(resource, name), value) for name, value in values.items())
    return sum(new.matches(old) if hasattr(new, "matches") else new == old for new, old in wanted)
