"""Desired minus observed: a pure function that knows no cloud."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from fleetform.engine import rolls, safety
from fleetform.engine.compare import Owner
from fleetform.engine.ownership import placed_zones, sort_out
from fleetform.model.address import Address, Lookup, natural
from fleetform.model.plan import Action, Change, Diff, Intent, Observation, Plan
from fleetform.model.resource import Disk, Machine, Observed, Resource, State, rules
from fleetform.spec.node import Node

# The note by which `--replace` outlives the run that asked for it.
TAINTED = "doomed"


def make_plan(
    owner: Owner,
    nodes: Mapping[str, Node],
    resources: Iterable[Resource],
    seen: Observation,
    intent: Intent,
) -> Plan:
    """Return the changes. `resources` lists each one after those that it refers to."""
    desired = {resource.address: resource for resource in resources}
    found, duplicates = sort_out(seen.found)
    zones = placed_zones(seen)
    changes, retained = [], []
    remade: set[Address] = set()

    for address, resource in desired.items():
        if change := _towards(owner, resource, found.get(address), remade, intent):
            if change.action is Action.REPLACE:
                remade.add(address)
            changes.append(_keeping_zone(change, zones))
    for address, each in found.items():
        if address in desired:
            continue
        if safety.is_kept(each) and not intent.delete_data:
            retained.append(each)
        else:
            changes.append(_delete(each, "destroy" if intent.destroy else "not in the file"))
    changes = _without_ignored(changes, desired)
    for each in duplicates:
        # A spare disk was never attached, or it would be the one that stays.
        spare = isinstance(each.resource, Disk) and not each.attached
        changes.append(_delete(replace(each, unused=each.unused or spare), "a duplicate"))

    plan = Plan(
        fleet=owner.fleet,
        observation=seen,
        desired=desired,
        found=found,
        changes=tuple(changes),
        retained=tuple(sorted(retained, key=lambda each: natural(str(each.address)))),
        notes=seen.notes + _stale_lookups(desired, found, remade),
        intent=intent,
    )
    plan = rolls.add_rolls(plan, nodes)
    return replace(plan, changes=tuple(sorted(plan.changes, key=_reading_order)))


def is_rebuilt(resource: Resource) -> bool:
    """Whether replacing a node on request makes this resource afresh."""
    return isinstance(resource, Machine) or (isinstance(resource, Disk) and resource.boots)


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
        return resource is not None and (resource.deferred or resource.setting in server.ignored)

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
        f"{', '.join(nodes[:5])}{f' and {len(nodes) - 5} more' if nodes[5:] else ''}: built from "
        f"something other than today's {what}. Nothing is replaced; raise `generation` to rebuild."
        for what, nodes in stale.items()
    )


def _reading_order(change: Change) -> tuple[object, ...]:
    node, kind, key = change.address
    return not node, natural(node), kind != "server", kind, natural(key)
