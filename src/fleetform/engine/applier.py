"""Run a plan's steps, each as soon as those that it waits for have ended."""

import asyncio
import time

from fleetform.engine import converge, gates
from fleetform.engine.calls import CloudError, log
from fleetform.engine.cloud import Cloud
from fleetform.engine.order import Step
from fleetform.engine.planner import TAINTED, is_rebuilt
from fleetform.engine.records import add_record, remove_records
from fleetform.model.address import Address
from fleetform.model.events import Event, Listener, Outcome, Phase
from fleetform.model.plan import ROLL, Action, Plan
from fleetform.model.problems import FleetError
from fleetform.model.resource import Machine, Observed, State
from fleetform.model.values import digest


class Applier:
    def __init__(self, cloud: Cloud, plan: Plan, listener: Listener, outcome: Outcome) -> None:
        self.cloud, self.plan, self.listener, self.outcome = cloud, plan, listener, outcome
        self.records = {r.mark.address: r for r in plan.observation.recorded(ROLL)}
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
            kind = self.cloud.kinds[found.address.kind]
            await kind.write_mark(found, found.mark.noting(**{TAINTED: "yes"}))

    async def run(self, steps: list[Step]) -> None:
        """`steps` lists each one after those that it waits for."""
        for step in steps:
            self._tell("queued", step)
        async with asyncio.TaskGroup() as group:
            for step in steps:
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

    async def _perform(self, step: Step) -> None:
        change = step.change
        if change is None:
            if step.verb:
                await self._stage(step.verb, step.address)
        elif step.verb == "delete" and change.found:
            await converge.delete(self.cloud, change.found)
        elif step.verb == "update" and change.desired and change.found:
            await converge.update(self.cloud, change.desired, change.found)
        elif change.desired:
            await converge.create(self.cloud, change.desired)

    async def _stage(self, verb: str, address: Address) -> None:
        cloud = self.cloud
        cloud.calls.fence()
        server: Observed[Machine] | None = cloud.live.get(Address(address.node, "server"))
        identity = digest(server.id, "") if server else ""
        if verb == "finish":
            await remove_records(cloud, lambda mark: mark.address == address)
        elif verb == "begin" and address not in self.records:
            zone = (server and server.resource.zone) or ""
            mark = cloud.owner.bare_mark(address, zone=zone, server=identity)
            self.records[address] = (await add_record(cloud, mark))[0]
        elif server and server.state is not State.FAILED and server.resource.running:
            node = cloud.nodes[address.node]
            if verb == "ready":
                await gates.ready(cloud, node)
            # A successor that never became ready has nothing to hand over.
            elif verb == "before" and self.records[address].mark.notes.get("server") == identity:
                await gates.before(cloud, node)

    def _tell(self, phase: Phase, step: Step, message: str = "", seconds: float = 0) -> list[Event]:
        """Report a step, and return its event; junctions have none."""
        if not step.verb:
            return []
        event = Event(phase, step.address, step.verb, self.cloud.fleet.redact(message), seconds)
        self.listener(event)
        return [event]
