"""Runs a plan's steps, each as soon as those that it waits for have ended."""

import asyncio
import time
from dataclasses import replace
from typing import Any

from fleetform.engine.apply import reconcile, snapshots
from fleetform.engine.apply.rolling import Rolling
from fleetform.engine.calls import CloudError, Failure, log
from fleetform.engine.driver import AnyDriver
from fleetform.engine.kind import AnyKind
from fleetform.engine.owner import REBOOT
from fleetform.engine.plan.diff import TAINTED, is_rebuilt
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.rollout import is_up, should_run
from fleetform.engine.plan.steps import (
    Capture,
    ChangeStep,
    Create,
    Delete,
    Dispose,
    Finish,
    Junction,
    Recover,
    Restart,
    Retain,
    Stage,
    Step,
    Stop,
    Swap,
    Update,
)
from fleetform.engine.plan.succession import staging_address
from fleetform.engine.run import Run
from fleetform.model.address import Address, natural
from fleetform.model.events import Event, EventHandler, Outcome, Phase
from fleetform.model.plan import ROLL, Action
from fleetform.model.problems import FleetError
from fleetform.model.resource import Machine, State


class Executor:
    def __init__(
        self,
        driver: AnyDriver,
        run: Run[Any, Any],
        plan: Plan,
        on_event: EventHandler,
        outcome: Outcome,
    ) -> None:
        self.driver, self.run, self.plan = driver, run, plan
        self.on_event, self.outcome = on_event, outcome
        self.rolling = Rolling(driver, run, plan, on_event)
        # Each step's result is None, or the failure that stopped it.
        self.tasks: dict[Step, asyncio.Task[Step | None]] = {}
        # Nodes that were serving, and that a step has begun to take down.
        self._touched: set[str] = set()

    async def taint(self) -> None:
        """Write `--replace` and `reboot` into the marks, so that a later run carries them on."""
        if self.plan.intent.command == "heal":  # Its next pass looks at the nodes afresh.
            return
        for change in self.plan.changes:
            if change.restarts and change.found and REBOOT not in change.found.mark.notes:
                mark = change.found.mark.noting(**{REBOOT: "yes"})
                await self._kind(change.address).write_mark(change.found, mark)
        chosen = [
            change.found
            for change in (*self.plan.changes, *self.plan.left_out)
            if change.address.node in self.plan.intent.replace
            and change.action is Action.REPLACE
            and change.found
            and change.found.state is State.READY
            and is_rebuilt(change.found.resource)
        ]
        for found in sorted(chosen, key=lambda found: isinstance(found.resource, Machine)):
            await self._kind(found.address).write_mark(found, found.mark.noting(**{TAINTED: "yes"}))
        await snapshots.note_restores(self.run.get(self.driver.kind("volume")), self.plan)

    async def execute(self) -> None:
        for step in self.plan.steps:
            self._tell("queued", step)
        try:
            async with asyncio.TaskGroup() as group:
                for step in self.plan.steps:
                    self.tasks[step] = group.create_task(self._attempt(step))
        finally:
            self.outcome.down += sorted(self._touched, key=natural)

    async def _attempt(self, step: Step) -> Step | None:
        for other in step.follows:
            await self.tasks[other]
        if isinstance(step, Recover):
            await self._recover(step)
            return None
        causes = [await self.tasks[other] for other in step.needs]
        if cause := next(filter(None, causes), None):
            self.outcome.skipped += self._tell("skipped", step, f"{cause.address} failed")
            return cause
        began, final = time.monotonic(), False
        self._tell("started", step)
        try:
            await self._perform(step)
        except CloudError as error:
            message = f"{error}. {error.fix}" if error.fix else str(error)
            # With a code, it is the cloud's own answer, and not a wait of ours that ran out.
            final = error.failure is Failure.FINAL and bool(error.code) and error.code != 409
        except FleetError as error:
            message, final = str(error), True
        except Exception as error:
            # A reply that we did not foresee must not abandon the other nodes' work.
            log.debug("%s %s", step.verb, step.address, exc_info=True)
            message = f"unexpected {type(error).__name__}: {error} (--verbose shows where)"
        else:
            self.outcome.done += self._tell("done", step, seconds=time.monotonic() - began)
            return None
        self.outcome.failed += self._tell("failed", step, message, time.monotonic() - began, final)
        return step

    def _kind(self, address: Address) -> AnyKind:
        return self.run.get(self.driver.kind(address.kind))

    async def _perform(self, step: Step) -> None:
        node = step.address.node
        if isinstance(step, ChangeStep):
            serving = is_up(self.plan.live.get(Address(node, "server")))
            is_downing = step.change.takes_down and not isinstance(step, Stage | Dispose)
            if is_downing and serving and should_run(self.plan, node) and self._is_rolled(node):
                self._touched.add(node)
            await self._write(step, self._kind(step.address))
        elif not isinstance(step, Junction):
            await self.rolling.perform(step)
            if isinstance(step, Finish):
                self._touched.discard(node)

    def _is_rolled(self, node: str) -> bool:
        return Address(node, ROLL) in self.rolling.records

    async def _write(self, step: ChangeStep, kind: AnyKind) -> None:
        match step:
            case Create():
                await reconcile.create(kind, step.desired)
            case Stage() if step.change.found:
                spare = staging_address(step.change.found)
                await reconcile.create(kind, replace(step.desired, address=spare))
            case Update():
                await reconcile.update(kind, step.desired, step.found)
            case Restart():
                await reconcile.restart(kind, step.change, step.found.id)
            case Stop():
                await self.run.repeat(lambda: reconcile.stop(kind, step.found))
            case Capture():
                await snapshots.capture(kind, step.change)
            case Swap():
                await reconcile.swap(kind, step.change, step.desired)
            case Retain():
                await reconcile.retain(kind, step.found, step.mark, step.change.detaches)
            case Dispose():
                # It has been detached and marked anew since the plan saw it.
                if found := await kind.current(step.found.id):
                    await reconcile.delete(kind, found)
            case Delete():
                await reconcile.delete(kind, step.found)

    async def _recover(self, step: Recover) -> None:
        node, run = step.address.node, self.run
        if not all(self.tasks[each].result() for each in step.downing):
            return
        missing = [each for each in step.members if each.address not in run.live]
        try:
            await self.rolling.read_servers([node] if missing else [])
            if not (missing and is_up(run.live.get(Address(node, "server")))):
                return
            for member in missing:
                if member.references() <= run.live.keys():
                    await reconcile.create(self._kind(member.address), member)
        except CloudError as error:
            self.on_event(run.fleet.redact(f"{node} could not return to its pools: {error}."))
        else:
            self._touched.discard(node)
            self.on_event(f"{node} did not go down, and is back in its pools.")

    def _tell(
        self, phase: Phase, step: Step, message: str = "", seconds: float = 0, final: bool = False
    ) -> list[Event]:
        """Report a step, and return its event; junctions have none."""
        if not step.verb:
            return []
        event = Event(
            phase, step.address, step.verb, self.run.fleet.redact(message), seconds, final
        )
        self.on_event(event)
        return [event]
