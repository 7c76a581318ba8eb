"""Keeps a pool whole while its members move, as from one zone's endpoint group to another's."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from fleetform.engine.plan.dependencies import Graph
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.steps import Create, Delete, Rejoin, Step, Update
from fleetform.model.address import Address


def link_pools(plan: Plan, graph: Graph) -> None:
    shared = [step for step in graph.by_node[""] if isinstance(step, Create | Update)]
    if not shared:
        return
    # By what members belong to: the writes that lead traffic there, and the members that it has.
    leading: dict[Address, list[Step]] = defaultdict(list)
    members: dict[Address, set[Address]] = defaultdict(set)
    for write in shared:
        for target in write.desired.references():
            leading[target].append(write)
    for address, found in plan.found.items():
        for target in found.resource.references() if found.resource.serves else ():
            members[target].add(address)
    deletes = {step.address: step for step in graph.steps if isinstance(step, Delete)}
    for step in list(graph.steps):
        if isinstance(step, Rejoin):
            targets = (each for name in step.members for each in plan.desired[name].references())
            step.follows += [write for target in targets for write in leading[target]]
        elif isinstance(step, Update) and not step.address.node:
            _let_go_last(step, members, deletes, graph)


def _let_go_last(
    update: Update,
    members: Mapping[Address, set[Address]],
    deletes: Mapping[Address, Delete],
    graph: Graph,
) -> None:
    """Split an update that drops a group of members: it adds now, and drops once they have left."""
    for diff in update.change.diffs:
        dropped = diff.old - diff.new if isinstance(diff.old, frozenset) else ()
        if not (in_use := {group for group in dropped if members.get(group)}):
            continue
        emptied = {group for group in in_use if members[group] <= deletes.keys()}
        wanted = getattr(update.desired, diff.name)
        final = replace(update.desired, **{diff.name: wanted | (in_use - emptied)})
        update.desired = replace(update.desired, **{diff.name: wanted | in_use})
        if emptied:
            leaving = [deletes[member] for group in emptied for member in members[group]]
            last = graph.add(replace(update, desired=final, needs=[update, *leaving], follows=[]))
            for group in emptied & deletes.keys():
                deletes[group].needs.append(last)
