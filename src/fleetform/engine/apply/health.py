"""The checks before a node goes down and after it is back."""

import asyncio
import os
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

from fleetform.engine.calls import CloudError, Timing
from fleetform.engine.driver import AnyDriver
from fleetform.engine.snapshot import View
from fleetform.model.address import Address
from fleetform.spec.node import Node

_PROBE_SECONDS = 10


class GateError(CloudError):
    """A gate did not pass."""


async def hook(name: str, command: str, values: dict[str, str], timeout: float) -> None:
    """Run a command such as `before`, once."""
    try:
        await asyncio.wait_for(_run(command, values), timeout)
    except TimeoutError:
        raise GateError(f"`{name}` did not end in {timeout:g} s") from None


async def passes(gate: Any, values: dict[str, str], timeout: float) -> bool:
    """Try a check once."""
    try:
        await asyncio.wait_for(_check(gate, values)(), timeout)
    except (GateError, TimeoutError):
        return False
    return True


async def wait_until(
    state: str, gate: Any, values: dict[str, str], timeout: float, timing: Timing
) -> None:
    """Repeat a check until it passes, or its time is up. `state` is "ready" or "healthy"."""
    check, began, last = _check(gate, values), time.monotonic(), "the check did not end"
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while True:
                try:
                    return await check()
                except GateError as error:
                    last = str(error)
                age = time.monotonic() - began
                await asyncio.sleep(min(timing.poll_limit, max(timing.poll, age / 4)))
    raise GateError(f"not {state} after {timeout:g} s: {last}")


def node_values(driver: AnyDriver, view: View[Any], node: Node) -> dict[str, str]:
    """Return what a check is told about its node."""
    private, public = (
        driver.private_ips(view, node),
        driver.node_outputs(view, node)["floating_ips"],
    )
    server = view.live.get(Address(node.key, "server"))
    return {
        "fleet": view.fleet.name,
        "group": node.group or "",
        "node": node.key,
        "name": node.name,
        "zone": (server and server.resource.zone) or "",
        "instance_id": server.id if server else "",
        "ip": next(iter([*public, *private]), ""),
        "private_ip": next(iter(private), ""),
        "floating_ip": next(iter(public), ""),
    }


def _check(gate: Any, values: dict[str, str]) -> Callable[[], Awaitable[None]]:
    if isinstance(gate, str):
        return partial(_run, gate, values)
    if gate.tcp:
        return partial(_connect, values["ip"], gate.tcp)
    url = gate.http
    for name, value in values.items():
        is_ipv6 = name.endswith("ip") and ":" in value
        url = url.replace(f"{{{name}}}", f"[{value}]" if is_ipv6 else quote(value, safe=""))
    return partial(asyncio.to_thread, _get, url)


async def _run(command: str, values: dict[str, str]) -> None:
    # Values travel in the environment, so no name can ever become shell syntax.
    process = await asyncio.create_subprocess_shell(
        command,
        env=os.environ | {f"FLEETFORM_{name.upper()}": value for name, value in values.items()},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        output, _ = await process.communicate()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        raise
    if process.returncode:
        tail = " | ".join(output.decode(errors="replace").strip().splitlines()[-3:])
        raise GateError(f"the command exited with {process.returncode}{tail and ': '}{tail}")


async def _connect(host: str, port: int) -> None:
    if not host:
        raise GateError("the node has no address to connect to")
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(host, port), _PROBE_SECONDS)
    except OSError as error:
        raise GateError(f"{host} port {port}: {error.strerror or 'no answer'}") from None
    writer.close()


def _get(url: str) -> None:
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        urlopen(url, timeout=_PROBE_SECONDS).close()
    except (OSError, HTTPException, ValueError) as error:
        raise GateError(f"{url}: {error}") from None
