"""What a plan does and refuses about renames. Marks are translated as they are listed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from fleetform.engine.listing import Listed, Listing
from fleetform.engine.observation import Observation
from fleetform.engine.plan.plan import Plan
from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.plan import Action, Change
from fleetform.model.problems import FleetError, Problem, some_of
from fleetform.model.renames import WAS, split_key
from fleetform.model.resource import Observed, Resource


def check_clashes(listing: Listing, kinds: Iterable[Listed], rolls: Iterable[Mark]) -> None:
    """Refuse to give two resources one address: one would be deleted as the other's duplicate."""
    renames = listing.renames
    stored: dict[Address, set[Address]] = defaultdict(set)
    for kind in kinds if renames else ():
        for doc, mark in listing.ours(kind.name):
            stored[mark.address].add((kind.mark_of(doc) or mark).address)
    for address, twins in stored.items():
        if len(twins) > 1:
            raise FleetError(
                Problem(
                    f"`was` would make two resources into {address}",
                    f"The cloud has both {' and '.join(sorted(map(str, twins)))}.",
                    "Remove `was`, or rename to a name that is free. Nothing was changed.",
                )
            )
    for mark in rolls:
        if renames.address(mark.address) != mark.address:
            raise FleetError(
                Problem(
                    f"{mark.address.node or mark.address.key} cannot be renamed in mid-roll",
                    "An earlier run did not see it come back.",
                    "Finish that roll under the old name, and then rename. Nothing was changed.",
                )
            )


def check_new_name(seen: Observation[Any]) -> None:
    """Fleets that already share an id go on working. Only a first build is refused."""
    fleet = seen.fleet
    others = sorted(name for name, id_ in seen.listing.other_fleets if id_ and id_ == fleet.id)
    if others and not seen.observed:
        raise FleetError(
            Problem(
                f"The id {fleet.id} belongs to the fleet {others[0]}",
                f"This file calls it {fleet.name}, and would build a second fleet beside it.",
                f"A fleet keeps its name: write `fleet: {others[0]}`. "
                "For a second fleet, give this file another id.",
                fleet.locate("fleet"),
            )
        )


def reason(found: Observed[Resource]) -> str:
    was, now = found.mark.notes[WAS], found.address
    if now.kind == "server":
        return f"renamed from {was.partition('/')[0]}"
    role = was.partition("/")[2] if now.node else was
    return "renamed" if role == now.role else f"renamed from {role}"


def remarking(found: Observed[Resource], change: Change | None) -> Change | None:
    """Return the change that a retained resource needs, given any other that it has."""
    if WAS not in found.mark.notes:
        return change
    mark = ((change and change.retains) or found.mark).without(WAS)
    return replace(change, retains=mark) if change else _remark(found, mark)


def _remark(found: Observed[Resource], mark: Mark) -> Change:
    return Change(
        action=Action.UPDATE,
        address=found.address,
        found=found,
        retains=mark,
        stays_attached=True,
        reason=reason(found),
    )


def notes(plan: Plan) -> Iterator[str]:
    if not any(change.found and WAS in change.found.mark.notes for change in plan.changes):
        return
    listing = plan.seen.listing
    fixed = [str(a) for a in plan.desired if a in plan.live and plan.live[a].id in listing.pinned]
    if fixed:
        yield f"Keep `was` in the file: the cloud cannot rename {some_of(fixed, 3)}."
    else:
        yield "Once all of this rename is applied, its `was` may be dropped from the file."


def check_stranded(plan: Plan) -> None:
    """Refuse to delete what a renamed group, node or balancer uses, only as its `was` is gone."""
    fixed = plan.seen.listing.fixed_kinds
    remade = fixed & {c.address.kind for c in plan.changes if c.action is Action.CREATE}
    going = [c for c in plan.changes if c.action is Action.DELETE and c.address.kind in remade]
    if not going:
        return
    removed = {change.address for change in plan.changes if change.removes}
    others = {address: each for address, each in plan.live.items() if address.kind not in fixed}
    staying = (each for address, each in others.items() if address not in removed)
    used = {address for each in staying for address in each.resource.references()}
    for change in going:
        is_used = change.address in used or (change.found and change.found.attached)
        if is_used and (name := _unknown_name(change.address, others)):
            raise FleetError(
                Problem(
                    f"`was: {name}` must stay in the file",
                    f"{change.address} is in use, and the cloud cannot rename it.",
                    f"Put the line back on what {name} was renamed to. Nothing was changed.",
                )
            )


def _unknown_name(address: Address, others: Mapping[Address, Observed[Resource]]) -> str:
    """Return the group, node or balancer in this address, if only fixed marks still name it."""
    if address.node and all(each.node != address.node for each in others):
        return address.node
    name = split_key(address)[1]
    if address.kind == "server_group":
        known = {name} if address.node else {f.mark.notes.get("group") for f in others.values()}
    else:
        known = {split_key(each)[1] for each in others}
    return "" if name in known else name
