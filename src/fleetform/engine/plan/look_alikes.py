"""Something goes and another of its sort comes: a typo, or a rename that lacks its `was`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import NamedTuple

from fleetform.engine.plan.request import Request
from fleetform.model.plan import Action
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Machine, Resource

_SHOWN = 5


class Pair(NamedTuple):
    sort: str
    old: str
    new: str

    def __str__(self) -> str:
        return f"The {self.sort} {self.old} goes, and {self.new} is new"


def notes(request: Request) -> Iterator[str]:
    for pair in _pairs(request):
        yield (
            f"{pair}. Is that a typo, or a rename? "
            f"`was: {pair.old}` on {pair.new} renames it with nothing rebuilt."
        )


def check(request: Request) -> None:
    """Refuse what only a person who reads the plan can tell from a slip."""
    problems = [
        Problem(
            str(pair),
            "That looks like a typo or a rename, and nobody has approved this plan at a prompt.",
            f"To rename it, write `was: {pair.old}` on {pair.new}. To exchange them, add "
            f"{pair.new} in one apply and remove {pair.old} in the next, or run apply on a "
            "terminal without --yes. Nothing was changed.",
        )
        for pair in _pairs(request)
    ]
    if problems:
        raise FleetError(*problems)


def _pairs(request: Request) -> list[Pair]:
    lasting = [change for change in request.changes if not change.is_temporary]
    created = (c.desired for c in lasting if c.action is Action.CREATE and c.desired)
    before = _names(each.resource for each in request.live.values())
    after = _names(each for each in created if not _is_named_by_the_cloud(each, request))
    dropped = [c.found for c in lasting if c.action is Action.DELETE and c.found]
    dropped += [found for found in request.retained if found.attached]
    staying, pairs = _names(request.desired.values()), []
    for place, olds in _names(found.resource for found in dropped).items():
        for old in sorted(olds - staying[place]):
            for new in get_close_matches(old, after[place] - before[place], n=1, cutoff=0):
                pairs.append(Pair(place[1], old, new))
    return list(dict.fromkeys(pairs))[:_SHOWN]


def _is_named_by_the_cloud(resource: Resource, request: Request) -> bool:
    """A NIC without a `key` is known by its network, which exists: that is a move, and no typo."""
    node, _, key = resource.address
    nics = request.seen.nodes[node].settings.nics if resource.setting == "nics" else ()
    return any(key == nic.key and key in (nic.network, nic.subnet, "per-zone") for nic in nics)


def _names(resources: Iterable[Resource]) -> dict[tuple[str, str], set[str]]:
    """Return the names that the user chose, by the node and the sort within which they differ."""
    names: dict[tuple[str, str], set[str]] = defaultdict(set)
    for resource in resources:
        node, kind, key = resource.address
        if isinstance(resource, Machine):
            names["", "group or node"].add(re.sub(r"-[0-9]+$", "", node))
        elif kind == "load_balancer":
            names["", "balancer"].add(key)
        elif kind in ("volume", "nic", "port") and "@" not in key:
            names[node, kind].add(key)
    return names
