"""Renders user data with stand-in peers, to find its problems before anything is made."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from fleetform.model.problems import Problem
from fleetform.spec.cloud_init.check import mistakes
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node
from fleetform.spec.report import Report
from fleetform.spec.settings.base import ValidationError

_FULLY_CHECKED = 100


def check_user_data(fleet: Fleet, nodes: Mapping[str, Node], report: Report) -> None:
    peers = cache(lambda: stand_ins(fleet, nodes))
    for like in _alike(nodes.values()):
        # Each rendering may loop over every peer, so of a large fleet only the ends are tried.
        ends = like[0].settings.user_data_template is None or len(nodes) > _FULLY_CHECKED
        for node in (like[0], like[-1]) if ends else like:
            before = len(report.problems)
            node.checked_user_data(peers, report)
            if node.reads_joining:
                node.checked_user_data(peers, report, node.joining_guest)
            if len(report.problems) > before:
                break


def cloud_config_mistakes(
    fleet: Fleet, nodes: Mapping[str, Node], chosen: Iterable[str]
) -> list[Problem]:
    """Return what cloud-init would trip over on the chosen nodes.

    Loading does not ask: a fleet that already runs with such a mistake must stay manageable.
    """
    peers, report = cache(lambda: stand_ins(fleet, nodes)), Report(fleet.secrets)
    for like in _alike(nodes[key] for key in chosen):
        for node in like[0], like[-1]:
            for each in mistakes(node.own_user_data(peers, report)):
                summary = fleet.redact(each.summary)
                report.add(summary, each.cause, each.fix, node.locate_user_data())
    return report.problems


def reads_addresses(
    fleet: Fleet, nodes: Mapping[str, Node], readers: Iterable[str], peers: Iterable[str]
) -> Node | None:
    """Return a node among `readers` whose user data changes with the addresses of `peers`."""
    usual, moved, report = stand_ins(fleet, nodes), stand_ins(fleet, nodes), Report(fleet.secrets)
    for key in moved["nodes"].keys() & peers:
        peer = moved["nodes"][key]
        peer.update(ip="10.0.0.2", ips=["10.0.0.2"] * len(peer["ips"]))
    for like in _alike(nodes[key] for key in readers):
        for node in like if len(like) <= _FULLY_CHECKED else (like[0], like[-1]):
            if _rendered(node, usual, report) != _rendered(node, moved, report):
                return node
    return None


def _rendered(node: Node, peers: dict[str, Any], report: Report) -> str | None:
    try:
        return node.own_user_data(lambda: peers, report)
    except ValidationError:
        return None


def _alike(nodes: Iterable[Node]) -> Iterator[list[Node]]:
    alike: dict[tuple[Any, ...], list[Node]] = {}
    for node in nodes:
        given = node.settings
        if given.user_data or given.user_data_template or given.ssh_keys or node.mounts:
            texts = given.user_data, given.user_data_template
            kind = node.group, *texts, *given.ssh_keys.items(), *given.volumes, *node.mounts.items()
            alike.setdefault(kind, []).append(node)
    return iter(alike.values())


def stand_ins(fleet: Fleet, nodes: Mapping[str, Node]) -> dict[str, Any]:
    peers: dict[str, Any] = {}
    groups: dict[str, list[Any]] = {name: [] for name in fleet.source.get("groups").map}
    for key, member in fleet.members.items():
        node = nodes.get(key)
        ips = (
            [ip for nic in node.settings.nics for ip in nic.addresses or ["10.0.0.1"]]
            if node
            else []
        )
        peers[key] = {
            "name": node.name if node else key,
            "node": key,
            "group": member.group,
            "zone": node.zone if node else "zone",
            "ip": ips[0] if ips else "10.0.0.1",
            "ips": ips or ["10.0.0.1"],
        }
        if member.group:
            groups[member.group].append(peers[key])
    balancers = {name: {"address": "10.0.0.1"} for name in fleet.source.get("load_balancers").map}
    return {"nodes": peers, "groups": groups, "load_balancers": balancers}
