"""What every cloud's driver does in the same way."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sized
from datetime import datetime, timedelta
from os.path import commonprefix
from typing import Any, TypeVar

from fleetform.engine.listing import Doc
from fleetform.engine.observation import View
from fleetform.model.address import Address, Lookup
from fleetform.model.plan import Action, Change
from fleetform.model.problems import Location, Problem, suggest
from fleetform.model.resource import Observed, State
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node
from fleetform.spec.slips import slips

T = TypeVar("T")
# A read by id is taken to cost as much as this many items of a list.
_LISTED_PER_READ = 50
# A request that is sent again follows the first one well within this time.
_TWIN_GAP = timedelta(minutes=15)


async def together(jobs: Mapping[str, Awaitable[T]]) -> dict[str, T]:
    """Await all the jobs, then raise the first failure, if any."""
    results = await asyncio.gather(*jobs.values(), return_exceptions=True)
    finished = {}
    for name, result in zip(jobs, results, strict=True):
        if isinstance(result, BaseException):
            raise result
        finished[name] = result
    return finished


def are_few(ids: Sized, among: Sized, few: int) -> bool:
    """Whether to read each id singly. A listing for each batch makes a large roll quadratic."""
    return len(ids) <= max(few, len(among) // _LISTED_PER_READ)


def start_of_names(ids: Collection[str], docs: Mapping[str, Mapping[str, Any]]) -> str:
    """Return how the names of these documents begin, if most of the others' begin otherwise.

    A list that is filtered by it saves each group from reading every other group, at each batch.
    It has no character with a meaning in a regular expression.
    """
    shared = commonprefix([docs.get(id_, {}).get("name", "") for id_ in ids])  # noqa: RUF071
    start = re.split(r"[^A-Za-z0-9_-]", shared)[0]
    alike = sum(doc.get("name", "").startswith(start) for doc in docs.values())
    return start if 2 * alike <= len(docs) else ""


def basics(fleet: Fleet, node: Node) -> dict[str, Any]:
    """Return the fields that every resource of a node has, its server aside."""
    dealt = node.group is not None and fleet.groups[node.group].zones
    return {
        "ignored": frozenset(node.settings.ignore_changes or ()),
        "home": (node.zone or "") if dealt else "",
    }


def machine_basics(node: Node) -> dict[str, Any]:
    """Return the fields of a Machine."""
    settings = node.settings
    return {
        "ignored": frozenset(settings.ignore_changes),
        "name": node.name,
        "zone": node.zone,
        "group": node.group or "",
        "generation": settings.generation or 0,
        "protect": bool(settings.protect),
        "render_user_data": node.user_data,
        "reads_peers": node.reads_peers,
        "user_data_parts": node.user_data_parts,
    }


def nic_basics(view: View[Any], node: Node) -> dict[str, Any]:
    """Return `basics` for a NIC, whose security groups `held_groups` holds back one by one."""
    fields = basics(view.fleet, node)
    return fields | {"ignored": fields["ignored"] - {"security_groups"}}


def held_groups(view: View[Any], node: Node, index: int, nic: Address) -> frozenset[Lookup] | None:
    """Return the existing groups that a NIC was put in, if `ignore_changes` holds those back.

    The fleet's own groups are on the same list, and they follow `allow`.
    """
    setting = "nics" if node.nic_names_own_groups(index) else "security_groups"
    if setting not in node.settings.ignore_changes or not (found := view.live.get(nic)):
        return None
    added = view.owner.own_items(found, "security_groups")
    return frozenset(group for group in added if isinstance(group, Lookup))


def source_name(source: object) -> str:
    """Return a rule's source as the file has it. An Address is the group of a group's members."""
    if isinstance(source, Address):
        return re.sub(r"^members/|/members$|@.*", "", source.key)
    return str(source)


def rule_text(protocol: str, ports: str, source: object) -> str:
    return " ".join(filter(None, (protocol, ports, f"from {source_name(source)}")))


def failed(text: str, summary: str, cause: str, fix: str, at: Location) -> Lookup:
    """Return a name that cannot be resolved. Only a plan that would write it is refused."""
    return Lookup("", text, Problem(summary, cause, fix, at))


def kept_twin(view: View[Any], change: Change) -> Observed[Any] | None:
    """If a change deletes one of two resources with the same mark, return the other."""
    kept = view.live.get(change.address)
    if kept and change.found and change.found.id != kept.id:
        return kept if change.found.state is not State.GOING else None
    return None


def made_together(
    view: View[Any], twins: Iterable[Observed[Any]], sources_of: Callable[[Doc], Mapping[str, Any]]
) -> bool:
    """Whether two volumes can be the work of one request of ours that was sent twice.

    `sources_of` returns the id of what a volume was copied from, by the field that asks for that.
    """
    one, other = twins
    gap = datetime.fromisoformat(one.created) - datetime.fromisoformat(other.created)
    sources = sources_of(one.raw)
    is_asked_for = all(
        name in one.mark.notes or id_ in view.listing.marks("snapshot")
        for name, id_ in sources.items()
        if id_
    )
    return abs(gap) <= _TWIN_GAP and is_asked_for and sources == sources_of(other.raw)


def taken_devices(
    change: Change, node: Node, slot: Callable[[str], str] = str
) -> Iterator[Problem]:
    """Find the volumes that an update would attach under the name of somebody else's disk."""
    for diff in (diff for diff in change.diffs if diff.name == "volumes"):
        ours = vars(change.desired)["volumes"]
        theirs = {slot(device): disk for disk, device in diff.new.items() if disk not in ours}
        for device in ours.values():
            if disk := theirs.get(slot(device)):
                yield Problem(
                    f"The device {device} of {node.key} is taken",
                    f"Somebody else has attached {disk} there.",
                    "Detach that, or give the volume another `device`. Nothing was changed.",
                    node.locate("volumes"),
                )


def slips_in_new_server(change: Change, view: View[Any]) -> Iterable[Problem]:
    """Only a change that builds a server is refused, so that a running fleet stays manageable."""
    return () if change.action is Action.UPDATE else slips(view.nodes[change.address.node])


def copied(address: Address, names: Iterable[str], marks: str) -> Problem:
    """Restoring a backup can copy marks. fleetform never deletes such a copy."""
    return Problem(
        f"{address} has been copied",
        f"{' and '.join(sorted(names))} bear its mark, and fleetform made only one of them.",
        f"Remove the {marks} from the one that is not part of the fleet.",
    )


class Index:
    """Things of one sort that a file may name by name or by id."""

    def __init__(self, sort: str, things: Iterable[tuple[str, str]]) -> None:
        """`things` are (id, name) pairs."""
        self.sort = sort
        self._by_id = {id_: Lookup(id_, name or id_) for id_, name in things}
        self._by_name: dict[str, list[Lookup]] = defaultdict(list)
        self._failures: dict[str, tuple[str, str, str]] = {}
        for lookup in self._by_id.values():
            self._by_name[lookup.name].append(lookup)

    def prefer(self, own: Lookup, ids: Iterable[str]) -> None:
        """Have a name, and all that these ids go by, mean a network of the fleet's own."""
        for id_ in ids:
            self._by_name[self._by_id[id_].name] = [own]
            self._by_id[id_] = own
        self._by_id[own.id], self._by_name[own.name] = own, [own]

    def __contains__(self, text: str) -> bool:
        return text in self._by_id or text in self._by_name

    def is_unique(self, name: str) -> bool:
        return len(self._by_name.get(name, ())) == 1

    def by_id(self, id_: str) -> Lookup:
        return self._by_id.get(id_) or Lookup(id_)

    def by_name(self, name: str) -> Lookup:
        """For what the cloud reports by name alone."""
        return next(iter(self._by_name.get(name, ())), None) or self.by_id(name)

    def find(self, text: str, source: Node | Fleet, *path: str | int) -> Lookup:
        """Resolve what the file says at `path`. A failure travels in the result."""
        if known := self._by_id.get(text):
            return known if known.own else Lookup(text, text)
        if len(matches := self._by_name.get(text, [])) == 1:
            return matches[0]
        if text not in self._failures:
            self._failures[text] = self._failure(text, matches)
        return failed(text, *self._failures[text], source.locate(*path))

    def _failure(self, text: str, matches: list[Lookup]) -> tuple[str, str, str]:
        if matches:
            return (
                f"Ambiguous {self.sort} {text}",
                f"{len(matches)} have that name: {', '.join(sorted(m.id for m in matches))}.",
                "Write the id of the one that you mean.",
            )
        return (
            f"Unknown {self.sort} {text}",
            f"The project can see no {self.sort} with that name or id.",
            suggest(text, self._by_name),
        )
