"""Weaves a plan's rolls into the graph of its changes, and puts the steps in order."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from math import ceil

from fleetform.engine.plan.dependencies import Graph, serves
from fleetform.engine.plan.plan import Plan, Roll
from fleetform.engine.plan.pools import link_pools
from fleetform.engine.plan.snapshot_steps import is_snapshot_work, link_snapshots
from fleetform.engine.plan.steps import (
    After,
    Before,
    Begin,
    ChangeStep,
    Create,
    Delete,
    Dispose,
    Finish,
    Healthy,
    Junction,
    Pause,
    Prepare,
    Ready,
    Recheck,
    Recover,
    Rejoin,
    Restart,
    Retain,
    Stage,
    Step,
    Swap,
    Update,
)
from fleetform.model.address import Address, is_surge
from fleetform.model.effects import NONE
from fleetform.model.plan import ROLL, Action
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Machine
from fleetform.spec.settings.layout import Rollout

# Before each batch, the servers of a group up to this size are read again. In a larger group that
# would make a roll quadratic, so without a `healthy` check it is done only so many times.
_WATCHED_GROUP, _LOOKS = 50, 10
_NOWHERE = Address("", "")


def add_steps(plan: Plan) -> Plan:
    """Nodes are removed after their group's roll, unless the roll needs what they give up."""
    try:
        return _ordered(plan, removals_first=False)
    except CycleError:
        try:
            return _ordered(plan, removals_first=True)
        except CycleError as error:
            circle = dict.fromkeys(f"{s.verb} {s.address}" for s in error.args[1] if s.verb)
    fix = "Make them in two applies: first remove, then add."
    raise FleetError(
        Problem("These changes depend on each other in a cycle", f"{', '.join(circle)}.", fix)
    )


def _ordered(plan: Plan, removals_first: bool) -> Plan:
    graph = Graph(change for change in plan.changes if not is_snapshot_work(change))
    _Rolls(plan, graph).link(removals_first)
    link_snapshots(plan.changes, graph)
    link_pools(plan, graph)
    waits = {step: step.needs + step.follows for step in graph.steps}
    steps = tuple(TopologicalSorter(waits).static_order())
    return replace(plan, steps=steps, removals_first=removals_first)


class _Rolls:
    def __init__(self, plan: Plan, graph: Graph) -> None:
        self.plan, self.graph, self.add = plan, graph, graph.add

    def link(self, removals_first: bool) -> None:
        starts = {roll.group: self._junction(()) for roll in self.plan.rolls}
        rolled: set[str] = set()
        for roll in self.plan.rolls:
            previous = [starts[roll.group]]
            if removals_first:
                previous = self._batches(roll, roll.removals, previous, removing=True)
            batches, previous = roll.batches, previous + self._absent(roll)
            if mending := [step for node in roll.lacking for step in _edits(self._own(node))]:
                previous.append(self.add(Junction(_NOWHERE, follows=[*mending])))
            if roll.first_is_down:  # What is down already has no reason to wait.
                previous += [self._node(node, roll, []) for node in batches[0]]
                batches = batches[1:]
            previous = self._batches(roll, batches, previous)
            if not removals_first:
                self._batches(roll, roll.removals, previous, removing=True)
            rolled.update(*roll.batches, *roll.removals)
        for roll in self.plan.rolls:
            nodes = self.plan.seen.fleet.targets(tuple(self._followed(roll.follows)))
            starts[roll.group].needs += [s for node in nodes for s in self.graph.by_node[node]]
        for node in self.graph.by_node.keys() - rolled - {""}:
            self._recovery(node, self._own(node))

    def _followed(self, groups: Iterable[str]) -> set[str]:
        known = self.plan.seen.fleet.groups
        return {each for g in groups for each in (g, *self._followed(known[g].rollout.follows))}

    def _junction(self, needs: Iterable[Step]) -> Step:
        return self.add(Junction(_NOWHERE, needs=list(needs)))

    def _own(self, node: str) -> list[ChangeStep]:
        return [step for step in self.graph.by_node[node] if isinstance(step, ChangeStep)]

    def _absent(self, roll: Roll) -> list[Step]:
        """Bring up the nodes that are missing, and return the steps after which they are ready."""
        checks: list[Step] = []
        record = Address("", ROLL, roll.group)
        begun: list[Step] = [self.add(Begin(record))] if roll.records_absent else []
        for node in roll.absent:
            own, rollout = self._own(node), roll.rollouts[node]
            work = [step for step in own if not serves(step) and not isinstance(step, Dispose)]
            ready = self.add(Ready(Address(node, ROLL), rollout, needs=[*begun, *work]))
            checks.append(ready)
            for step in own:
                if step.address.kind == "server" and not isinstance(step, Delete):
                    step.needs += begun
                elif (
                    isinstance(step, Create)
                    and serves(step)
                    and (rollout.check_new or is_surge(node))
                ):
                    step.needs.append(ready)
            if node in roll.stand_ins:
                needs: list[Step] = [ready, *filter(serves, own)]
                members = self.plan.members[node]
                checks.append(self.add(Rejoin(ready.address, rollout, members, needs=needs)))
        return [self.add(Finish(record, needs=checks))] if begun else checks

    def _batches(
        self,
        roll: Roll,
        batches: Sequence[tuple[str, ...]],
        previous: list[Step],
        removing: bool = False,
    ) -> list[Step]:
        stride = 1 if len(roll.rollouts) <= _WATCHED_GROUP else ceil(len(batches) / _LOOKS)
        for number, batch in enumerate(batches):
            address, rollout = Address(batch[0], ROLL), roll.rollouts[batch[0]]
            if rollout.pause and any(step.address.node for step in previous):
                previous = [self.add(Pause(address, rollout, needs=previous))]
            turn = self._junction(previous)
            made = [step for node in batch for step in self._preparations(node, turn)]
            looks = roll.group and len(roll.rollouts) > 1 and number % stride == 0
            if (looks or rollout.healthy) and (rollout.is_stated or not removing):
                check = Healthy(address, batch, roll.size, roll.rollouts, needs=[turn, *made])
                turn = self.add(check)
            else:
                turn = self._junction([turn, *made])
            link = self._removal if removing else self._node
            previous = [link(node, roll, [turn]) for node in batch]
        return previous

    def _preparations(self, node: str, turn: Step) -> list[Step]:
        """Return what can be made or checked for a node's successor while the node still serves."""
        own = self._own(node)
        made: list[Step] = [step for step in own if _can_be_made_early(step)]
        shared = (need for s in own if not serves(s) for need in s.needs if not need.address.node)
        made += filter(_can_be_made_early, shared)
        for step in own:
            if isinstance(step, Stage):
                step.needs.append(turn)  # No sooner, so that only one batch needs quota twice.
                made.append(step)
            server = step.desired if isinstance(step, Create) else None
            if isinstance(server, Machine) and server.reads_peers:
                needs = [turn, self.graph.peers_exist]
                made.append(self.add(Prepare(Address(node, ROLL), server, needs=needs)))
        return made

    def _node(self, node: str, roll: Roll, previous: list[Step]) -> Step:
        """Chain: record, leave the pools, `before`, the work, `ready`, rejoin, `after`, tidy up."""
        address, own, rollout = Address(node, ROLL), self._own(node), roll.rollouts[node]
        disposals = [step for step in own if isinstance(step, Dispose)]
        work = [step for step in own if not serves(step) and step not in disposals]
        if node not in roll.lacking:
            _close_ports_after_leaving(own)
        if not previous:
            previous = self._preparations(node, self._junction(()))
        # Nothing goes down while a part of it is being changed: a growing disk cannot be detached.
        begin = self.add(Begin(address, needs=list(previous), follows=[*_edits(work)]))
        self._take_down(node, own, rollout, begin)
        last: Step = self.add(Ready(address, rollout, needs=[begin, *work]))
        pools = [step for step in own if serves(step)]
        for step in pools:
            if not isinstance(step, Delete):
                step.needs.append(last)
        last = self._junction([last, *pools])
        if (members := self.plan.members.get(node)) and not self.plan.intent.skip_gates:
            last = self.add(Rejoin(address, rollout, members, needs=[last]))
        if rollout.after:
            last = self.add(After(address, rollout, needs=[last]))
        if rollout.healthy and self.plan.intent.command == "heal":
            last = self.add(Recheck(address, rollout, needs=[last]))
        for step in disposals:
            step.needs.append(last)
        return self.add(Finish(address, needs=[last], follows=[*disposals]))

    def _removal(self, node: str, roll: Roll, previous: list[Step]) -> Step:
        """A node that is deleted or powered off does not come back, so it needs no record."""
        own = self._own(node)
        self._take_down(node, own, roll.rollouts[node], self._junction(previous))
        work = (step for step in own if step.address.kind == "server")
        return self.add(Junction(Address(node, ROLL), needs=[*previous, *work]))

    def _take_down(self, node: str, own: list[ChangeStep], rollout: Rollout, turn: Step) -> None:
        leaving = [step for step in own if serves(step) and isinstance(step, Delete)]
        for step in leaving:
            step.needs.append(turn)
        if downing := [step for step in own if not serves(step) and _is_downing(step)]:
            before = self.add(Before(Address(node, ROLL), rollout, needs=[turn, *leaving]))
            for each in downing:
                each.needs.append(before)
        self._recovery(node, own)

    def _recovery(self, node: str, own: list[ChangeStep]) -> None:
        leaving = [step for step in own if serves(step) and isinstance(step, Delete)]
        downing = tuple(s for s in own if not serves(s) and _is_downing(s) and s.change.takes_down)
        if leaving and downing and not self.plan.intent.destroy:
            members = tuple(step.change.desired or step.found.resource for step in leaving)
            follows: list[Step] = [*leaving, *downing]
            self.add(Recover(Address(node, ROLL), members, downing, follows=follows))


def _close_ports_after_leaving(own: list[ChangeStep]) -> None:
    """A node that keeps its place in a pool until its turn keeps its firewall rules as long."""
    leaving = [step for step in own if serves(step) and step.change.action is Action.DELETE]
    for step in own:
        if isinstance(step, Update) and step.change.effect > NONE:
            step.needs += leaving


def _edits(steps: Iterable[ChangeStep]) -> list[ChangeStep]:
    """Return the updates that wait for nothing, and take nothing down."""
    updates = (step for step in steps if isinstance(step, Update) and not serves(step))
    return [step for step in updates if not step.needs and not _is_downing(step)]


def _is_downing(step: ChangeStep) -> bool:
    if isinstance(step, Update | Restart):
        return step.change.takes_down or _cuts_off(step)
    is_clearing = isinstance(step, Delete | Swap | Retain) and not isinstance(step, Dispose)
    return is_clearing and (step.change.effect > NONE or step.address.kind == "server")


def _cuts_off(step: Update | Restart) -> bool:
    """Whether it leads a node's own balancer port away from where the node is now."""
    change = step.change
    if not (change.found and change.desired and change.effect > NONE):
        return False
    dropped = change.found.resource.references() - change.desired.references()
    return any(address.node == step.address.node for address in dropped)


def _can_be_made_early(step: Step) -> bool:
    """Whether it makes a part from nothing but other new parts, as a NIC in a new network."""
    is_part = isinstance(step, Create) and step.address.kind != "server" and not serves(step)
    return is_part and all(map(_can_be_made_early, step.needs))
