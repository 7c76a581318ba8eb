"""Decides what becomes of each resource that the file no longer has: deleted, or retained."""

from collections.abc import Iterator, Mapping
from typing import Any

from fleetform.engine.observation import Observation
from fleetform.engine.plan.ownership import sort_out
from fleetform.engine.plan.protection import is_cleared
from fleetform.engine.plan.snapshots import is_orphan
from fleetform.engine.plan.succession import is_retired, is_staged
from fleetform.model.plan import LEASE, Action, Change, Intent, names_of_data
from fleetform.model.problems import FleetError, Problem, suggest
from fleetform.model.resource import Disk, Machine, Observed, PublicAddress, Resource, State
from fleetform.model.snapshots import VolumeSnapshot
from fleetform.spec.node import Node


def is_kept(found: Observed[Resource]) -> bool:
    """Whether this is data that outlives its node."""
    is_data = "keep" in found.mark.notes and not is_staged(found)
    return is_data and not found.unused and found.state is not State.GOING


def is_retained(found: Observed[Resource], nodes: Mapping[str, Node], intent: Intent) -> bool:
    resource, node = found.resource, found.address.node
    if found.state is State.GOING:
        return False
    may_go = intent.may_delete(found.address)
    if isinstance(resource, PublicAddress):
        goes_with_node = intent.destroy or (node and node not in nodes)
        return bool(resource.loss()) and not (goes_with_node or may_go)
    if isinstance(resource, VolumeSnapshot):
        return not (may_go and is_orphan(found.address, nodes))
    if isinstance(resource, Disk) and found.undeletable:
        return True
    return is_kept(found) and not may_go


def check_names(seen: Observation[Any], intent: Intent) -> None:
    """Refuse a name after --delete-data that stands for nothing. A dead run may have deleted it."""
    if not intent.data_names or seen.recorded(LEASE):
        return
    sorts = Disk | PublicAddress | VolumeSnapshot
    holders = (a for a, found in seen.live.items() if isinstance(found.resource, sorts))
    known = {name for address in holders for name in names_of_data(address)}
    for name in sorted(intent.data_names - known):
        cause = "--delete-data takes a group, a node, or an address such as db-1/volume/data."
        raise FleetError(Problem(f"There is no data {name} to delete", cause, suggest(name, known)))


def retaining(found: Observed[Resource], nodes: Mapping[str, Node]) -> Change | None:
    """Return what a retained resource still needs: to be detached, or to lose its protection."""
    mark, node = found.mark, nodes.get(found.address.node)
    if isinstance(found.resource, PublicAddress) and found.resource.references():
        reason = "not in the file: detached, and retained"
    elif "protect" in mark.notes and node and is_cleared(node.settings):
        reason = "its node is no longer protected"
        mark = mark.without("protect")
    else:
        return None
    return Change(
        action=Action.UPDATE, address=found.address, found=found, retains=mark, reason=reason
    )


def deletion(found: Observed[Resource], intent: Intent) -> Change:
    reason = "destroy" if intent.destroy else "not in the file"
    if is_staged(found):
        reason = "made for a replacement that was cancelled"
    elif is_retired(found) and not intent.destroy:
        reason = "it has been replaced"
    return Change(
        action=Action.DELETE,
        address=found.address,
        found=found,
        reason=reason,
        is_spare=is_staged(found),
    )


def duplicates(seen: Observation[Any]) -> Iterator[Change]:
    return map(duplicate, sort_out(seen.observed)[1])


def duplicate(found: Observed[Resource]) -> Change:
    return Change(
        action=Action.DELETE,
        address=found.address,
        found=found,
        reason="a duplicate",
        is_duplicate=True,
        # It was never attached, or it would be the twin that stays.
        is_spare=not (isinstance(found.resource, Machine) or found.attached),
    )
