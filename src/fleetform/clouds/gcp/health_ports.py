"""A health check moves to a new port at once, but a node in a roll opens the port at its turn."""

from collections.abc import Iterable, Iterator

from fleetform.clouds.gcp.kinds.firewall import GOOGLE_RANGES, Firewall
from fleetform.clouds.gcp.kinds.health_check import HealthCheck
from fleetform.clouds.gcp.kinds.server.resource import Server
from fleetform.engine.plan.groups import GroupPlan
from fleetform.engine.plan.plan import Plan
from fleetform.model.address import natural
from fleetform.model.problems import Problem
from fleetform.model.resource import Resource


def closed_health_ports(plan: Plan) -> Iterator[Problem]:
    for change in plan.changes:
        check = change.desired
        if not (isinstance(check, HealthCheck) and change.found):
            continue
        if not any(diff.name == "port" and diff.new for diff in change.diffs):
            continue
        service = check.address.key
        waiting = _waiting(plan) & _members(plan, service)
        if closed := waiting - _admitting(plan, check.port):
            balancer, _, label = service.partition("/")
            yield Problem(
                f"{min(closed, key=natural)} would fail the health check of {service}",
                f"The check moves to port {check.port} at once, but that node's firewall rules "
                "change only when its turn comes.",
                "Apply the new health port by itself, before or after the other changes.",
                plan.seen.fleet.locate("load_balancers", balancer, "services", label, "health"),
            )


def _waiting(plan: Plan) -> set[str]:
    later = (batch for roll in plan.rolls for batch in roll.batches[0 if _waits(roll) else 1 :])
    return {change.address.node for change in plan.left_out}.union(*later)


def _waits(roll: GroupPlan) -> bool:
    return bool(roll.neighbours) or any(turn.follows for turn in roll.turns.values())


def _members(plan: Plan, service: str) -> set[str]:
    """Return the nodes that are in a service's pool, and are to stay in it."""
    now = (found.resource for found in plan.live.values())
    return _in_pool(now, service) & _in_pool(plan.desired.values(), service)


def _in_pool(resources: Iterable[Resource], service: str) -> set[str]:
    return {each.address.node for each in resources if each.serves and each.service() == service}


def _admitting(plan: Plan, port: int) -> set[str]:
    """Return the nodes on which a port is open to the balancer now."""
    now = [found.resource for found in plan.live.values()]
    rules = {
        each.address
        for each in now
        if isinstance(each, Firewall)
        and (each.allowed, each.ranges) == (f"tcp:{port}", GOOGLE_RANGES)
    }
    servers = (each for each in now if isinstance(each, Server))
    return {server.address.node for server in servers if rules.intersection(server.firewalls)}
