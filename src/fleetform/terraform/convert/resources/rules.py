"""Firewall rules in the terms of `allow`. What it cannot say exactly is left out, and named."""

import ipaddress
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fleetform.spec.tree import Item
from fleetform.terraform.convert.links import Resource, literal
from fleetform.terraform.convert.resources.graph import Graph
from fleetform.terraform.convert.resources.server import Rule, Server

EVERYONE = "0.0.0.0/0"
_PROTOCOLS = {"": "all", "-1": "all", "0": "all", "any": "all", "1": "icmp", "6": "tcp"}
_PROTOCOLS |= {"17": "udp", "58": "icmp", "icmpv6": "icmp", "ipv6-icmp": "icmp", "ipip": "4"}
_PROTOCOLS |= {"gre": "47", "esp": "50", "ah": "51", "ospf": "89", "vrrp": "112", "sctp": "132"}


class Traffic(NamedTuple):
    protocol: str
    port: int | str | None


ALL = Traffic("all", None)


def traffic(protocol: str, low: str, high: str) -> Traffic | None:
    """Return None for what `allow` could only widen, such as one type of ICMP."""
    protocol = _PROTOCOLS.get(protocol.lower(), protocol.lower())
    if protocol == "all":
        return ALL
    if protocol not in ("tcp", "udp"):
        is_whole = low in ("", "-1") and high in ("", "-1")
        return Traffic(protocol, None) if is_whole and _is_protocol(protocol) else None
    low, high = ("1", "65535") if low == high == "" else (low, high)
    if not all(end.isdecimal() and len(end) < 6 for end in (low, high)):
        return None
    first, last = max(int(low), 1), int(high)
    if not first <= last <= 65535:
        return None
    return Traffic(protocol, first if first == last else f"{first}-{last}")


def _is_protocol(word: str) -> bool:
    return word == "icmp" or word.isdecimal()


def cidr(item: Item) -> str:
    try:
        return str(ipaddress.ip_network(literal(item), strict=False))
    except ValueError:
        return ""


def exact(
    owner: Resource,
    given: Traffic | None,
    sources: Sequence[Sequence[str | Server]],
    graph: Graph,
) -> Iterator[Rule]:
    """Yield the rule. An empty entry of `sources` is one that could not be worked out."""
    known = tuple(dict.fromkeys(source for each in sources for source in each))
    fix = "Add it to allow if the nodes need it."
    if not given:
        cause = (
            "Its protocol or ports are unknown, or are a part of a protocol, as an ICMP type is."
        )
        graph.notes.add(f"A rule of {owner.title} is left out", cause, fix, owner.at)
        return
    if not (sources and all(sources)):
        what = f"{given.protocol} {given.port or ''}".strip()
        cause = f"convert cannot tell whom it lets in on {what}, or that is no node of the fleet."
        graph.notes.add(f"A source of {owner.title} is left out", cause, fix, owner.at)
    if known:
        yield Rule(*given, known, owner)
