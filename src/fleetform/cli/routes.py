"""The options that choose the way to a node over SSH, which `inventory` and `ssh` share."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleetform.model.problems import FleetError, Problem

if TYPE_CHECKING:
    from fleetform import Fleet
    from fleetform.engine.routes import Route

User = Annotated[
    str | None, typer.Option(metavar="NAME", help="The SSH user, in place of the file's.")
]
JumpHost = Annotated[
    str | None,
    typer.Option(
        metavar="HOST",
        help="Reach private addresses through this node, or through [USER@]HOST[:PORT].",
    ),
]
Private = Annotated[bool, typer.Option("--private", help="Use private addresses.")]


def ssh_routes(
    fleet: "Fleet",
    outputs: dict[str, Any],
    user: str | None,
    jump_host: str | None,
    private: bool,
    by_port: bool = True,
) -> "dict[str, Route]":
    from fleetform.engine.routes import routes
    from fleetform.spec.routes import ssh_entries, ssh_of

    ways = routes(
        outputs | {"unbuilt": fleet.members.keys() - outputs["nodes"].keys()},
        ssh_entries(fleet) if by_port else (),
        settings=partial(ssh_of, fleet),
        user=user,
        jump_host=jump_host,
        private=private,
    )
    if (door := (jump_host or "").rpartition("@")[2]) in fleet.members and door not in ways:
        cause, fix = "It has no server, or no address.", "Apply first, or choose another."
        raise FleetError(Problem(f"Cannot use {door} as a jump host", cause, fix))
    return ways
