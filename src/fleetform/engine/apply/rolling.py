"""Carries out the steps of a roll: its records, gates and hooks."""

import asyncio
from collections.abc import Iterable
from typing import Any

from fleetform.engine.apply import health
from fleetform.engine.apply.records import add_record, remove_records, shared_listing
from fleetform.engine.driver import AnyDriver
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.rollout import is_up, server_note, should_run
from fleetform.engine.plan.steps import (
    After,
    Before,
    Begin,
    Finish,
    Healthy,
    Pause,
    Prepare,
    Ready,
    Recheck,
    Rejoin,
    Step,
)
from fleetform.engine.run import Run
from fleetform.model.address import Address, natural
from fleetform.model.events import EventHandler
from fleetform.model.plan import ROLL
from fleetform.model.problems import some_of
from fleetform.model.resource import Machine, Observed, State
from fleetform.spec.settings import checks

_LINES_SHOWN = 10  # Of the output of a hook that passed.


class Rolling:
    def __init__(
        self, driver: AnyDriver, run: Run[Any, Any], plan: Plan, on_event: EventHandler
    ) -> None:
        self.driver, self.run, self.plan, self.on_event = driver, run, plan, on_event
        self.records = {r.mark.address: r for r in plan.seen.recorded(ROLL)}
        self._list = shared_listing(driver)
        self._slots = asyncio.Semaphore(health.AT_ONCE)

    async def perform(self, step: Step) -> None:
        run, address, server = self.run, step.address, self._server(step.address.node)
        run.fence.check()
        identity = server_note(server)
        runs = bool(server and server.state is not State.FAILED and server.resource.running)
        match step:
            case Prepare():
                run.check_user_data(step.server)
            case Healthy():
                await self._check_others(step)
            case Begin() if address not in self.records:
                zone = (server and server.resource.zone) or ""
                by = "heal" if self.plan.intent.command == "heal" else ""
                mark = run.owner.bare_mark(address, zone=zone, server=identity, by=by, **step.notes)
                self.records[address] = (await add_record(self.driver, mark, self._list))[0]
            case Before(rollout=rollout) if runs and rollout.before:
                # A successor that never became ready has nothing to hand over.
                record = self.records.get(address)
                if record is None or record.mark.notes.get("server") == identity:
                    await self._hook("before", rollout.before, address.node, rollout.timeout)
            case Ready(rollout=rollout) if runs and rollout.ready:
                await self._wait("ready", rollout.ready, address.node, rollout.timeout)
            case Rejoin() if runs:
                for member in filter(None, map(run.live.get, step.members)):
                    kind = run.get(self.driver.kind(member.address.kind))
                    await kind.wait_healthy(member, step.rollout.timeout)
            case After(rollout=rollout) if runs and rollout.after:
                await self._hook("after", rollout.after, address.node, rollout.timeout)
            case Recheck(rollout=rollout) if runs and rollout.healthy:
                await self._wait("healthy", rollout.healthy, address.node, rollout.timeout)
            case Pause():
                await asyncio.sleep(step.rollout.pause or 0)
            case Finish():
                await remove_records(self.driver, lambda mark: mark.address == address, self._list)

    async def sick(self) -> set[str]:
        """Return the running nodes that are due and fail their group's `healthy` check."""

        async def fails(node: str, check: Any, timeout: float) -> bool:
            async with self._slots:
                return not await health.passes(check, self._values(node), timeout)

        due = [
            (node, roll.rollouts[node].healthy, min(30, roll.rollouts[node].timeout))
            for roll in self.plan.rolls
            for batch in (*roll.batches, *roll.removals)
            for node in batch
            if roll.rollouts[node].healthy and is_up(self._server(node))
        ]
        results = await asyncio.gather(*(fails(*each) for each in due))
        return {node for (node, _, _), failed in zip(due, results, strict=True) if failed}

    async def read_servers(self, nodes: Iterable[str]) -> None:
        """Bring these nodes' servers up to date in the run."""
        known = list(filter(None, map(self._server, nodes)))
        if known:
            fresh = await self.run.get(self.driver.kind("server")).poll({s.id for s in known})
            for server in known:
                self.run.set_live(server.address, fresh.get(server.id))

    async def _check_others(self, step: Healthy) -> None:
        """`batch` counts every node of the group that is down, whatever took it down."""
        others = [node for node in step.rollouts if node not in step.batch]
        await self.read_servers(others)
        nodes = self.run.nodes
        built = {address.node for address in self.run.live}
        down = [
            node
            for node in others
            if should_run(self.plan, node) and nodes[node].group and node in built
            if not is_up(self._server(node))
        ]
        if down and len(down) + len(step.batch) > step.size:
            raise health.GateError(
                f"this node was not taken down, because {some_of(sorted(down, key=natural), 5)} "
                "in its group is down",
                fix="Apply the whole group, which brings that node back first.",
            )

        async def check(node: str) -> None:
            rollout = step.rollouts[node]
            assert rollout.healthy
            async with self._slots:
                try:
                    await self._wait("healthy", rollout.healthy, node, rollout.timeout)
                except health.GateError as error:
                    raise health.GateError(
                        f"this node was not taken down, because {node} is {error}"
                    ) from None

        checked = (n for n in others if step.rollouts[n].healthy and is_up(self._server(n)))
        tasks = [asyncio.create_task(check(node)) for node in checked]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _wait(self, state: str, gate: checks.Ready, node: str, timeout: float) -> None:
        await health.wait_until(state, gate, self._values(node), timeout, self.run.timing)

    async def _hook(self, name: str, command: checks.Hook, node: str, timeout: float) -> None:
        output = self.run.fleet.redact(
            await health.hook(name, command, self._values(node), timeout)
        )
        for line in output.strip().splitlines()[-_LINES_SHOWN:]:
            self.on_event(f"{node} `{name}`: {line}")

    def _server(self, node: str) -> Observed[Machine] | None:
        return self.run.live.get(Address(node, "server"))

    def _values(self, node: str) -> health.NodeValues:
        return health.node_values(self.driver, self.run, node)
