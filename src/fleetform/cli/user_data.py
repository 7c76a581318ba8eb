"""The command that shows a node's user data."""

from typing import Annotated

import typer

from fleetform.cli import terminal
from fleetform.cli.common import AsJson, Options, connected
from fleetform.cli.views import ShowSecrets
from fleetform.render.words import spans


def render(
    options: Options,
    node: Annotated[str, typer.Argument(metavar="NODE", help="The node, such as app-1.")],
    as_json: AsJson = False,
    show_secrets: ShowSecrets = False,
) -> None:
    """Print a node's user data as it would be sent now.

    It has the peers' real addresses, and a stand-in for each that is still to be made. Secrets are
    hidden. A running server keeps the user data that it was built with.

    Examples:
      fleetform render NODE --sandbox
    """
    from fleetform.spec.peers import STAND_IN

    with connected(options) as connection:
        document = connection.render(node, show_secrets=show_secrets)
    if as_json:
        terminal.result_json(document)
    elif document["user_data"] is None:
        terminal.say(f"{node} has no user data.", stderr=True)
    else:
        terminal.result(document["user_data"], end="")
    if missing := document["stand_ins"]:
        warning = f"No address yet, so {STAND_IN} stands in: {spans(missing, 6)}."
        terminal.say(warning, "yellow", stderr=True)


COMMANDS = (render,)
