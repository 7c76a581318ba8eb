"""Writes `allow` and `load_balancers`, which name nodes, once the nodes have names."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from fleetform.spec.tree import Item
from fleetform.terraform.convert.links import literal
from fleetform.terraform.convert.notes import Notes
from fleetform.terraform.convert.placing import Flat
from fleetform.terraform.convert.resources.balancers import Balancer
from fleetform.terraform.convert.resources.own_networks import free_name
from fleetform.terraform.convert.resources.server import Rule, Server


class Placed(NamedTuple):
    """What a server became."""

    target: str
    """Its group, or its own name if it has none: a rule can name only those."""
    settings: Flat


def load_balancers(balancers: list[Balancer], placed: Mapping[Server, Placed]) -> Flat:
    written: Flat = {}
    for balancer in balancers:
        for service in balancer.settings["services"].values():
            service["targets"] = list(dict.fromkeys(placed[s].target for s in service["targets"]))
        place = balancer.nic.settings if balancer.nic else {}
        names = {k: literal(v) if isinstance(v, Item) else v for k, v in place.items()}
        settings = {key: name for key, name in names.items() if name} | balancer.settings
        written[free_name(balancer.resource.label, written)] = settings
    return written


def write_allow(placed: Mapping[Server, Placed], notes: Notes) -> None:
    sizes = Counter(each.target for each in placed.values())
    names: dict[int, list[str]] = {}  # By the rule's identity, since many servers share one.
    for server, (_, settings) in placed.items():
        merged: dict[tuple[str, Any], dict[str, None]] = {}
        for rule in server.rules:
            if id(rule) not in names:
                names[id(rule)] = _sources(rule, placed, sizes, notes)
            if sources := names[id(rule)]:
                merged.setdefault((rule.protocol, rule.port), {}).update(dict.fromkeys(sources))
        if merged:
            settings["allow"] = [_entry(*traffic, list(each)) for traffic, each in merged.items()]
        if server.leaves_default_group and not settings.get("security_groups"):
            settings["security_groups"] = []
            if not merged and not any(
                nic.get("security_groups") for nic in settings.get("nics", ())
            ):
                cause = "None of its groups or rules could be carried, so the cloud decides."
                summary, fix = f"{server.resource.title} has no firewall", "Add allow."
                notes.add(summary, cause, fix, server.resource.at)


def _entry(protocol: str, port: int | str | None, sources: list[str]) -> Flat:
    entry: Flat = (
        {}
        if protocol == "tcp"
        else {"protocol": int(protocol) if protocol.isdecimal() else protocol}
    )
    return (
        entry | ({"port": port} if port else {}) | {"from": sources if sources[1:] else sources[0]}
    )


def _sources(
    rule: Rule, placed: Mapping[Server, Placed], sizes: Counter[str], notes: Notes
) -> list[str]:
    inside = Counter(placed[each].target for each in rule.sources if isinstance(each, Server))
    outside = [each for each in rule.sources if isinstance(each, str)]
    causes = {
        name: f"It lets in only some nodes of {name}, and allow names whole groups."
        for name, number in inside.items()
        if number < sizes[name]
    }
    causes |= {
        name: f"In allow, {name} would mean the fleet's nodes of that name."
        for name in outside
        if name in sizes
    }
    for cause in causes.values():
        summary, fix = f"A source of {rule.origin.title} is left out", "Add it by its id or range."
        notes.add(summary, cause, fix, rule.origin.at)
    return [name for name in (*outside, *inside) if name not in causes]
