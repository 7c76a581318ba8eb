"""One pass of `heal`: find the nodes that are not serving, and choose how to repair each."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fleetform.engine import guest, planning
from fleetform.engine.apply import health, lease, reconcile
from fleetform.engine.driver import AnyDriver
from fleetform.engine.observation import Observation
from fleetform.engine.observe import observe
from fleetform.engine.owner import HEALED
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.planner import make_plan
from fleetform.engine.plan.repairs import obstacles
from fleetform.engine.plan.rollout import is_up
from fleetform.engine.run import Run
from fleetform.model.address import Address, natural
from fleetform.model.events import Outcome
from fleetform.model.marks import Mark
from fleetform.model.plan import LEASE, ROLL, Action, Intent
from fleetform.model.problems import some_of
from fleetform.model.resource import Machine, State

# One slow answer must not cost a node a reboot, so `healthy` is repeated for this long.
_PATIENCE = 30
# After a restart and a rebuild, the next attempt waits this long, and each later one twice as long.
_FIRST_WAIT, _LONGEST_WAIT = 300, 6 * 3600
# A node that lasts this long beyond its wait starts again with a clean slate.
_FORGOTTEN = 3600
# In a roll's record: a restart was made, and did not help.
_RESTARTED = "restarted"
# The steps that tell whether a repair has helped.
_VERDICTS = ("ready", "rejoin", "recheck")


@dataclass(frozen=True)
class _Attempts:
    count: int = 0
    last: int = 0

    @property
    def next(self) -> float:
        return self.last + min(_LONGEST_WAIT, _FIRST_WAIT * 2 ** (self.count - 2)) * (
            self.count > 1
        )


async def plan(driver: AnyDriver) -> Plan:
    """Return the repairs. The plan's notes say what is wrong, and what is left alone."""
    seen, clock = await observe(driver), driver.calls.timing.clock
    nothing = Plan(seen=seen, desired={}, changes=(), intent=Intent(command="heal"))
    for record in seen.recorded(LEASE):
        if not lease.is_dead(record, clock):
            note = f"{lease.holder(record)} is changing the fleet, so nothing is repaired now."
            return replace(nothing, notes=(note,))
    desired = guest.build(type(driver), seen)
    running = {each.address.node for each in desired if isinstance(each, Machine) and each.running}
    built = {address.node for address in seen.live}
    faults = await _faults(driver, seen, running & built)
    spared = dict(_spared(seen, faults, running & built, clock.now()))
    records = _records(seen)
    unfinished = {node for node, mark in records.items() if mark.notes.get("by") == "heal"}
    intent = _intent(seen, faults.keys() - spared.keys(), unfinished & running - faults.keys())
    spared |= dict(obstacles(make_plan(seen, desired, intent)))
    intent = _intent(seen, faults.keys() - spared.keys(), unfinished & running - faults.keys())
    notes = [
        f"{node} {faults[node]}{f', and is left alone: {spared[node]}' if node in spared else ''}."
        for node in sorted(faults, key=natural)
    ]
    if not intent.targets:
        return replace(nothing, notes=tuple(notes))
    made = await planning.plan(driver, intent, seen)
    whole = make_plan(seen, desired, Intent())
    return replace(made, notes=(*notes, *_differences(made, whole), *made.notes))


async def _faults(driver: AnyDriver, seen: Observation[Any], nodes: set[str]) -> dict[str, str]:
    faults, checked = {}, []
    for node in nodes:
        server = seen.live.get(Address(node, "server"))
        if server is None or server.state is State.GOING:
            faults[node] = "has no server"
        elif server.state is State.FAILED:
            faults[node] = f"is in {server.status}"
        elif server.state is State.READY and not server.resource.running:
            faults[node] = f"is not running ({server.status})"
        elif server.state is State.READY:
            checked.append(node)
    verdicts = await check_health(driver, seen, checked, _PATIENCE)
    return faults | {node: f"is {why}" for node, why in verdicts.items() if why}


async def check_health(
    driver: AnyDriver, seen: Observation[Any], nodes: list[str], seconds: float
) -> dict[str, str]:
    """Return, for each node that has a `healthy` check, why it fails, or "" if it passes."""
    slots = asyncio.Semaphore(health.AT_ONCE)

    async def verdict(node: str) -> str:
        rollout, values = seen.nodes[node].rollout, health.node_values(driver, seen, node)
        assert rollout.healthy
        try:
            async with slots:
                timeout = min(seconds, rollout.timeout)
                await health.wait_until(
                    "healthy", rollout.healthy, values, timeout, driver.calls.timing
                )
        except health.GateError as error:
            return str(error)
        return ""

    gated = [node for node in nodes if seen.nodes[node].rollout.healthy]
    return dict(zip(gated, await asyncio.gather(*map(verdict, gated)), strict=True))


def _spared(
    seen: Observation[Any], faults: Mapping[str, str], nodes: set[str], now: float
) -> Iterator[tuple[str, str]]:
    sizes, sick = (Counter(seen.nodes[node].group for node in each) for each in (nodes, faults))
    for node in faults:
        group, server = seen.nodes[node].group, seen.live.get(Address(node, "server"))
        attempts = _attempts(seen, node, now)
        if server and server.resource.in_rescue:
            yield node, "it is in rescue"
        elif group and sick[group] > max(1, sizes[group] / 2):
            yield node, f"most of {group} looks sick, so the cause may lie elsewhere"
        elif attempts.next > now:
            minutes = -int((now - attempts.next) // 60)
            yield node, f"it has had {attempts.count} repairs, and the next is due in {minutes} min"


def _intent(seen: Observation[Any], sick: set[str], recheck: set[str]) -> Intent:
    servers = {node: seen.live.get(Address(node, "server")) for node in sick}
    whole = {node for node, server in servers.items() if server and server.state is State.READY}
    hopeless = {node for node, mark in _records(seen).items() if _RESTARTED in mark.notes}
    return Intent(
        command="heal",
        targets=frozenset(sick | recheck),
        reboot=frozenset(whole - hopeless),
        replace=frozenset(whole & hopeless),
    )


def _differences(made: Plan, whole: Plan) -> Iterator[str]:
    """Where a server is gone, the rest of its group tells whether the file has changed."""
    nodes = made.seen.nodes
    edited: dict[str, set[str]] = defaultdict(set)
    for change in whole.changes:
        if change.address.kind == "server" and (node := nodes.get(change.address.node)):
            settings = {diff.rule.setting for diff in change.diffs} - {"", "power_state"}
            for name in node.key, node.group or node.key:
                edited[name].update(settings)
    for change in made.changes:
        if change.address.kind == "server" and change.action is not Action.UPDATE:
            node = nodes[change.address.node]
            if settings := edited[node.key if change.found else node.group or node.key]:
                verb = "will" if change.found else "may"
                yield (
                    f"{node.key} is rebuilt from today's file, so it {verb} "
                    f"differ from the old one in {some_of(sorted(settings), 6)}."
                )


def _records(seen: Observation[Any]) -> dict[str, Mark]:
    return {record.mark.address.node: record.mark for record in seen.recorded(ROLL)}


def _attempts(seen: Observation[Any], node: str, now: float) -> _Attempts:
    server = seen.live.get(Address(node, "server"))
    for mark in _records(seen).get(node), server and server.mark:
        count, _, last = (mark.notes.get(HEALED, "") if mark else "").partition("-")
        if count.isdecimal() and last.isdecimal():
            attempts = _Attempts(min(int(count), 99), int(last))
            return attempts if now < attempts.next + _FORGOTTEN else _Attempts()
    return _Attempts()


async def note_attempts(
    driver: AnyDriver, run: Run[Any, Any], made: Plan, outcome: Outcome
) -> None:
    """Count this pass against each node: in its record if that still stands, else on its server."""
    now = run.timing.clock.now()
    records = {record.mark.address: record for record in await driver.locks.fetch()}
    in_vain = {e.address.node for e in outcome.failed if e.final or e.verb in _VERDICTS}
    for node in sorted({c.address.node for c in made.changes if c.address.kind == "server"}):
        notes = {HEALED: f"{_attempts(made.seen, node, now).count + 1}-{int(now)}"}
        server = run.live.get(Address(node, "server"))
        if record := records.get(Address(node, ROLL)):
            notes |= {_RESTARTED: "yes"} if node in in_vain else {}
            await driver.locks.rewrite(record, record.mark.noting(**notes))
        elif server and is_up(server):
            kind = run.get(driver.kind("server"))
            await reconcile.remark(kind, server.id, server.mark.noting(**notes))
