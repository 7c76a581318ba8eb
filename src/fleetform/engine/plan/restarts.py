"""Reboots: those that this run asks for, and those that an earlier one left undone."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fleetform.engine.observation import Observation
from fleetform.engine.owner import REBOOT
from fleetform.engine.plan.plan import Plan
from fleetform.model.address import Address, is_surge
from fleetform.model.marks import Mark
from fleetform.model.plan import Action, Change, Intent
from fleetform.model.resource import Machine, State


def with_restarts(plan: Plan) -> Plan:
    intent = plan.intent
    # `heal` restarts a server even if the next apply is to replace it.
    staying = intent.reboot if intent.command == "heal" else frozenset()
    removed = {c.address for c in plan.changes if c.removes and c.address.node not in staying}
    stopped = {
        c.address for c in plan.changes if isinstance(c.desired, Machine) and not c.desired.running
    }
    restarts = (c for c in _restarts(plan.seen, intent, stopped) if c.address not in removed)
    return replace(plan, changes=(*plan.changes, *restarts))


def only_restarts(plan: Plan) -> Plan:
    """All that `reboot` takes from the file is its temporary nodes."""
    surging = tuple(change for change in plan.changes if is_surge(change.address.node))
    return with_restarts(replace(plan, changes=surging))


def without_request(mark: Mark) -> Mark:
    return mark.without(REBOOT)


def _restarts(seen: Observation[Any], intent: Intent, stopped: set[Address]) -> Iterator[Change]:
    for address, found in seen.live.items():
        server, pending = found.resource, REBOOT in found.mark.notes
        if not (pending or address.node in intent.reboot) or not isinstance(server, Machine):
            continue
        node = seen.nodes.get(address.node)
        change = Change(action=Action.UPDATE, address=address, found=found, reason="reboot")
        # A reboot that is a stop and a start may have been cut short between the two.
        wakes = intent.command == "heal" or (pending and intent.command == "reboot")
        if found.state in (State.FAILED, State.GOING) or node is None or server.in_rescue:
            continue
        if (server.running or wakes) and not (intent.cancel_replace or address in stopped):
            yield replace(change, restarts=True, reason="reboot" if server.running else "start")
        elif pending:
            yield replace(
                change, retains=without_request(found.mark), reason="its reboot is cancelled"
            )
