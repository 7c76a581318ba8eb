"""The checks before a node goes down and after it is back."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any
from urllib.parse import quote, urlsplit

from fleetform.engine.apply import boot_log, rehearsal, shell
from fleetform.engine.calls import CloudError, Failure, Timing
from fleetform.engine.driver import AnyDriver
from fleetform.engine.observation import View
from fleetform.engine.plan.gates import Gates
from fleetform.engine.routes import UNATTENDED, Route, addresses, route_to
from fleetform.engine.waits import waiting
from fleetform.model.resource import Observed, State
from fleetform.model.roll import is_up
from fleetform.spec.settings.checks import Check, Hook, Probe, Ready, Remote, listed, value_name

_PROBE_SECONDS = 10
# Checks may be commands, so only so many run at once.
_AT_ONCE = 16


class GateError(CloudError):
    """A gate did not pass."""

    is_stuck = True


class LastingError(GateError):
    """A gate did not pass, and trying again will not help."""


class NoVerdict(GateError):
    """A check could not be run, which says nothing about its node."""

    is_stuck = False


class Rebuffed(GateError):
    """The node refused the connection or answered with an error, so it is in reach."""


class NodeValues(dict[str, str]):
    """What a check is told about its node, with the means to look at it."""

    read_console: Callable[[], Awaitable[str]]
    find_route: Callable[[], Route | None]
    boot: boot_log.Expectation | None = None  # Without it, any finished boot will do.
    # Its addresses are a sandbox's, and on the user's network may be somebody's real machine.
    is_imaginary: bool = False

    def route(self) -> Route:
        if route := self.find_route():
            return route
        raise GateError("the node, or its jump host, has no address to connect to")

    @property
    def can_log_in(self) -> bool:
        if not self.is_imaginary:
            return True
        route = self.find_route()
        return rehearsal.allows(None) and route is not None and route.is_on_loopback

    def can_try(self, check: Check | Hook) -> bool:
        if isinstance(check, Probe) and check.cloud_init:
            return True
        if not isinstance(check, str) and check.ssh:
            return self.can_log_in
        return not self.is_imaginary or rehearsal.allows(_host(check, self))


async def hook(name: str, command: Hook, values: NodeValues, timeout: float) -> str:
    """Run a command such as `before`, once. Return the end of its output."""
    try:
        with waiting(f"`{name}` to end", f"it is still running, and has {timeout:g} s"):
            async with asyncio.timeout(timeout):
                return await _run(command, values) if values.can_try(command) else ""
    except TimeoutError:
        raise GateError(f"`{name}` did not end in {timeout:g} s") from None


async def try_once(gate: Ready, values: NodeValues, timeout: float) -> None:
    """Raise GateError unless each check passes at the first try."""
    try:
        async with asyncio.timeout(timeout):
            for check in filter(values.can_try, listed(gate)):
                await _try(check, values)
    except TimeoutError:
        raise GateError(f"the check did not end in {timeout:g} s") from None


async def verdicts(
    nodes: Mapping[str, Gates],
    values_of: Callable[[str], NodeValues],
    timing: Timing,
    patience: float,
) -> dict[str, GateError | None]:
    """Return how each node fails `healthy`, if it still does after `patience` seconds."""
    slots = asyncio.Semaphore(_AT_ONCE)

    async def verdict(node: str, gates: Gates) -> GateError | None:
        assert gates.healthy
        try:
            async with slots:
                values, seconds = values_of(node), min(patience, gates.timeout)
                await wait_until("healthy", gates.healthy, values, seconds, timing)
        except GateError as error:
            return error
        return None

    results = await asyncio.gather(*(verdict(node, gates) for node, gates in nodes.items()))
    return dict(zip(nodes, results, strict=True))


async def health_of(
    driver: AnyDriver, view: View[Any], nodes: Iterable[str], patience: float
) -> dict[str, GateError | None]:
    """Return the verdicts on those of the nodes that run, and whose file has a `healthy` check."""
    values_of, checked = cache(partial(node_values, driver, view)), {}
    for node in nodes:
        rollout = view.nodes[node].rollout if node in view.nodes else None
        checks = listed(rollout.health_check) if rollout and _may_serve(view.server(node)) else ()
        if rollout and any(values_of(node).can_try(check) for check in checks):
            checked[node] = Gates(timeout=rollout.timeout, healthy=rollout.health_check)
    return await verdicts(checked, values_of, driver.calls.timing, patience)


def _may_serve(server: Observed[Any] | None) -> bool:
    """Nova also reports ERROR when a migration fails at its last step, while the guest runs."""
    return is_up(server) or bool(server and server.state is State.FAILED and not server.unused)


async def wait_for_boot(values: NodeValues, timeout: float, timing: Timing) -> bool:
    """Wait for a clean boot. Returns False if all that could be done was to let time pass."""
    deadline = time.monotonic() + min(timing.boot, timeout)
    # A server whose earlier boot showed cloud-init must show it again.
    with waiting("its boot", "its console shows no sign of cloud-init yet"):
        while not (values.boot and values.boot.earlier):
            with suppress(CloudError):
                log = await values.read_console()
                # Output that scrolled away unread may have held every sign.
                has_missed_output = values.boot and values.boot.has_missed_output(log)
                if has_missed_output or boot_log.shows_cloud_init(log):
                    break
            if time.monotonic() >= deadline:
                return False
            await asyncio.sleep(timing.poll_limit)
    await wait_until("ready", Probe(cloud_init=True), values, timeout, timing)
    return True


async def wait_until(
    state: str, gate: Ready, values: NodeValues, timeout: float, timing: Timing
) -> None:
    """Repeat each check in turn until it passes, or time is up. `state` is "ready" or "healthy"."""
    pending, began = list(filter(values.can_try, listed(gate))), time.monotonic()
    last: GateError | None = None
    what, unended = f"{values['node']} to be {state}", "the check has not ended"
    with suppress(TimeoutError), waiting(what, unended) as wait:
        async with asyncio.timeout(timeout):
            while pending:
                try:
                    await _try(pending[0], values)
                    pending, last, wait.why = pending[1:], None, unended
                except LastingError as error:
                    raise GateError(f"not {state}: {error}", fix=error.fix) from None
                except GateError as error:
                    last, age, wait.why = error, time.monotonic() - began, str(error)
                    await asyncio.sleep(min(timing.poll_limit, max(timing.poll, age / 4)))
            return
    sort = type(last) if last else GateError
    raise sort(f"not {state} after {timeout:g} s: {last or 'the check did not end'}")


def node_values(driver: AnyDriver, view: View[Any], key: str) -> NodeValues:
    """Describe a node. It may have left the file, and it may have no server."""
    server = view.server(key)
    node, (private, public) = view.nodes.get(key), addresses(driver, view, key)
    values = NodeValues(
        fleet=view.fleet.name,
        group=server.mark.notes.get("group", "") if server else (node and node.group) or "",
        node=key,
        name=node.name if node else server.resource.name if server else "",
        zone=(server.resource.zone if server else node and node.zone) or "",
        instance_id=server.id if server else "",
        ip=next(iter([*public, *private]), ""),
        private_ip=next(iter(private), ""),
        floating_ip=next(iter(public), ""),
    )
    for name in view.fleet.load_balancers:
        address = (driver.balancer_outputs(view, name) or {}).get("address")
        values[value_name(f"balancer_{name}")] = address or ""
    values |= {
        value_name(f"port_{entry}"): str(port) for entry, port in view.node_ports(key).items()
    }
    if server:
        values.read_console = partial(driver.console_log, server)
    values.find_route = partial(route_to, driver, view, key)
    values.is_imaginary = rehearsal.is_rehearsal(driver)
    if driver.in_sandbox:
        values["sandbox"] = "1"
    return values


def in_words(check: Check | Hook, values: NodeValues) -> str:
    if isinstance(check, str):
        return check
    if isinstance(check, Remote) or check.ssh:
        return f"ssh {values['ip']} {check.ssh}"
    return _filled(check.http, values) if check.http else f"{values['ip']} port {check.tcp}"


def _host(check: Check | Hook, values: NodeValues) -> str | None:
    """Return the host that a check connects to. A local command has none."""
    if isinstance(check, str):
        return None
    if isinstance(check, Probe) and check.http:
        return _page(_filled(check.http, values))[0] or ""
    return values["ip"]


async def _try(check: Check, values: NodeValues) -> None:
    if isinstance(check, str) or check.ssh:
        await _run(check, values)
    elif check.tcp:
        await _connect(values["ip"], check.tcp)
    elif check.http:
        await asyncio.to_thread(partial(_get, _filled(check.http, values)))
    else:
        await _check_cloud_init(values)


async def _run(command: str | Probe | Remote, values: NodeValues) -> str:
    words = ["/bin/sh", "-c", command] if isinstance(command, str) else _ssh(command, values)
    # Values travel in the environment, so no name can ever become shell syntax.
    variables = {f"FLEETFORM_{name.upper()}": value for name, value in values.items()}
    status, output = await shell.run(words, variables)
    if status:
        tail = " | ".join(output.strip().splitlines()[-3:])[-600:]
        # These are the shell's own answers to a program that is missing or not executable.
        sort = NoVerdict if status in (126, 127) else GateError
        raise sort(f"the command exited with {status}{tail and ': '}{tail}")
    return output


def _ssh(remote: Probe | Remote, values: NodeValues) -> list[str]:
    route = values.route()
    return replace(route, user=remote.user or route.user).command(remote.ssh or "", both=UNATTENDED)


async def _check_cloud_init(values: NodeValues) -> None:
    try:
        log = await values.read_console()
    except CloudError as error:
        kind = LastingError if error.failure is Failure.FINAL else GateError
        raise kind(f"its console log cannot be read: {error}", fix=error.fix) from None
    if values.boot and values.boot.is_stale(log):
        raise GateError("its console log shows no boot since its restart")
    if words := boot_log.failure(log):
        fix = "Its console log and its /var/log/cloud-init-output.log say more."
        raise LastingError(f"cloud-init failed: {words}", fix=fix)
    has_missed_output = values.boot and values.boot.has_missed_output(log)
    if not boot_log.has_finished(log):
        what = "does not show that cloud-init has finished" if log.strip() else "is empty"
        raise GateError(f"its console log {what}")
    if has_missed_output:
        raise LastingError(
            "the start of its boot has scrolled out of its console log, and any failure with it",
            fix="Run `cloud-init status --long` on the node. If all is well, go on with "
            f"`fleetform apply --target {values['node']} --skip-gates`. "
            "Send the loud commands' output to a file.",
        )
    if values.boot and values.boot.may_power_down(log):
        raise GateError("the power_state of its user data has yet to act")


async def _connect(host: str, port: int) -> None:
    if not host:
        raise GateError("the node has no address to connect to")
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            _, writer = await asyncio.open_connection(host, port)
    except OSError as error:
        sort = Rebuffed if isinstance(error, ConnectionRefusedError) else GateError
        raise sort(f"{host} port {port}: {error.strerror or 'no answer'}") from None
    writer.close()


def _filled(url: str, values: Mapping[str, str]) -> str:
    for name, value in values.items():
        is_ipv6 = name.endswith("ip") and ":" in value
        url = url.replace(f"{{{name}}}", f"[{value}]" if is_ipv6 else quote(value, safe=""))
    return url


def _page(url: str) -> tuple[str | None, str]:
    parts = urlsplit(url)
    return parts.hostname, parts.path.rstrip("/")


def _get(url: str) -> None:
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import HTTPRedirectHandler, build_opener, getproxies

    class SamePage(HTTPRedirectHandler):
        """Follows to https or to a closing slash. Any other page may be a maintenance notice."""

        def redirect_request(self, *arguments: Any) -> Any:
            if _page(target := arguments[-1]) != _page(url):
                raise GateError(f"{url} redirects to {target.partition('?')[0]}")
            return super().redirect_request(*arguments)

    try:
        build_opener(SamePage).open(url, timeout=_PROBE_SECONDS).close()
    except (OSError, HTTPException, ValueError) as error:
        is_refused = isinstance(getattr(error, "reason", None), ConnectionRefusedError)
        is_direct = urlsplit(url).scheme not in getproxies()
        sort = Rebuffed if is_direct and (is_refused or isinstance(error, HTTPError)) else GateError
        raise sort(f"{url}: {error}") from None
