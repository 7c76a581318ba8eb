"""Plays the software on the nodes, which answers every gate and hook. No command really runs."""

from fleetform.engine.apply import health
from tests.simulation.clouds.base import UP
from tests.simulation.renaming import undone
from tests.simulation.values import NEVER

# How long a node needs to serve again after its server was down, or it lost a part.
RECOVERY = 6


class Guests:
    def __init__(self, machine):
        self.machine, self.shaken_at, self._last = machine, {}, {}
        self._passed = set()
        self.sick = set()  # Nodes whose service fails every check until they are restarted.
        machine.replace(health.NodeValues, "can_try", lambda *_: True)
        machine.replace(health, "_try", self._check)
        machine.replace(health, "_run", self._hook)

    def look(self):
        """Return the state of the cloud, and note which nodes it shakes."""
        sight = self.machine.cloud.look()
        nodes = sight.nodes()
        for node, server in nodes.items():
            if server.state != UP or self._last.get(node, server).parts - server.parts:
                self.shaken_at[node] = self.machine.now
                self.sick.discard(node)
        self._last = nodes
        return sight

    def take_passed(self):
        """Return the nodes that have passed a check since the last call."""
        passed, self._passed = self._passed, set()
        return passed

    async def _check(self, check, values):
        await self._hook(check, values)
        self.look()
        if self.machine.now < self.shaken_at.get(undone(values["node"]), 0) + RECOVERY:
            raise health.GateError("it is still starting")
        if undone(values["node"]) in self.sick and not getattr(check, "cloud_init", False):
            raise health.GateError("its service is broken")
        self._passed.add(undone(values["node"]))

    async def _hook(self, command, values):
        if command == NEVER:
            raise health.GateError("the command exited with 1")
        return ""
