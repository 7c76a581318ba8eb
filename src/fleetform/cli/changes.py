"""`plan`, `apply`, `destroy` and `unlock`."""

import sys
import time
from dataclasses import dataclass
from dataclasses import replace as changed
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fleetform.cli import local, terminal
from fleetform.cli.common import AsJson, Options, connected, duration_option
from fleetform.model.problems import FleetError, Problem

if TYPE_CHECKING:
    from fleetform import Connection, Plan

Replace = Annotated[
    list[str] | None,
    typer.Option("--replace", metavar="TARGET", help="Rebuild this node or group. Repeatable."),
]
DeleteData = Annotated[
    bool,
    typer.Option("--delete-data", help="Delete the volumes and addresses that would be retained."),
]
Targets = Annotated[
    list[str] | None,
    typer.Option("--target", metavar="TARGET", help="Change only this node or group. Repeatable."),
]
Limit = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Only the first N nodes of each roll.")
]
CancelReplace = Annotated[
    bool, typer.Option("--cancel-replace", help="Withdraw an unfinished --replace.")
]
SkipGates = Annotated[
    bool, typer.Option("--skip-gates", help="For emergencies: roll with no checks or hooks.")
]
MaxEffect = Annotated[
    Literal["none", "interrupts", "loses"], typer.Option(help="Refuse any stronger change.")
]
IgnoreQuota = Annotated[bool, typer.Option("--ignore-quota", help="Go on if a quota is too small.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", "-auto-approve", help="Do not ask.")]
LockTimeout = Annotated[
    float | None, duration_option("--lock-timeout", "Wait this long for another run, as in 10m.")
]
Parallelism = Annotated[
    int | None,
    typer.Option(min=1, max=1024, metavar="N", help="Requests in flight, by default 32."),
]
Timeout = Annotated[
    float | None, duration_option("--timeout", "The longest wait for one resource, by default 30m.")
]


def plan(
    options: Options,
    format: Annotated[
        Literal["text", "json", "markdown"] | None, typer.Option(help="By default text.")
    ] = None,
    as_json: AsJson = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the plan for `apply --plan`.")
    ] = None,
    detailed_exitcode: Annotated[
        bool, typer.Option("--detailed-exitcode", help="Exit with 2 if there are changes.")
    ] = False,
    max_effect: MaxEffect = "loses",
    targets: Targets = None,
    limit: Limit = None,
    replace: Replace = None,
    cancel_replace: CancelReplace = False,
    skip_gates: SkipGates = False,
    delete_data: DeleteData = False,
    destroy: Annotated[bool, typer.Option("--destroy", help="Plan to delete the fleet.")] = False,
    ignore_quota: IgnoreQuota = False,
) -> None:
    """Show what would change, and why.

    It writes nothing to the cloud. It fails if a quota is too small for the plan.

    Examples:
      fleetform plan --sandbox
      fleetform plan --sandbox --format markdown
      fleetform plan --sandbox --out plan.json
    """
    from fleetform.render.markdown import plan_markdown
    from fleetform.render.plan import plan_lines

    if as_json and format not in (None, "json"):
        raise FleetError(Problem(f"Both --json and --format {format}", fix="Keep one."))
    if out and out.exists() and any(p.exists() and out.samefile(p) for p in options.paths):
        raise FleetError(Problem(f"{out} is the fleet file", fix="Save the plan elsewhere."))
    with connected(options) as connection:
        made = connection.plan(
            destroy=destroy,
            delete_data=delete_data,
            replace=replace or (),
            cancel_replace=cancel_replace,
            skip_gates=skip_gates,
            targets=targets or (),
            limit=limit,
        )
        document, refusals = connection.document(made), list[Problem]()
        try:
            connection.check(
                made, allow_destroy=True, ignore_quota=ignore_quota, max_effect=max_effect
            )
        except FleetError as error:
            refusals += error.problems
        if out and not refusals:
            connection.save_plan(made, out)
    if as_json or format == "json":
        terminal.result_json(document | ({"errors": terminal.errors(refusals)} if refusals else {}))
    elif format == "markdown":
        terminal.result(plan_markdown(document))
    else:
        terminal.show(plan_lines(document, terminal.width()))
    if refusals:
        terminal.fail(refusals, as_json=False)
        raise typer.Exit(1)
    if out:
        terminal.say(f"Saved. Carry it out with `fleetform apply --plan {out}`.", stderr=True)
    if detailed_exitcode and not made.is_empty:
        raise typer.Exit(2)


def apply(
    options: Options,
    yes: Yes = False,
    saved: Annotated[
        Path | None,
        typer.Option("--plan", metavar="FILE", help="Carry out a saved plan, if it still holds."),
    ] = None,
    allow_destroy: Annotated[
        bool,
        typer.Option("--allow-destroy", help="With --yes or --plan: let servers go or be rebuilt."),
    ] = False,
    max_effect: MaxEffect = "loses",
    targets: Targets = None,
    limit: Limit = None,
    replace: Replace = None,
    cancel_replace: CancelReplace = False,
    skip_gates: SkipGates = False,
    delete_data: DeleteData = False,
    ignore_quota: IgnoreQuota = False,
    lock_timeout: LockTimeout = None,
    parallelism: Parallelism = None,
    timeout: Timeout = None,
    as_json: AsJson = False,
) -> None:
    """Make the cloud match the file.

    It shows the plan and asks. Without a terminal it needs --yes or --plan. Ctrl-C stops it safely,
    and the next apply finishes the job.

    Examples:
      fleetform apply --sandbox
      fleetform apply --sandbox --yes --replace web-1 --allow-destroy
    """
    run = _Run(
        yes, allow_destroy, ignore_quota, lock_timeout or 0, as_json, saved is not None, max_effect
    )
    with connected(options, parallelism=parallelism, wait=_positive(timeout)) as connection:
        if saved is None:
            return run.carry_out(
                connection,
                connection.plan(
                    delete_data=delete_data,
                    replace=replace or (),
                    cancel_replace=cancel_replace,
                    skip_gates=skip_gates,
                    targets=targets or (),
                    limit=limit,
                ),
            )
        made = connection.load_plan(saved)
        intent, nodes = made.intent, connection.fleet.targets
        if (
            delete_data > intent.delete_data
            or cancel_replace > intent.cancel_replace
            or skip_gates > intent.skip_gates
            or limit not in (None, intent.limit)
            or not all({*(nodes((name,)) or [name])} <= intent.replace for name in replace or ())
            or (targets and not {*nodes(tuple(targets))} <= intent.targets)
        ):
            raise FleetError(
                Problem(
                    "A saved plan cannot be widened",
                    "It was made without this --replace, --delete-data or other choice of changes.",
                    "Give those to `fleetform plan --out`.",
                )
            )
        # Only `destroy` is its own consent. A file's name does not say what the file does.
        unnamed = changed(made, intent=changed(made.intent, destroy=False))
        connection.check(unnamed, allow_destroy=allow_destroy, ignore_quota=ignore_quota)
        return run.carry_out(connection, made)


def destroy(
    options: Options,
    yes: Yes = False,
    delete_data: Annotated[
        bool, typer.Option("--delete-data", help="Delete the data volumes too.")
    ] = False,
    lock_timeout: LockTimeout = None,
    parallelism: Parallelism = None,
    timeout: Timeout = None,
    as_json: AsJson = False,
) -> None:
    """Delete the fleet, but keep its data volumes.

    It shows the plan and asks. Without a terminal it needs --yes.

    Examples:
      fleetform destroy --sandbox
      fleetform destroy --sandbox --yes --delete-data
    """
    run = _Run(yes, True, False, lock_timeout or 0, as_json)
    with connected(options, parallelism=parallelism, wait=_positive(timeout)) as connection:
        run.carry_out(connection, connection.plan(destroy=True, delete_data=delete_data))


def unlock(options: Options, as_json: AsJson = False) -> None:
    """Free the fleet's lease now.

    A dead run's lease lapses by itself within two minutes. Use this only if you know that its
    holder has stopped.

    Examples:
      fleetform unlock --sandbox
    """
    with connected(options) as connection:
        name, holders = connection.fleet.name, connection.unlock()
    fleet = f"fleet {name}{' in the sandbox' if local.is_chosen(options.sandbox) else ''}"
    if as_json:
        terminal.result_json({"format_version": 1, "fleet": name, "freed": holders})
    elif holders:
        terminal.say(f"Freed the lease of {fleet}, which {', '.join(holders)} held.")
    else:
        terminal.say(f"Nobody holds the lease of {fleet}.")


@dataclass
class _Run:
    """Show a plan, get consent, carry it out and report."""

    yes: bool
    allow_destroy: bool
    ignore_quota: bool
    lock_timeout: float
    as_json: bool
    is_saved: bool = False
    max_effect: str = "loses"

    def carry_out(self, connection: "Connection", plan: "Plan") -> None:
        from fleetform.render.lines import line
        from fleetform.render.plan import plan_lines
        from fleetform.render.progress import done_line, outcome_document, trouble_lines, what_next

        approved = self.yes or self.is_saved or plan.is_empty
        asking = not approved and terminal.can_ask()
        document = connection.document(plan)
        # Whoever is asked must see the plan, even if stdout goes to a file.
        aside = self.as_json or (asking and not sys.stdout.isatty())
        terminal.show(plan_lines(document, terminal.width()), stderr=aside)
        allow_destroy = self.allow_destroy or not approved
        connection.check(
            plan,
            allow_destroy=allow_destroy,
            ignore_quota=self.ignore_quota,
            max_effect=self.max_effect,
        )
        if not approved:
            _ask(plan, asking)

        def on_replan(current: "Plan") -> None:
            document.update(connection.document(current))
            terminal.say("The cloud has changed meanwhile. The plan is now:", stderr=True)
            terminal.show(plan_lines(document, terminal.width()), stderr=True)

        began = time.monotonic()
        if not plan.is_empty:
            terminal.show([line()], stderr=True)
        with terminal.progress() as listener:
            outcome = connection.apply(
                plan,
                allow_destroy=allow_destroy,
                ignore_quota=self.ignore_quota,
                max_effect=self.max_effect,
                lock_timeout=self.lock_timeout,
                on_replan=on_replan if self.yes and not self.is_saved else None,
                listener=listener,
            )
        for events in outcome.done, outcome.failed, outcome.skipped:
            events[:] = map(terminal.redact_event, events)
        terminal.show(trouble_lines(outcome, terminal.width()), stderr=True)
        if document["changes"] or not outcome.ok:
            terminal.show([done_line(outcome, time.monotonic() - began)], stderr=self.as_json)
        if self.as_json:
            terminal.result_json(document | outcome_document(outcome))
        if not outcome.ok:
            again = "destroy" if plan.intent.destroy else "apply"
            for advice in what_next(outcome, again, bool(plan.intent.replace)):
                terminal.say(advice, stderr=True)
            raise typer.Exit(1)


def _ask(plan: "Plan", possible: bool) -> None:
    if not possible:
        destroys = not plan.intent.destroy and any(change.destroys for change in plan.changes)
        flags = "--yes --allow-destroy" if destroys else "--yes"
        cause, fix = "There is no terminal to ask on.", f"Add {flags}. Nothing was changed."
        raise FleetError(Problem("This plan needs your approval", cause, fix))
    question = f"Destroy fleet {plan.fleet}?" if plan.intent.destroy else "Apply this plan?"
    if not terminal.agrees(question):
        raise FleetError(Problem("Not approved", "Nothing was changed."))


def _positive(timeout: float | None) -> float | None:
    if timeout == 0:
        raise FleetError(Problem("--timeout cannot be 0", fix="Give a time, such as 30m."))
    return timeout


COMMANDS = (plan, apply, destroy, unlock)
