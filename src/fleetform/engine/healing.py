"""One pass of `heal`: find the nodes that are not serving, and choose how to repair each."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fleetform.engine import guest, planning
from fleetform.engine.apply import health, lease, reconcile
from fleetform.engine.driver import AnyDriver
from fleetform.engine.observation import Observation
from fleetform.engine.observe import observe
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.retention import is_kept
from fleetform.engine.run import Run
from fleetform.model.address import natural
from fleetform.model.events import Outcome
from fleetform.model.plan import LEASE, Intent
from fleetform.model.resource import Machine, State
from fleetform.model.roll import HEALED, RollRecord, is_up, node_record

# After a restart and a rebuild, the next attempt waits this long, and each later one twice as long.
_FIRST_WAIT, _LONGEST_WAIT = 300, 6 * 3600
# A node that lasts this long beyond its wait starts again with a clean slate.
_FORGOTTEN = 3600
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


async def plan(driver: AnyDriver, allow_destroy: bool) -> Plan:
    """Return the repairs. The plan's notes say what is wrong, and what is left alone."""
    seen, clock = await observe(driver), driver.calls.timing.clock
    nothing = Plan(seen=seen, desired={}, intent=Intent(command="heal"))
    for record in seen.recorded(LEASE):
        if not lease.is_dead(record, clock):
            note = f"{lease.holder(record)} is changing the fleet, so nothing is repaired now."
            return replace(nothing, notes=(note,))
    desired = guest.build(type(driver), seen)
    running = {each.address.node for each in desired if isinstance(each, Machine) and each.running}
    # A node that was removed or destroyed leaves only what outlives it.
    built = {address.node for address, found in seen.live.items() if not is_kept(found)}
    faults, unjudged = await _faults(driver, seen, running & built)
    spared = dict(_spared(seen, faults, running & built, clock.now()))
    spared |= dict.fromkeys(unjudged, "its check could not be run")
    unfinished = {node for node, record in seen.rolls.items() if record.is_repair}
    recheck = unfinished & running - faults.keys()
    made = nothing
    while targets := (faults.keys() | recheck) - spared.keys():
        made = await planning.plan(
            driver, _intent(seen, targets - recheck, targets & recheck), seen
        )
        spared |= made.spared
        stops = {roll.stop.batch[0]: roll.stop.reason for roll in made.rolls if roll.stop}
        destroyed = () if allow_destroy else (c.address.node for c in made.changes if c.destroys)
        stops |= dict.fromkeys(destroyed, "a rebuild needs --allow-destroy")
        if not stops:
            break
        made, spared = nothing, spared | stops
    notes = [
        f"{node} {faults[node]}{f', and is left alone: {spared[node]}' if node in spared else ''}."
        for node in sorted(faults, key=natural)
    ]
    return replace(made, notes=(*notes, *made.notes))


async def _faults(
    driver: AnyDriver, seen: Observation[Any], nodes: set[str]
) -> tuple[dict[str, str], set[str]]:
    """Return what is wrong with each node, and those of which that is only a guess."""
    faults, checked = {}, []
    for node in nodes:
        server = seen.server(node)
        if server is None or server.state is State.GOING:
            faults[node] = "has no server"
        elif server.state is State.FAILED:
            faults[node] = f"is in {server.status}"
        elif server.state is State.READY and not server.resource.running:
            faults[node] = f"is not running ({server.status})"
        elif server.state is State.READY:
            checked.append(node)
    verdicts = await health.health_of(driver, seen, checked, health.PATIENCE)
    faults |= {node: f"is {error}" for node, error in verdicts.items() if error}
    return faults, {n for n, error in verdicts.items() if isinstance(error, health.NoVerdict)}


def _spared(
    seen: Observation[Any], faults: Mapping[str, str], nodes: set[str], now: float
) -> Iterator[tuple[str, str]]:
    sizes, sick = (Counter(seen.nodes[node].group for node in each) for each in (nodes, faults))
    for node in faults:
        group, server = seen.nodes[node].group, seen.server(node)
        attempts = _attempts(seen, node, now)
        if server and server.resource.in_rescue:
            yield node, "it is in rescue"
        elif sick[group] > max(1, sizes[group] / 2):
            yield (
                node,
                f"most of {group or 'the named nodes'} looks sick, so the cause may lie elsewhere",
            )
        elif attempts.next > now:
            minutes = -int((now - attempts.next) // 60)
            yield node, f"it has had {attempts.count} repairs, and the next is due in {minutes} min"


def _intent(seen: Observation[Any], sick: set[str], recheck: set[str]) -> Intent:
    servers = {node: seen.server(node) for node in sick}
    whole = {node for node, server in servers.items() if server and server.state is State.READY}
    hopeless = {node for node, record in seen.rolls.items() if record.restart_failed}
    return Intent(
        command="heal",
        targets=frozenset(sick | recheck),
        reboot=frozenset(whole - hopeless),
        replace=frozenset(whole & hopeless),
    )


def _attempts(seen: Observation[Any], node: str, now: float) -> _Attempts:
    server = seen.server(node)
    noted = server.mark.notes.get(HEALED, "") if server else ""
    for note in seen.rolls.get(node, RollRecord()).repairs, noted:
        count, _, last = note.partition("-")
        if count.isdecimal() and last.isdecimal():
            attempts = _Attempts(min(int(count), 99), int(last))
            return attempts if now < attempts.next + _FORGOTTEN else _Attempts()
    return _Attempts()


async def note_attempts(
    driver: AnyDriver, run: Run[Any, Any], made: Plan, outcome: Outcome
) -> None:
    """Count this pass against each node: in its record if that still stands, else on its server."""
    now = run.timing.clock.now()
    if not (
        repaired := {c.address.node for c in made.changes if c.address.kind == "server"}
        & made.repairs
    ):
        return
    records = {record.mark.address: record for record in await driver.locks.fetch()}
    in_vain = {e.address.node for e in outcome.failed if e.final or e.verb in _VERDICTS}
    for node in sorted(repaired):
        repairs = f"{_attempts(made.seen, node, now).count + 1}-{int(now)}"
        server = run.server(node)
        if record := records.get(node_record(node)):
            old = RollRecord.from_mark(record.mark)
            new = replace(
                old, repairs=repairs, restart_failed=old.restart_failed or node in in_vain
            )
            await driver.locks.rewrite(
                record, run.owner.bare_mark(node_record(node), **new.notes())
            )
        elif server and is_up(server):
            kind = run.get(driver.kind("server"))
            await reconcile.remark(kind, server.id, server.mark.noting(**{HEALED: repairs}))
