"""Desired minus observed: a pure function that knows no cloud."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from fleetform.engine.observation import Observation
from fleetform.engine.plan import networks, renames, restore, retention, snapshots
from fleetform.engine.plan.diff import changes_towards
from fleetform.engine.plan.graph import add_steps
from fleetform.engine.plan.notes import notes
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.rejoining import with_places_in_pools
from fleetform.engine.plan.repairs import only_repairs
from fleetform.engine.plan.restarts import only_restarts, with_restarts
from fleetform.engine.plan.rollout import add_rolls
from fleetform.engine.plan.selection import narrowed
from fleetform.engine.plan.succession import with_successions
from fleetform.model.address import Address, natural
from fleetform.model.plan import Action, Change, Intent
from fleetform.model.resource import Resource
from fleetform.model.snapshots import SNAPSHOT


def make_plan(
    seen: Observation[Any],
    resources: Iterable[Resource],
    intent: Intent,
    *,
    hold_both: bool = True,
    sick: Collection[str] = (),
) -> Plan:
    """Return the changes that lead from the observation to these resources, and their steps.

    `hold_both` says that there is quota for a new disk beside the old. Nodes in `sick` roll first.
    """
    desired = networks.after_networks({resource.address: resource for resource in resources})
    if intent.snapshot:
        return add_steps(snapshots.on_request(seen, desired, intent))
    seen = snapshots.with_volumes_freed(seen, intent)
    desired, restoring = restore.with_origins(seen, desired, intent)
    nodes = {} if intent.destroy else seen.nodes
    towards = restore.with_stops(changes_towards(seen, desired, intent))
    changes = list(with_successions(towards, seen, intent, hold_both))
    taken_up = {change.successor.address for change in changes if change.successor}
    rebuilt = {c.address.node for c in changes if c.address.kind == "server" and c.removes}
    retained = []
    for address, found in seen.live.items():
        if address in desired or address in taken_up or networks.is_spared(found):
            continue
        is_held_back = _is_held_back(found.resource, desired)
        is_retained = retention.is_retained(found, nodes, intent)
        if is_held_back and (is_retained or address.node not in rebuilt):
            changes += filter(None, [renames.remarking(found, None)])
        if not is_retained:
            changes.append(retention.deletion(found, intent))
        elif not is_held_back:
            if address.kind != SNAPSHOT or snapshots.is_orphan(address, nodes):
                retained.append(found)
            changes += filter(None, [renames.remarking(found, retention.retaining(found, nodes))])
    changes = [*_without_ignored(changes, desired), *retention.duplicates(seen)]
    plan = Plan(
        seen=seen,
        desired=desired,
        changes=tuple(changes),
        retained=tuple(sorted(retained, key=lambda each: natural(str(each.address)))),
        intent=intent,
        notes=tuple(restoring),
    )
    plan = snapshots.with_roll_snapshots(add_rolls(_for_command(plan), sick))
    changes = sorted(plan.changes, key=_reading_order)
    return add_steps(replace(plan, changes=tuple(changes), notes=(*notes(plan), *plan.notes)))


def _for_command(whole: Plan) -> Plan:
    """Of all that the file asks for, return what this command does, with its restarts."""
    match whole.intent.command:
        case "reboot":
            return with_places_in_pools(only_restarts(whole), whole)
        case "heal":
            return with_places_in_pools(only_repairs(with_restarts(whole)), whole)
        case _:
            return narrowed(with_restarts(whole))


def _without_ignored(changes: list[Change], desired: Mapping[Address, Resource]) -> list[Change]:
    """While a server stays, `ignore_changes` also holds back its parts' coming and going."""
    built = {c.address for c in changes if c.action in (Action.CREATE, Action.REPLACE)}

    def is_ignored(change: Change) -> bool:
        if change.action is Action.UPDATE or Address(change.address.node, "server") in built:
            return False
        resource = change.found.resource if change.found else change.desired
        return resource is not None and _is_held_back(resource, desired)

    return [change for change in changes if not is_ignored(change)]


def _is_held_back(resource: Resource, desired: Mapping[Address, Resource]) -> bool:
    if not (server := desired.get(Address(resource.address.node, "server"))):
        return False
    # The topology has settled which firewall rules such a node keeps.
    return resource.deferred or resource.setting in server.ignored - {"allow"}


def _reading_order(change: Change) -> tuple[object, ...]:
    node, kind, key = change.address
    return not node, natural(node), kind != "server", kind, natural(key)
