"""A run from end to end: observe, plan, lock, plan again, apply, tidy up."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fleetform.engine import lease, safety
from fleetform.engine.applier import Applier
from fleetform.engine.cloud import Cloud
from fleetform.engine.order import order
from fleetform.engine.ownership import check_identity, check_overlap, placed_zones, sort_out
from fleetform.engine.planner import make_plan
from fleetform.model.address import Address
from fleetform.model.events import Listener, Outcome
from fleetform.model.plan import LEASE, Action, Change, Intent, Observation, Plan, Quota
from fleetform.model.problems import FleetError, Problem, suggest
from fleetform.spec.node import Node


async def observe(cloud: Cloud) -> Observation:
    """List the fleet, and leave `cloud.nodes` and `cloud.live` ready for use."""
    seen = await cloud.observe()
    check_identity(cloud.fleet, seen)
    cloud.nodes = cloud.fleet.nodes(placed_zones(seen))
    cloud.live = dict(sort_out(seen.found)[0])
    return seen


async def plan(cloud: Cloud, intent: Intent) -> Plan:
    seen = await observe(cloud)
    nodes: Mapping[str, Node] = {} if intent.destroy else cloud.nodes
    for name in sorted(intent.replace - nodes.keys()):
        raise FleetError(Problem(f"There is no node {name} to replace", fix=suggest(name, nodes)))
    if not intent.destroy:
        check_overlap(cloud.fleet, nodes, seen)
    desired = () if intent.destroy else cloud.desire(nodes, seen)
    made = make_plan(cloud.owner, nodes, desired, seen, intent)
    safety.check(made, cloud)
    order(made)  # Refuses changes that wait for each other.
    return await _with_quotas(cloud, made)


async def apply(
    cloud: Cloud,
    intent: Intent,
    approve: Callable[[Plan], None],
    timeout: float,
    listener: Listener,
    outcome: Outcome,
) -> None:
    """Plan under the lease and, unless `approve` raises, carry the plan out.

    The caller owns `outcome`, which so survives an interruption.
    """
    async with lease.held(cloud, timeout, listener):
        current = await plan(cloud, intent)
        approve(current)
        cloud.removing = {change.address for change in current.changes if change.removes}
        cloud.removals = {c.found.id: c for c in current.changes if c.removes and c.found}
        applier = Applier(cloud, current, listener, outcome)
        await applier.taint()
        await applier.run(order(current))
        if cloud.calls.in_doubt:
            await _remove_duplicates(cloud, current, listener, outcome)


def outputs(cloud: Cloud, show_secrets: bool = False) -> dict[str, Any]:
    """Return the outputs of the nodes that have a server, as last observed."""
    nodes = {}
    for key, node in cloud.nodes.items():
        if server := cloud.live.get(Address(key, "server")):
            nodes[key] = {
                "name": server.resource.name,
                "group": node.group,
                "zone": server.resource.zone,
                "instance_id": server.id,
                "private_ips": cloud.private_ips(node),
                **cloud.node_outputs(node),
                **dict.fromkeys(() if show_secrets else cloud.secret_outputs),
            }
    balancers = {name: cloud.balancer_outputs(name) for name in cloud.fleet.load_balancers}
    if not show_secrets and cloud.fleet.secrets:
        nodes, balancers = _redacted([nodes, balancers], cloud.fleet.redact)
    return {
        "format_version": 1,
        "fleet": cloud.fleet.name,
        "nodes": nodes,
        "load_balancers": {name: values for name, values in balancers.items() if values},
    }


def _redacted(value: Any, redact: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item, redact) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, redact) for item in value]
    return redact(value) if isinstance(value, str) else value


async def _with_quotas(cloud: Cloud, made: Plan) -> Plan:
    if made.intent.destroy or made.is_empty:
        return made
    needed = Counter(safety.needs(made))
    # The lease, unless one is there already, and a record for each node that is down at once.
    records = (not made.observation.recorded(LEASE)) + sum(
        max(map(len, roll.batches[roll.first_is_down :]), default=0) for roll in made.rolls
    )
    needed += Counter({name: amount * records for name, amount in cloud.records.usage.items()})
    free, warnings = await cloud.free_quota(needed.keys())
    quotas = tuple(Quota(name, needed[name], max(0, free[name])) for name in needed if name in free)
    return replace(made, quotas=quotas, notes=(*made.notes, *warnings))


async def _remove_duplicates(
    cloud: Cloud, applied: Plan, listener: Listener, outcome: Outcome
) -> None:
    """Delete what an unanswered request made after we had stopped looking for it."""
    await asyncio.sleep(cloud.calls.timing.settle)
    known = {found.id for found in [*applied.observation.found, *cloud.live.values()]}
    seen = await cloud.observe()
    late = tuple(
        Change(action=Action.DELETE, address=found.address, found=found, reason="a duplicate")
        for found in seen.found
        if found.id not in known
        and found.mark.id == cloud.owner.id
        and (found.address in cloud.live or found.address not in applied.desired)
        and (found.address in cloud.live or not safety.is_kept(found))
    )
    tidying = replace(applied, changes=late, rolls=())
    await Applier(cloud, tidying, listener, outcome).run(order(tidying))
