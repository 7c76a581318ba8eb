"""The fleet's own networks in a plan: they come first, go last, and never go while in use."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from fleetform.engine.plan.plan import Plan
from fleetform.model.address import Address, natural
from fleetform.model.network import NetworkPart, is_on_network, network_name
from fleetform.model.plan import Action, Change
from fleetform.model.problems import Problem, some_of
from fleetform.model.resource import Observed, Resource, State


def after_networks(desired: dict[Address, Resource]) -> dict[Address, Resource]:
    """Have what uses a network wait for all of it, so that a node boots with its way out."""
    parts = tuple(address for address, each in desired.items() if isinstance(each, NetworkPart))
    if not parts:
        return desired
    return {
        address: replace(each, waits_for=(*each.waits_for, *parts)) if is_on_network(each) else each
        for address, each in desired.items()
    }


def is_spared(found: Observed[Resource]) -> bool:
    """Whether this belongs to a network that others use. It stays, and the rest of a plan runs."""
    return isinstance(found.resource, NetworkPart) and bool(found.undeletable)


def notes(plan: Plan) -> Iterator[str]:
    created = (change.desired for change in plan.changes if change.action is Action.CREATE)
    remarks = (each.remark() for each in created if isinstance(each, NetworkPart))
    yield from filter(None, dict.fromkeys(remarks))
    spared: dict[str, list[str]] = {}
    for address, found in plan.live.items():
        if address not in plan.desired and is_spared(found):
            spared.setdefault(found.undeletable, []).append(str(address))
    for reason, addresses in spared.items():
        yield f"Not deleted, as {reason}: {', '.join(addresses)}. Run this again once they go."


def problems(plan: Plan) -> Iterator[Problem]:
    """Refuse to delete or remake a network or a subnet under something that stays on it."""
    going = {
        change.address: change
        for change in plan.changes
        if change.deletes
        and change.found
        and change.found.state is not State.GOING
        and isinstance(change.found.resource, NetworkPart)
        and not change.is_duplicate
    }
    refused = set()
    for address, users in _staying(plan, going).items():
        change, name = going[address], network_name(address)
        if name in refused:
            continue
        refused.add(name)
        yield Problem(
            f"Network {name} is in use",
            f"The plan would {change.action} {address} ({change.reason}), "
            f"under {some_of(sorted(users, key=natural), 5)}.",
            "Undo the change. To move the nodes, add a network under another name, and put "
            "their NICs on that. Nothing was changed.",
            plan.seen.fleet.locate("networks", name),
        )


def _staying(plan: Plan, going: Mapping[Address, Change]) -> dict[Address, set[str]]:
    """Return, for each part that goes, the nodes and balancers that would be left without it."""
    users: dict[Address, set[str]] = {}
    changed = {change.address for change in plan.changes}
    for address in {**plan.live, **plan.desired} if going else ():
        found, desired = plan.live.get(address), plan.desired.get(address)
        if isinstance(desired or (found and found.resource), NetworkPart):
            continue
        now = found.resource.references() if found else set()
        later = (desired.references() if desired else set()) if address in changed else now
        for part in sorted(later & going.keys()):
            if part in now or going[part].action is Action.DELETE:
                users.setdefault(part, set()).add(address.node or str(address))
    return users
