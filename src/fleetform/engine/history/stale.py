"""Tells whether applying a file would undo a later apply."""

from fleetform.engine.history.checkout import Checkout
from fleetform.engine.history.source import files_digest, folder_digest
from fleetform.engine.plan.plan import Plan
from fleetform.model.history import Entry, History
from fleetform.model.problems import FleetError, Problem
from fleetform.spec.fleet import Fleet


def staleness(fleet: Fleet, history: History) -> str:
    """Return why the fleet's files are older than what was last applied, if they are."""
    applied = [entry for entry in history.applied if entry.command != "destroy"]
    if not applied or (files := files_digest(fleet)) == applied[-1].files:
        return ""
    last, from_git = applied[-1], [entry for entry in applied if entry.commit]
    checkout = Checkout.of(fleet) if from_git else None
    if checkout and checkout.commit != from_git[-1].commit:
        if not _follows(checkout, from_git):
            return f"This checkout lacks the commit of a later run: {from_git[-1]}."
        if last.commit:
            return ""
    if last.folder != folder_digest(fleet) and any(entry.files == files for entry in applied):
        return f"This file was applied before, and has since been superseded: {last}."
    return ""


def _follows(checkout: Checkout, applied: list[Entry]) -> bool:
    """A squash merge or a rebase makes new commits, and a shallow clone hides the old ones."""
    last = applied[-1]
    if checkout.has(last.commit):
        return True
    if checkout.is_behind(last.commit) or any(e.commit == checkout.commit for e in applied):
        return False
    return checkout.begins_since(last.commit_time) or checkout.had_since(
        last.commit_time, last.blobs
    )


def check(plan: Plan) -> None:
    if plan.stale and not plan.is_empty:
        fix = "Update this copy and plan again. To undo that run, add --overwrite."
        raise FleetError(
            Problem("This plan would undo a later apply", plan.stale, f"{fix} Nothing was changed.")
        )
