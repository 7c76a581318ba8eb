"""A Terraform state as a selection, and which of its resources an adoption takes."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from fleetform.clouds import PROVIDERS
from fleetform.clouds.discovery import Candidate, Selected, Selection
from fleetform.model.problems import FleetError, Problem
from fleetform.terraform.state import StateEntry, TerraformState, address_of

_SERVERS = {provider.server_type: name for name, provider in PROVIDERS.items()}
_GENERIC_NAME = re.compile(r"this|main|default|((compute|ec2)_)?(instance|server|vm|node)s?")


def cloud_of(state: TerraformState, chosen: str | None) -> str:
    clouds = sorted({_SERVERS[entry.type] for entry in state.entries if entry.type in _SERVERS})
    if chosen in clouds or (len(clouds) == 1 and not chosen):
        return chosen or clouds[0]
    if chosen or not clouds:
        types = [type_ for type_, cloud in _SERVERS.items() if chosen in (None, cloud)]
        fix = "Check the workspace. After `removed` blocks are applied, there is nothing to adopt."
        raise FleetError(
            Problem("The state has no servers", f"It has no {' or '.join(types)}.", fix)
        )
    cause = f"It has servers on {' and '.join(clouds)}, and a fleet is on one cloud."
    raise FleetError(Problem("The state spans clouds", cause, "Choose one with --cloud."))


def head_of(state: TerraformState, cloud: str) -> dict[str, Any]:
    server = next(entry for entry in state.entries if _SERVERS.get(entry.type) == cloud)
    return PROVIDERS[cloud].terraform.head(server.values)


def select(state: TerraformState, cloud: str) -> Selection:
    by_type: dict[str, dict[str, Selected]] = defaultdict(dict)
    for entry in state.entries:
        by_type[entry.type][entry.id] = _selected(entry)
    mappings = PROVIDERS[cloud].terraform.mappings
    by_kind = {
        kind: {id_: each for type_ in mapping.types for id_, each in by_type[type_].items()}
        for kind, mapping in mappings.items()
    }
    return Selection(by_type | by_kind, from_state=True, secrets=state.secrets)


def _selected(entry: StateEntry) -> Selected:
    """A module's call says what its server is for, unless the resource's own name does."""
    is_vague = entry.type in _SERVERS and (
        _GENERIC_NAME.fullmatch(entry.name) or entry.index is None
    )
    name = entry.modules[-1][0] if entry.modules and is_vague else entry.name
    indexes = tuple(key for _, key in (*entry.modules, ("", entry.index)) if key is not None)
    return Selected(
        name, indexes, address_of(entry, indexed=False), address_of(entry), entry.values
    )


def taken(
    state: TerraformState, cloud: str, parts: Collection[Candidate]
) -> dict[StateEntry, bool]:
    """Say of each resource whether it is one of the adopted parts, or an attachment of one."""
    bridge = PROVIDERS[cloud].terraform
    adopted = {
        (type_, part.state_id or part.id)
        for part in parts
        for type_ in bridge.mappings[part.kind].types
    }
    # Google's provider may name a part by the last word of its id.
    ids = {word for _, id_ in adopted for word in (id_, id_.rpartition("/")[2])}
    return {
        entry: (entry.type, entry.id) in adopted
        or any(
            str(entry.values.get(name)) in ids for name in bridge.attachments.get(entry.type, ())
        )
        for entry in state.entries
    }
