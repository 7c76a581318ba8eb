"""Decide whether what was found is this file's fleet, and where its nodes live."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fleetform.engine.observation import Observation
from fleetform.model.address import Address, natural
from fleetform.model.marks import FORMAT, Mark
from fleetform.model.problems import FleetError, Problem, some_of
from fleetform.model.resource import Machine, Observed, Resource, State
from fleetform.model.roll import RollRecord
from fleetform.spec.fleet import Fleet


def check_identity(fleet: Fleet, marks: Sequence[Mark]) -> None:
    if newest := max((mark.format for mark in marks if mark.format > FORMAT), default=0):
        raise FleetError(
            Problem(
                f"Fleet {fleet.name} was made by a newer fleetform",
                f"Its marks have format {newest}; this release reads format {FORMAT}.",
                "Upgrade fleetform.",
            )
        )
    for other in sorted({mark.id for mark in marks} - {fleet.id or ""}):
        raise FleetError(
            Problem(
                f"Another fleet is called {fleet.name}",
                f"The one in the cloud has {f'the id {other}' if other else 'no id'}; "
                f"this file has {f'the id {fleet.id}' if fleet.id else 'none'}.",
                "Give this fleet another name. If the two are the same fleet, "
                + (f"write `id: {other}` in the file." if other else "remove `id` from the file."),
                fleet.locate("id" if fleet.id else "fleet"),
            )
        )


def check_overlap(seen: Observation[Any], destroy: bool) -> None:
    """Without an id, a shared node is the only sign that file and cloud mean the same fleet."""
    fleet, nodes = seen.fleet, seen.nodes
    servers = [each for each in seen.observed if isinstance(each.resource, Machine)]
    # A file with no nodes at all can only be meant for whatever has its name.
    if fleet.id or not servers or (destroy and not nodes):
        return
    known = {*nodes, *(node for group in fleet.groups.values() for node in group.retired)}
    emptied = {name for name, group in fleet.groups.items() if group.count == 0}
    if any(s.address.node in known or s.mark.notes.get("group") in emptied for s in servers):
        return
    names = sorted((server.address.node for server in servers), key=natural)
    raise FleetError(
        Problem(
            f"This may be another fleet called {fleet.name}",
            f"The cloud has {some_of(names, 5)}; this file shares no node with it and has no id.",
            "Give this fleet another name. If the two are the same fleet, keep one of its "
            "nodes, or its group with `count: 0`, in the file for one run. "
            "After a rename, add `was: OLD`.",
            fleet.locate("fleet"),
        )
    )


def placed_zones(
    marks: Iterable[Mark], rolls: Iterable[Mark], servers: Mapping[str, str | None]
) -> dict[str, str]:
    """Return each node's zone: its server's, or else the one that its roll or its parts note."""
    zones = {mark.address.node: home for mark in marks if (home := mark.notes.get("home"))}
    zones |= {m.address.node: zone for m in rolls if (zone := RollRecord.from_mark(m).zone)}
    return zones | {node: zone for node, zone in servers.items() if zone}


def sort_out(
    found: Iterable[Observed[Resource]],
) -> tuple[dict[Address, Observed[Resource]], list[Observed[Resource]]]:
    """Return one resource for each address, and the duplicates that lost replies left."""
    by_address = defaultdict(list)
    for each in found:
        by_address[each.address].append(each)
    kept, duplicates = {}, []
    for address, twins in by_address.items():
        if len(twins) > 1:
            twins.sort(key=_rank)
            duplicates += twins[1:]
        kept[address] = twins[0]
    return kept, duplicates


def _rank(found: Observed[Resource]) -> tuple[object, ...]:
    broken = found.state is State.FAILED
    return found.state is State.GOING, not found.attached, broken, found.created, found.id
