"""Turn a plan into steps, each with the steps that it waits for."""

from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from fleetform.model.address import Address
from fleetform.model.plan import ROLL, Action, Change, Plan, Roll
from fleetform.model.problems import FleetError, Problem


@dataclass(eq=False)
class Step:
    # create, update, delete; the roll's begin, before, ready, finish; or "" for a mere junction.
    verb: str
    address: Address
    change: Change | None = None
    needs: list["Step"] = field(default_factory=list)  # These must succeed first.
    follows: list["Step"] = field(default_factory=list)  # These must merely end first.


def order(plan: Plan) -> list[Step]:
    graph = _Graph(plan)
    graph.link_writes()
    graph.link_deletes()
    for roll in plan.rolls:
        graph.link_roll(roll)
    try:
        waits = {step: step.needs + step.follows for step in graph.steps}
        return list(TopologicalSorter(waits).static_order())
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
        self.writes: dict[Address, Step] = {}
        self.deletes: dict[Address, list[Step]] = defaultdict(list)
        self.by_node: dict[str, list[Step]] = defaultdict(list)
        self.yielding: set[Step] = set()  # Deletions that free something for a write.
        for change in plan.changes:
            address = change.address
            if address.kind == ROLL:
                if change.action is Action.DELETE:
                    self.add(Step("finish", address))
                continue
            if change.removes:
                self.deletes[address].append(self.add(Step("delete", address, change)))
            if change.desired:
                verb = "update" if change.action is Action.UPDATE else "create"
                self.writes[address] = self.add(Step(verb, address, change))

    def add(self, step: Step) -> Step:
        self.steps.append(step)
        self.by_node[step.address.node].append(step)
        return step

    def link_writes(self) -> None:
        holders = {
            claim: step
            for steps in self.deletes.values()
            for step in steps
            if step.change and step.change.found
            for claim in step.change.found.resource.claims()
        }
        junctions: dict[int, Step] = {}
        for address, step in self.writes.items():
            assert step.change and step.change.desired
            desired = step.change.desired
            step.needs += self.deletes.get(address, [])
            step.needs += [self.writes[ref] for ref in desired.references() if ref in self.writes]
            freeing = [holders[claim] for claim in desired.claims() if claim in holders]
            step.needs += freeing
            self.yielding.update(freeing)
            if desired.after and step.verb == "create":
                if id(desired.after) not in junctions:
                    junctions[id(desired.after)] = self._junction(desired.after)
                step.needs.append(junctions[id(desired.after)])

    def _junction(self, addresses: tuple[Address, ...]) -> Step:
        steps = (self.writes.get(address) for address in addresses)
        new = [s for s in steps if s and s.change and s.change.action is Action.CREATE]
        return self.add(Step("", Address("", ""), follows=new))

    def link_deletes(self) -> None:
        """What refers to a resource goes, or lets go of it, before that resource does."""
        for step in self.steps:
            if step.verb == "create" or not (step.change and step.change.found):
                continue
            for ref in step.change.found.resource.references():
                for deletion in self.deletes.get(ref, []):
                    # An update that waits for the successor cannot also come first.
                    awaited = ref in self.writes or deletion in self.yielding
                    if step.verb == "delete" or not awaited:
                        deletion.needs.append(step)
        for steps in self.by_node.values():
            leaving = [step for step in steps if step.verb == "delete" and _serves(step)]
            for step in steps if leaving else ():
                if step.verb == "delete" and step.address.kind == "server":
                    step.needs += leaving

    def link_roll(self, roll: Roll) -> None:
        previous = []
        for node in roll.absent:
            work = [step for step in self.by_node[node] if not _serves(step)]
            previous.append(self.add(Step("ready", Address(node, ROLL), needs=work)))
        for index, batch in enumerate(roll.batches):
            # What is down already has no reason to wait.
            waits = [] if index == 0 and roll.first_is_down else previous
            finished = [self._link_node(node, waits) for node in batch]
            previous = finished if waits is previous else previous + finished

    def _link_node(self, node: str, previous: list[Step]) -> Step:
        """Chain: record, leave the pools, `before`, the work, `ready`, rejoin, drop the record."""
        address, own = Address(node, ROLL), list(self.by_node[node])
        pools = [step for step in own if _serves(step)]
        work = [step for step in own if not _serves(step)]
        downing = [step for step in work if _takes_down(step)]

        # Nothing goes down until what its successor needs has been made.
        fresh = [s for s in work if s.verb == "create" and not s.needs and s not in downing]
        fresh += [need for s in work for need in s.needs if _is_shared_write(need)]
        # Nor while a part of it is being changed: a disk that is growing cannot be detached.
        edits = [s for s in work if s.verb == "update" and not s.needs and s not in downing]
        begin = self.add(Step("begin", address, needs=previous + fresh, follows=edits))
        leaving = [step for step in pools if step.verb == "delete"]
        for step in leaving:
            step.needs.append(begin)
        ready = Step("ready", address, needs=[begin, *work])
        if downing:
            before = self.add(Step("before", address, needs=[begin, *leaving]))
            for step in downing:
                step.needs.append(before)
        self.add(ready)
        for step in pools:
            if step.verb != "delete":
                step.needs.append(ready)
        return self.add(Step("finish", address, needs=[ready, *pools]))


def _serves(step: Step) -> bool:
    change = step.change
    resource = change and (change.desired or (change.found and change.found.resource))
    return bool(resource and resource.serves)


def _takes_down(step: Step) -> bool:
    if step.verb == "update":
        return step.change is not None and step.change.disrupts
    return step.verb == "delete"


def _is_shared_write(step: Step) -> bool:
    return step.verb == "create" and not step.address.node and not step.needs
