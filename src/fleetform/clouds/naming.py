"""Names that a cloud wants unique, and that stay when `was` gives their resource a new address."""

from collections.abc import Callable
from typing import Any

from fleetform.engine.run import Run
from fleetform.model.address import Address


class TakenNames:
    """The names of the fleet's resources of one kind, as the run first finds them."""

    def __init__(self, run: Run[Any, Any], kind: str, field: str) -> None:
        self._holders = {doc[field]: mark.address for doc, mark in run.listing.ours(kind)}

    def free(self, address: Address, name_for: Callable[[Address], str]) -> str:
        """Return the usual name, unless a renamed resource has it. Each run chooses alike."""
        spelling = address
        while self._holders.get(name := name_for(spelling), address) != address:
            spelling = spelling._replace(key=f"{spelling.key}+")
        return name
