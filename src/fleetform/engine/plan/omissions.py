"""A server is not rebuilt while the file lacks what `adopt` could not copy from it."""

from collections.abc import Iterator
from typing import Any

from fleetform.engine.observation import Observation
from fleetform.engine.owner import UNCOPIED
from fleetform.model.plan import Action, Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Machine, Observed, Resource
from fleetform.spec.node import Node

_OWN_USER_DATA = frozenset({"user_data", "user_data_template"})


def problems(change: Change, seen: Observation[Any]) -> Iterator[Problem]:
    if names := lacking(change, seen):
        node = seen.nodes[change.address.node]
        yield Problem(
            f"A new server for {node.key} would lack what the old one has",
            f"`adopt` could not copy all of {', '.join(names)} into the file, and the plan "
            f"would replace the server ({change.reason}).",
            "Add that to the file. To do without it, write `verbatim: [omissions]` on the node. "
            "Nothing was changed.",
            node.locate(),
        )


def lacking(change: Change, seen: Observation[Any]) -> list[str]:
    """Return the settings of which a replacement would lose a part."""
    found, desired = change.found, change.desired
    if not (found and isinstance(desired, Machine) and change.action is Action.REPLACE):
        return []
    node = seen.nodes[change.address.node]
    if "omissions" in node.settings.verbatim:
        return []
    names = set(found.mark.notes.get(UNCOPIED, "").split())
    if _holds_back_unknown_user_data(node, desired, found, seen):
        names.add("user_data")
    return sorted(name for name in names if not _is_made_good(name, node, desired, found))


def _holds_back_unknown_user_data(
    node: Node, desired: Machine, found: Observed[Resource], seen: Observation[Any]
) -> bool:
    """A recovered file ignores `user_data`, so that the lack of it is no change."""
    if not ("user_data" in found.mark.notes and "user_data" in node.settings.ignore_changes):
        return False
    changed = seen.owner.changed_parts(desired, found)
    return not node.has("user_data") if changed is None else bool(changed & _OWN_USER_DATA)


def _is_made_good(name: str, node: Node, desired: Machine, found: Observed[Resource]) -> bool:
    if name == "user_data":  # `ssh_keys` and `mount` make user data too, but not the lost text.
        return any(getattr(node.settings, each) for each in _OWN_USER_DATA)
    if name == "metadata":
        return {*vars(found.resource)[name]} <= {*vars(desired)[name]}
    return node.has(name)
