"""Judges each node by the cloud's word and its check, and names the least repair that may help."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from fleetform.engine.apply import health, lease
from fleetform.engine.apply.start import start_run
from fleetform.engine.calls import Fence, Timing
from fleetform.engine.driver import AnyDriver
from fleetform.engine.healing import witnesses
from fleetform.engine.healing.witnesses import Results
from fleetform.engine.observation import Observation
from fleetform.engine.plan.restore import snapshots_of, way_back
from fleetform.model.address import Address, natural
from fleetform.model.history import INTERRUPTED
from fleetform.model.plan import LEASE
from fleetform.model.resource import Machine, Observed, Resource, State
from fleetform.model.roll import RollRecord
from fleetform.model.verdicts import Health, Repair, Verdict

Desired = Mapping[Address, Resource]


async def diagnose(
    driver: AnyDriver, seen: Observation[Any], desired: Desired
) -> tuple[dict[str, Verdict], Results]:
    """Return a verdict on each node of the file, and the results of the checks that were run."""
    servers = (each for each in desired.values() if isinstance(each, Machine))
    wanted = {server.address.node for server in servers if server.running}
    timing = driver.calls.timing
    results = await health.health_of(driver, seen, sorted(wanted, key=natural), timing.patience)
    now, shaken = timing.clock.now(), _last_shaken(seen, timing)
    lost = _lost_volumes(seen, desired)

    def judged(node: str) -> Verdict:
        server, record = seen.server(node), seen.rolls.get(node, RollRecord())
        if node not in wanted:
            return Verdict(Health.OFF)
        if server is None or server.state is State.GOING:
            return Verdict(Health.SICK, "has no server", Repair.REBUILD, is_certain=True)
        if volume := lost.get(node):
            reason = f"has lost its {volume.role}"
            return Verdict(Health.SICK, reason, left_alone=way_back(seen, volume))
        is_young = now < max(shaken, _born(server)) + seen.nodes[node].rollout.timeout
        return _judged(server, record, results, is_young)

    repairs = (Repair.RESTART, Repair.REBUILD)
    failing = {node for node, error in results.items() if error}
    failing |= {node for node in wanted if (server := seen.server(node)) and server.runs_on}
    suspects = [node for node in sorted(failing, key=natural) if judged(node).repair in repairs]
    last_checks, doubts = await witnesses.confirm(driver, seen, results, suspects)
    results |= last_checks
    verdicts = {node: judged(node) for node in sorted(seen.nodes, key=natural)}
    for node, doubt in doubts.items():
        verdicts[node] = Verdict(Health.UNKNOWN, verdicts[node].reason, left_alone=doubt)
    for node in await _preempted(driver, seen, wanted):
        if (verdict := verdicts[node]).repair is Repair.RESTART:
            verdicts[node] = replace(verdict, reason="was preempted", is_certain=True)
    return verdicts, results


def _judged(server: Observed[Any], record: RollRecord, results: Results, is_young: bool) -> Verdict:
    node, status = server.address.node, server.status
    error, passes = results.get(node), node in results and not results[node]
    repair = Repair.REBUILD if record.restart_failed or server.unused else Repair.RESTART
    finish = Repair.FINISH if record.is_repair else None
    if isinstance(error, health.NoVerdict):
        return Verdict(Health.UNKNOWN, f"is {error}", left_alone="its check could not be run")
    if server.state is State.FAILED and passes:
        return Verdict(Health.HEALTHY, f"is in {status}, but passes its check")
    if server.state is State.FAILED:
        return Verdict(Health.SICK, f"is in {status}", repair)
    if passes:
        return Verdict(Health.HEALTHY, repair=finish)
    if server.state is State.BUSY and record.is_repair and record.began_with(server):
        return Verdict(Health.SICK, f"has not come through its restart ({status})", repair)
    if server.state is State.BUSY and is_young:
        return Verdict(Health.STARTING, f"is still busy ({status})", finish)
    if server.state is State.BUSY:
        return Verdict(Health.UNKNOWN, f"is busy ({status})", left_alone="the cloud is at work")
    if not server.resource.running:
        return Verdict(Health.SICK, f"is not running ({status})", repair)
    if error and is_young and not record.restart_failed:
        return Verdict(Health.STARTING, f"is {error}, and still has time to come up", finish)
    if error:
        return Verdict(Health.SICK, f"is {error}", repair)
    return Verdict(Health.RUNNING, repair=finish)


async def _preempted(driver: AnyDriver, seen: Observation[Any], nodes: set[str]) -> set[str]:
    """Return the nodes whose servers the cloud has stopped, to take its capacity back."""
    servers = filter(None, map(seen.server, sorted(nodes)))
    stopped = [s for s in servers if s.resource.is_preemptible() and not s.resource.running]
    if not stopped:
        return set()
    kind = start_run(driver, seen, Fence()).get(driver.kind("server"))
    # Google may forget a preemption after an hour, while a start is still waiting for capacity.
    waiting = (
        server
        for server in stopped
        if (record := seen.rolls.get(server.address.node)) and record.began_with(server)
        if record.is_repair and not record.restart_failed
    )
    return {server.address.node for server in (*await kind.preempted(stopped), *waiting)}


def _lost_volumes(seen: Observation[Any], desired: Desired) -> dict[str, Address]:
    """Return, by node, a data volume that has gone although its server or a snapshot knows it."""
    return {
        volume.node: volume
        for volume in desired
        if volume.kind == "volume" and volume not in seen.live
        if (server := seen.server(volume.node))
        if seen.owner.has_added(server.mark, "volumes", volume) or snapshots_of(seen, volume)
    }


def _last_shaken(seen: Observation[Any], timing: Timing) -> float:
    """Return when a run last booted servers. A pass of `heal` that ended has seen how they did."""
    ends = (
        entry.time
        for entry in seen.history.entries
        if entry.boots and (entry.command != "heal" or entry.outcome == INTERRUPTED)
    )
    # A run that was killed went on until about its lease's last renewal.
    dead = (record for record in seen.recorded(LEASE) if lease.is_dead(record, timing.clock))
    return max([0, *ends, *(lease.renewed_at(record, timing) for record in dead)])


def _born(server: Observed[Any]) -> float:
    if not server.created:
        return 0
    created = datetime.fromisoformat(server.created)
    return created.replace(tzinfo=created.tzinfo or UTC).timestamp()
