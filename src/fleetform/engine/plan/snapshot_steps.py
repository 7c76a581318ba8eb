"""Weaves snapshots and restores into a graph that has its rolls already.

A rolled node goes: `before`, stop, capture, the work, `ready`. The cloud may finish copying a
snapshot while the node comes back. The oldest go only after that.
"""

from collections import defaultdict
from collections.abc import Iterable

from fleetform.engine.plan.dependencies import Graph
from fleetform.engine.plan.restore import origin_of
from fleetform.engine.plan.steps import (
    Before,
    Begin,
    Capture,
    ChangeStep,
    Create,
    Delete,
    Finish,
    Step,
    Stop,
    Swap,
    Update,
)
from fleetform.model.plan import Action, Change
from fleetform.model.resource import Disk, Machine, State
from fleetform.model.snapshots import RESTORE, SNAPSHOT, VolumeSnapshot, name_of


def is_snapshot_work(change: Change) -> bool:
    """Whether `link_snapshots` makes a change's steps."""
    return change.address.kind == SNAPSHOT and not change.retains


def link_snapshots(changes: Iterable[Change], graph: Graph) -> None:
    by_node: dict[str, list[Change]] = defaultdict(list)
    for change in changes:
        if is_snapshot_work(change) or origin_of(change):
            by_node[change.address.node].append(change)
    for node, own in by_node.items():
        others = list(graph.by_node[node])
        taking = [c for c in own if is_snapshot_work(c) and c.desired]
        made = [_take(change, graph) for change in taking]
        going = (c for c in own if is_snapshot_work(c) and not c.desired)
        deletions = [graph.add(Delete(c.address, c, c.found)) for c in going if c.found]
        for deletion in deletions:
            deletion.needs += made
            _order_deletion(deletion, others)
        if begin := next((step for step in others if isinstance(step, Begin)), None):
            restored = [origin.name for change in own if (origin := origin_of(change))]
            names = {RESTORE: restored, SNAPSHOT: [name_of(c.address) for c in taking]}
            begin.notes.update({note: each[0] for note, each in names.items() if each})
            _link_roll(graph, begin, others, made, is_restored=bool(restored))
            for finish in (step for step in others if isinstance(step, Finish)):
                finish.needs += made
                finish.follows += deletions


def _take(change: Change, graph: Graph) -> ChangeStep:
    address, desired, found = change.address, change.desired, change.found
    assert desired
    if found and change.action is Action.UPDATE:
        return graph.add(Update(address, change, desired, found))
    failed: list[Step] = [graph.add(Delete(address, change, found))] if found else []
    return graph.add(Create(address, change, desired, needs=failed))


def _order_deletion(deletion: Delete, others: list[Step]) -> None:
    """A snapshot goes after its server and what was made from it, and before its volume."""
    snapshot = deletion.found.resource
    assert isinstance(snapshot, VolumeSnapshot)
    for step in others:
        if not isinstance(step, Delete):
            continue
        resource = step.found.resource
        if isinstance(resource, Machine):
            deletion.needs.append(step)
        elif step.found.id == snapshot.source:
            step.needs.append(deletion)
        elif isinstance(resource, Disk) and resource.origin:
            deletion.follows += [step] if resource.origin.id == deletion.found.id else []


def _link_roll(
    graph: Graph, begin: Begin, others: list[Step], made: list[ChangeStep], is_restored: bool
) -> None:
    before = next((step for step in others if isinstance(step, Before)), None)
    servers = [
        s for s in others if isinstance(s, Create | Update | Delete) and s.address.kind == "server"
    ]
    turn: Step = before or begin
    downing = [step for step in others if before in step.needs]
    for step in servers if made or is_restored else ():
        if step in downing and _stops(step, is_restored) and step.change.found:
            turn = graph.add(Stop(step.address, step.change, step.change.found, needs=[turn]))
    edits: list[Step] = [s for s in others if isinstance(s, Update) and s.address.kind == "volume"]
    captures: list[Step] = []
    for each in made:
        capture = Capture(each.address, each.change, needs=[turn, *each.needs], follows=edits)
        each.needs.append(graph.add(capture))
        captures.append(capture)
    booting = (step for step in servers if isinstance(step, Create))
    swaps = (step for step in others if isinstance(step, Swap) and origin_of(step.change))
    for waiting in dict.fromkeys([*downing, *booting, *swaps]):
        if waiting not in edits:
            waiting.needs += [turn, *captures]


def _stops(step: ChangeStep, is_restored: bool) -> bool:
    """For a snapshot alone, a server that stays is stopped only where that costs nothing."""
    found, desired = step.change.found, step.change.desired
    if not (found and isinstance(found.resource, Machine) and found.state is not State.FAILED):
        return False
    if not (found.resource.running and found.resource.can_stop()) or found.state is State.GOING:
        return False
    if step.change.removes or is_restored:
        return True
    return bool(desired and "power_state" not in desired.ignored) and (
        not found.resource.lost_on_stop()
    )
