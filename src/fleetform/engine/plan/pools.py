"""Keeps a pool whole while its members move, as to another port or zone."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from fleetform.engine.owner import Remade
from fleetform.engine.plan.dependencies import Graph
from fleetform.engine.plan.request import Request
from fleetform.engine.plan.steps import Delete, Update
from fleetform.model.address import Address, referent
from fleetform.model.plan import Action, Change
from fleetform.model.resource import Resource, State


def returning_members(request: Request) -> dict[Address, Resource]:
    """Return the members that are to change, and whose nodes are to stay in the same pool."""
    wanted = {(node, each.service()) for node, own in request.members.items() for each in own}
    return {
        change.address: change.found.resource
        for change in (*request.changes, *request.left_out)
        if change.found and change.found.resource.serves
        if change.desired or (change.address.node, change.found.resource.service()) in wanted
    }


def only_follows_its_node(change: Change) -> bool:
    """Whether a pool member is made anew just because a part of its node is."""
    found, node = change.found, change.address.node
    if not (found and found.resource.serves and change.action is Action.REPLACE):
        return False
    return found.state is State.READY and all(
        isinstance(diff.old, Remade)
        and all(part and part.node == node for part in map(referent, diff.old.addresses))
        for diff in change.diffs
    )


def neighbours(request: Request) -> dict[str, frozenset[str]]:
    """Return, by group, the nodes of other groups that serve a pool together with it."""
    pools: dict[str, set[str]] = defaultdict(set)
    for resource in (*request.desired.values(), *(each.resource for each in request.live.values())):
        if resource.serves:
            pools[resource.service()].add(resource.address.node)
    return {
        group: frozenset().union(*(p for p in pools.values() if not p.isdisjoint(own))) - own.keys()
        for group, own in request.seen.groups.items()
    }


def link_pools(request: Request, graph: Graph) -> None:
    if not (updates := [step for step in graph.by_node[""] if isinstance(step, Update)]):
        return
    members: dict[object, set[Address]] = defaultdict(set)  # By what they belong to.
    for address, found in request.live.items():
        for target in found.resource.references() if found.resource.serves else ():
            members[target].add(address)
    returning = returning_members(request)

    def users(entry: object) -> set[Address]:
        return members[entry] | {a for a, each in returning.items() if each.is_admitted_by(entry)}

    deletes = {step.address: step for step in graph.steps if isinstance(step, Delete)}
    for update in updates:
        _let_go_last(update, users, deletes, graph)


def _let_go_last(
    update: Update,
    users: Callable[[object], set[Address]],
    deletes: Mapping[Address, Delete],
    graph: Graph,
) -> None:
    """Split an update that drops what members use: it adds now, and drops once they have left."""
    for diff in update.change.diffs:
        dropped = diff.old - diff.new if isinstance(diff.old, frozenset) else ()
        members = {entry: users(entry) for entry in dropped}
        if not (in_use := {entry for entry in dropped if members[entry]}):
            continue
        emptied = {entry for entry in in_use if members[entry] <= deletes.keys()}
        wanted = getattr(update.desired, diff.name)
        final = replace(update.desired, **{diff.name: wanted | (in_use - emptied)})
        update.desired = replace(update.desired, **{diff.name: wanted | in_use})
        if emptied:
            leaving = [deletes[member] for entry in emptied for member in members[entry]]
            last = graph.add(replace(update, desired=final, needs=[update, *leaving], follows=[]))
            for group in emptied & deletes.keys():
                deletes[group].needs.append(last)
