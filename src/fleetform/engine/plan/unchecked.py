"""Refuses to roll replicated data behind no check: a node boots long before it has caught up."""

from fleetform.engine.plan.plan import Plan
from fleetform.model.address import natural
from fleetform.model.problems import FleetError, Problem, some_of

_LINE = 'rollout: {ready: {http: "http://{ip}:PORT/health"}}'


def check_gates(plan: Plan) -> None:
    seen, problems = plan.seen, []
    holding = {address.node for address in seen.live if address.kind == "volume"}
    holding |= {key for key, node in seen.nodes.items() if node.settings.volumes}
    for roll in plan.rolls:
        nodes = [
            node
            for node, turn in roll.turns.items()
            if turn.stops_serving and turn.gates.knows_only_the_boot and node in holding
            if node not in plan.restored_together
        ]
        if len(nodes) < 2 or not any(map(plan.should_run, seen.groups[roll.group])):
            continue
        place = ("groups", roll.group) if roll.group else ("nodes",)
        problems.append(
            Problem(
                f"Nothing tells when a node of {roll.group or 'the named nodes'} is back",
                f"{some_of(sorted(nodes, key=natural), 5)} have data volumes and would go down in "
                "turn. A replica boots long before it has caught up.",
                f"Add a check that passes once a node has its data, such as `{_LINE}`. Or take one "
                "node with `apply --limit 1`, or add --skip-gates. Nothing was changed.",
                seen.fleet.locate(*place),
            )
        )
    if problems:
        raise FleetError(*problems)
