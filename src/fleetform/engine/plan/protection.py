"""`protect` refuses what loses anything of a node or a balancer, or detaches a node's data."""

from collections.abc import Iterator

from fleetform.engine.plan.request import Request
from fleetform.model.address import Address
from fleetform.model.effects import LOSES
from fleetform.model.plan import Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Machine, Observed, PublicAddress, Resource, State


def problems(change: Change, request: Request) -> Iterator[Problem]:
    found, fleet = change.found, request.seen.fleet
    if found is None or not change.effect:
        return
    what = f"The plan would {change.action} it ({change.reason})."
    if (name := _balancer_at_stake(change, request)) and _guards_balancer(name, request):
        fix = "Set `protect: false` on the balancer and apply that by itself first."
        at = fleet.locate("load_balancers", name, "protect")
        yield Problem(
            f"Balancer {name} is protected",
            "The plan would delete or replace it, or take its address away.",
            fix,
            at,
        )
    if not change.address.node:
        return
    if _detaches_data(change):
        what = "The plan would detach a data volume from it."
    elif change.effect is LOSES and not change.removes:
        what = f"The plan would stop it ({change.reason}), which erases {change.loss}."
    elif not (change.destroys or change.effect is LOSES):
        return
    if _guards_node(found, request):
        node = request.seen.nodes.get(change.address.node)
        fix = "Set `protect: false` on the node and apply that by itself first."
        if node is None:
            fix = "Put the node back in the file with `protect: false`, and apply that first."
        yield Problem(
            f"{change.address} is protected", what, fix, node.locate("protect") if node else None
        )


def _balancer_at_stake(change: Change, request: Request) -> str:
    node, kind, key = change.address
    name = key.partition("/")[0]
    if kind == "listener":
        is_dropped = not request.desired or name not in request.seen.fleet.load_balancers
        return name if is_dropped else ""
    is_address = bool(change.found and isinstance(change.found.resource, PublicAddress))
    is_whole = not node and (kind == "load_balancer" or is_address)
    return name if is_whole and (change.removes or change.detaches) else ""


def _detaches_data(change: Change) -> bool:
    if change.removes or not isinstance(change.desired, Machine):
        return False
    return any(diff.rule.setting == "volumes" and change.effect_of(diff) for diff in change.diffs)


def _guards_node(found: Observed[Resource], request: Request) -> bool:
    """The file counts, and so does the mark, whatever the file now says."""
    node = request.seen.nodes.get(found.address.node)
    if node and node.settings.protect and Address(node.key, "server") in request.desired:
        return True
    server = request.live.get(Address(found.address.node, "server"))
    # The mark of a failed server cannot be rewritten, so there the file's own word clears it.
    says_no = node and not node.settings.protect and "protect" in node.settings.model_fields_set
    if says_no and any(each and each.state is State.FAILED for each in (server, found)):
        return False
    return any(each and "protect" in each.mark.notes for each in (server, found))


def _guards_balancer(name: str, request: Request) -> bool:
    settings = request.seen.fleet.load_balancers.get(name)
    found = request.live.get(Address("", "load_balancer", name))
    if settings and settings.protect:
        return True
    says_no = settings and "protect" in settings.model_fields_set
    return bool(
        found and "protect" in found.mark.notes and not (says_no and found.state is State.FAILED)
    )
