"""What is there now and how it differs from the file, as JSON data without secrets."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from fleetform.engine import planning
from fleetform.engine.apply import lease
from fleetform.engine.apply.health import health_of
from fleetform.engine.calls import Clock
from fleetform.engine.driver import AnyDriver
from fleetform.engine.history.listing import paused
from fleetform.engine.observation import Observation
from fleetform.engine.observe import observe
from fleetform.engine.outputs import outputs as outputs_of
from fleetform.engine.plan.document import FORMAT_VERSION
from fleetform.engine.plan.notes import named
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.retention import is_kept
from fleetform.engine.plan.surge import surge_nodes
from fleetform.model.address import Lookup, natural
from fleetform.model.plan import LEASE, Intent
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Machine, Observed, State


async def status(driver: AnyDriver, with_health: bool = False) -> dict[str, Any]:
    """Where the plan is refused, `drift` is null and `problems` says why."""
    plan: Plan | None = None
    refusals: tuple[Problem, ...] = ()
    seen = await observe(driver)
    try:
        plan = await planning.plan(driver, Intent(), seen)
    except FleetError as error:
        refusals = error.problems

    redact, outputs = seen.fleet.redact, outputs_of(driver, seen)
    drift: dict[str, list[dict[str, str]]] = defaultdict(list)
    for change in plan.changes if plan else ():
        drift[change.address.node].append(
            {
                "action": change.action.word,
                "kind": change.address.kind,
                "address": redact(str(change.address)),
                "reason": redact(change.reason),
            }
        )
    servers = {address.node for address in seen.live if address.kind == "server"}
    checked = seen.nodes if with_health else ()
    verdicts = await health_of(driver, seen, checked, driver.calls.timing.glance)
    health = {key: redact(str(error or "healthy")) for key, error in verdicts.items()}
    return {
        "format_version": FORMAT_VERSION,
        "fleet": seen.fleet.name,
        "target": asdict(seen.target),
        "nodes": {
            key: _node(seen, key, outputs["nodes"].get(key, {}))
            | {"health": health.get(key), "drift": drift[key] if plan else None}
            for key in sorted(servers | seen.nodes.keys(), key=natural)
        },
        "load_balancers": {
            name: _balancer(seen, name, outputs["load_balancers"].get(name, {}))
            for name in seen.fleet.load_balancers
        },
        # What belongs to no node above: shared things, and what a removed node left behind.
        "drift": None
        if plan is None
        else [
            change
            for key, changes in drift.items()
            if key not in servers and key not in seen.nodes
            for change in changes
        ],
        "retained": _retained(seen, plan, servers),
        "additions": [
            {"address": redact(str(address)), "node": address.node or None, "added": redact(text)}
            for address in sorted(seen.live, key=lambda address: natural(str(address)))
            for text in _additions(seen, seen.live[address])
        ],
        "rolling": sorted({*seen.rolls, *seen.unchecked_groups}, key=natural),
        "rolls": _rolls(plan) if plan else [],
        "lease": _lease(seen, driver.calls.timing.clock),
        "last_run": seen.history.last,
        "paused": paused(seen, driver.calls.timing.clock.now()),
        "problems": [redact(str(problem)) for problem in refusals],
    }


def _node(seen: Observation[Any], key: str, outputs: dict[str, Any]) -> dict[str, Any]:
    node, redact = seen.nodes.get(key), seen.fleet.redact
    server: Observed[Machine] | None = seen.server(key)
    known = server.resource if server else node
    assert known is not None
    nics = node.settings.nics if node else ()
    return {
        "name": redact(known.name),
        "group": node.group if node else server and server.mark.notes.get("group"),
        "in_file": node is not None,
        "state": _state(server),
        "cloud_status": server and server.status,
        "fault": redact(server.fault) if server and server.fault else None,
        "zone": redact(known.zone) if known.zone else None,
        "instance_id": server and server.id,
        "flavor": outputs.get("flavor"),
        "image": outputs.get("image"),
        "networks": [redact(nic.network or nic.subnet or "") for nic in nics],
        "private_ips": outputs.get("private_ips", []),
        "floating_ips": outputs.get("floating_ips", []),
        "lb_ports": outputs.get("lb_ports", {}),
    }


def _state(server: Observed[Machine] | None) -> str:
    if server is None:
        return "missing"
    if server.state is State.READY:
        return "running" if server.resource.running else "stopped"
    return "deleting" if server.state is State.GOING else server.state.value


def _balancer(seen: Observation[Any], name: str, outputs: dict[str, Any]) -> dict[str, Any]:
    balancer, address = seen.fleet.load_balancers[name], outputs.get("address")
    return {
        "address": address and seen.fleet.redact(address),
        "per_node": {
            key: {"nodes": seen.fleet.targets(entry.targets)}
            for key, entry in balancer.per_node.items()
        },
        "services": {
            key: {"nodes": seen.fleet.targets(entry.targets), "port": entry.port}
            for key, entry in balancer.services.items()
        },
    }


def _retained(seen: Observation[Any], plan: Plan | None, servers: set[str]) -> list[dict[str, Any]]:
    """Return the volumes and addresses that were dropped from the file, or are between servers."""
    kept = {found.address: found for found in (plan.retained if plan else ())}
    for address, found in seen.live.items():
        if is_kept(found) and address.node not in servers:
            kept[address] = found
    return [
        {
            "address": seen.fleet.redact(str(address)),
            "node": address.node or None,
            "id": kept[address].id,
            **({"ip": seen.fleet.redact(kept[address].ips[0])} if kept[address].ips else {}),
        }
        for address in sorted(kept, key=lambda address: natural(str(address)))
    ]


def _rolls(plan: Plan) -> list[dict[str, Any]]:
    """Return, for each group that has nodes to take down, how many of its nodes are left."""
    rolls = []
    for roll in plan.rolls:
        if left := [node for batch in roll.batches for node in batch]:
            nodes = plan.seen.groups[roll.group].keys() - surge_nodes(plan.seen)
            rolls.append({"group": roll.group or None, "nodes": len(nodes), "left": left})
    return rolls


def _additions(seen: Observation[Any], found: Observed[Any]) -> list[str]:
    """Return the rules and attachments that others added. Their tags and metadata are no drift."""
    items = seen.owner.additions(found)
    held = (f"{name} {named(item)}" for name, item in items if isinstance(item, Lookup | tuple))
    return sorted([*held, *found.additions])


def _lease(seen: Observation[Any], clock: Clock) -> dict[str, Any] | None:
    if not (records := sorted(seen.recorded(LEASE), key=lambda each: lease.is_dead(each, clock))):
        return None
    return {
        "holder": lease.holder(records[0]),
        "seconds_left": max(0, round(lease.seconds_left(records[0], clock))),
        "stale": lease.is_dead(records[0], clock),
    }
