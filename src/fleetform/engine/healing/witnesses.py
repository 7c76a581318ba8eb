"""A failed check may be the checker's fault, so it counts only with a second witness.

One witness is the cloud. The other is proof, taken after the failure, of two things: that the
check works from this host, and that the node's part of the network is in reach.
"""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from typing import Any

from fleetform.engine.apply import health
from fleetform.engine.apply.start import start_run
from fleetform.engine.calls import CloudError, Fence
from fleetform.engine.driver import AnyDriver
from fleetform.engine.observation import Observation
from fleetform.engine.plan.gates import Gates
from fleetform.model.resource import Observed, State
from fleetform.spec.settings.checks import Probe, listed

Results = dict[str, health.GateError | None]
# How many nodes are asked for each of the two proofs.
_ASKED = 2
# A slow checker is no evidence, so a node gets this many times as long as its witnesses took.
_MARGIN = 10
# The last line that Linux prints before it halts for good.
_PANIC = "end Kernel panic"
_UNCHECKED = "its guest still runs, and may be serving (`fleetform reboot` ends that state)"
_FIREWALL = {"allow", "security_groups", "tags"}


async def confirm(
    driver: AnyDriver, seen: Observation[Any], results: Results, suspects: Collection[str]
) -> tuple[Results, dict[str, str]]:
    """Return a last check of each suspect that has a witness, and what each other one lacks."""
    unproven = [node for node in suspects if not await _cloud_agrees(driver, seen, node)]
    began = time.monotonic()
    doubts = await _doubts(driver, seen, results, [node for node in unproven if node in results])
    doubts |= {node: _UNCHECKED for node in unproven if node not in results}
    patience = max(driver.calls.timing.glance, _MARGIN * (time.monotonic() - began))
    witnessed = (node for node in suspects if node not in doubts)
    return await health.health_of(driver, seen, witnessed, patience), doubts


async def _cloud_agrees(driver: AnyDriver, seen: Observation[Any], node: str) -> bool:
    server = seen.server(node)
    assert server
    if server.state is not State.READY and not server.runs_on:
        return True
    with suppress(CloudError):
        if _PANIC in (await driver.console_log(server)).rstrip().rpartition("\n")[2]:
            return True
    own = (found for address, found in seen.live.items() if address.node == node)
    if not (members := [found for found in own if _should_pass(found, seen)]):
        return False
    run = start_run(driver, seen, Fence())
    with suppress(CloudError):
        verdicts = [await run.get(driver.kind(m.address.kind)).is_healthy(m) for m in members]
        return False in verdicts and True not in verdicts
    return False


def _should_pass(member: Observed[Any], seen: Observation[Any]) -> bool:
    """A sound node fails a pool's check that picks out a role, or tries a UDP port over TCP."""
    if not member.resource.serves or member.state is State.GOING:
        return False
    name, _, label = member.resource.service().partition("/")
    balancer = seen.fleet.load_balancers.get(name)
    if not (service := balancer and balancer.services.get(label)):
        return False
    if service.health and service.health.expect == "some":
        return False
    check = service.health
    return service.protocol != "udp" or bool(check and (check.http or check.port))


async def _doubts(
    driver: AnyDriver, seen: Observation[Any], results: Results, suspects: Collection[str]
) -> dict[str, str]:
    passing = [node for node, error in results.items() if not error]
    check_of, place_of = cache(partial(_check, seen)), cache(partial(_place, seen))
    peers = {n: list(islice(_alike(n, passing, check_of), _ASKED)) for n in suspects}
    neighbours = {n: list(islice(_alike(n, passing, place_of), _ASKED)) for n in suspects}
    logged_in = await _logged_in(driver, seen, suspects)
    asked = {other for node in suspects for other in (*peers[node], *neighbours[node])}
    again = await health.health_of(driver, seen, sorted(asked), driver.calls.timing.patience / 2)
    passed = {node for node, error in again.items() if not error}

    doubts = {}
    for node in suspects:
        checks = listed(seen.nodes[node].rollout.health_check)
        runs_on_node = node in logged_in and len(_over_ssh(seen, node)) == len(checks)
        answers = node in logged_in or isinstance(results[node], health.Rebuffed)
        if not runs_on_node and passed.isdisjoint(peers[node]):
            doubts[node] = "no other node shows that this check works from here"
        elif not answers and passed.isdisjoint(neighbours[node]):
            doubts[node] = "no other node shows that its zone and network are in reach from here"
    return doubts


def _alike(node: str, others: list[str], trait: Callable[[str], object]) -> Iterator[str]:
    return (other for other in others if trait(other) == trait(node))


def _check(seen: Observation[Any], key: str) -> object:
    """A check that one firewall lets through says nothing about another firewall."""
    node = seen.nodes[key]
    return node.rollout.health_check, node.settings.model_dump(include=_FIREWALL)


def _place(seen: Observation[Any], key: str) -> object:
    """Return all that decides the way to a node."""
    settings, server = seen.nodes[key].settings, seen.server(key)
    networks = [(nic.network, nic.subnet) for nic in settings.nics]
    jump_host = settings.ssh and settings.ssh.jump_host
    return server and server.resource.zone, networks, bool(settings.floating_ip), jump_host


def _over_ssh(seen: Observation[Any], node: str) -> list[Probe]:
    checks = listed(seen.nodes[node].rollout.health_check)
    return [check for check in checks if isinstance(check, Probe) and check.ssh]


async def _logged_in(driver: AnyDriver, seen: Observation[Any], nodes: Collection[str]) -> set[str]:
    """Return those of the nodes that let ssh in. Only a file that uses ssh has that tried."""
    values_of, logins = cache(partial(health.node_values, driver, seen)), {}
    for key in nodes:
        node, checks = seen.nodes[key], _over_ssh(seen, key)
        login = Probe(ssh="true", user=checks[0].user if checks else None)
        if (checks or node.settings.ssh) and values_of(key).can_try(login):
            logins[key] = Gates(timeout=node.rollout.timeout, healthy=login)
    timing = driver.calls.timing
    results = await health.verdicts(logins, values_of, timing, timing.patience / 2)
    return {node for node, error in results.items() if not error}
