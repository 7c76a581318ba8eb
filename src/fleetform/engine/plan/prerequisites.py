"""What a turn needs from other turns. A circle would make a run wait for ever, and is refused."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any, NoReturn

from fleetform.engine.observation import Observation
from fleetform.engine.plan.nodes import NodePlan, Urgency
from fleetform.engine.plan.steps import Step
from fleetform.model.problems import FleetError, Problem

Holds = frozenset[tuple[str, int]]  # Nodes, each with the number of a phase.


def in_order(steps: Iterable[Step]) -> tuple[Step, ...]:
    try:
        return tuple(TopologicalSorter({s: s.needs + s.follows for s in steps}).static_order())
    except CycleError as error:
        _refuse(f"{step.verb} {step.address}" for step in error.args[1] if step.verb)


def with_prerequisites(
    turns: Mapping[str, NodePlan], steps: Sequence[Step], seen: Observation[Any]
) -> dict[str, NodePlan]:
    """Give each turn the nodes that hold back a step which it needs."""
    holds, after = _holds(turns, steps), defaultdict(set)
    for node, turn in turns.items():
        for number, phase in enumerate(turn.phases):
            for step in phase.awaited:
                for holder, its_phase in holds.get(step, ()):
                    if holder == node and its_phase > number:
                        _refuse([f"{step.verb} {step.address}", f"a later change to {node}"])
                    after[node].add(holder)
        after[node].discard(node)
    needed = {holder for holders in after.values() for holder in holders}
    turns = {
        node: replace(
            turn,
            after=frozenset(after[node]),
            urgency=min(turn.urgency, Urgency.NEEDED) if node in needed else turn.urgency,
        )
        for node, turn in turns.items()
    }
    _check_turns(turns, holds, seen)
    return turns


def followed(name: str, seen: Observation[Any]) -> list[str]:
    """Return what must be complete for a group to be: its nodes, and what it follows itself."""
    group = seen.fleet.groups.get(name)
    return [*seen.groups.get(name, ()), *group.rollout.follows] if group else []


def _holds(turns: Mapping[str, NodePlan], steps: Sequence[Step]) -> dict[Step, Holds]:
    """Return, for each step, the phases that hold back that step or one that it waits for."""
    holds = {
        step: frozenset([(node, number)])
        for node, turn in turns.items()
        for number, phase in enumerate(turn.phases)
        for step in phase.held
    }
    for step in steps if holds else ():
        if found := [holds[s] for s in (step, *step.needs, *step.follows) if s in holds]:
            holds[step] = found[0].union(*found[1:]) if found[1:] else found[0]
    return holds


def _check_turns(
    turns: Mapping[str, NodePlan], holds: Mapping[Step, Holds], seen: Observation[Any]
) -> None:
    waits: dict[Hashable, set[Hashable]] = defaultdict(set)
    for node, turn in turns.items():
        waits["turn", node].update(("turn", other) for other in turn.after)
        waits["turn", node].update(("all", name) for name in turn.follows if turn.interrupts)
        waits["all", node].add(("turn", node))
    if any(turn.follows for turn in turns.values()):
        for group in seen.fleet.groups:
            waits["all", group].update(("all", name) for name in followed(group, seen))
        for step, phases in holds.items():
            waits["all", step.address.node].update(("turn", node) for node, _ in phases)
    try:
        TopologicalSorter(waits).prepare()
    except CycleError as error:
        _refuse(f"the changes to {name}" for _, name in error.args[1])


def _refuse(circle: Iterable[str]) -> NoReturn:
    cause, fix = (
        ", ".join(dict.fromkeys(circle)),
        "Make them in two applies: first remove, then add.",
    )
    raise FleetError(Problem("These changes depend on each other in a cycle", f"{cause}.", fix))
