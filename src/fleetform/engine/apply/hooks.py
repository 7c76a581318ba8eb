"""Runs a node's hooks, and tells each what is happening to the node and who its peers are."""

import shlex
from collections.abc import Iterable

from fleetform.engine.apply import cluster, health
from fleetform.engine.apply.context import Context
from fleetform.engine.plan.gates import Gates, usual_gates
from fleetform.engine.plan.nodes import NodePlan
from fleetform.engine.routes import addresses
from fleetform.model.roll import Operation, is_up, node_record
from fleetform.spec.settings.checks import Check, Hook, Remote

_LINES_SHOWN = 10  # Of the output of a hook that passed.
_MOST_PEERS = 1000  # An environment variable holds 128 KiB.
_ACTIONS = {Operation.JOIN: "create", Operation.RELOAD: "update", Operation.RECHECK: "update"}


class Hooks:
    def __init__(self, plan: NodePlan, context: Context) -> None:
        self.plan, self.context, self.node, self.run = plan, context, plan.node, context.run

    async def step(self, name: str, hook: Hook | None, verb: str = "") -> None:
        """Run a hook as a step of its own, if there is one."""
        if hook:
            with self.context.progress.step(node_record(self.node), verb or name):
                await self.call(name, hook)

    async def call(self, name: str, hook: Hook) -> None:
        values = self._values()
        if isinstance(hook, Remote) and hook.run_on == "peer":
            peer = await cluster.healthy_peer(self.context.driver, self.run, self._peers())
            values.find_route = self.context.values(peer).find_route
        self.show_untried(name, [hook], values)
        if isinstance(hook, Remote):
            hook = hook.model_copy(update={"ssh": f"{self._exports(values)}; {hook.ssh}"})
        output = await health.hook(name, hook, values, self.plan.gates.timeout)
        for line in self.run.fleet.redact(output).strip().splitlines()[-_LINES_SHOWN:]:
            self.context.progress.say(f"{self.node} `{name}`: {line}")

    def show_untried(
        self, name: str, checks: Iterable[Check | Hook], values: health.NodeValues
    ) -> None:
        for check in checks:
            if not values.can_try(check):
                words = health.in_words(check, values)
                self.context.progress.say(f"{self.node} `{name}`, not run in a sandbox: {words}")

    def _values(self) -> health.NodeValues:
        plan, context, values = self.plan, self.context, self.context.values(self.node)
        peers = list(self._running_peers())[:_MOST_PEERS]
        ips = {peer: addresses(context.driver, self.run, peer)[0] for peer in peers}
        leaders = context.facts.leaders.get(plan.group, ())
        values["group"] = plan.group
        values["action"] = _ACTIONS.get(plan.operation, plan.operation)
        values["peers"] = " ".join(f"{peer}={next(iter(own), '')}" for peer, own in ips.items())
        values["leader"] = min(leaders) if len(leaders) == 1 else ""
        values["old_data"] = "1" if plan.has_old_data else "0"
        return values

    def _running_peers(self) -> Iterable[str]:
        others = (node for node in self.context.groups[self.plan.group] if node != self.node)
        return (node for node in others if is_up(self.run.server(node)))

    def _peers(self) -> dict[str, Gates]:
        """Return the other members that stay, and are not in the middle of a turn."""
        nodes, facts = self.run.nodes, self.context.facts
        staying = (node for node in self._running_peers() if node in nodes)
        return {
            node: usual_gates(nodes[node].rollout) for node in staying if node not in facts.busy
        }

    def _exports(self, values: health.NodeValues) -> str:
        """A value that holds a secret stays off ssh's command line."""
        plain = {name: text for name, text in values.items() if self.run.fleet.redact(text) == text}
        words = (f"FLEETFORM_{name.upper()}={shlex.quote(text)}" for name, text in plain.items())
        return f"export {' '.join(words)}"
