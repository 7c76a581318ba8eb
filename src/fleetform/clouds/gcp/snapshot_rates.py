"""In any hour Google makes six snapshots of a disk, and in each zone six disks from a snapshot.

Snapshots and disks that have been deleted count too, but no list shows those.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime

from fleetform.clouds.gcp.kinds.volume import Volume
from fleetform.clouds.gcp.names import name_of, path_of
from fleetform.engine.listing import Doc
from fleetform.engine.plan.plan import Plan
from fleetform.model.address import natural
from fleetform.model.plan import Action
from fleetform.model.problems import Problem
from fleetform.model.resource import Resource
from fleetform.model.snapshots import SNAPSHOT, VolumeSnapshot, volume_of

EACH_HOUR = 6


def too_frequent(plan: Plan) -> Iterator[Problem]:
    making = (c for c in plan.changes if c.action is not Action.UPDATE and not c.successor)
    new = [change.desired for change in making if change.desired]
    yield from _snapshots(plan, new)
    yield from _disks(plan, new)


def _snapshots(plan: Plan, new: list[Resource]) -> Iterator[Problem]:
    if not (taking := [each for each in new if isinstance(each, VolumeSnapshot)]):
        return
    by_disk = defaultdict(list)
    for doc in plan.seen.listing.docs(SNAPSHOT).values():
        by_disk[doc.get("sourceDiskId")].append(doc)
    for snapshot in taking:
        if len(waits := _minutes_left(by_disk[snapshot.source])) >= EACH_HOUR:
            yield Problem(
                f"Too many snapshots of {volume_of(snapshot.address)}",
                f"Google takes {EACH_HOUR} of a disk in an hour, and has taken {len(waits)}.",
                f"Try again in {waits[-EACH_HOUR]} minutes. Nothing was changed.",
            )


def _disks(plan: Plan, new: list[Resource]) -> Iterator[Problem]:
    listing, wanted = plan.seen.listing, defaultdict(list)
    for disk in (each for each in new if isinstance(each, Volume)):
        if disk.origin:
            source = path_of(listing.docs(SNAPSHOT)[disk.origin.id]["selfLink"])
            wanted[source, disk.zone].append(disk.address.node)
        elif disk.snapshot:
            wanted[disk.snapshot.id, disk.zone].append(disk.address.node)
    made = defaultdict(list)
    for doc in listing.docs("volume").values() if wanted else ():
        made[path_of(doc.get("sourceSnapshot", "")), name_of(doc.get("zone", ""))].append(doc)
    for (source, zone), nodes in wanted.items():
        waits = _minutes_left(made[source, zone])
        if len(nodes) <= (room := max(0, EACH_HOUR - len(waits))):
            continue
        nodes.sort(key=natural)
        fitting = dict.fromkeys(node for node in nodes[:room] if node != nodes[room])
        fix = f"Try again in {waits[-1]} minutes" if waits else "Use several snapshots"
        if fitting:
            targets = " ".join(f"--target {node}" for node in fitting)
            fix = f"Go on with {targets}, and with the rest an hour later"
        yield Problem(
            f"Too many disks from the snapshot {name_of(source)} in {zone}",
            f"Google makes {EACH_HOUR} in an hour. It has made {len(waits)}, "
            f"and the plan needs {len(nodes)}.",
            f"{fix}. Nothing was changed.",
            plan.seen.nodes[nodes[room]].locate("volumes"),
        )


def _minutes_left(docs: Iterable[Doc]) -> list[int]:
    """Return how much longer each of the last hour's creations counts, shortest first."""
    made = (datetime.fromisoformat(doc["creationTimestamp"]).timestamp() for doc in docs)
    left = (math.ceil((at + 3600 - time.time()) / 60) for at in made)
    return sorted(minutes for minutes in left if minutes > 0)
