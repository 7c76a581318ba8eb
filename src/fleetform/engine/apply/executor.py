"""Run a plan's steps, each as soon as those that it waits for have ended."""

import asyncio
import time
from typing import Any

from fleetform.engine.apply import health, reconcile
from fleetform.engine.apply.records import add_record, remove_records
from fleetform.engine.calls import CloudError, log
from fleetform.engine.driver import AnyDriver
from fleetform.engine.kind import AnyKind
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.planner import TAINTED, is_rebuilt
from fleetform.engine.plan.steps import Before, Begin, Create, Delete, Finish, Ready, Step, Update
from fleetform.engine.run import Run
from fleetform.model.address import Address
from fleetform.model.events import Event, Listener, Outcome, Phase
from fleetform.model.plan import ROLL, Action
from fleetform.model.problems import FleetError
from fleetform.model.resource import Machine, Observed, State
from fleetform.model.values import digest


class Executor:
    def __init__(
        self,
        driver: AnyDriver,
        run: Run[Any, Any],
        plan: Plan,
        listener: Listener,
        outcome: Outcome,
    ) -> None:
        self.driver, self.run, self.plan = driver, run, plan
        self.listener, self.outcome = listener, outcome
        self.records = {r.mark.address: r for r in plan.snapshot.recorded(ROLL)}
        # Each step's result is None, or the failure that stopped it.
        self.tasks: dict[Step, asyncio.Task[Step | None]] = {}

    async def taint(self) -> None:
        """Write `--replace` into the marks, disks first, so that a later run carries it on."""
        chosen = [
            change.found
            for change in self.plan.changes
            if change.address.node in self.plan.intent.replace
            and change.action is Action.REPLACE
            and change.found
            and change.found.state is State.READY
            and is_rebuilt(change.found.resource)
        ]
        for found in sorted(chosen, key=lambda found: isinstance(found.resource, Machine)):
            await self._kind(found.address).write_mark(found, found.mark.noting(**{TAINTED: "yes"}))

    async def execute(self) -> None:
        for step in self.plan.steps:
            self._tell("queued", step)
        async with asyncio.TaskGroup() as group:
            for step in self.plan.steps:
                self.tasks[step] = group.create_task(self._attempt(step))

    async def _attempt(self, step: Step) -> Step | None:
        for other in step.follows:
            await self.tasks[other]
        causes = [await self.tasks[other] for other in step.needs]
        if cause := next(filter(None, causes), None):
            event = self._tell("skipped", step, f"{cause.address} failed")
            self.outcome.skipped += event
            return cause
        began = time.monotonic()
        self._tell("started", step)
        try:
            await self._perform(step)
        except CloudError as error:
            message = f"{error}. {error.fix}" if error.fix else str(error)
        except FleetError as error:
            message = str(error)
        except Exception as error:
            # A reply that we did not foresee must not abandon the other nodes' work.
            log.debug("%s %s", step.verb, step.address, exc_info=True)
            message = f"unexpected {type(error).__name__}: {error} (--verbose shows where)"
        else:
            self.outcome.done += self._tell("done", step, seconds=time.monotonic() - began)
            return None
        self.outcome.failed += self._tell("failed", step, message, time.monotonic() - began)
        return step

    def _kind(self, address: Address) -> AnyKind:
        return self.run.get(self.driver.kind(address.kind))

    async def _perform(self, step: Step) -> None:
        match step:
            case Create():
                await reconcile.create(self._kind(step.address), step.desired)
            case Update():
                await reconcile.update(self._kind(step.address), step.desired, step.found)
            case Delete():
                await reconcile.delete(self._kind(step.address), step.found)
            case Begin() | Before() | Ready() | Finish():
                await self._stage(step)

    async def _stage(self, step: Begin | Before | Ready | Finish) -> None:
        run, address = self.run, step.address
        run.fence.check()
        server: Observed[Machine] | None = run.live.get(Address(address.node, "server"))
        identity = digest(server.id, "") if server else ""
        if isinstance(step, Finish):
            await remove_records(self.driver, lambda mark: mark.address == address)
        elif isinstance(step, Begin):
            if address not in self.records:
                zone = (server and server.resource.zone) or ""
                mark = run.owner.bare_mark(address, zone=zone, server=identity)
                self.records[address] = (await add_record(self.driver, mark))[0]
        elif server and server.state is not State.FAILED and server.resource.running:
            values = health.node_values(self.driver, run, run.nodes[address.node])
            rollout, noted = step.rollout, self.records.get(address)
            if isinstance(step, Ready):
                if rollout.ready:
                    await health.wait_until(
                        "ready", rollout.ready, values, rollout.timeout, run.timing
                    )
            # A successor that never became ready has nothing to hand over.
            elif rollout.before and noted and noted.mark.notes.get("server") == identity:
                await health.hook("before", rollout.before, values, rollout.timeout)

    def _tell(self, phase: Phase, step: Step, message: str = "", seconds: float = 0) -> list[Event]:
        """Report a step, and return its event; junctions have none."""
        if not step.verb:
            return []
        event = Event(phase, step.address, step.verb, self.run.fleet.redact(message), seconds)
        self.listener(event)
        return [event]
