"""Asks a group who leads it, and which member can act for another."""

import asyncio
from collections.abc import Mapping
from typing import Any

from fleetform.engine.apply import health
from fleetform.engine.driver import AnyDriver
from fleetform.engine.observation import View
from fleetform.engine.plan.gates import Gates
from fleetform.model.address import natural
from fleetform.model.roll import is_up
from fleetform.spec.settings.checks import Ready, listed


async def leaders(
    driver: AnyDriver, view: View[Any], members: Mapping[str, Gates]
) -> frozenset[str] | None:
    """Return the members that pass `leader`, or None where a rehearsal cannot ask them."""
    checks = {n: g.leader for n, g in members.items() if g.leader and is_up(view.server(n))}
    values = {node: health.node_values(driver, view, node) for node in checks}
    if not all(values[node].can_try(c) for node, gate in checks.items() for c in listed(gate)):
        return None
    answers = await asyncio.gather(
        *(_passes(driver, checks[n], values[n], members[n]) for n in checks)
    )
    return frozenset(node for node, leads in zip(checks, answers, strict=True) if leads)


async def healthy_peer(driver: AnyDriver, view: View[Any], peers: Mapping[str, Gates]) -> str:
    """Return the leader if that is known and healthy, or else the first healthy peer."""
    leading = await leaders(driver, view, peers) or frozenset()
    for node in sorted(peers, key=lambda node: (node not in leading, natural(node))):
        gates, values = peers[node], health.node_values(driver, view, node)
        if not gates.healthy or await _passes(driver, gates.healthy, values, gates):
            return node
    raise health.GateError("no other member of its group is running and healthy")


async def _passes(driver: AnyDriver, check: Ready, values: health.NodeValues, gates: Gates) -> bool:
    try:
        await health.try_once(check, values, min(driver.calls.timing.patience, gates.timeout))
    except health.GateError:
        return False
    return True
