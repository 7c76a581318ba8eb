"""Puts the changes that take nodes down into batches, group by group."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from fleetform.engine.plan.plan import Plan, Roll
from fleetform.engine.plan.pools import returning_members
from fleetform.model.address import Address, is_surge, natural
from fleetform.model.plan import ROLL, Action, Change
from fleetform.model.resource import Disk, Machine, Observed, PublicAddress, Resource, State
from fleetform.model.values import digest
from fleetform.spec.settings.layout import Rollout


def add_rolls(plan: Plan, sick: Collection[str] = ()) -> Plan:
    """Of the nodes that are due, those in `sick` go first. A destroy is not paced."""
    nodes = {} if plan.intent.destroy else plan.seen.nodes
    remade = {c.address for c in plan.changes if c.action is Action.REPLACE and not c.address.node}
    returning = returning_members(plan)
    due = {c.address.node for c in plan.changes if _is_paced(c, plan, remade, returning)}
    left_out = {change.address.node for change in plan.left_out}
    records = {record.mark.address for record in plan.seen.recorded(ROLL)}
    if plan.intent.targets or plan.intent.command == "heal":
        left_out |= {address.node for address in records} - plan.intent.targets
    records = {address for address in records if not address.node or address.node not in left_out}
    rolls: list[Roll] = []
    lacking = _lacking_a_part(plan)
    if not plan.intent.destroy:
        for group, rollouts in _rollouts(plan).items():
            rolls += _roll(
                plan, group, rollouts, due, records, {*sick, *lacking}, lacking, left_out
            )

    rolled = {node for roll in rolls for batch in roll.batches for node in batch}
    changes = _leaving_pools(plan, due & rolled)
    checked = {roll.group for roll in rolls if roll.records_absent}
    for address in records:
        reason = "an unfinished roll"
        if address.node in nodes:
            reason += ": recheck this node first"
        elif not address.node and address.key in checked:
            reason += ": recheck the group's new nodes first"
        elif not address.node and (plan.left_out or plan.intent.command != "apply"):
            continue
        action = Action.DELETE if reason == "an unfinished roll" else Action.UPDATE
        changes.append(Change(action=action, address=address, reason=reason))
    return replace(plan, changes=tuple(changes), rolls=tuple(rolls))


def is_up(server: Observed[Resource] | None) -> bool:
    if server is None or server.state not in (State.READY, State.BUSY):
        return False
    return isinstance(server.resource, Machine) and server.resource.running


def server_note(server: Observed[Resource] | None) -> str:
    """Return what a roll's record notes of the server that it began with."""
    return digest(server.id, "") if server else ""


def should_run(plan: Plan, node: str) -> bool:
    desired = plan.desired.get(Address(node, "server"))
    return isinstance(desired, Machine) and desired.running


def _lacking_a_part(plan: Plan) -> set[str]:
    """Return the nodes that have changes, and a disk, NIC or address that is not attached.

    They are made whole before any other goes down. They may still serve, so they keep to `batch`.
    """
    parts = (found for address, found in plan.live.items() if address in plan.desired)
    loose = {
        found.address.node
        for found in parts
        if isinstance(found.resource, Disk | PublicAddress) or found.resource.setting == "nics"
        if not found.attached
    }
    return loose & {change.address.node for change in plan.changes}


def _is_paced(
    change: Change, plan: Plan, remade: set[Address], returning: Collection[Address]
) -> bool:
    found, server = change.found, plan.live.get(Address(change.address.node, "server"))
    if not (found and server) or (server.unused and server.state is not State.BUSY):
        return False
    if found.id == server.id:
        return change.removes or change.takes_down
    if not change.takes_down or plan.live[change.address].id != found.id:  # Or a duplicate.
        return False
    # What hangs on a shared resource that is replaced must let go of it on every node at once.
    # And a node that only leaves a pool for good keeps running.
    leaves = found.resource.serves and change.address not in returning
    return not leaves and remade.isdisjoint(found.resource.references())


def _rollouts(plan: Plan) -> dict[str, dict[str, Rollout]]:
    """Return each node's rollout, by group. Named nodes form the group ""."""
    fleet, nodes = plan.seen.fleet, plan.seen.nodes
    groups: dict[str, dict[str, Rollout]] = defaultdict(dict)
    for key, node in nodes.items():
        groups[node.group or ""][key] = node.rollout
    for address, found in plan.live.items():
        if address.kind == "server" and address.node not in nodes:
            name = found.mark.notes.get("group", "")
            group = fleet.groups.get(name)
            groups[name][address.node] = group.rollout if group else fleet.default_rollout
    if plan.intent.skip_gates or plan.intent.command == "heal":
        adapt = Rollout.without_gates if plan.intent.skip_gates else Rollout.for_repairs
        return {g: {k: adapt(r) for k, r in each.items()} for g, each in groups.items()}
    return groups


def _roll(
    plan: Plan,
    group: str,
    rollouts: Mapping[str, Rollout],
    due: set[str],
    records: set[Address],
    sick: Collection[str],
    lacking: set[str],
    left_out: set[str],
) -> Iterator[Roll]:
    keys = sorted(rollouts, key=lambda key: (key not in sick, natural(key)))
    up = {key for key in keys if is_up(plan.live.get(Address(key, "server")))}
    resumed = {key for key in keys if Address(key, ROLL) in records and key in plan.seen.nodes}
    if plan.intent.command == "heal":  # Its targets serve nobody, whatever the cloud says.
        up -= plan.intent.targets
        resumed |= plan.intent.targets & rollouts.keys()
    leaving = {key for key in up & due if not should_run(plan, key)} - resumed
    rolling = [
        k for k in keys if k in plan.seen.nodes and k not in leaving and (k in due or k in resumed)
    ]
    # Named nodes need not serve one purpose, so they go one by one, and a missing one holds back
    # no other.
    rollout = rollouts[keys[0]]
    size = rollout.batch_size(len(up) or len(keys)) if group else 1
    if surge := sum(is_surge(key) and key in plan.seen.nodes for key in keys):
        size = min(rollout.batch_size(len(keys) - surge), surge)
    # What is down already goes first, and costs nothing more.
    first = tuple(key for key in rolling if key not in due or key not in up)
    waiting = [key for key in rolling if key in due and key in up]
    if any(key in sick for key in waiting):
        resumed -= {key for key in resumed if _is_untouched(plan, key, rollouts[key])}
    batches = (
        *([first] if first else []),
        *_batched([key for key in waiting if key in resumed], size),
        *_batched([key for key in waiting if key not in resumed], size),
    )
    # A shrinking group loses its highest numbers first.
    last = sorted(leaving, key=lambda key: (key in sick, natural(key)), reverse=True)
    paced = [key for key in last if rollouts[key].is_stated]
    at_once = [key for key in reversed(last) if key not in paced] if batches else []
    removals = (*_batched(paced, size), *_batched(at_once, len(at_once)))

    recheck = Address("", ROLL, group) in records
    others = {*keys} - {*rolling} - leaving - left_out
    if plan.intent.targets:
        others &= plan.intent.targets
    whole = up - lacking if batches or removals else up
    absent = tuple(
        key
        for key in keys
        if key in others and should_run(plan, key)
        if key not in whole or recheck or is_surge(key)
        if rollouts[key].check_new or (group and (batches or removals))
    )
    relies = (waiting or removals) and not plan.intent.skip_gates
    stand_ins = frozenset(k for k in absent if (relies or is_surge(k)) and k in plan.members)
    checked = (key for key in absent if rollouts[key].ready or key in stand_ins)
    if batches or removals or absent:
        follows = {name for key in (*rolling, *leaving) for name in rollouts[key].follows}
        yield Roll(
            group,
            batches,
            rollouts,
            size=size,
            removals=removals,
            absent=absent,
            stand_ins=stand_ins,
            lacking=tuple(key for batch in batches[1:] for key in batch if key in lacking),
            first_is_down=bool(first),
            records_absent=any(not is_surge(key) for key in checked),
            follows=tuple(sorted(follows)),
        )


def _is_untouched(plan: Plan, node: str, rollout: Rollout) -> bool:
    """Whether a run died between recording a node's replacement and doing anything to it."""
    server = plan.live.get(Address(node, "server"))
    records = (r.mark for r in plan.seen.recorded(ROLL) if r.mark.address.node == node)
    if not server or all(mark.notes.get("server") != server_note(server) for mark in records):
        return False
    own = [change for change in plan.changes if change.address.node == node]
    has_left_a_pool = any(c.desired and c.desired.serves and not c.found for c in own)
    is_replaced = any(c.address == server.address and c.removes for c in own)
    return is_replaced and not (rollout.before or has_left_a_pool)


def _batched(nodes: Sequence[str], size: int) -> list[tuple[str, ...]]:
    return [tuple(nodes[start : start + size]) for start in range(0, len(nodes), size or 1)]


def _leaving_pools(plan: Plan, going_down: set[str]) -> list[Change]:
    """Return the changes, with each rolled node taken out of its pools and put back."""
    leaving = {
        address: resource
        for address, resource in plan.desired.items()
        if resource.serves and address.node in going_down and address in plan.live
    }
    # A member that is being replaced anyway keeps that change, which says why.
    replaced = {c.address for c in plan.changes if c.action is Action.REPLACE and c.takes_down}
    servers = {c.address.node for c in plan.changes if c.address.kind == "server"}
    leaving = {a: r for a, r in leaving.items() if a not in replaced or a.node in servers}
    changes = [c for c in plan.changes if c.address not in leaving or c.action is Action.DELETE]
    return changes + [
        Change(
            action=Action.REPLACE,
            address=address,
            desired=resource,
            found=plan.live[address],
            reason="leaves its pool while the node is down",
        )
        for address, resource in leaving.items()
    ]
