"""Commands that show what is there."""

from typing import Annotated

import typer

from fleetform.cli import terminal
from fleetform.cli.common import AsJson, Options, connected


def output(
    options: Options,
    as_json: AsJson = False,
    show_secrets: Annotated[
        bool, typer.Option("--show-secrets", help="Show admin_pass and {env:} values.")
    ] = False,
) -> None:
    """Print ids, addresses and ports."""
    with connected(options) as connection:
        terminal.result_json(connection.outputs(show_secrets=show_secrets))


COMMANDS = (output,)
