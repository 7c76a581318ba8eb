"""What no two nodes may share."""

from collections.abc import Iterable, Iterator
from typing import Any

from fleetform.model.problems import Problem
from fleetform.spec.node import Node
from fleetform.spec.report import Report
from fleetform.spec.settings.base import KeyPath

# The kind of thing, where it must be unique, its value, and the setting that gives it.
Claim = tuple[str, str | None, str, KeyPath]


def check_clashes(nodes: Iterable[Node], report: Report) -> None:
    holders: dict[tuple[str, str | None, str], tuple[Node, KeyPath]] = {}
    for node in nodes:
        for kind, scope, value, path in _claims(node):
            other, other_path = holders.setdefault((kind, scope, value), (node, path))
            if other is node and other_path == path:
                continue
            first = other.locate(*other_path)
            if other is node or first != node.locate(*path):
                cause, fix = f"{other.key} has it too, at {first}.", "Change one of them."
            else:
                cause = f"This one setting gives it to both {other.key} and {node.key}."
                fix = "Set it for each node, under nodes."
                if kind == "server name":
                    fix = "Put {{ node }} in the name."
            report.add_within(
                Problem(f"Repeated {kind} {value}", cause, fix, path=path), node.source, kind
            )


def _claims(node: Node) -> Iterator[Claim]:
    settings: Any = node.settings  # Not every cloud has each of these settings.
    yield "server name", None, node.name, ("name",)
    for index, nic in enumerate(settings.nics):
        for position, entry in enumerate([nic] if nic.ip else getattr(nic, "fixed_ips", ())):
            path = ("nics", index, "ip") if nic.ip else ("nics", index, "fixed_ips", position, "ip")
            for scope in filter(None, (nic.network, entry.subnet)) if entry.ip else ():
                yield "IP address", scope, entry.ip, path
        if mac := getattr(nic, "mac", None):
            yield "MAC address", None, mac, ("nics", index, "mac")
    for name, volume in settings.volumes.items():
        if volume.id:
            yield "volume", None, volume.id, ("volumes", name, "id")
        if volume.device:
            yield "device", node.key, volume.device, ("volumes", name, "device")
        if volume.mount:
            yield "mount", node.key, volume.mount, ("volumes", name, "mount")
    if settings.floating_ip and settings.floating_ip.address:
        yield "floating IP", None, settings.floating_ip.address, ("floating_ip", "address")
