"""Finds a check or hook whose program is missing, before any node goes down for it."""

import re
import subprocess

from fleetform.engine.plan.plan import Plan
from fleetform.model.problems import FleetError, Problem
from fleetform.spec.settings.checks import CHECKS, HOOKS, Check, Hook, listed

# A first word that the shell would expand, or an assignment, is left to the shell.
_PROGRAM = re.compile(r"\s*([\w./+:@-]+)(\s|;|$)")


def check_programs(plan: Plan) -> None:
    used: dict[str, tuple[str, str]] = {}
    for roll in plan.rolls:
        for node, turn in roll.turns.items():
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


def _program(command: Check | Hook) -> str | None:
    if not isinstance(command, str):
        return "ssh" if command.ssh else None
    found = _PROGRAM.match(command)
    return found[1] if found else None
