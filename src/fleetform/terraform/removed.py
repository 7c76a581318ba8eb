"""The `removed` blocks with which Terraform forgets what was adopted, and destroys none of it."""

import shlex
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from fleetform.model.problems import FleetError, Location, Problem
from fleetform.spec.source import read_text
from fleetform.spec.writer import comment_lines
from fleetform.terraform.hcl import Block, Raw, document
from fleetform.terraform.state import StateEntry, address_of

_FIRST_LINE = (
    "# fleetform runs these now. Delete their resource blocks, add this file, and apply.\n"
)
_SPLIT = (
    "A removed block takes all instances of a resource, and Terraform keeps some of these.\n"
    "Take the others out of the configuration, and run:"
)


def text(taken: Mapping[StateEntry, bool]) -> str:
    resources: dict[str, list[StateEntry]] = defaultdict(list)
    for entry in taken:
        resources[address_of(entry, indexed=False)].append(entry)
    keep = Block("lifecycle", [("destroy", False)])
    whole = [name for name, entries in resources.items() if all(map(taken.get, entries))]
    blocks = document(Block("removed", [("from", Raw(name)), keep]) for name in whole)
    commands = [f"  terraform state rm {shlex.quote(address)}" for address in by_hand(taken)]
    comment = (
        "\n".join(["", *comment_lines("\n".join([_SPLIT, *commands])), ""]) if commands else ""
    )
    return _FIRST_LINE + (blocks and "\n") + blocks + comment


def by_hand(taken: Mapping[StateEntry, bool]) -> list[str]:
    """Return the adopted instances of resources that Terraform keeps a part of."""
    kept = {address_of(entry, indexed=False) for entry, ours in taken.items() if not ours}
    return [address_of(e) for e, ours in taken.items() if ours and address_of(e, False) in kept]


def check_place(path: Path, *others: Path) -> None:
    is_other = any(path.resolve() == other.resolve() for other in others)
    if is_other or (path.exists() and not read_text(path).startswith(_FIRST_LINE)):
        cause, fix = "No adopt wrote it.", "Name another with --removed FILE."
        raise FleetError(Problem("The file would be overwritten", cause, fix, Location(str(path))))
