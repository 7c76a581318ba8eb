"""What every cloud's kind for snapshots of data volumes has."""

from collections.abc import Iterator
from typing import Any

from fleetform.clouds.shared import copied, kept_twin
from fleetform.clouds.terraform import TerraformMapping
from fleetform.engine.observation import View
from fleetform.model.address import Address
from fleetform.model.plan import Change
from fleetform.model.problems import Problem

# The file does not describe snapshots, so no export has any.
NOT_EXPORTED = TerraformMapping("")


def readable_name(fleet: str, address: Address) -> str:
    return f"{fleet}-{address.node}-{address.key.replace('/', '-')}"


def copies(change: Change, view: View[Any], marks: str) -> Iterator[Problem]:
    """A lost reply leaves a twin of the same volume. Any other is somebody's copy."""
    kept = kept_twin(view, change)
    if change.found and kept and vars(change.found.resource)["source"] != kept.resource.source:
        yield copied(change.address, (change.found.id, kept.id), marks)
