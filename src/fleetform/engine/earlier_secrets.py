"""Finds the secrets that the cloud still has, although the file now says something else."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fleetform.engine.observation import View
from fleetform.engine.owner import SECRETS
from fleetform.model.resource import Observed, rules
from fleetform.model.values import parts_as_text
from fleetform.spec.secrets import DISTINCTIVE


def earlier_secrets(view: View[Any], observed: Iterable[Observed[Any]]) -> set[str]:
    texts: set[str] = set()
    # A line that stops saying {env: NAME} usually leaves the variable set for a while.
    environment = {value for value in os.environ.values() if len(value) >= DISTINCTIVE}
    for found in observed:
        if SECRETS in found.mark.notes:
            texts.update(view.owner.noted_secrets(found))
        elif found.address.kind == "server":
            texts.update(_unnoted(view, found, environment))
    return {text for text in texts if not view.fleet.secrets.shows_in(text)}


def _unnoted(view: View[Any], server: Observed[Any], environment: set[str]) -> Iterator[str]:
    """Release 0.1.0 noted no secrets in its marks, so judge by the file and the environment."""
    node, secrets = view.nodes.get(server.address.node), view.fleet.secrets
    for name, rule in rules(type(server.resource)).items() if node else ():
        have, given = (
            getattr(server.resource, name),
            getattr(node and node.settings, rule.setting, ()),
        )
        if rule.secret or not have:
            continue
        if rule.shared and isinstance(have, Mapping) and isinstance(given, Mapping):
            for key in view.owner.own_items(server, name):
                if have[key] != given.get(key) and (
                    secrets.are_in(given.get(key)) or have[key] in environment
                ):
                    yield have[key]
        elif rule.shared and isinstance(have, frozenset) and isinstance(given, tuple):
            dropped = set(parts_as_text(view.owner.own_items(server, name))) - set(given)
            yield from dropped if secrets.are_in(given) else dropped & environment
        elif isinstance(have, str) and isinstance(given, str) and secrets.shows_in(given):
            yield have
