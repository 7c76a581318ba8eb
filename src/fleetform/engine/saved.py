"""Saved plans: the plan's document, what was asked for, and a checksum. A stored format."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fleetform.engine import upgrade
from fleetform.engine.plan.document import FORMAT_VERSION
from fleetform.engine.plan.fingerprint import checksum, rollouts_checksum
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.surge import surge_nodes
from fleetform.model.plan import Intent
from fleetform.model.problems import FleetError, Location, Problem, some_of

Changes = list[dict[str, Any]]
_AGAIN = "Make a new one with `fleetform plan --out FILE`."


@dataclass(frozen=True)
class SavedPlan:
    intent: Intent
    checksum: str
    changes: Changes
    has_rollouts_of: Callable[[Plan], bool]


def write(path: Path, plan: Plan, document: dict[str, Any]) -> None:
    intent = plan.intent
    if intent.command != "apply":
        cause = f"It is for `{intent.command}`, which acts on the fleet as it is at that moment."
        raise FleetError(Problem("This plan cannot be saved", cause, "Apply it without saving it."))
    extra = {
        "delete_data": intent.delete_data,
        **({"data_names": sorted(intent.data_names)} if intent.data_names else {}),
        "replace": sorted(intent.replace),
        "cancel_replace": intent.cancel_replace,
        "skip_gates": intent.skip_gates,
        "targets": sorted(intent.targets - surge_nodes(plan.seen)),
        "limit": intent.limit,
        **({"resend": sorted(intent.resend)} if intent.resend else {}),
        "checksum": checksum(plan),
        "rollouts_checksum": rollouts_checksum(plan, [roll.group for roll in plan.rolls]),
    }
    try:
        path.write_text(json.dumps(document | extra, indent=2) + "\n")
    except OSError as error:
        at = Location(str(path))
        raise FleetError(
            Problem("Cannot save the plan", f"{error.strerror}.", "Choose another path.", at)
        ) from None


def read(path: Path) -> SavedPlan:
    try:
        data = json.loads(path.read_bytes())
        if data["format_version"] == FORMAT_VERSION:
            intent = Intent(
                destroy=data["destroy"] is True,
                delete_data=data["delete_data"] is True,
                data_names=frozenset(map(str, data.get("data_names", ()))),
                replace=frozenset(map(str, data["replace"])),
                cancel_replace=data.get("cancel_replace") is True,
                skip_gates=data.get("skip_gates") is True,
                targets=frozenset(map(str, data.get("targets", ()))),
                resend=frozenset(map(str, data.get("resend", ()))),
                limit=int(data.get("limit") or 0) or None,
            )
            changes = [{**each, "address": str(each["address"])} for each in data["changes"]]
            rollouts = upgrade.rollouts_test(data) or partial(
                _has_rollouts, data["rollouts_checksum"]
            )
            return SavedPlan(intent, str(data["checksum"]), changes, rollouts)
        cause = f"It has format {data['format_version']}; this release reads {FORMAT_VERSION}."
    except OSError as error:
        cause = f"{error.strerror}."
    except (ValueError, KeyError, TypeError, RecursionError):
        cause = "It is cut off, or was not written by `plan --out`."
    raise FleetError(Problem("Cannot read the saved plan", cause, _AGAIN, Location(str(path))))


def check(earlier: SavedPlan, current: Plan, document: dict[str, Any]) -> None:
    """Refuse a plan that does not do what the saved one did, in the same way."""
    if checksum(current) != earlier.checksum:
        raise FleetError(outdated(earlier.changes, document["changes"]))
    if not earlier.has_rollouts_of(current):
        cause = "A group's `rollout` has changed since: its batches, gates or hooks."
        fix = "Plan again, and approve that. Nothing was changed."
        raise FleetError(Problem("The plan is no longer what was approved", cause, fix))


def _has_rollouts(saved: str, plan: Plan) -> bool:
    return saved == rollouts_checksum(plan, [roll.group for roll in plan.rolls])


def outdated(approved: Changes, current: Changes) -> Problem:
    before, after = ({each["address"]: each for each in plan} for plan in (approved, current))
    differing = [address for address in before | after if before.get(address) != after.get(address)]
    return Problem(
        "The plan is no longer what was approved",
        f"It differs at {some_of(differing, 6)}."
        if differing
        else "A hidden value, an image or the account differs.",
        "Plan again, and approve that. Nothing was changed.",
    )
