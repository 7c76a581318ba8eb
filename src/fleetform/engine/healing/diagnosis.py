"""Judges each node by the cloud's word and its check, and names the least repair that may help."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from fleetform.engine.apply import health, lease
from fleetform.engine.calls import Timing
from fleetform.engine.driver import AnyDriver
from fleetform.engine.observation import Observation
from fleetform.engine.plan.restore import snapshots_of, way_back
from fleetform.model.address import Address, natural
from fleetform.model.history import INTERRUPTED
from fleetform.model.plan import LEASE
from fleetform.model.resource import Machine, Observed, Resource, State
from fleetform.model.roll import RollRecord
from fleetform.model.verdicts import Health, Repair, Verdict

Results = dict[str, health.GateError | None]
Desired = Mapping[Address, Resource]
_CONTROLS = 3


async def diagnose(
    driver: AnyDriver, seen: Observation[Any], desired: Desired
) -> tuple[dict[str, Verdict], Results]:
    """Return a verdict on each node of the file, and the results of the checks that were run."""
    servers = (each for each in desired.values() if isinstance(each, Machine))
    wanted = {server.address.node for server in servers if server.running}
    results = await _checked(driver, seen, wanted)
    now, shaken = driver.calls.timing.clock.now(), _last_shaken(seen, driver.calls.timing)
    lost = _lost_volumes(seen, desired)
    verdicts = {}
    for node in sorted(seen.nodes, key=natural):
        server, record = seen.server(node), seen.rolls.get(node, RollRecord())
        if node not in wanted:
            verdicts[node] = Verdict(Health.OFF)
        elif server is None or server.state is State.GOING:
            verdicts[node] = Verdict(Health.SICK, "has no server", Repair.REBUILD, is_certain=True)
        elif volume := lost.get(node):
            reason = f"has lost its {volume.role}"
            verdicts[node] = Verdict(Health.SICK, reason, left_alone=way_back(seen, volume))
        else:
            is_young = now < max(shaken, _born(server)) + seen.nodes[node].rollout.timeout
            verdicts[node] = _judged(server, record, results, is_young)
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
        is_preempted = server.resource.is_preemptible()
        return Verdict(Health.SICK, f"is not running ({status})", repair, is_certain=is_preempted)
    if error and is_young and not record.restart_failed:
        return Verdict(Health.STARTING, f"is {error}, and still has time to come up", finish)
    if error:
        return Verdict(Health.SICK, f"is {error}", repair)
    return Verdict(Health.RUNNING, repair=finish)


async def _checked(driver: AnyDriver, seen: Observation[Any], nodes: set[str]) -> Results:
    """A failure counts only if the checker still works afterwards, as other nodes show."""
    results = await health.health_of(driver, seen, nodes, health.PATIENCE)
    if not (failures := {node: error for node, error in results.items() if error}):
        return results
    if controls := sorted(results.keys() - failures.keys())[:_CONTROLS]:
        again = await health.health_of(driver, seen, controls, health.PATIENCE / 2)
        doubted = list(failures) if all(again.values()) else []
    else:
        doubted = [node for node, error in failures.items() if isinstance(error, health.Unanswered)]
    remark = "no other node shows that checks get through"
    return results | {node: health.NoVerdict(f"{failures[node]}; {remark}") for node in doubted}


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
