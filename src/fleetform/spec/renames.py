"""Reads and checks the file's `was:` lines."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations

from fleetform.model.problems import Location
from fleetform.model.renames import Renames
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node
from fleetform.spec.report import Report

# Today's name, the earlier one, and where that was typed.
Line = tuple[str, str, Location]
# Each may be undone or not, so the ways to combine them double with each.
_MOST_IN_ONE_USER_DATA = 5


def read_renames(fleet: Fleet, nodes: Mapping[str, Node], report: Report) -> Renames:
    if fleet.source.get("defaults").get("was").value is not None:
        cause, at = "It is the earlier name of one group or node.", fleet.locate("defaults", "was")
        report.add("was does not go here", cause, "Move it to the one that was renamed.", at)
        return Renames()
    names = fleet.target_names | fleet.members.keys()
    groups = [
        (name, group.was, fleet.locate("groups", name, "was"))
        for name, group in fleet.groups.items()
        if group.was
    ]
    own = [(key, n.settings.was, n.locate("was")) for key, n in nodes.items() if n.settings.was]
    balancers = [
        (name, balancer.was, fleet.locate("load_balancers", name, "was"))
        for name, balancer in fleet.load_balancers.items()
        if balancer.was
    ]
    parts = {
        (key, sort): _checked(lines, keys, sort.replace("nic", "NIC"), report)
        for key, node in nodes.items()
        for sort, keys, lines in _parts(node)
        if lines
    }
    return Renames(
        groups=_checked(groups, names, "group", report),
        nodes=_checked(own, names, "node", report),
        balancers=_checked(balancers, fleet.load_balancers, "balancer", report),
        parts=parts,
        staying=frozenset(fleet.members),
    )


def _parts(node: Node) -> Iterator[tuple[str, Collection[str], list[Line]]]:
    volumes, nics = node.settings.volumes, node.settings.nics
    named = ((key, each.was) for key, each in volumes.items())
    yield "volume", volumes, [(k, was, node.locate("volumes", k, "was")) for k, was in named if was]
    lines = [(n.key, n.was, node.locate("nics", i, "was")) for i, n in enumerate(nics) if n.was]
    yield "nic", [nic.key for nic in nics], lines


def _checked(
    lines: Iterable[Line], in_file: Collection[str], sort: str, report: Report
) -> dict[str, str]:
    renamed: dict[str, str] = {}
    for new, old, at in lines:
        if old in in_file:
            cause = f"{old} is still in the file, and one {sort} cannot be both."
            fix = f"Remove `was`, or remove {old}."
            if sort == "node":
                fix += " A group gives up a number by listing it under `retired`."
            if old == new:
                cause, fix = "That is its name now.", "Write the name that it had, or remove `was`."
            report.add(f"The {sort} {new} cannot have been {old}", cause, fix, at, once="was")
        elif renamed.setdefault(old, new) != new:
            cause, fix = f"{renamed[old]} says so too.", "Remove one `was`."
            report.add(f"The {sort} {new} cannot have been {old}", cause, fix, at, once="was")
    return renamed


def earlier_nodes(node: Node, renames: Renames, key: str, group: str) -> Iterator[Node]:
    """Yield what a node's user data may have been made from, when it had this key and group.

    A template must follow a rename of what it names, and that alone is no reason to rebuild.
    """
    number = key.removeprefix(f"{group}-")
    was = {"node": key, "group": group or None, "number": int(number) if number.isdigit() else None}
    if (key, group) != (node.key, node.group or ""):
        node = replace(node, values={**node.values, **was})
        yield node
    template = node.settings.user_data_template or ""
    volumes = renames.parts.get((node.key, "volume"), {})
    named = {"groups": renames.groups, "nodes": renames.nodes, "load_balancers": renames.balancers}
    edits = [("volumes", old, new) for old, new in volumes.items()] + [
        (sort, old, new)
        for sort, names in named.items()
        for old, new in names.items()
        if re.search(_mention(sort, new), template)
    ]
    edits = edits[:_MOST_IN_ONE_USER_DATA]
    for undone in (each for size in range(len(edits)) for each in combinations(edits, size + 1)):
        text, keys = template, {new: old for sort, old, new in undone if sort == "volumes"}
        for sort, old, new in undone:
            text = re.sub(_mention(sort, new), rf"\g<1>{old}", text)
        update = {
            "user_data_template": text or None,
            "volumes": {keys.get(k, k): volume for k, volume in node.settings.volumes.items()},
        }
        yield replace(node, settings=node.settings.model_copy(update=update))


def _mention(sort: str, name: str) -> str:
    return rf"""\b({sort}(?:\.|\[["']))""" + re.escape(name) + r"(?![\w-])"
