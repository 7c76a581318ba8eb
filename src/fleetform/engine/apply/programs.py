"""Finds a check or hook whose program is missing, before any node goes down for it."""

import os
import re
import subprocess

from fleetform.engine.plan.plan import Plan
from fleetform.model.problems import FleetError, Problem
from fleetform.spec.routes import ssh_of
from fleetform.spec.settings.checks import CHECKS, HOOKS, Check, Hook, listed

# A first word that the shell would expand, or an assignment, is left to the shell.
_PROGRAM = re.compile(r"\s*([\w./+:@-]+)(\s|;|$)")


def check_programs(plan: Plan) -> None:
    used: dict[str, tuple[str, str]] = {}
    for roll in plan.rolls:
        for node, turn in roll.turns.items():
            if turn.in_place:
                used.setdefault("ssh", (node, "ssh"))
                _check_identity_file(plan, node)
            for name in (*CHECKS, "recheck", *HOOKS):
                for program in filter(None, map(_program, listed(getattr(turn.gates, name)))):
                    used.setdefault(program, (node, "healthy" if name == "recheck" else name))
    for program, (node, name) in used.items():
        lookup = ["/bin/sh", "-c", 'command -v "$1"', "sh", program]
        if subprocess.run(lookup, capture_output=True).returncode:
            raise FleetError(
                Problem(
                    f"`{name}` of {node} cannot run",
                    f"This machine has no program {program}, or it is not executable.",
                    "Install it, or mend the command. Nothing was changed.",
                )
            )


def _check_identity_file(plan: Plan, node: str) -> None:
    ssh = ssh_of(plan.seen.fleet, node)
    if ssh and ssh.identity_file and not os.access(ssh.identity_file, os.R_OK):
        cause, fix = f"{ssh.identity_file} cannot be read.", "Check the path. Nothing was changed."
        at = plan.seen.nodes[node].locate("ssh", "identity_file")
        raise FleetError(Problem(f"ssh has no key for {node}", cause, fix, at))


def _program(command: Check | Hook) -> str | None:
    if not isinstance(command, str):
        return "ssh" if command.ssh else None
    found = _PROGRAM.match(command)
    return found[1] if found else None
