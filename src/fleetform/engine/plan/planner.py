"""Desired minus observed: a pure function that knows no cloud."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from fleetform.engine.owner import Owner
from fleetform.engine.plan import safety
from fleetform.engine.plan.ownership import sort_out
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.rollout import add_rolls
from fleetform.engine.snapshot import Snapshot
from fleetform.model.address import Address, Lookup, natural
from fleetform.model.plan import Action, Change, Diff, Intent
from fleetform.model.problems import some_of
from fleetform.model.resource import Disk, Machine, Observed, Resource, State, rules

# The note by which `--replace` outlives the run that asked for it.
TAINTED = "doomed"


def make_plan(snapshot: Snapshot[Any], resources: Iterable[Resource], intent: Intent) -> Plan:
    """Return the changes that lead from the snapshot to these resources, and their rolls."""
    desired, found = {resource.address: resource for resource in resources}, snapshot.live
    towards = _all_towards(snapshot, desired, intent)
    remade = {change.address for change in towards if change.action is Action.REPLACE}
    changes, retained = [_keeping_zone(change, snapshot.zones) for change in towards], []
    for address, each in found.items():
        if address in desired:
            continue
        if safety.is_kept(each) and not intent.delete_data:
            retained.append(each)
        else:
            changes.append(_delete(each, "destroy" if intent.destroy else "not in the file"))
    changes = _without_ignored(changes, desired)
    for each in sort_out(snapshot.observed)[1]:
        # A spare disk was never attached, or it would be the one that stays.
        spare = isinstance(each.resource, Disk) and not each.attached
        changes.append(_delete(replace(each, unused=each.unused or spare), "a duplicate"))

    plan = Plan(
        snapshot=snapshot,
        desired=desired,
        changes=tuple(changes),
        retained=tuple(sorted(retained, key=lambda each: natural(str(each.address)))),
        notes=snapshot.fleet.notes
        + snapshot.findings.notes
        + _stale_lookups(desired, found, remade),
        intent=intent,
    )
    plan = add_rolls(plan)
    return replace(plan, changes=tuple(sorted(plan.changes, key=_reading_order)))


def is_rebuilt(resource: Resource) -> bool:
    """Whether replacing a node on request makes this resource afresh."""
    return isinstance(resource, Machine) or (isinstance(resource, Disk) and resource.boots)


def _all_towards(
    snapshot: Snapshot[Any], desired: Mapping[Address, Resource], intent: Intent
) -> list[Change]:
    """Compare each resource, and again those that refer to one that turns out to be replaced."""
    changes: dict[Address, Change | None] = {}
    remade: set[Address] = set()
    pending = list(desired.values())
    while pending:
        for resource in pending:
            found = snapshot.live.get(resource.address)
            changes[resource.address] = _towards(snapshot.owner, resource, found, remade, intent)
        new = {a for a, c in changes.items() if c and c.action is Action.REPLACE} - remade
        remade |= new
        pending = [each for each in desired.values() if new and each.references() & new]
    return [change for change in changes.values() if change]


def _towards(
    owner: Owner,
    desired: Resource,
    found: Observed[Resource] | None,
    remade: Collection[Address],
    intent: Intent,
) -> Change | None:
    address = desired.address
    if found is None:
        return Change(action=Action.CREATE, address=address, desired=desired, reason="missing")
    diffs = tuple(owner.differences(desired, found, remade))
    action = Action.REPLACE
    if found.state is State.GOING:
        reason = "it is being deleted"
    elif found.state is State.FAILED:
        reason = f"it is in {found.status}{f': {found.fault}' if found.fault else ''}"
    elif forcing := [diff for diff in diffs if diff.rule.replaces]:
        reason = _changed(forcing)
    elif TAINTED in found.mark.notes or (address.node in intent.replace and is_rebuilt(desired)):
        reason = "requested with --replace"
    else:
        action = Action.UPDATE
        if found.state is State.BUSY:
            reason = f"wait for it: it is busy ({found.status})"
        elif diffs:
            reason = _changed(diffs)
        elif owner.mark(desired, found) != found.mark:
            reason = "its owner mark is out of date"
        else:
            return None
    return Change(
        action=action, address=address, desired=desired, found=found, diffs=diffs, reason=reason
    )


def _changed(diffs: Iterable[Diff]) -> str:
    return f"{', '.join(diff.name for diff in diffs)} changed"


def _delete(found: Observed[Resource], reason: str) -> Change:
    return Change(action=Action.DELETE, address=found.address, found=found, reason=reason)


def _keeping_zone(change: Change, zones: Mapping[str, str]) -> Change:
    """A server whose zone the cloud chose comes back in that zone."""
    desired = change.desired
    if isinstance(desired, Machine) and not desired.zone and change.action is not Action.UPDATE:
        never_ran = change.found is not None and change.found.unused
        if not never_ran and (zone := zones.get(change.address.node)):
            return replace(change, desired=replace(desired, zone=zone))
    return change


def _without_ignored(changes: list[Change], desired: Mapping[Address, Resource]) -> list[Change]:
    """While a server stays, `ignore_changes` also holds back its parts' coming and going."""
    built = {c.address for c in changes if c.action in (Action.CREATE, Action.REPLACE)}

    def is_ignored(change: Change) -> bool:
        server = desired.get(Address(change.address.node, "server"))
        if not server or server.address in built or change.action is Action.UPDATE:
            return False
        resource = change.found.resource if change.found else change.desired
        # The topology has settled which firewall rules such a node keeps.
        ignored = server.ignored - {"allow"}
        return resource is not None and (resource.deferred or resource.setting in ignored)

    return [change for change in changes if not is_ignored(change)]


def _stale_lookups(
    desired: Mapping[Address, Resource],
    found: Mapping[Address, Observed[Resource]],
    remade: Collection[Address],
) -> tuple[str, ...]:
    """Name the nodes that were built from an image since republished or deleted."""
    stale: dict[str, list[str]] = {}
    for address, resource in desired.items():
        if not is_rebuilt(resource) or address in remade or address not in found:
            continue
        for name, rule in rules(type(resource)).items():
            new = getattr(resource, name)
            if rule.remembered and isinstance(new, Lookup):
                old = getattr(found[address].resource, name)
                if isinstance(old, Lookup) and old.id != new.id:
                    stale.setdefault(f"{name} {new}", []).append(address.node)
    return tuple(
        f"{some_of(nodes, 5)}: built from "
        f"something other than today's {what}. Nothing is replaced; raise `generation` to rebuild."
        for what, nodes in stale.items()
    )


def _reading_order(change: Change) -> tuple[object, ...]:
    node, kind, key = change.address
    return not node, natural(node), kind != "server", kind, natural(key)
