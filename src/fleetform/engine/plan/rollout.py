"""Put the changes that take nodes down into batches."""

from collections import defaultdict
from dataclasses import replace

from fleetform.engine.plan.plan import Plan, Roll
from fleetform.model.address import Address, natural
from fleetform.model.plan import ROLL, Action, Change
from fleetform.model.resource import Machine, State


def add_rolls(plan: Plan) -> Plan:
    nodes = {} if plan.intent.destroy else plan.snapshot.nodes
    resumed = {record.mark.address.node for record in plan.snapshot.recorded(ROLL)}
    going_down = {change.address.node for change in plan.changes if _takes_down(change, plan)}
    going_down &= nodes.keys()
    rolling = going_down | resumed
    if not rolling:
        return plan

    members = defaultdict(list)
    for key in sorted(rolling & nodes.keys(), key=natural):
        members[nodes[key].group or ""].append(key)
    absent = defaultdict(list)
    for key, node in nodes.items():
        # Named nodes need not serve one purpose, so one that is missing holds back no other.
        if node.group and key not in rolling and _is_absent(key, plan):
            absent[node.group].append(key)

    rolls = []
    for group, keys in members.items():
        # What is down already goes first, and costs nothing more.
        first = tuple(key for key in keys if key not in going_down or not _is_up(key, plan))
        unfinished = tuple(key for key in keys if key in resumed and key not in first)
        rest = [key for key in keys if key not in first and key not in resumed]
        size = min(nodes[key].rollout.batch for key in keys)
        batches = [tuple(rest[start : start + size]) for start in range(0, len(rest), size)]
        batches = [batch for batch in (first, unfinished, *batches) if batch]
        rollouts = {key: nodes[key].rollout for key in (*keys, *absent[group])}
        rolls.append(Roll(group, tuple(batches), rollouts, tuple(absent[group]), bool(first)))

    changes = _leaving_pools(plan, going_down)
    for key in resumed:
        action = Action.UPDATE if key in nodes else Action.DELETE
        reason = "an unfinished roll" + (": recheck this node first" if key in nodes else "")
        changes.append(Change(action=action, address=Address(key, ROLL), reason=reason))
    return replace(plan, changes=tuple(changes), rolls=tuple(rolls))


def _takes_down(change: Change, plan: Plan) -> bool:
    server = plan.found.get(Address(change.address.node, "server"))
    if server is None or (server.unused and server.state is not State.BUSY):
        return False
    if change.action is Action.REPLACE:
        return change.address.kind == "server"
    return change.action is Action.UPDATE and change.disrupts


def _is_absent(node: str, plan: Plan) -> bool:
    desired = plan.desired[Address(node, "server")]
    return isinstance(desired, Machine) and desired.running and not _is_up(node, plan)


def _is_up(node: str, plan: Plan) -> bool:
    server = plan.found.get(Address(node, "server"))
    if server is None or server.state not in (State.READY, State.BUSY):
        return False
    return isinstance(server.resource, Machine) and server.resource.running


def _leaving_pools(plan: Plan, going_down: set[str]) -> list[Change]:
    """Return the changes, with each rolled node taken out of its pools and put back."""
    leaving = {
        address: resource
        for address, resource in plan.desired.items()
        if resource.serves and address.node in going_down and address in plan.found
    }
    changes = [c for c in plan.changes if c.address not in leaving or c.action is Action.DELETE]
    return changes + [
        Change(
            action=Action.REPLACE,
            address=address,
            desired=resource,
            found=plan.found[address],
            reason="leaves its pool while the node is down",
        )
        for address, resource in leaving.items()
    ]
