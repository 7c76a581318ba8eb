"""Makes up for what earlier releases did not store. Other code knows only today's formats."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

from fleetform.engine.observation import View
from fleetform.engine.owner import SECRETS
from fleetform.engine.plan.fingerprint import rollouts_checksum
from fleetform.engine.plan.plan import Plan
from fleetform.model.resource import Observed, rules
from fleetform.model.values import parts_as_text
from fleetform.spec.node import Node
from fleetform.spec.secrets import DISTINCTIVE

_MOST_NEW_USERS = 3


def unnoted_secrets(view: View[Any], observed: list[Observed[Any]]) -> Iterator[str]:
    """Yield the secrets on servers of 0.1.0, which noted none. Judge by file and environment."""
    # A line that stops saying {env: NAME} usually leaves the variable set for a while.
    environment = {value for value in os.environ.values() if len(value) >= DISTINCTIVE}
    for server in observed:
        node = view.nodes.get(server.address.node)
        if node and server.address.kind == "server" and SECRETS not in server.mark.notes:
            yield from _secrets_on(server, node, view, environment)


def _secrets_on(
    server: Observed[Any], node: Node, view: View[Any], environment: set[str]
) -> Iterator[str]:
    secrets = view.fleet.secrets
    for name, rule in rules(type(server.resource)).items():
        have, given = getattr(server.resource, name), getattr(node.settings, rule.setting, ())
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


def numbered_accounts(node: Node, was_built_as: Callable[[Node], bool]) -> tuple[str, ...] | None:
    """Return the accounts of a node of 0.1.0, which has no note `uids`, or None if unknown.

    That release left their uids to cloud-init. Its mark has only a digest of the user data, so
    try the file as it is, and as it was before some names were added.
    """
    keys = node.cloud_init_keys
    if was_built_as(node):
        return tuple(sorted(keys))
    for count in range(len(keys), max(0, len(keys) - _MOST_NEW_USERS) - 1, -1):
        for names in combinations(sorted(keys), count):
            earlier = {"ssh_keys": {name: keys[name] for name in names}, "volumes": {}}
            if was_built_as(replace(node, settings=node.settings.model_copy(update=earlier))):
                return names
    return None


def rollouts_test(saved: Mapping[str, Any]) -> Callable[[Plan], bool] | None:
    """For a plan saved by an earlier release, return how to tell that its rollouts still hold."""
    if "operations" in saved:
        return None
    groups = [roll["group"] or "" for roll in saved["rolls"]]
    widest = max((len(batch) for roll in saved["rolls"] for batch in roll["batches"]), default=0)

    def holds(plan: Plan) -> bool:
        if "rollouts_checksum" not in saved:  # 0.1.0 shows only the size of its batches.
            return not widest or all(len(b) <= widest for roll in plan.rolls for b in roll.batches)
        # 0.2.0 paced no removal without a `rollout`, and did not list a group that only grew.
        choices = (groups, [roll.group for roll in plan.rolls])
        return any(saved["rollouts_checksum"] == rollouts_checksum(plan, each) for each in choices)

    return holds
