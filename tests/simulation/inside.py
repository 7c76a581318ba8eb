"""Plays what is inside the servers: their keys, their files and the service that reads those."""

from collections import defaultdict
from dataclasses import dataclass, field

from fleetform.engine.apply import health, keys, link, scripts
from fleetform.engine.plan import in_place
from fleetform.model.roll import is_up
from tests.simulation.renaming import undone
from tests.simulation.values import RESTART


@dataclass
class Disk:
    files: dict = field(default_factory=dict)
    journal: dict = field(default_factory=dict)
    loaded: dict = field(default_factory=dict)  # The files, as the last command found them.
    keys: dict | None = None  # Until they change in place, they are those of the user data.


class Inside:
    def __init__(self, machine, guests):
        self.machine, self.guests, self.disks = machine, guests, defaultdict(Disk)
        machine.replace(health.NodeValues, "can_log_in", True)
        machine.replace(link.Link, "open", self._open)
        machine.replace(keys, "change", self._change_keys)
        for verb in "stage", "swap", "revert", "commit":
            machine.replace(scripts.Transaction, verb, lambda self, v=verb, **_: (v, self))

    async def _open(self, values, console):
        values.route()
        return Shell(self, undone(values["node"]), self.disks[values["instance_id"]])

    async def _change_keys(self, shell, lines, *_):
        shell.disk.keys = dict(lines)

    def stale(self, plan):
        """Return what the running nodes lack, given a plan that has no changes."""
        finder, found = in_place.Finder(plan), []
        for key, node in plan.seen.nodes.items():
            server, held = plan.seen.server(key), node.settings.ignore_changes
            if not (server and is_up(server) and plan.should_run(key)):
                continue
            disk = self.disks[server.id]
            for path in () if "files" in held else node.settings.files:
                if disk.loaded.get(path) != finder.render(key, path).data:
                    found.append(f"{key} has not read today's {path}")
            has_keys = disk.keys in (None, node.cloud_init_keys)
            if node.settings.ssh and "ssh_keys" not in held and not has_keys:
                found.append(f"{key} has other keys")
        return found


@dataclass
class Shell:
    inside: Inside
    node: str
    disk: Disk
    token: str = "token"

    async def close(self):
        pass

    async def ask(self, script, seconds=0, **at_exit):
        disk, (verb, transaction) = self.disk, ("", None) if isinstance(script, str) else script
        if verb == "swap":
            for parcel in transaction.parcels:
                disk.journal.setdefault(parcel.path, disk.files.get(parcel.path))
                disk.files[parcel.path] = parcel.data
        if verb == "revert":
            paths = {parcel.path for parcel in transaction.parcels}
            disk.files |= {path: old for path, old in disk.journal.items() if path in paths}
        if verb in ("revert", "commit"):
            disk.journal.clear()
        if verb in ("swap", "revert"):
            disk.loaded = dict(disk.files)
            if RESTART in transaction.commands:
                self.inside.guests.shaken_at[self.node] = self.inside.machine.now
                self.inside.guests.sick.discard(self.node)
                self.inside.guests.restarted.add(self.node)
        return b""
