"""One group's roll: look at the group, choose a batch, run it."""

import asyncio
import time
from contextlib import suppress
from itertools import count
from math import ceil

from fleetform.engine.apply import cluster, health, pool_health
from fleetform.engine.apply.context import Context
from fleetform.engine.apply.node import Turn, all_of
from fleetform.engine.apply.progress import Halted
from fleetform.engine.plan.groups import GroupPlan, Move, Verdict, finish, next_move
from fleetform.engine.plan.nodes import Urgency
from fleetform.engine.waits import Wait, waiting
from fleetform.model.address import Address
from fleetform.model.roll import (
    Operation,
    RollRecord,
    group_record,
    is_up,
    node_record,
    owed_record,
)
from fleetform.model.snapshots import name_of

# Before each batch, the servers of a group up to this size are read again. In a larger group that
# would make a roll quadratic, so without a `healthy` check it is done only so many times.
_WATCHED_GROUP, _LOOKS = 50, 10


class Roll:
    def __init__(self, plan: GroupPlan, context: Context) -> None:
        self.plan, self.context, self.facts = plan, context, context.facts
        self.waiting = dict(plan.turns)
        self.turns = {node: Turn(each, context) for node, each in plan.turns.items()}
        self._prepared: set[str] = set()
        self._started: dict[tuple[str | None, str | None], Turn] = {}  # By `start` and `finish`.
        self._owed: list[Address] = []
        self._handed_over: set[str] = set()
        self._pause_is_due = self._has_seen_pools = False
        is_watched = plan.checked or plan.led or len(plan.serving) <= _WATCHED_GROUP
        self._stride = 1 if is_watched else max(1, ceil(len(plan.batches) / _LOOKS))
        self._batches = count()

    async def run(self) -> None:
        """The first failure stops the roll."""
        arrivals = {node for node, turn in self.waiting.items() if turn.operation.is_arrival}
        try:
            while self.waiting:
                with waiting(f"the next batch of {self.plan.group or 'named nodes'}") as wait:
                    batch = await self._next_batch(wait)
                for node in batch:
                    del self.waiting[node], self.facts.pending[node]
                    self.facts.busy.add(node)
                await self._take_turns(batch)
                self._pause_is_due |= not arrivals.issuperset(batch)
                if arrivals.intersection(batch) and arrivals.isdisjoint(self.waiting):
                    await self._drop_record(group_record(self.plan.group))
        except Halted as halted:
            self.abandon(halted.cause)
        finally:
            for turn in self._started.values():
                with suppress(Halted):
                    await turn.hooks.step("finish", turn.plan.gates.finish, verb="end")
        for address in self._owed:
            with suppress(Halted):
                await self._drop_record(address)

    def abandon(self, cause: Address) -> None:
        for node in self.waiting:
            del self.facts.pending[node]
            self.context.failed[node] = cause
            self.turns[node].abandon(cause)
        self.context.announce()

    async def _next_batch(self, wait: Wait) -> tuple[str, ...]:
        """A batch goes only if it is still the choice after a look at all the other nodes."""
        must_look = next(self._batches) % self._stride == 0
        looked_past: tuple[str, ...] = ()
        deadline = None
        while True:
            move = next_move(self.plan, self.waiting, self.facts)
            wait.why = move.reason
            if move.verdict is Verdict.AWAIT_OTHERS:
                await self._await_others(move)
                looked_past, deadline = (), None
                continue
            gates = self.waiting[move.batch[0]].gates
            await self._start(move.batch)
            if not self.waiting[move.batch[0]].interrupts:
                return move.batch
            if move.batch != looked_past:
                await self._get_ready_for(move.batch)
                deadline = deadline or time.monotonic() + gates.timeout
                if must_look or move.verdict is not Verdict.GO:
                    await self._look_past(move.batch)
                looked_past = move.batch
            elif move.verdict is Verdict.GO:
                return move.batch
            elif move.verdict is Verdict.HAND_OVER:
                await self._hand_over(move.batch[0])
                looked_past, deadline = (), None
            elif move.verdict is Verdict.AWAIT_HEALTH and time.monotonic() < (deadline or 0):
                await asyncio.sleep(self.context.run.timing.poll)
                looked_past = ()
            else:
                with self.context.progress.step(node_record(move.batch[0]), "healthy"):
                    message = f"this node was not taken down, because {move.reason}"
                    raise health.GateError(message, fix=move.fix)

    async def _await_others(self, move: Move) -> None:
        for cause in filter(None, map(self.context.failed.get, sorted(move.awaited))):
            raise Halted(cause)
        await self.context.news()

    async def _start(self, batch: tuple[str, ...]) -> None:
        for turn in map(self.turns.__getitem__, batch):
            hooks = turn.plan.gates.start, turn.plan.gates.finish
            if not turn.plan.operation.is_arrival and hooks not in self._started:
                if turn.plan.gates.finish:
                    await self._owe(owed_record(self.plan.group, "finish"))
                self._started[hooks] = turn
                await turn.hooks.step("start", turn.plan.gates.start)
            if turn.plan.freezes or turn.plan.operation is Operation.SNAPSHOT:
                name = next((name_of(step.address) for step in turn.plan.snapshots), "")
                await self._owe(owed_record(self.plan.group, "thaw"), snapshot=name)

    async def _owe(self, address: Address, snapshot: str = "") -> None:
        """If this run is killed, the record has the next one run the hook."""
        if address not in self._owed:
            with self.context.progress.step(address, "begin"):
                await self.context.records.add(address, RollRecord(snapshot=snapshot))
            self._owed.append(address)

    async def _hand_over(self, node: str) -> None:
        """Return once another node leads."""
        turn, context = self.turns[node], self.context
        gates = turn.plan.gates
        with context.progress.step(node_record(node), "handover"), waiting("a new leader") as wait:
            if node in self._handed_over or not gates.handover:
                raise health.GateError("it leads again, although it has handed over")
            self._handed_over.add(node)
            await turn.hooks.call("handover", gates.handover)
            deadline = time.monotonic() + gates.timeout
            while len(leaders := await self._ask_who_leads()) != 1 or node in leaders:
                wait.why = f"`leader` passes on {', '.join(sorted(leaders)) or 'no node'}"
                if time.monotonic() > deadline:
                    raise health.GateError(f"no other node leads after {gates.timeout:g} s")
                await asyncio.sleep(context.run.timing.poll)

    async def _ask_who_leads(self) -> frozenset[str]:
        leaders = await cluster.leaders(self.context.driver, self.context.run, self.plan.led)
        if self.plan.led and leaders is not None:
            self.facts.leaders[self.plan.group] = leaders
        return leaders or frozenset()

    async def _get_ready_for(self, batch: tuple[str, ...]) -> None:
        if self._pause_is_due and (pause := self.waiting[batch[0]].gates.pause):
            why = f"the rollout has a `pause` of {pause:g} s"
            with (
                self.context.progress.step(node_record(batch[0]), "pause"),
                waiting("its batch", why),
            ):
                await asyncio.sleep(pause)
        self._pause_is_due = False
        # A node that lacks a disk or an address gets it back before any other goes down.
        lacking = (self.waiting[node] for node in self.facts.unready & self.waiting.keys())
        await self.context.writes.ended([step for turn in lacking for step in turn.edits])
        await all_of(map(self._prepare, batch))

    async def _prepare(self, node: str) -> None:
        if node not in self._prepared:
            self._prepared.add(node)
            await self.turns[node].prepare()

    async def _look_past(self, batch: tuple[str, ...]) -> None:
        """Learn which of the nodes outside the batch are down or sick, and which node leads."""
        context, facts = self.context, self.facts
        others = (self.plan.serving | self.plan.checked.keys()) - {*batch} - facts.busy
        if not (others or self.plan.led):
            return
        with context.progress.step(node_record(batch[0]), "healthy"):
            context.run.fence.check()
            # A leader goes early only if it is sick now, since that costs a second handover.
            if not facts.sick.keys().isdisjoint(batch):
                others |= await self._ask_who_leads() & facts.sick.keys()
            built = sorted(node for node in others if context.run.server(node))
            await context.read_servers(built)
            up = {node for node in built if is_up(context.run.server(node))}
            facts.down = (facts.down - up) | ({*built} - up)
            checks = {node: self.plan.checked[node] for node in built if node in self.plan.checked}
            verdicts = await health.verdicts(
                {node: gates for node, gates in checks.items() if node in up},
                context.values,
                context.run.timing,
                context.run.timing.patience,
            )
            for node in checks:
                facts.sick.pop(node, None)
            facts.sick |= {node: str(error) for node, error in verdicts.items() if error}
            await self._ask_who_leads()
            if not (self._has_seen_pools or any(verdicts.values())):
                self._has_seen_pools = True
                timeout = self.waiting[batch[0]].gates.timeout
                await pool_health.check_healthy_nodes(verdicts, context, timeout)

    async def _take_turns(self, batch: tuple[str, ...]) -> None:
        first = self.turns[batch[0]].plan
        if is_snapshot := first.operation is Operation.SNAPSHOT:
            await self._ask_who_leads()
        is_together = is_snapshot or first.urgency is Urgency.TOGETHER
        barrier = asyncio.Barrier(len(batch)) if is_together else None
        await all_of(self._take_turn(node, batch, barrier) for node in batch)

    async def _take_turn(
        self, node: str, batch: tuple[str, ...], barrier: asyncio.Barrier | None
    ) -> None:
        async def others() -> None:
            try:
                if barrier:
                    await barrier.wait()
            except asyncio.BrokenBarrierError:
                raise Halted(next(filter(None, map(self.context.failed.get, batch)))) from None

        try:
            await self._prepare(node)
            await self.turns[node].take(others)
        except Halted as halted:
            self.facts.unready.add(node)
            self.context.failed[node] = halted.cause
            self.turns[node].abandon(halted.cause)
            if barrier:
                await barrier.abort()
            raise
        else:
            finish(node, self.facts)
        finally:
            self.facts.busy.discard(node)
            self.context.announce()

    async def _drop_record(self, address: Address) -> None:
        if self.context.records.has(address):
            with self.context.progress.step(address, "finish"):
                await self.context.records.remove(address)
