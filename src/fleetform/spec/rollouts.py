"""Checks `follows`, which spans groups."""

from graphlib import CycleError, TopologicalSorter

from fleetform.model.problems import suggest
from fleetform.spec.fleet import Fleet
from fleetform.spec.report import Report


def check_follows(fleet: Fleet, report: Report) -> None:
    known = fleet.source.get("groups").map
    for member in {id(each.shape): each for each in fleet.members.values()}.values():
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


def _path(fleet: Fleet, group: str | None, node: str) -> tuple[str, ...]:
    own = ("groups", group) if group else ("nodes", node)
    is_own = "follows" in fleet.source.get(own[0]).get(own[1]).get("rollout").map
    return (*(own if is_own else ("defaults",)), "rollout", "follows")
