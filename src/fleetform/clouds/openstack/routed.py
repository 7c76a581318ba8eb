"""On a routed network a port has no address until its server boots, so no template can read it."""

from collections.abc import Iterator
from typing import Any

from fleetform.clouds.openstack.kinds.addressing import held_ips
from fleetform.clouds.openstack.kinds.port.resource import Port
from fleetform.engine.plan.plan import Plan
from fleetform.model.address import natural
from fleetform.model.plan import Action
from fleetform.model.problems import Problem, some_of
from fleetform.model.resource import Machine, Observed, Resource
from fleetform.spec.user_data_checks import reads_addresses


def unknown_addresses(plan: Plan) -> Iterator[Problem]:
    """Refuse a new server whose user data depends on an address that is not there yet."""
    made = (change.desired for change in plan.changes if change.action is not Action.UPDATE)
    readers = [each.address.node for each in made if isinstance(each, Machine) and each.reads_peers]
    if not readers:
        return
    late = {each.address.node for each in plan.desired.values() if _is_late(plan, each)}
    seen = plan.seen
    if late and (node := reads_addresses(seen.fleet, seen.nodes, readers, late)):
        names = some_of(sorted(late, key=natural), 5)
        yield Problem(
            f"The user data of {node.key} needs an address that is not known yet",
            f"On a routed network, {names} will get an address only at boot.",
            "Give those NICs a `subnet` or an `ip`, or build those nodes first with --target.",
            node.locate_user_data(),
        )


def _is_late(plan: Plan, port: Resource) -> bool:
    if not (isinstance(port, Port) and port.awaits_address(plan.seen.catalog)):
        return False
    found: Observed[Any] | None = plan.live.get(port.address)
    return (
        not found
        or held_ips(found.raw).deferred
        or not port.network.matches(found.resource.network)
    )
