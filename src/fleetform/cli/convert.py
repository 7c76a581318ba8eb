"""`convert`."""

from pathlib import Path
from typing import Annotated

import typer

from fleetform.cli import terminal
from fleetform.cli.common import Options
from fleetform.cli.sandbox import Cloud
from fleetform.model.problems import FleetError, Problem


def convert(
    options: Options,
    source: Annotated[
        Path, typer.Argument(metavar="FILE", help="A .tf, .tfvars or .tfvars.json file.")
    ],
    cloud: Annotated[
        Cloud | None,
        typer.Option(case_sensitive=False, help="Its cloud, by default as the file suggests."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="The fleet's name, by default the file's."),
    ] = None,
) -> None:
    """Print a fleet file for Terraform's variables.

    It reads literal maps and lists of servers or groups, and calls of the OpenStack instance
    module. What it cannot place is named on stderr and in a TODO comment. It evaluates no
    expression: for machines that exist, use `adopt`.

    Examples:
      fleetform convert terraform.tfvars > fleet.yaml
      fleetform convert main.tf --cloud aws --name shop
    """
    from fleetform.render import lines
    from fleetform.spec.settings.base import ValidationError, identifier
    from fleetform.terraform import convert as converter

    if options.files or options.vars:
        cause = "It reads FILE alone, and prints the fleet file."
        fix = "Write: fleetform convert FILE > fleet.yaml"
        raise FleetError(Problem("convert takes no -f or --var", cause, fix))
    try:
        name = name if name is None else identifier(name)
    except ValidationError as error:
        raise FleetError(*(Problem(f.summary, f.cause, f.fix) for f in error.problems)) from None
    conversion = converter.convert(source, cloud, name)
    terminal.result(conversion.text.removesuffix("\n"))
    terminal.show(lines.problems(conversion.notes, terminal.width(), "To do"), stderr=True)


COMMANDS = (convert,)
