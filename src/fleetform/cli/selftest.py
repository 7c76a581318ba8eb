"""`selftest`."""

import signal
from collections import Counter
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleetform.cli import terminal
from fleetform.cli.applying import Timeout, Yes, positive
from fleetform.cli.common import AsJson, Options, connected
from fleetform.model.problems import FleetError, Problem

if TYPE_CHECKING:
    from fleetform.selftest import Result, SelfTest


def selftest(
    options: Options,
    yes: Yes = False,
    no_volumes: Annotated[
        bool, typer.Option("--no-volumes", help="Give the nodes no data volumes.")
    ] = False,
    clean_up: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only destroy what a killed self-test left.")
    ] = None,
    timeout: Timeout = None,
    as_json: AsJson = False,
) -> None:
    """Try fleetform on your cloud, with a throwaway fleet.

    It creates, changes, scales, replaces and destroys up to three nodes, built from the flavor,
    image and first NIC under the file's defaults. It asks first, and leaves your fleet alone.

    Examples:
      fleetform selftest --sandbox --yes
    """
    from importlib.metadata import version

    from fleetform.selftest import SelfTest, new_name

    fleet, connect = options.load(), partial(connected, options, wait=positive(timeout))
    name = new_name() if clean_up is None else clean_up
    test = SelfTest(fleet, name, connect, _remark, volumes=not no_volumes)
    if clean_up is None:
        _announce(test, test.preview())
    if not yes:
        _ask("Run the self-test?" if clean_up is None else f"Destroy fleet {name}?")
    # Between two applies, too, SIGTERM must lead to the clean-up.
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        results = test.run() if clean_up is None else [test.clean_up()]
    finally:
        signal.signal(signal.SIGTERM, earlier)
    head = {"version": version("fleetform"), "cloud": fleet.cloud, "fleet": name}
    if as_json:
        terminal.result_json({"format_version": 1, **head, "results": list(map(asdict, results))})
    else:
        _report(head, results)
    if results[-1].status != "passed":
        _remark(f"Something may be left. Run `fleetform selftest --clean-up {name}`.")
    if any(result.status != "passed" for result in results):
        raise typer.Exit(1)


def _remark(text: str) -> None:
    terminal.say(terminal.redact(text), stderr=True)


def _announce(test: "SelfTest", plan: dict[str, Any]) -> None:
    target = plan["target"]
    place = ", ".join(filter(None, (target[key] for key in ("cloud", "project", "region"))))
    kinds = Counter(change["kind"].replace("_", " ") for change in plan["changes"])
    most = ", ".join(f"{kind}: {count}" for kind, count in kinds.items())
    cost = "It is in the sandbox." if target["sandbox"] else "Your cloud may charge for that."
    _remark(f"The self-test makes the fleet {test.name} on {place}, and touches no other.")
    _remark(f"At its largest it has {most}. {cost} It will:")
    for number, scenario in enumerate(test.scenarios, 1):
        _remark(f"{number}. {scenario.title}")
    _remark("Then it destroys the fleet, also after a failure or Ctrl-C. If it is killed, run:")
    _remark(f"fleetform selftest --clean-up {test.name}")


def _ask(question: str) -> None:
    if not terminal.can_ask():
        cause, fix = "There is no terminal to ask on.", "Add --yes. Nothing was changed."
        raise FleetError(Problem("The self-test needs your approval", cause, fix))
    if not terminal.agrees(question):
        raise FleetError(Problem("Not approved", "Nothing was changed."))


def _report(head: dict[str, str], results: list["Result"]) -> None:
    terminal.result("Self-test of fleetform {version} on {cloud}, as {fleet}".format(**head))
    for result in results:
        terminal.result(f"{result.status:<11} {result.seconds:6.1f} s  {result.title}")
        for problem in result.problems:
            terminal.result(f"    {problem}")


COMMANDS = (selftest,)
