"""Keeps a pool whole while its members move, as to another port or zone."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from fleetform.engine.plan.dependencies import Graph
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.steps import Create, Delete, Rejoin, Step, Update
from fleetform.model.address import Address
from fleetform.model.resource import Resource


def returning_members(plan: Plan) -> dict[Address, Resource]:
    """Return the members that are to change, and whose nodes are to stay in the same pool."""
    wanted = {(a.node, each.service()) for a, each in plan.desired.items() if each.serves}
    return {
        change.address: change.found.resource
        for change in (*plan.changes, *plan.left_out)
        if change.found and change.found.resource.serves
        if change.desired or (change.address.node, change.found.resource.service()) in wanted
    }


def link_pools(plan: Plan, graph: Graph) -> None:
    shared = [step for step in graph.by_node[""] if isinstance(step, Create | Update)]
    if not shared:
        return
    # By what members belong to: the writes that lead traffic there, and the members that it has.
    leading: dict[Address, list[Step]] = defaultdict(list)
    members: dict[object, set[Address]] = defaultdict(set)
    for write in shared:
        for target in write.desired.references():
            leading[target].append(write)
    for address, found in plan.live.items():
        for target in found.resource.references() if found.resource.serves else ():
            members[target].add(address)
    returning = returning_members(plan)

    def users(entry: object) -> set[Address]:
        return members[entry] | {a for a, each in returning.items() if each.is_admitted_by(entry)}

    deletes = {step.address: step for step in graph.steps if isinstance(step, Delete)}
    for step in list(graph.steps):
        if isinstance(step, Rejoin):
            targets = (each for name in step.members for each in plan.desired[name].references())
            step.follows += [write for target in targets for write in leading[target]]
        elif isinstance(step, Update) and not step.address.node:
            _let_go_last(step, users, deletes, graph)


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
