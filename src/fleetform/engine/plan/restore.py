"""`restore`: a data volume is replaced by one made from a snapshot, and the old one is retained.

The new volume is the file's own in all but its `origin`, which is not compared. So the file needs
no edit. Like `--replace`, the request is noted in the old volume's mark, and outlives its run.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from fleetform.engine.observation import Observation
from fleetform.engine.plan.request import Request
from fleetform.engine.plan.snapshots import missing
from fleetform.model.address import Address, Lookup, natural
from fleetform.model.plan import Action, Change, Intent
from fleetform.model.problems import FleetError, Problem, some_of
from fleetform.model.resource import Disk, Machine, NeededVolumes, Observed, Resource, State
from fleetform.model.snapshots import RESTORE, SNAPSHOT, name_of, snapshot_address


def origin_of(change: Change) -> Lookup | None:
    """Return the snapshot that a change restores, if it does."""
    return change.desired.origin if isinstance(change.desired, Disk) else None


def with_origins(
    seen: Observation[Any], desired: Mapping[Address, Resource], intent: Intent
) -> tuple[dict[Address, Resource], list[str]]:
    """Return the desired resources with an `origin` on each volume to restore, and notes."""
    volumes = {a: r for a, r in desired.items() if a.kind == "volume" and isinstance(r, Disk)}
    noted = {a: name for a in volumes if (name := _noted(seen.live.get(a)))}
    wanted, notes = ({} if intent.cancel_replace else noted), list[str]()
    if intent.restore:
        chosen, notes = _chosen(seen, [a for a in volumes if a.node in intent.targets], intent)
        wanted = {a: name for a, name in wanted.items() if a.node not in intent.targets} | chosen
    elif wanted:
        notes.append(
            f"An earlier run was asked to restore {some_of(list(map(str, wanted)), 5)}. "
            "`apply --cancel-replace` withdraws that."
        )
    restored = {a: replace(volumes[a], origin=_origin(seen, a, name)) for a, name in wanted.items()}
    result = {**desired, **restored}
    for address, name in wanted.items():
        server = result.get(Address(address.node, "server"))
        if isinstance(server, Machine) and _is_found_again(seen, address, name):
            needed = NeededVolumes(each for each in server.needed_volumes if each != address)
            result[server.address] = replace(server, needed_volumes=needed)
    return result, notes


def _is_found_again(seen: Observation[Any], volume: Address, name: str) -> bool:
    """Whether the server can stay: `mount` finds a file system by its UUID, which a copy keeps."""
    found, source = seen.live.get(volume), seen.live[snapshot_address(volume, name)].resource.source
    is_same = bool(found and (found.id == source or found.resource.origin))
    return is_same and not seen.nodes[volume.node].names_volume(volume.key)


def _chosen(
    seen: Observation[Any], volumes: list[Address], intent: Intent
) -> tuple[dict[Address, str], list[str]]:
    name, live = intent.restore, seen.live
    sources = {a: live[s] for a in volumes if (s := snapshot_address(a, name)) in live}
    if lacking := intent.targets - {address.node for address in sources}:
        raise FleetError(*(missing(seen, node, name) for node in sorted(lacking, key=natural)[:5]))
    # The same command finishes what it began, and so does not restore a volume a second time.
    records = (record for node, record in seen.rolls.items() if node in intent.targets)
    asked = {address for address in sources if _noted(live.get(address)) == name}
    done = []
    if asked or any(record.restore == name for record in records):
        made = (address for address in sources if address in live and address not in asked)
        done = [a for a in made if live[a].resource.origin == Lookup(sources[a].id)]
    remarks = {
        "An unfinished restore has already done": done,
        f"With no snapshot {name}, these stay as they are:": [
            address for address in volumes if address not in sources
        ],
    }
    notes = [f"{text} {some_of(list(map(str, of)), 5)}." for text, of in remarks.items() if of]
    return {address: name for address in sources if address not in done}, notes


def _noted(volume: Observed[Any] | None) -> str:
    return volume.mark.notes.get(RESTORE, "") if volume else ""


def _origin(seen: Observation[Any], volume: Address, name: str) -> Lookup:
    found = seen.live.get(snapshot_address(volume, name))
    server, node = seen.server(volume.node), seen.nodes[volume.node]
    fix, at = "", None
    if found is None:
        cause = "That snapshot is gone."
    elif found.state is not State.READY:
        cause, fix = f"That snapshot is in {found.status}.", "Wait for it, or choose another."
    elif held := sorted({"volumes", "power_state"} & {*node.settings.ignore_changes}):
        cause = f"A restore stops the node and changes its volumes, but it ignores {held[0]}."
        fix, at = "Take that out of ignore_changes for this run.", node.locate("ignore_changes")
    elif server and server.resource.running and not server.resource.can_stop():
        cause, fix = "Its server cannot be stopped.", "Raise its `generation` in the same run."
        if server.mark.notes.get("generation", "0") != str(node.settings.generation):
            return Lookup(found.id, name)
    else:
        return Lookup(found.id, name)
    if _noted(seen.live.get(volume)) == name:
        fix = f"{fix} `fleetform apply --cancel-replace` withdraws the request.".strip()
    raise FleetError(Problem(f"Cannot restore {volume} to {name}", cause, fix, at))


def way_back(seen: Observation[Any], volume: Address) -> str:
    """Say how a node can get a data volume again that is gone."""
    if not (names := snapshots_of(seen, volume)):
        return "`fleetform apply` would give it a blank one"
    return f"`fleetform restore {volume.node} --to {names[-1]}` makes it from its last snapshot"


def check_lost(request: Request) -> None:
    """Refuse to put a blank volume in the place of a lost one that has snapshots."""
    for change in request.changes:
        volume, seen = change.address, request.seen
        is_blank = change.action is Action.CREATE and not (origin_of(change) or change.successor)
        if is_blank and volume.kind == "volume" and (names := snapshots_of(seen, volume)):
            cause = f"The plan would make a blank one, although it has {some_of(names, 5)}."
            blank = f"`fleetform snapshot {volume.node} --delete NAME`"
            fix = f"{way_back(seen, volume)}. For a blank one, first delete them with {blank}."
            raise FleetError(Problem(f"{volume} is gone, but has snapshots", cause, fix))


def snapshots_of(seen: Observation[Any], volume: Address) -> list[str]:
    """Return the names of a volume's finished snapshots, the oldest first."""
    of_node = seen.listing.of_node(SNAPSHOT, volume.node)
    own = (seen.live.get(address) for address in map(seen.listing.address, of_node) if address)
    usable = [found for found in own if found and found.state is State.READY]
    names = (name_of(found.address) for found in sorted(usable, key=lambda found: found.created))
    return [name for name in dict.fromkeys(names) if snapshot_address(volume, name) in seen.live]


def with_stops(changes: Iterable[Change]) -> Iterator[Change]:
    """A restored node's server stops, since a guest must not lose a disk that it has mounted."""
    changes = list(changes)
    nodes = {change.address.node for change in changes if origin_of(change) and change.found}
    for change in changes:
        server = change.found and change.found.resource
        stays = change.action is Action.UPDATE and change.address.node in nodes
        if stays and isinstance(server, Machine) and server.running:
            yield replace(change, stops=True, reason="it is stopped for the restore")
        else:
            yield change
