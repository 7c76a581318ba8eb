"""What a reader should know about a plan, beyond its changes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from fleetform.engine.owner import UNCOPIED
from fleetform.engine.plan import networks, renames
from fleetform.engine.plan.diff import TAINTED, is_rebuilt
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.selection import left_for_later
from fleetform.model.address import Address, Lookup
from fleetform.model.plan import Action
from fleetform.model.problems import some_of
from fleetform.model.resource import Disk, Machine, PublicAddress, Resource, State, rules
from fleetform.model.values import describe


def notes(plan: Plan) -> Iterator[str]:
    yield from plan.seen.fleet.notes
    yield from plan.seen.findings.notes
    yield from networks.notes(plan)
    yield from _stale_lookups(plan)
    yield from _others_work(plan)
    yield from _successions(plan)
    yield from _uncopied(plan)
    yield from _look_alikes(plan)
    yield from renames.notes(plan)
    if plan.left_out and plan.is_partial:
        yield left_for_later(plan)
    if extra := sorted(key for key, node in plan.seen.nodes.items() if node.is_temporary):
        yield f"{some_of(extra, 5)}: temporary, and deleted again once the roll is done."
    pending = {c.address.node for c in plan.changes if c.found and TAINTED in c.found.mark.notes}
    if pending and not (plan.intent.cancel_replace or plan.intent.destroy):
        yield (
            f"An earlier run was asked to replace {some_of(sorted(pending), 5)}. "
            "`apply --cancel-replace` withdraws that."
        )


def named(item: object) -> str:
    """Describe something of other people's, with its id."""
    if isinstance(item, Lookup) and item.name not in ("", item.id):
        return f"{item.name} ({item.id})"
    return describe(item)


def _stale_lookups(plan: Plan) -> Iterator[str]:
    """Name the nodes that were built from an image since republished or deleted."""
    remade = {c.address for c in (*plan.changes, *plan.left_out) if c.action is Action.REPLACE}
    stale: dict[str, list[str]] = defaultdict(list)
    for address, resource in plan.desired.items():
        if not is_rebuilt(resource) or address in remade or address not in plan.live:
            continue
        for name, rule in rules(type(resource)).items():
            new = getattr(resource, name)
            if rule.remembered and isinstance(new, Lookup):
                old = getattr(plan.live[address].resource, name)
                if isinstance(old, Lookup) and old.id != new.id:
                    stale[f"{name} {new}"].append(address.node)
    for what, nodes in stale.items():
        yield (
            f"{some_of(nodes, 5)}: built from something other than today's {what}. "
            "Nothing is replaced; raise `generation` to rebuild."
        )


def _others_work(plan: Plan) -> Iterator[str]:
    """Name what somebody else did that the plan drops or undoes."""
    for change in plan.changes:
        found = change.found
        if found is None or found.state is State.GOING:
            continue
        if change.deletes:
            added = [f"{name} {named(item)}" for name, item in plan.seen.owner.additions(found)]
            if added := sorted([*added, *found.additions]):
                verb = "Replacing" if change.desired else "Deleting"
                yield f"{verb} {change.address} drops what others added: {some_of(added, 8)}."
        for diff in change.diffs:
            if isinstance(diff.old, Lookup) and isinstance(diff.new, Address):
                yield f"Somebody moved {change.address} to {named(diff.old)}. It is taken back."


def _successions(plan: Plan) -> Iterator[str]:
    one_at_a_time = []
    for change in plan.changes:
        found = change.found
        if found and change.keeps_old:
            why = f", as {found.undeletable}" if found.undeletable else ""
            yield f"The old {change.address} ({', '.join(found.ips) or found.id}) is retained{why}."
        elif isinstance(change.desired, Disk) and change.destroys and not change.builds_first:
            one_at_a_time.append(str(change.address))
    if one_at_a_time:
        yield (
            f"The quota cannot hold a new {some_of(one_at_a_time, 3)} beside the old one, "
            "so the old one is deleted first."
        )
    for found in plan.retained if plan.intent.delete_data else ():
        if found.undeletable and not isinstance(found.resource, PublicAddress):
            yield f"{found.address} ({found.id}) cannot be deleted, as {found.undeletable}."


def _uncopied(plan: Plan) -> Iterator[str]:
    lacking: dict[str, list[str]] = defaultdict(list)
    for change in plan.changes:
        node = plan.seen.nodes.get(change.address.node)
        if node and change.found and change.action is Action.REPLACE:
            marked = change.found.mark.notes
            # A recovered file holds back user data that it does not have.
            held = {"user_data"} & marked.keys() & {*node.settings.ignore_changes}
            for name in sorted({*marked.get(UNCOPIED, "").split(), *held}):
                lacking[name] += [] if name == "user_data" and node.has(name) else [node.key]
    for name, nodes in lacking.items():
        if nodes:
            yield (
                f"{some_of(nodes, 5)}: `adopt` could not copy all of {name} into the file. "
                "The new server gets only what the file has."
            )


def _look_alikes(plan: Plan) -> Iterator[str]:
    """Warn where something goes and another of its sort comes: a rename, or a typo."""
    lasting = [change for change in plan.changes if not change.is_temporary]
    created = (c.desired for c in lasting if c.action is Action.CREATE and c.desired)
    before, after = _names(each.resource for each in plan.live.values()), _names(created)
    dropped = [c.found for c in lasting if c.action is Action.DELETE and c.found]
    dropped += [found for found in plan.retained if found.attached]
    staying, pairs = _names(plan.desired.values()), []
    for place, olds in _names(found.resource for found in dropped).items():
        for old in sorted(olds - staying[place]):
            for new in get_close_matches(old, after[place] - before[place], n=1, cutoff=0):
                pairs.append((place[1], old, new))
    for sort, old, new in list(dict.fromkeys(pairs))[:5]:
        yield (
            f"The {sort} {old} goes, and {new} is new. Is that a typo, or a rename? "
            f"`was: {old}` on {new} renames it with nothing rebuilt."
        )


def _names(resources: Iterable[Resource]) -> dict[tuple[str, str], set[str]]:
    """Return the names that the user chose, by the node and the sort within which they differ."""
    names: dict[tuple[str, str], set[str]] = defaultdict(set)
    for resource in resources:
        node, kind, key = resource.address
        if isinstance(resource, Machine):
            names["", "group or node"].add(re.sub(r"-[0-9]+$", "", node))
        elif kind == "load_balancer":
            names["", "balancer"].add(key)
        elif kind in ("volume", "nic", "port") and "@" not in key:
            names[node, kind].add(key)
    return names
