"""What is there now and how it differs from the file, as JSON data without secrets."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from fleetform.engine import lease, safety, session
from fleetform.engine.cloud import Cloud
from fleetform.engine.document import FORMAT_VERSION
from fleetform.model.address import Address, natural
from fleetform.model.plan import LEASE, ROLL, Intent, Observation, Plan
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Machine, Observed, State


async def status(cloud: Cloud) -> dict[str, Any]:
    """Where the plan is refused, `drift` is null and `problems` says why."""
    plan: Plan | None = None
    refusals: tuple[Problem, ...] = ()
    try:
        plan = await session.plan(cloud, Intent())
        seen = plan.observation
    except FleetError as error:
        refusals, seen = error.problems, await session.observe(cloud)

    redact, outputs = cloud.fleet.redact, session.outputs(cloud)
    drift: dict[str, list[dict[str, str]]] = defaultdict(list)
    for change in plan.changes if plan else ():
        drift[change.address.node].append(
            {
                "action": str(change.action),
                "kind": change.address.kind,
                "address": redact(str(change.address)),
                "reason": redact(change.reason),
            }
        )
    servers = {address.node for address in cloud.live if address.kind == "server"}
    return {
        "format_version": FORMAT_VERSION,
        "fleet": cloud.fleet.name,
        "target": asdict(seen.target),
        "nodes": {
            key: _node(cloud, key, outputs["nodes"].get(key, {}))
            | {"drift": drift[key] if plan else None}
            for key in sorted(servers | cloud.nodes.keys(), key=natural)
        },
        "load_balancers": {
            name: _balancer(cloud, name, outputs["load_balancers"].get(name, {}))
            for name in cloud.fleet.load_balancers
        },
        # What belongs to no node above: shared things, and what a removed node left behind.
        "drift": None
        if plan is None
        else [
            change
            for key, changes in drift.items()
            if key not in servers and key not in cloud.nodes
            for change in changes
        ],
        "retained": _retained(cloud, plan, servers),
        "rolling": sorted({r.mark.address.node for r in seen.recorded(ROLL)}, key=natural),
        "lease": _lease(seen),
        "problems": [redact(str(problem)) for problem in refusals],
    }


def _node(cloud: Cloud, key: str, outputs: dict[str, Any]) -> dict[str, Any]:
    node, redact = cloud.nodes.get(key), cloud.fleet.redact
    server: Observed[Machine] | None = cloud.live.get(Address(key, "server"))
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


def _balancer(cloud: Cloud, name: str, outputs: dict[str, Any]) -> dict[str, Any]:
    balancer, address = cloud.fleet.load_balancers[name], outputs.get("address")
    return {
        "address": address and cloud.fleet.redact(address),
        "per_node": {
            key: {"nodes": cloud.fleet.targets(entry.targets)}
            for key, entry in balancer.per_node.items()
        },
        "services": {
            key: {"nodes": cloud.fleet.targets(entry.targets), "port": entry.port}
            for key, entry in balancer.services.items()
        },
    }


def _retained(cloud: Cloud, plan: Plan | None, servers: set[str]) -> list[dict[str, Any]]:
    """Return the data volumes that no server uses: dropped from the file, or between servers."""
    kept = {found.address: found for found in (plan.retained if plan else ())}
    for address, found in cloud.live.items():
        if safety.is_kept(found) and address.node not in servers:
            kept[address] = found
    return [
        {
            "address": cloud.fleet.redact(str(address)),
            "node": address.node or None,
            "id": kept[address].id,
        }
        for address in sorted(kept, key=lambda address: natural(str(address)))
    ]


def _lease(seen: Observation) -> dict[str, Any] | None:
    if not (records := sorted(seen.recorded(LEASE), key=lease.is_dead)):
        return None
    return {
        "holder": lease.holder(records[0]),
        "seconds_left": max(0, round(lease.seconds_left(records[0]))),
        "stale": lease.is_dead(records[0]),
    }
