"""Commands that show what is there."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fleetform.cli import local, terminal
from fleetform.cli.common import AsJson, Options, connected
from fleetform.cli.routes import JumpHost, Private, User, ssh_routes
from fleetform.model.problems import FleetError, Problem
from fleetform.render.words import spans

if TYPE_CHECKING:
    pass

ShowSecrets = Annotated[
    bool, typer.Option("--show-secrets", help="Show values that come from the file's secrets.")
]


def status(
    options: Options,
    as_json: AsJson = False,
    health: Annotated[
        bool, typer.Option("--health", help="Run each node's `healthy` check.")
    ] = False,
    reads_files: Annotated[
        bool, typer.Option("--files", help="Read the nodes, and find files edited by hand.")
    ] = False,
    detailed_exitcode: Annotated[
        bool,
        typer.Option(
            "--detailed-exitcode", help="Exit with 2 for drift, others' additions or a sick node."
        ),
    ] = False,
) -> None:
    """Show each node's state, addresses and drift.

    It also shows what is retained, the rules and attachments that others added, an unfinished roll
    and the lease. It works even when the plan would be refused.

    Examples:
      fleetform status --sandbox
    """
    from fleetform.render.files import remarks, state_lines
    from fleetform.render.status import status_lines

    with connected(options, options.load(needs_secrets=reads_files)) as connection:
        document = connection.status(health=health)
        document |= {"files": connection.files()} if reads_files else {}
    if as_json:
        terminal.result_json(document)
    else:
        terminal.show(status_lines(document, terminal.width()))
        if reads_files:
            terminal.show(state_lines(document["files"], terminal.width()))
        if health and not any(node["health"] for node in document["nodes"].values()):
            terminal.say("No health was checked: no running node has `healthy` in its `rollout`.")
    drift = document["drift"] or any(node["drift"] for node in document["nodes"].values())
    drift = drift or remarks(document.get("files", {}))
    is_sick = any(node["health"] not in (None, "healthy") for node in document["nodes"].values())
    if detailed_exitcode and (drift or is_sick or document["additions"] or document["problems"]):
        raise typer.Exit(2)


def output(options: Options, as_json: AsJson = False, show_secrets: ShowSecrets = False) -> None:
    """Print the nodes' ids, addresses and ports.

    With --json it also prints each cloud's own outputs.

    Examples:
      fleetform output --sandbox --json
    """
    from fleetform.render.status import output_lines

    with connected(options, options.load(needs_secrets=show_secrets)) as connection:
        outputs = connection.outputs(show_secrets=show_secrets)
    _name_the_sandbox(options)
    if as_json:
        terminal.result_json(outputs)
    else:
        terminal.show(output_lines(outputs))
    if not outputs["nodes"]:
        terminal.say(
            f"Fleet {outputs['fleet']} has no servers for the nodes in this file.", stderr=True
        )


def inventory(
    options: Options,
    format: Annotated[
        Literal["ansible", "ssh-config", "hosts"], typer.Option(help="What will read it.")
    ] = "ansible",
    user: User = None,
    jump_host: JumpHost = None,
    private: Private = False,
    show_secrets: ShowSecrets = False,
) -> None:
    """List the nodes for Ansible, ssh or /etc/hosts.

    A node is reached at its public address, else at its balancer port that leads to port 22 or is
    called ssh, else at its private address.

    Examples:
      fleetform inventory --sandbox --user ubuntu > inventory.yaml
      fleetform inventory --sandbox --format ssh-config --jump-host me@door.example
    """
    from fleetform.render import inventory as formats

    if format == "hosts" and (user or jump_host):
        cause, fix = "It holds only names and addresses.", "Use --format ssh-config."
        raise FleetError(Problem("A hosts file has no --user or --jump-host", cause, fix))
    with connected(options, options.load(needs_secrets=False)) as connection:
        fleet, outputs = connection.fleet, connection.outputs(show_secrets=show_secrets)
    ways = ssh_routes(fleet, outputs, user, jump_host, private, by_port=format != "hosts")
    write = {"ansible": formats.ansible, "ssh-config": formats.ssh_config, "hosts": formats.hosts}
    where = " in the sandbox: these addresses lead nowhere" * local.is_chosen(options.sandbox)
    if local.has_guests():
        where = " in the sandbox: these addresses lead to its guests"
    terminal.result(f"# Fleet {fleet.name}{where}.\n{write[format](outputs, ways)}".rstrip())
    if absent := fleet.members.keys() - ways.keys():
        why = "no server, or no address that may be shown"
        terminal.say(f"Left out, with {why}: {spans(absent, 6)}.", "yellow", stderr=True)


def graph(
    options: Options,
    format: Annotated[Literal["mermaid", "svg"], typer.Option(help="The picture's format.")] = (
        "mermaid"
    ),
) -> None:
    """Draw the fleet, with planned changes marked.

    It shows nodes, zones, networks and balancers. In a large fleet, like nodes are folded.

    Examples:
      fleetform graph --sandbox
      fleetform graph --sandbox --format svg > fleet.svg
    """
    from fleetform.render.graph import graph_of
    from fleetform.render.mermaid import mermaid
    from fleetform.render.svg import svg

    with connected(options) as connection:
        document = connection.status()
    terminal.result((svg if format == "svg" else mermaid)(graph_of(document)))
    if document["problems"]:
        warning = "No changes are marked, as the plan is refused. `fleetform plan` says why."
        terminal.say(warning, "yellow", stderr=True)


def _name_the_sandbox(options: Options) -> None:
    if local.is_chosen(options.sandbox):
        terminal.say("From the sandbox, not a real cloud.", "dim", stderr=True)


COMMANDS = (status, output, inventory, graph)
