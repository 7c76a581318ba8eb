"""Saved plans: the plan's document, what was asked for, and a checksum. A stored format."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleetform.engine.plan.document import FORMAT_VERSION, checksum
from fleetform.engine.plan.plan import Plan
from fleetform.model.plan import Intent
from fleetform.model.problems import FleetError, Location, Problem, some_of

Changes = list[dict[str, Any]]
_AGAIN = "Make a new one with `fleetform plan --out FILE`."


@dataclass(frozen=True)
class SavedPlan:
    intent: Intent
    checksum: str
    changes: Changes


def write(path: Path, plan: Plan, document: dict[str, Any]) -> None:
    intent = plan.intent
    extra = {
        "delete_data": intent.delete_data,
        "replace": sorted(intent.replace),
        "checksum": checksum(plan),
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
            replace = frozenset(map(str, data["replace"]))
            intent = Intent(data["destroy"] is True, data["delete_data"] is True, replace)
            changes = [{**each, "address": str(each["address"])} for each in data["changes"]]
            return SavedPlan(intent, str(data["checksum"]), changes)
        cause = f"It has format {data['format_version']}; this release reads {FORMAT_VERSION}."
    except OSError as error:
        cause = f"{error.strerror}."
    except (ValueError, KeyError, TypeError, RecursionError):
        cause = "It is cut off, or was not written by `plan --out`."
    raise FleetError(Problem("Cannot read the saved plan", cause, _AGAIN, Location(str(path))))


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
