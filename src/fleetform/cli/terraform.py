"""`adopt`, `export` and `release`: in from Terraform, and back out."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleetform.cli import terminal
from fleetform.cli.applying import LockTimeout, Yes
from fleetform.cli.common import Options, connected
from fleetform.cli.files import fleet_name, write_new
from fleetform.cli.sandbox import Cloud
from fleetform.model.problems import FleetError, Problem
from fleetform.render.words import counted, place, spans

if TYPE_CHECKING:
    from fleetform import Connection
    from fleetform.model.plan import Target
    from fleetform.model.resource import Observed
    from fleetform.terraform.adopt import Adoption


def adopt(
    options: Options,
    state_file: Annotated[
        Path, typer.Argument(metavar="STATE", help="A state file, or the output of `show -json`.")
    ],
    name: Annotated[
        str | None, typer.Option(help="A new file's fleet name, by default the folder's.")
    ] = None,
    cloud: Annotated[
        Cloud | None, typer.Option(case_sensitive=False, help="If the state spans several.")
    ] = None,
    removed_file: Annotated[
        Path | None,
        typer.Option("--removed", metavar="FILE", help="By default removed.tf, by the fleet file."),
    ] = None,
    yes: Yes = False,
    lock_timeout: LockTimeout = None,
) -> None:
    """Take over the servers in a Terraform state.

    It writes the fleet file if there is none, shows what it will mark, asks, and only marks. It
    never changes the state: it writes the `removed` blocks with which Terraform lets go.

    Examples:
      fleetform adopt terraform.tfstate
      fleetform adopt state.json --name shop -f shop.yaml
    """
    from fleetform.loading import load_edited
    from fleetform.spec.secrets import redactor
    from fleetform.terraform import adopt as adopting
    from fleetform.terraform import removed, state
    from fleetform.terraform.pins import replace_file

    held = state.read(state_file)
    terminal.hide(redactor(held.secrets))
    path, *overlays = options.paths
    removed_file = removed_file or path.with_name("removed.tf")
    removed.check_place(removed_file, state_file, *options.paths)
    text = None
    if overlays or path.exists():
        fleet = options.load()
        if (name or fleet.name, cloud or fleet.cloud) != (fleet.name, fleet.cloud):
            cause = f"{path} is fleet {fleet.name} on {fleet.cloud}."
            fix = "Drop --name and --cloud, or give -f a new path."
            raise FleetError(Problem("The options disagree with the file", cause, fix))
        adopting.cloud_of(held, fleet.cloud)
    else:
        chosen = fleet_name(name, path), adopting.cloud_of(held, cloud)
        text = adopting.new_file(held, path, *chosen, partial(connected, options))
        terminal.say(f"{path} will be:", "bold", stderr=True)
        terminal.show(_indented(text), stderr=True)
        fleet = load_edited([path], options.vars, {path: text})

    with connected(options, fleet) as connection:
        adoption = adopting.prepare(connection, held)
        _show(connection, adoption)
        if adoption.marks and not yes:
            _ask(f"Mark these as fleet {fleet.name}?")
        # The file comes first: it has the id that the marks will bear.
        if text is not None and not write_new(path, text):
            raise FleetError(Problem(f"{path} has appeared meanwhile", fix="Run adopt again."))
        replace_file(removed_file, removed.text(adoption.taken))
        if adoption.marks or adoption.plan.snapshot.records:
            adopting.carry_out(connection, held, adoption, lock_timeout or 0, _remark)
    written = f"{path} and {removed_file}" if text else removed_file
    terminal.say(f"Marked {counted(len(adoption.marks), 'resource')}. Wrote {written}.", "bold")
    terminal.say(
        f"Now delete the adopted resources from the Terraform configuration, put {removed_file} "
        "beside it, and apply that. Until then, Terraform would take the marks off again."
    )
    if split := removed.by_hand(adoption.taken):
        terminal.say(f"For {counted(len(split), 'instance')}, run the commands in {removed_file}.")


def export(
    options: Options,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write.")],
    offline: Annotated[
        bool, typer.Option("--offline", help="Use no cloud; keep the pins of DIR's last export.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Overwrite files that were edited since.")
    ] = False,
) -> None:
    """Write the fleet as Terraform.

    What exists gets an import block, so that Terraform takes over with nothing rebuilt. It changes
    nothing in the cloud.

    Examples:
      fleetform export terraform --sandbox
      fleetform export terraform --offline
    """
    from fleetform.terraform import export as exporting

    if offline:
        done = exporting.export_offline(options.load(), folder, force)
    else:
        with connected(options) as connection:
            done = exporting.export(connection, folder, force)
    what = f"{counted(done.resources, 'resource')} and {counted(done.imports, 'import')}"
    terminal.say(f"Wrote {what} to {folder}.")
    if done.variables:
        names = ", ".join(f"TF_VAR_{name}" for name in done.variables)
        terminal.say(f"Secrets became sensitive variables. Set {names}.")
        if done.imports:
            terminal.say("Terraform's first plan hides their values, and shows that as an update.")
    _notes(done.notes)
    if done.imports and not offline:
        terminal.say("Once Terraform has imported them, run `fleetform release`.", stderr=True)


def release(options: Options, yes: Yes = False, lock_timeout: LockTimeout = None) -> None:
    """Take the fleet's marks off, and change nothing else.

    fleetform then no longer knows the fleet, so run `export` first.

    Examples:
      fleetform release --sandbox --yes
    """
    from fleetform.terraform import release as releasing

    with connected(options) as connection:
        name, seen = connection.fleet.name, releasing.marked(connection)
        _heading(f"Release fleet {name}", seen.target)
        if not (seen.observed or seen.records):
            return terminal.say("Nothing bears its marks.")
        terminal.say("These will lose their marks, and stay as they are:")
        _resources(seen.observed)
        _notes(releasing.remarks(connection, seen.observed))
        if not yes:
            _ask(f"Release fleet {name}?")
        releasing.release(connection, lock_timeout or 0, _remark)
    return terminal.say(f"Released fleet {name}.", "bold")


def _show(connection: "Connection", adoption: "Adoption") -> None:
    from fleetform.render.plan import change_blocks
    from fleetform.terraform.state import address_of

    plan = adoption.plan
    _heading(f"Adopt into fleet {plan.fleet}", plan.snapshot.target)
    terminal.say("These will be marked:" if adoption.marks else "All is marked already.")
    _resources(found for found, _ in adoption.marks)
    if left := [address_of(entry) for entry, ours in adoption.taken.items() if not ours]:
        terminal.say("Left to Terraform:")
        terminal.show(_indented("\n".join(left)))
    _notes(adoption.notes)
    if plan.is_empty:
        return terminal.say("The next plan will be empty.")
    terminal.say("The next plan will not be empty. adopt does none of this; apply would:", "yellow")
    for block in change_blocks(connection.document(plan), terminal.width()):
        terminal.show(block)
    return None


def _heading(title: str, target: "Target") -> None:
    from fleetform.render.plan import whereabouts

    terminal.say(f"{title} on {place(vars(target))}", "bold")
    terminal.show(whereabouts(vars(target), terminal.width()))
    terminal.result("")


def _resources(found: Iterable["Observed[Any]"]) -> None:
    nodes: dict[str, list[str]] = defaultdict(list)
    for each in found:
        nodes[each.address.role] += filter(None, [each.address.node])
    width = max(map(len, nodes), default=0)
    rows = sorted(nodes.items(), key=lambda row: (row[0] != "server", row[0]))
    terminal.show(_indented("\n".join(f"{role:{width}}  {spans(own)}" for role, own in rows)))


def _indented(text: str) -> list[Any]:
    from fleetform.render.lines import line

    return [line(f"  {row}".rstrip()) for row in (*text.splitlines(), "")]


def _notes(notes: Iterable[str]) -> None:
    for note in notes:
        terminal.say(f"Note: {terminal.redact(' '.join(note.split()))}", "yellow")


def _remark(event: object) -> None:
    terminal.say(str(event), "yellow", stderr=True)


def _ask(question: str) -> None:
    if not terminal.can_ask():
        cause, fix = "There is no terminal to ask on.", "Add --yes. Nothing was changed."
        raise FleetError(Problem("This needs your approval", cause, fix))
    if not terminal.agrees(question):
        raise FleetError(Problem("Not approved", "Nothing was changed."))


COMMANDS = (adopt, export, release)
