"""What a plan says of Google Cloud beside its changes."""

from collections.abc import Iterator

from fleetform.engine.plan.plan import Plan
from fleetform.model.problems import some_of


def notes(plan: Plan) -> Iterator[str]:
    yield from _host_names(plan)


def _host_names(plan: Plan) -> Iterator[str]:
    servers = (change for change in plan.changes if change.address.kind == "server")
    if old := [diff.old for change in servers for diff in change.diffs if diff.name == "name"]:
        yield (
            "An instance's name is its host name. "
            f"In Google's internal DNS, {some_of(old, 3)} stops resolving."
        )
