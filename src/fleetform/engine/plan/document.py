"""A plan as JSON data, free of secrets. Every view of a plan, and the saved plan, is this."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from fleetform.engine.plan.plan import Plan, Roll
from fleetform.model.address import Lookup, natural
from fleetform.model.plan import Action, Change, Diff
from fleetform.model.resource import parts, rules
from fleetform.model.values import describe, parts_as_text, plain, slow_digest
from fleetform.spec.secrets import HIDDEN

FORMAT_VERSION = 1

# Notes that tell a reader nothing about a new resource.
_BOOKKEEPING = ("home", "group", "keep", "uids", "needed_volumes")
# These follow from other fields. Plans saved by 0.1.0 lack them, and must keep their checksum.
_DERIVED = ("uids", "needed_volumes")
Redact = Callable[[str], str]


def document(plan: Plan, redact: Redact) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "fleet": plan.fleet,
        "target": asdict(plan.seen.target),
        "new_fleet": plan.is_new,
        "destroy": plan.intent.destroy,
        "changes": [_change(change, redact) for change in plan.changes],
        "summary": plan.summary,
        **({} if plan.intent.command == "apply" else {"command": plan.intent.command}),
        "effect": str(plan.effect),
        "rolls": [
            {"group": roll.group or None, "batches": batches}
            for roll in plan.rolls
            if (batches := _batches(roll, plan.removals_first))
        ],
        "retained": [
            {
                "address": redact(str(found.address)),
                "node": found.address.node or None,
                "id": found.id,
                **({"ip": redact(found.ips[0])} if found.ips else {}),
            }
            for found in plan.retained
        ],
        "quotas": [asdict(quota) for quota in plan.quotas],
        "notes": [redact(note) for note in plan.notes],
    }


def _batches(roll: Roll, removals_first: bool) -> list[list[str]]:
    """Nodes that are deleted all at once are no batch of the roll."""
    paced = tuple(batch for batch in roll.removals if roll.rollouts[batch[0]].is_stated)
    order = (paced, roll.batches) if removals_first else (roll.batches, paced)
    return [list(batch) for batches in order for batch in batches]


def rollouts_checksum(plan: Plan) -> str:
    """Return a digest of how the plan's nodes go down: their batch sizes, gates and hooks."""
    settings = {
        roll.group: sorted(
            {each.model_dump_json(exclude_defaults=True) for each in roll.rollouts.values()}
        )
        for roll in plan.rolls
    }
    # A gate may hold a secret.
    return slow_digest(json.dumps(settings, sort_keys=True), plan.fleet, 16) if settings else ""


def checksum(plan: Plan) -> str:
    # The fingerprint holds secrets, so its digest must be slow to guess from.
    return slow_digest(json.dumps(fingerprint(plan), sort_keys=True, default=str), plan.fleet, 32)


def fingerprint(plan: Plan) -> list[Any]:
    """Return what approving a plan agrees to: what it does, to which resources, and where."""
    target = plan.seen.target
    lines: list[Any] = [target.cloud, target.project, target.region, target.sandbox]
    for change in plan.changes:
        if change.action is Action.UPDATE and change.desired and not change.diffs:
            continue  # Waiting for a resource, which may be ready by the next look.
        values = {diff.name: diff.new for diff in _diffs(change) if diff.name not in _DERIVED}
        ids = sorted(p.id for v in values.values() for p in parts(v) if isinstance(p, Lookup))
        found = change.found and change.found.id
        lines.append([str(change.address), change.action, found, plain(values), ids])
    return lines


def _diffs(change: Change) -> Iterator[Diff]:
    """Yield the change's differences, and every field that a new resource is given."""
    if change.desired is None or change.action is Action.UPDATE:
        yield from change.diffs
        return
    for name, rule in rules(type(change.desired)).items():
        value = getattr(change.desired, name)
        # Plans saved by 0.1.0 have no `protect` for a balancer, and must keep their checksum.
        unprotected = name == "protect" and change.address.kind == "load_balancer"
        if value or (value is False and not unprotected):
            yield Diff(name, rule, None, value)


def _change(change: Change, redact: Redact) -> dict[str, Any]:
    diffs = change.diffs
    if change.action is Action.CREATE:
        diffs = tuple(d for d in _diffs(change) if d.new and d.name not in _BOOKKEEPING)
    return {
        "action": str(change.action),
        "kind": change.address.kind,
        "node": change.address.node or None,
        "address": redact(str(change.address)),
        "reason": redact(change.reason),
        "id": change.found.id if change.found else None,
        "fields": [field for diff in diffs for field in _fields(diff, change, redact)],
        "loses": _loss(change),
        "disrupts": change.disrupts,
        "effect": str(change.effect),
        **_firewall(change, redact),
    }


def _firewall(change: Change, redact: Redact) -> dict[str, Any]:
    old = change.found.resource.firewall_rules() if change.found else frozenset()
    result = change.desired
    if change.found and change.action is Action.UPDATE:
        result = replace(change.found.resource, **{diff.name: diff.new for diff in change.diffs})
    new = result.firewall_rules() if result else frozenset()
    lists = {"added": new - old, "removed": old - new}
    shown = {name: sorted(map(redact, each), key=natural) for name, each in lists.items()}
    return {"firewall_rules": shown} if new != old else {}


def _loss(change: Change) -> str | None:
    """A server that never ran needs no consent, but its root disk goes all the same."""
    if change.found and change.removes and change.address.kind == "server":
        return change.found.resource.loss() or None
    return change.loss or None


def _fields(diff: Diff, change: Change, redact: Redact) -> Iterator[dict[str, Any]]:
    """Yield one line for a field, or one for each changed key of a map."""
    pairs = [(diff.name, diff.old, diff.new)]
    if isinstance(diff.new, Mapping) and isinstance(diff.old or {}, Mapping):
        old = diff.old or {}
        # A dropped value may have come from a secret that the file no longer names.
        pairs = [(f"{diff.name}.{describe(k)}", "(set)", None) for k in old if k not in diff.new]
        pairs += [
            (f"{diff.name}.{describe(key)}", old.get(key), value)
            for key, value in diff.new.items()
            if old.get(key) != value
        ]
    for name, before, after in pairs:
        old_text, new_text = describe(before), describe(after)
        if diff.rule.secret or any(redact(t) != t for t in (new_text, *parts_as_text(after))):
            old_text, new_text = old_text and HIDDEN, new_text and HIDDEN
        elif any(redact(text) != text for text in parts_as_text(before)):
            old_text = HIDDEN
        yield {
            "name": redact(name),
            "old": redact(old_text) or None,
            "new": new_text or None,
            "forces_replacement": diff.rule.replaces and change.action is Action.REPLACE,
        }
