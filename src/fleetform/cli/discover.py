"""`list`, and `adopt --from-cloud`: finding what is in a project with no file and no state."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleetform.cli import terminal
from fleetform.cli.common import AsJson, Options, connected
from fleetform.cli.sandbox import Cloud
from fleetform.model.problems import FleetError, Problem
from fleetform.render.words import counted, place, spans

if TYPE_CHECKING:
    from fleetform import Fleet

Profile = Annotated[str | None, typer.Option(metavar="NAME", help="As `profile` in a file.")]
Region = Annotated[str | None, typer.Option(metavar="NAME", help="As `region` in a file.")]
Project = Annotated[str | None, typer.Option(metavar="NAME", help="As `project` in a file.")]


def empty_fleet(head: dict[str, Any]) -> "Fleet":
    from fleetform import load

    given = {key: value for key, value in head.items() if value}
    try:
        return load(given | {"nodes": {}})
    except FleetError as error:  # The values are from options, so they have no place in a file.
        raise FleetError(*(replace(problem, at=None) for problem in error.problems)) from None


def list_(
    options: Options,
    cloud: Annotated[
        Cloud | None, typer.Option(case_sensitive=False, help="By default the fleet file's.")
    ] = None,
    profile: Profile = None,
    region: Region = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """List the fleets in a project.

    It reads their marks, and needs no fleet file. `adopt --from-cloud` writes a lost one again.

    Examples:
      fleetform list --cloud openstack --sandbox
    """
    from fleetform.engine.fleets import fleets
    from fleetform.engine.listing import ANY_FLEET
    from fleetform.render.lines import table

    head = {
        "fleet": "any",
        "cloud": cloud,
        "profile": profile,
        "region": region,
        "project": project,
    }
    if cloud is None:
        if not all(path.exists() for path in options.paths):
            raise FleetError(Problem("Which cloud?", "There is no fleet file.", "Add --cloud."))
        known = options.load()
        head = {key: value or getattr(known, key) for key, value in head.items()}
    with connected(options, replace(empty_fleet(head), name=ANY_FLEET)) as connection:
        document = connection.perform(fleets)
    if as_json:
        return terminal.result_json(document)
    where = f"project {document['target']['project']} on {place(document['target'])}"
    rows = [
        [
            each["fleet"],
            each["id"] or "-",
            str(sum(each["resources"].values())),
            spans(each["nodes"], 4) or "-",
        ]
        for each in document["fleets"]
    ]
    if rows:
        terminal.show(
            table([[(head, "bold") for head in ("FLEET", "ID", "RESOURCES", "NODES")], *rows])
        )
    return terminal.say(f"{counted(len(rows), 'fleet')} in {where}.", stderr=True)


list_.__name__ = "list"
COMMANDS = (list_,)
