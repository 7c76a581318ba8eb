"""`ssh` and `logs`: looking into a node."""

import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Annotated

import typer

from fleetform.cli import local, terminal
from fleetform.cli.common import AsJson, Options, connected
from fleetform.cli.routes import JumpHost, Private, User, ssh_routes
from fleetform.model.problems import FleetError, Problem, suggest
from fleetform.render.words import printable, spans

if TYPE_CHECKING:
    from fleetform.engine.routes import Route

_AT_ONCE = 32


def ssh(
    options: Options,
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A node or a group.")],
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND]", help="What to run there.")
    ] = None,
    user: User = None,
    jump_host: JumpHost = None,
    private: Private = False,
) -> None:
    """Log in to a node, or run a command on a group.

    It runs the system's ssh, by the route that `inventory` shows. On one node it exits as ssh does.
    On a group it runs side by side, labels each line, and exits with 1 if any node failed.

    Examples:
      fleetform ssh web-1 --user ubuntu
      fleetform ssh web --user ubuntu -- uname -r
    """
    fleet = options.load(needs_secrets=False)
    if not (nodes := fleet.targets((target,))):
        fix = suggest(
            target, {*fleet.members, *(each.group or "" for each in fleet.members.values())} - {""}
        )
        raise FleetError(Problem(f"There is no node or group with nodes called {target}", fix=fix))
    if target not in nodes and not command:
        fix = f"Name one node, such as {nodes[0]}, or add -- COMMAND."
        raise FleetError(
            Problem(f"{target} is a group", "An interactive shell needs a single node.", fix)
        )
    if not shutil.which("ssh"):
        raise FleetError(Problem("ssh is not installed", fix="Install the OpenSSH client."))
    with connected(options, fleet) as connection:
        ways = ssh_routes(fleet, connection.outputs(show_secrets=True), user, jump_host, private)
    reachable = {node: ways[node] for node in nodes if node in ways}
    if local.is_chosen(options.sandbox) and not local.has_guests():
        _refuse_imaginary(reachable)
    if target in reachable:
        raise typer.Exit(subprocess.call(reachable[target].command(*command or ())))
    statuses = _run_on_all(reachable, command or [])
    problems = []
    for status in sorted({*statuses.values()} - {0}):
        failed = spans([node for node in statuses if statuses[node] == status])
        problems.append(Problem(f"The command exited with {status} on {failed}"))
    if missing := [node for node in nodes if node not in reachable]:
        problems.append(
            Problem(f"Cannot reach {spans(missing)}", "There is no server, or no address.")
        )
    if problems:
        raise FleetError(*problems)


def _refuse_imaginary(ways: "dict[str, Route]") -> None:
    """On the user's own network, a sandbox's address may be somebody's real machine."""
    if not all(way.is_on_loopback for way in ways.values()):
        cause, fix = "Its servers do not boot.", "Run this under `fleetform sandbox guests`."
        raise FleetError(Problem("ssh has no machine to reach in this sandbox", cause, fix))


def _run_on_all(ways: "dict[str, Route]", command: list[str]) -> dict[str, int]:
    lock, width = threading.Lock(), max(map(len, ways), default=0)

    def run(node: str) -> int:
        words = ways[node].command(*command, both={"BatchMode": "yes"})
        with subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                with lock:
                    terminal.result(f"{node:<{width}} | {printable(line.rstrip().expandtabs())}")
        return process.returncode

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return dict(zip(ways, pool.map(run, ways), strict=True))


def logs(
    options: Options,
    node: Annotated[str, typer.Argument(metavar="NODE", help="The node, such as web-1.")],
    as_json: AsJson = False,
) -> None:
    """Print a node's console log.

    It comes from the cloud's API, so it shows why a node that cannot be reached did not boot.

    Examples:
      fleetform logs NODE --sandbox
    """
    from rich.text import Text

    with connected(options, options.load(needs_secrets=False)) as connection:
        name, log = connection.fleet.name, connection.logs(node)
    if as_json:
        terminal.result_json({"format_version": 1, "fleet": name, "node": node, "log": log})
    elif log.strip():
        # A guest's escape sequences must not reach the user's terminal.
        lines = (Text.from_ansi(line).plain.expandtabs() for line in log.splitlines())
        terminal.result("\n".join(map(printable, lines)))
    else:
        terminal.say(f"The console log of {node} is empty.", stderr=True)


COMMANDS = (ssh, logs)
