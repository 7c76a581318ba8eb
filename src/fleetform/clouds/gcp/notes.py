"""What a plan says of Google Cloud beside its changes."""

from collections.abc import Iterator

from fleetform.clouds.gcp.catalog import DENY_PRIORITY, others_allowing
from fleetform.clouds.gcp.kinds.firewall import Firewall
from fleetform.clouds.gcp.names import path_of
from fleetform.engine.plan.plan import Plan
from fleetform.model.plan import Action
from fleetform.model.problems import some_of


def notes(plan: Plan) -> Iterator[str]:
    yield from _charges(plan)
    yield from _host_names(plan)
    yield from _rules_that_come_first(plan)


def _charges(plan: Plan) -> Iterator[str]:
    new = (change.address for change in plan.changes if change.action is Action.CREATE)
    if names := sorted({each.key.partition("/")[0] for each in new if each.kind == "listener"}):
        ports = f"the ports of balancer {some_of(names, 3)}"
        yield f"Google charges for {ports} by the hour, and by the GiB."


def _host_names(plan: Plan) -> Iterator[str]:
    servers = (change for change in plan.changes if change.address.kind == "server")
    if old := [diff.old for change in servers for diff in change.diffs if diff.name == "name"]:
        yield (
            "An instance's name is its host name. "
            f"In Google's internal DNS, {some_of(old, 3)} stops resolving."
        )


def _rules_that_come_first(plan: Plan) -> Iterator[str]:
    new = (change.desired for change in plan.changes if change.action is Action.CREATE)
    closing = {rule.network.id for rule in new if isinstance(rule, Firewall) and rule.denied}
    names = [
        rule["name"]
        for rule in others_allowing(plan.seen.listing)
        if rule["priority"] < DENY_PRIORITY and path_of(rule["network"]) in closing
        if not (rule.get("targetTags") or rule.get("targetServiceAccounts"))
    ]
    if names:
        yield (
            f"Beside `allow`, the network's rule {some_of(names, 5)} lets traffic in to every "
            f"instance. A priority above {DENY_PRIORITY} would put it behind the fleet's rules."
        )
