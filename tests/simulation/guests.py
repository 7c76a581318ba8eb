"""Plays the software on the nodes, which answers every gate and hook. No command really runs."""

import asyncio

from fleetform.engine.apply import health
from tests.simulation.clouds.base import UP
from tests.simulation.renaming import undone
from tests.simulation.values import CLUSTER, NEVER

# How long a node needs to serve again after its server was down, or it lost a part.
RECOVERY = 6


class Guests:
    def __init__(self, machine):
        self.machine, self.shaken_at, self._last = machine, {}, {}
        self._passed = set()
        self.leaders = {}  # By group. One that is shaken is succeeded by the next that serves.
        self.joined, self.left = set(), set()
        self.restarted = set()  # Nodes that were last shaken by a file's `restart`.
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
                self.restarted.discard(node)
        self._last = nodes
        return sight

    def _serving(self, group):
        nodes = (
            n
            for n, server in sorted(self._last.items())
            if n.startswith(group) and server.state == UP
        )
        return [n for n in nodes if self.machine.now >= self.shaken_at.get(n, 0) + RECOVERY]

    def _leader(self, group):
        if self.leaders.get(group) not in (serving := self._serving(group)):
            self.leaders[group] = next(iter(serving), None)
        return self.leaders[group]

    def take_passed(self):
        """Return the nodes that have passed a check since the last call."""
        passed, self._passed = self._passed, set()
        return passed

    async def _check(self, check, values):
        await self._hook(check, values)
        self.look()
        if check == CLUSTER["leader"]:
            if self._leader(undone(values["group"])) != undone(values["node"]):
                raise health.GateError("it does not lead")
            return
        if self.machine.now < self.shaken_at.get(undone(values["node"]), 0) + RECOVERY:
            raise health.GateError("it is still starting")
        if undone(values["node"]) in self.sick and not getattr(check, "cloud_init", False):
            raise health.GateError("its service is broken")
        self._passed.add(undone(values["node"]))

    async def _hook(self, command, values):
        if command == NEVER:
            raise health.GateError("the command exited with 1")
        node, group = undone(values["node"]), undone(values["group"])
        if command == CLUSTER["handover"]:
            if self._serving(group) == [node]:  # It waits for an heir that is starting.
                await asyncio.sleep(RECOVERY)
            self.leaders[group] = next((n for n in self._serving(group) if n != node), node)
        elif command == CLUSTER["join"]:
            self.joined.add(node)
        elif command == CLUSTER["leave"]:
            self.left.add(node)
        return ""
