"""Replacing a disk or a public address without ever being without one.

An address names one resource, so the other of the two waits under a spare address: the new disk
as `volume/data@new-…` until its node is down, and the old one as `volume/data@old-…` from then on.
A run that dies in between leaves marks from which the next can tell how far it got.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from fleetform.engine.observation import Observation
from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.plan import Action, Change, Intent
from fleetform.model.renames import WAS
from fleetform.model.resource import Disk, Observed, PublicAddress, Resource, State
from fleetform.model.values import digest

_NEW, _OLD = "@new-", "@old-"


def staging_address(old: Observed[Resource]) -> Address:
    """Return where the successor of a resource is made."""
    return old.address._replace(key=f"{old.address.key}{_NEW}{digest(old.id, '', 5)}")


def retired_mark(old: Observed[Resource]) -> Mark:
    """Return the mark that a resource bears once its successor has its address."""
    address = old.address._replace(key=f"{old.address.key}{_OLD}{digest(old.id, '', 5)}")
    return replace(old.mark.without(WAS), address=address)


def is_staged(found: Observed[Resource]) -> bool:
    return isinstance(found.resource, Disk) and _NEW in found.address.key


def is_retired(found: Observed[Resource]) -> bool:
    return isinstance(found.resource, Disk | PublicAddress) and _OLD in found.address.key


def with_successions(
    changes: Iterable[Change], seen: Observation[Any], intent: Intent, hold_both: bool
) -> Iterator[Change]:
    """Say how each disk and address is replaced. Unless `hold_both`, an old disk goes first."""
    spares: dict[Address, list[Observed[Resource]]] = defaultdict(list)
    for found in seen.live.values():
        if is_staged(found) or is_retired(found):
            spares[found.address._replace(key=found.address.key.rpartition("@")[0])].append(found)
    for change in changes:
        old = change.found
        if change.action is Action.UPDATE or not isinstance(change.desired, Disk | PublicAddress):
            yield change
            continue
        change = replace(change, successor=_successor(change, spares[change.address], seen, intent))
        if old is None or old.unused or old.state is State.GOING:
            yield change
        elif isinstance(old.resource, Disk):
            stays = bool(old.undeletable or getattr(change.desired, "origin", None))
            first = hold_both or stays or bool(change.successor)
            yield replace(change, builds_first=first, keeps_old=stays)
        else:
            may_go = intent.may_delete(old.address)
            yield replace(change, keeps_old=bool(old.resource.loss()) and not may_go)


def _successor(
    change: Change, spares: list[Observed[Resource]], seen: Observation[Any], intent: Intent
) -> Observed[Resource] | None:
    desired = change.desired
    assert desired
    staged, retired = list(filter(is_staged, spares)), list(filter(is_retired, spares))
    if isinstance(desired, PublicAddress):  # An old address comes back with its line.
        candidates = retired
    elif change.found is None:
        # A swap was cut short. The old disk is the choice only if the request is withdrawn.
        halves = {each.address.key.replace(_NEW, _OLD) for each in staged}
        old = [each for each in retired if each.address.key in halves]
        candidates = old + staged if intent.cancel_replace else staged + old
    else:
        candidates = staged
    origin = getattr(desired, "origin", None)
    if origin:
        candidates = [each for each in candidates if vars(each.resource)["origin"] == origin]
    wanted = replace(desired, ignored=frozenset())
    for each in candidates:
        diffs = seen.owner.differences(wanted, each)
        is_sound = each.state in (State.READY, State.BUSY)
        if is_sound and not any(diff.rule.replaces for diff in diffs):
            return each
    return None
