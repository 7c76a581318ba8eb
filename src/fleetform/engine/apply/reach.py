"""Finds a node that cannot be reached, before any node's turn begins."""

import asyncio

from fleetform.engine.apply.context import Context
from fleetform.engine.apply.health import GateError
from fleetform.engine.apply.node import all_of
from fleetform.engine.plan.groups import GroupPlan
from fleetform.engine.plan.plan import Plan
from fleetform.engine.plan.steps import Create, Step, Update
from fleetform.model.roll import Operation, is_up, node_record
from fleetform.model.sent import SentFiles

_WITNESSES = 3


async def reach_all(plan: Plan, context: Context) -> None:
    """Raises Halted."""
    wanted = [nodes for roll in plan.rolls for nodes in _to_reach(plan, roll)]
    wanted = [nodes for nodes in wanted if context.values(nodes[0]).can_log_in]
    opening = _unheld(plan) if wanted else []
    # This very run may make the jump host, or open the port.
    booting = {step.address.node for step in opening if step.address.kind == "server"}

    async def reach(nodes: list[str]) -> None:
        with context.progress.step(node_record(nodes[0]), "reach"):
            if await _failure(nodes, context, 0):
                await context.writes.ended(opening)
                node = plan.seen.nodes[nodes[0]]
                awaits_door = node.settings.ssh and node.settings.ssh.jump_node in booting
                patience = node.rollout.timeout if awaits_door else context.run.timing.settle
                if error := await _failure(nodes, context, patience):
                    raise GateError(f"no node's turn began: {error}", fix=error.fix)

    # The nodes that go first come last, so that theirs are the connections that stay open.
    await all_of(map(reach, reversed(wanted)))


def _to_reach(plan: Plan, roll: GroupPlan) -> list[list[str]]:
    """Return lists of nodes, of each of which one must answer.

    A node that is replaced may be broken, so any of its group can show that the route works.
    """
    turns = [turn for turn in roll.turns.values() if turn.in_place]
    staying = (turn.node for turn in turns if not turn.in_place[0].is_first)
    wanted = [[node] for node in staying if is_up(plan.seen.server(node))]
    is_rebuilt = any(
        t.operation is Operation.REPLACE and t.interrupts and t.gates.pools for t in turns
    )
    if is_rebuilt and not wanted:
        servers = (plan.seen.server(node) for node in plan.seen.groups[roll.group])
        served = [
            server.address.node
            for server in servers
            if server and is_up(server) and server.address.node in plan.seen.nodes
            if SentFiles.from_mark(server.mark).files
        ]
        wanted += [served[:_WITNESSES]] if served[1:] else []
    return wanted


async def _failure(nodes: list[str], context: Context, patience: float) -> GateError | None:
    async def attempt(node: str) -> GateError | None:
        try:
            async with context.links.to(context.values(node), patience):
                return None
        except GateError as error:
            return error

    errors = await asyncio.gather(*map(attempt, nodes))
    return errors[0] if all(errors) else None


def _unheld(plan: Plan) -> list[Step]:
    """Return the writes that wait for no turn."""
    held = {step for turn in plan.turns.values() for phase in turn.phases for step in phase.held}
    for step in plan.steps:
        if not held.isdisjoint((*step.needs, *step.follows)):
            held.add(step)
    return [step for step in plan.steps if isinstance(step, Create | Update) and step not in held]
