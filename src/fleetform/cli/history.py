"""`history`."""

from fleetform.cli import terminal
from fleetform.cli.common import AsJson, Options, connected


def history(options: Options, as_json: AsJson = False) -> None:
    """List who changed the fleet, when, and from which commit.

    The cloud keeps at least the last 20 runs that changed something. The newest comes first.

    Examples:
      fleetform history --sandbox
    """
    from fleetform.render.history import history_lines

    with connected(options) as connection:
        document = connection.history()
    if as_json:
        terminal.result_json(document)
    else:
        terminal.show(history_lines(document, terminal.width()))


COMMANDS = (history,)
