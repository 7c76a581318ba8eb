"""From a cloud to a checked plan: observe, build, compare, and ask about quotas."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

from fleetform.engine import guest, reverting
from fleetform.engine.apply import cluster, health
from fleetform.engine.driver import AnyDriver
from fleetform.engine.history.stale import staleness
from fleetform.engine.observation import Observation
from fleetform.engine.observe import observe
from fleetform.engine.outputs import peers
from fleetform.engine.plan import in_place, renames, retention, safety
from fleetform.engine.plan.gates import Gates
from fleetform.engine.plan.nodes import NodePlan
from fleetform.engine.plan.ownership import check_overlap
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.planner import make_plan
from fleetform.engine.plan.quotas import needs
from fleetform.engine.plan.succession import staging_address
from fleetform.engine.plan.surge import surge_nodes, with_surge
from fleetform.model.address import is_surge
from fleetform.model.plan import LEASE, Action, Change, Intent, Quota
from fleetform.model.problems import FleetError, Problem, suggest
from fleetform.model.resource import Machine
from fleetform.model.roll import Operation, is_up

# Each rendering may loop over every peer, so a plan renders only so many. A roll does the rest.
_RENDERED_IN_PLAN = 100


async def plan(
    driver: AnyDriver,
    intent: Intent,
    seen: Observation[Any] | None = None,
    *,
    check_health: bool = False,
) -> Plan:
    """Plan from an observation, by default a fresh one. Raises what speaks against the plan.

    With `check_health`, the order of each roll takes the nodes' `healthy` checks into account.
    """
    if unset := driver.fleet.secrets.unset:
        raise FleetError(*unset)
    seen = seen or await observe(driver)
    check_overlap(seen, intent.destroy)
    if not intent.destroy:
        renames.check_new_name(seen)
    intent = replace(
        intent,
        replace=nodes_of(seen, intent.replace, "replace"),
        resend=nodes_of(seen, intent.resend, "send files to"),
        reboot=nodes_of(seen, intent.reboot, "reboot"),
        targets=nodes_of(seen, _chosen(intent, seen), "target", leaving=True),
    )
    if intent.targets and (outside := sorted(intent.replace - intent.targets)):
        cause = f"{outside[0]} is not among the targets."
        raise FleetError(
            Problem("--replace names a node outside --target", cause, "Add a --target for it.")
        )
    desired = [] if intent.destroy else guest.build(type(driver), seen)
    made = make_plan(seen, desired, intent)
    sick = await _sick(driver, made) if check_health else ()
    leaders = await _leaders(driver, made) if check_health else {}
    remake = partial(make_plan, sick=sick, leaders=leaders)
    if sick or leaders:
        made = remake(seen, desired, intent)
    if surged := with_surge(made):
        seen, desired = surged, guest.build(type(driver), surged)
        intent = replace(intent, targets=intent.targets and intent.targets | surge_nodes(seen))
        made = remake(seen, desired, intent)
    made = guest.review(made)
    renames.check_stranded(made)
    retention.check_names(seen, intent)
    safety.check(made, partial(cloud_problems, driver, seen))
    _check_user_data(driver, made)
    problems, warnings = await driver.preflight(made)
    if problems:
        raise FleetError(*problems)
    warnings = [*warnings, *await reverting.notes(driver, made)]
    stale = staleness(made) if intent.applies_file else ""
    made = await _with_quotas(driver, replace(made, notes=(*made.notes, *warnings), stale=stale))
    if any(q.short for q in made.quotas) and any(c.builds_first for c in made.changes):
        thrifty = remake(seen, desired, intent, hold_both=False)
        thrifty = await _with_quotas(driver, guest.review(thrifty))
        if not any(quota.short for quota in thrifty.quotas):
            safety.check(thrifty, partial(cloud_problems, driver, seen))
            return replace(thrifty, stale=stale)
    return made


async def with_moved_peers(driver: AnyDriver, applied: Plan) -> Plan | None:
    """Plan to send those files of a finished plan again whose peers moved after they were sent."""
    files = {change.address for change in in_place.of(applied.changes) if change.is_provisional}
    if not (nodes := frozenset(a.node for a in files if not is_surge(a.node))):
        return None
    made = await plan(driver, Intent(targets=nodes, skip_gates=applied.intent.skip_gates))
    is_approved = all(change.address in files for change in made.changes)
    return made if made.changes and is_approved else None


async def _sick(driver: AnyDriver, made: Plan) -> set[str]:
    """Return the nodes that have changes and fail `healthy`, where others could go before them."""
    changing = {change.address.node for change in (*made.changes, *made.left_out)}
    checks: dict[str, Gates] = {}
    for roll in made.rolls:
        due = {
            n: g for n, g in roll.checked.items() if n in changing and is_up(made.seen.server(n))
        }
        if len(due) > 1 and any(turn.interrupts for turn in roll.turns.values()):
            checks |= due
    values_of, timing = partial(health.node_values, driver, made.seen), driver.calls.timing
    # A busy leader that is taken for sick would go first, and cost a second handover.
    patience = timing.patience if any(g.leader for g in checks.values()) else timing.glance
    verdicts = await health.verdicts(checks, values_of, timing, patience)
    return {node for node, error in verdicts.items() if error}


async def _leaders(driver: AnyDriver, made: Plan) -> dict[str, frozenset[str]]:
    led = (roll for roll in made.rolls if roll.led and roll.batches)
    found = {roll.group: await cluster.leaders(driver, made.seen, roll.led) for roll in led}
    return {group: nodes for group, nodes in found.items() if nodes is not None}


def _chosen(intent: Intent, seen: Observation[Any]) -> set[str]:
    """An intent from an earlier plan may name temporary nodes that have yet to be made."""
    built = {address.node for address in seen.live}
    return {name for name in intent.targets if name in built or not is_surge(name)}


def nodes_of(
    seen: Observation[Any], names: Collection[str], purpose: str, leaving: bool = False
) -> frozenset[str]:
    """Return the nodes that these groups and nodes stand for.

    With `leaving`, that includes those which the cloud has and the file no longer does.
    """
    if not names:
        return frozenset()
    groups = {key: node.group for key, node in seen.nodes.items()}
    for address, found in seen.live.items() if leaving else ():
        if address.node and address.node not in seen.nodes:
            groups[address.node] = found.mark.notes.get("group") or groups.get(address.node)
    known = {*groups, *filter(None, groups.values())}
    for name in sorted({*names} - known):
        cause = "That group has no nodes." if name in seen.fleet.groups else ""
        raise FleetError(
            Problem(f"There is no node {name} to {purpose}", cause, suggest(name, known))
        )
    return frozenset(key for key, group in groups.items() if key in names or group in names)


def cloud_problems(driver: AnyDriver, seen: Observation[Any], change: Change) -> Iterator[Problem]:
    if change.desired:
        yield from driver.kind(change.address.kind).check(change, seen)
    if change.deletes and change.found:
        yield from driver.kind(change.address.kind).check_removal(change, seen)
    if change.builds_first and change.desired and change.found and not change.successor:
        spare = replace(change.desired, address=staging_address(change.found))
        staging = replace(change, desired=spare)  # Its mark is longer.
        yield from driver.kind(change.address.kind).check(staging, seen)


def _check_user_data(driver: AnyDriver, made: Plan) -> None:
    """Where all peers have their addresses already, render what new servers will boot with."""
    new = [c.desired for c in made.changes if c.desired and c.action is not Action.UPDATE]
    if not any(each.shown_to_peers() for each in new):
        real_peers = cache(lambda: peers(type(driver), made.seen))
        servers = [each for each in new if isinstance(each, Machine) and each.reads_peers]
        for server in servers[:_RENDERED_IN_PLAN]:
            server.render_user_data(real_peers, None)


def _needs_record(turn: NodePlan) -> bool:
    return turn.interrupts and turn.record is not None


async def _with_quotas(driver: AnyDriver, made: Plan) -> Plan:
    if made.intent.destroy or made.is_empty:
        return made
    needed = Counter(needs(made))
    # The lease, unless one is there already, and a record for each node that is down at once.
    records = (not made.seen.recorded(LEASE)) + sum(
        max((sum(_needs_record(roll.turns[n]) for n in batch) for batch in roll.batches), default=0)
        + roll.records_arrivals
        + any(turn.gates.finish for turn in roll.turns.values())
        + any(turn.freezes or turn.operation is Operation.SNAPSHOT for turn in roll.turns.values())
        for roll in made.rolls
    )
    for name, amount in driver.locks.usage.items():
        if name in needed or not driver.locks.has_fallback:
            needed[name] += amount * records
    needed = +needed
    # A project that is over a quota can delete a resource, and then not make its successor.
    remade = {n for c in made.changes if c.removes and c.desired for n in c.desired.usage()}
    free, warnings = await driver.free_quota(needed.keys() | remade, made.seen)
    needed += Counter({name: -free[name] for name in sorted(remade) if free.get(name, 0) < 0})
    quotas = tuple(Quota(name, needed[name], max(0, free[name])) for name in needed if name in free)
    return replace(made, quotas=quotas, notes=(*made.notes, *warnings))
