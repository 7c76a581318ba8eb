"""Carries out what snapshots and restores add to a run."""

from functools import partial

from fleetform.engine.apply.reconcile import send_once
from fleetform.engine.calls import CloudError
from fleetform.engine.kind import AnyKind
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.restore import origin_of
from fleetform.model.plan import Action, Change
from fleetform.model.resource import State
from fleetform.model.snapshots import RESTORE


async def capture(kind: AnyKind, change: Change) -> None:
    """Return once a snapshot's content is fixed. The step that creates it waits for the rest."""
    assert change.desired
    begun = change.found if change.action is Action.UPDATE else None
    made = begun or await send_once(kind, change.desired)
    found = await kind.wait(
        made if isinstance(made, str) else made.id,
        lambda found: found.state is State.READY or found.resource.captured,
        "be taken",
    )
    if found.state is State.FAILED:
        raise CloudError(kind.explain(change.desired, found))
    if not begun:
        kind.run.made_early[change.address] = found


async def note_restores(volumes: AnyKind, plan: Plan) -> None:
    """Write `restore` into the old volumes' marks, so that a later run carries it on."""
    for change in plan.changes:
        origin, found = origin_of(change), change.found
        if origin and found and found.mark.notes.get(RESTORE) != origin.name:
            mark = found.mark.noting(**{RESTORE: origin.name})
            await volumes.run.repeat(partial(volumes.write_mark, found, mark))
