"""Turns a plan's changes and rolls into steps, each with the steps that it waits for."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

from fleetform.engine.plan.plan import Plan, Roll
from fleetform.engine.plan.steps import (
    Before,
    Begin,
    ChangeStep,
    Create,
    Delete,
    Finish,
    Junction,
    Ready,
    Step,
    Update,
)
from fleetform.model.address import Address
from fleetform.model.plan import ROLL, Action
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Machine
from fleetform.spec.settings.layout import Rollout

S = TypeVar("S", bound=Step)


def add_steps(plan: Plan) -> Plan:
    graph = _Graph(plan)
    graph.link_writes()
    graph.link_deletes()
    for roll in plan.rolls:
        graph.link_roll(roll)
    try:
        waits = {step: step.needs + step.follows for step in graph.steps}
        return replace(plan, steps=tuple(TopologicalSorter(waits).static_order()))
    except CycleError as error:
        circle = dict.fromkeys(f"{step.verb} {step.address}" for step in error.args[1] if step.verb)
        raise FleetError(
            Problem(
                "These changes wait for each other",
                f"{', '.join(circle)}.",
                "Make them in two applies: first remove, then add.",
            )
        ) from None


class _Graph:
    def __init__(self, plan: Plan) -> None:
        self.steps: list[Step] = []
        self.writes: dict[Address, Create | Update] = {}
        self.deletes: dict[Address, list[Delete]] = defaultdict(list)
        self.by_node: dict[str, list[Step]] = defaultdict(list)
        self.yielding: set[Step] = set()  # Deletions that free something for a write.
        for change in plan.changes:
            address, desired, found = change.address, change.desired, change.found
            if address.kind == ROLL and change.action is Action.DELETE:
                self.add(Finish(address))
            if change.removes and found:
                self.deletes[address].append(self.add(Delete(address, change, found)))
            if desired and found and change.action is Action.UPDATE:
                self.writes[address] = self.add(Update(address, change, desired, found))
            elif desired:
                self.writes[address] = self.add(Create(address, change, desired))

    def add(self, step: S) -> S:
        self.steps.append(step)
        self.by_node[step.address.node].append(step)
        return step

    def link_writes(self) -> None:
        holders = {
            claim: step
            for steps in self.deletes.values()
            for step in steps
            for claim in step.found.resource.claims()
        }
        junctions: dict[int, Step] = {}
        for address, step in self.writes.items():
            desired = step.desired
            step.needs += self.deletes.get(address, [])
            first = (*desired.references(), *desired.waits_for)
            step.needs += [self.writes[ref] for ref in first if ref in self.writes]
            freeing = [holders[claim] for claim in desired.claims() if claim in holders]
            step.needs += freeing
            self.yielding.update(freeing)
            if not isinstance(step, Create):
                continue
            if desired.after:
                if id(desired.after) not in junctions:
                    junctions[id(desired.after)] = self._once_created(desired.after)
                step.needs.append(junctions[id(desired.after)])
            if isinstance(desired, Machine) and desired.reads_peers:
                step.needs.append(self._peers_exist)

    @cached_property
    def _peers_exist(self) -> Step:
        return self._once_created(a for a, s in self.writes.items() if s.desired.shown_to_peers())

    def _once_created(self, addresses: Iterable[Address]) -> Step:
        steps = (self.writes.get(address) for address in addresses)
        new: list[Step] = [s for s in steps if s and s.change.action is Action.CREATE]
        return self.add(Junction(Address("", ""), follows=new))

    def link_deletes(self) -> None:
        """What refers to a resource goes, or lets go of it, before that resource does."""
        for step in self.steps:
            if not isinstance(step, Update | Delete):
                continue
            for ref in step.found.resource.references():
                for deletion in self.deletes.get(ref, []):
                    # An update that waits for the successor cannot also come first.
                    awaited = ref in self.writes or deletion in self.yielding
                    if isinstance(step, Delete) or not awaited:
                        deletion.needs.append(step)
        for steps in self.by_node.values():
            leaving = [step for step in steps if isinstance(step, Delete) and _serves(step)]
            for step in steps if leaving else ():
                if isinstance(step, Delete) and step.address.kind == "server":
                    step.needs += leaving

    def link_roll(self, roll: Roll) -> None:
        previous: list[Step] = []
        for node in roll.absent:
            work = [step for step in self.by_node[node] if not _serves(step)]
            previous.append(self.add(Ready(Address(node, ROLL), roll.rollouts[node], needs=work)))
        for index, batch in enumerate(roll.batches):
            # What is down already has no reason to wait.
            waits = [] if index == 0 and roll.first_is_down else previous
            finished = [self._link_node(node, roll.rollouts[node], waits) for node in batch]
            previous = finished if waits is previous else previous + finished

    def _link_node(self, node: str, rollout: Rollout, previous: list[Step]) -> Step:
        """Chain: record, leave the pools, `before`, the work, `ready`, rejoin, drop the record."""
        address, own = Address(node, ROLL), list(self.by_node[node])
        pools = [step for step in own if _serves(step)]
        work = [step for step in own if not _serves(step)]
        downing = [step for step in work if _takes_down(step)]

        # Nothing goes down until what its successor needs has been made.
        fresh: list[Step] = [s for s in work if isinstance(s, Create) and not s.needs]
        fresh += [need for s in work for need in s.needs if _is_shared_write(need)]
        # Nor while a part of it is being changed: a disk that is growing cannot be detached.
        edits = [s for s in work if s not in downing and isinstance(s, Update) and not s.needs]
        begin = self.add(Begin(address, needs=previous + fresh, follows=[*edits]))
        leaving = [step for step in pools if isinstance(step, Delete)]
        for step in leaving:
            step.needs.append(begin)
        ready = Ready(address, rollout, needs=[begin, *work])
        if downing:
            before = self.add(Before(address, rollout, needs=[begin, *leaving]))
            for each in downing:
                each.needs.append(before)
        self.add(ready)
        for each in pools:
            if not isinstance(each, Delete):
                each.needs.append(ready)
        return self.add(Finish(address, needs=[ready, *pools]))


def _serves(step: Step) -> bool:
    change = step.change if isinstance(step, ChangeStep) else None
    resource = change and (change.desired or (change.found and change.found.resource))
    return bool(resource and resource.serves)


def _takes_down(step: Step) -> bool:
    return isinstance(step, Delete) or (isinstance(step, Update) and step.change.disrupts)


def _is_shared_write(step: Step) -> bool:
    return isinstance(step, Create) and not step.address.node and not step.needs
