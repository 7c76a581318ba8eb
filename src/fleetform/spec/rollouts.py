"""Checks a rollout against the rest of the fleet: `follows`, `surge` and the names in URLs."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from fleetform.model.problems import suggest
from fleetform.spec.fleet import Fleet
from fleetform.spec.members import Member
from fleetform.spec.node import Node
from fleetform.spec.report import Report
from fleetform.spec.settings.checks import CHECKS, NODE_VALUES, PLACEHOLDER, value_name


def check_rollouts(fleet: Fleet, nodes: Mapping[str, Node], report: Report) -> None:
    known = fleet.source.get("groups").map
    for member in {id(each.shape): each for each in fleet.members.values()}.values():
        _check_urls(fleet, member, report)
        if (node := nodes.get(member.key)) and node.rollout.surge and (why := _unique(node)):
            cause = f"A temporary node cannot stand in for {node.key}, which {why}."
            at = fleet.locate(*_path(fleet, member.group, member.key, "surge"))
            report.add(
                "surge needs nodes that are all alike", cause, "Set surge: 0 there.", at, "surge"
            )
        for name in member.shape.rollout.follows:
            if name not in known:
                at = fleet.locate(*_path(fleet, member.group, member.key))
                report.add(
                    f"Unknown group {name}", "follows names groups.", suggest(name, known), at
                )
    try:
        TopologicalSorter({n: g.rollout.follows for n, g in fleet.groups.items()}).prepare()
    except CycleError as error:
        circle = error.args[1][::-1]
        cause = f"{' follows '.join(circle)}, so none of them could start."
        at = fleet.locate(*_path(fleet, circle[0], ""))
        report.add("These groups wait for each other", cause, "Remove one `follows`.", at)


def _unique(node: Node) -> str:
    settings = node.settings
    if node.group is None:
        return "is in no group"
    if settings.volumes:
        return "has data volumes"
    held = settings.floating_ip and settings.floating_ip.address
    if held or any(nic.addresses or getattr(nic, "mac", None) for nic in settings.nics):
        return "has a fixed address"
    return ""


def _check_urls(fleet: Fleet, member: Member, report: Report) -> None:
    known = list(NODE_VALUES)
    for name, balancer in fleet.load_balancers.items():
        ports = (
            label
            for label, entry in balancer.per_node.items()
            if {member.group, member.key} & {*entry.targets}
        )
        known += map(value_name, (f"balancer_{name}", *(f"port_{name}_{label}" for label in ports)))
    for setting in CHECKS:
        gate = getattr(member.shape.rollout, setting)
        urls = (
            getattr(each, "http", None) or ""
            for each in (gate if isinstance(gate, tuple) else [gate])
        )
        for name in (
            name for url in urls for name in PLACEHOLDER.findall(url) if name not in known
        ):
            at = fleet.locate(*_path(fleet, member.group, member.key, setting))
            report.add(
                f"The URL has an unknown {{{name}}}",
                "Nothing would fill it in.",
                suggest(name, known),
                at,
            )


def _path(fleet: Fleet, group: str | None, node: str, setting: str = "follows") -> tuple[str, ...]:
    own = ("groups", group) if group else ("nodes", node)
    is_own = setting in fleet.source.get(own[0]).get(own[1]).get("rollout").map
    return (*(own if is_own else ("defaults",)), "rollout", setting)
