"""The way to a node over the system's `ssh`. Every use of ssh takes it from here."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from ipaddress import ip_address
from typing import Any

from fleetform.engine.driver import AnyDriver
from fleetform.engine.observation import View
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import PublicAddress
from fleetform.spec.routes import ssh_entries, ssh_of
from fleetform.spec.settings.ssh import Ssh
from fleetform.spec.ssh import JUMP_HOST, KNOWN_HOSTS_VARIABLE, NAME, USER, host_key_options

Outputs = Mapping[str, Any]
_HOST = re.compile(r"[\w:][\w.:-]*", re.ASCII)
# For a connection that nobody watches. At its usual level, ssh reports each new host key.
UNATTENDED = {
    "BatchMode": "yes",
    "ConnectTimeout": "30",
    "ServerAliveInterval": "15",
    "LogLevel": "ERROR",
}


@dataclass(frozen=True)
class Route:
    host: str
    port: int | None = None
    user: str | None = None
    identity_file: str | None = None
    host_key_alias: str | None = None
    """The server's id, under which ssh keeps its host key. A host outside the fleet has none."""
    door: "Route | None" = None
    """The route to the jump host."""

    @property
    def options(self) -> dict[str, str]:
        """ssh's options for the user's key and the host's."""
        options = host_key_options(self.host_key_alias) if self.host_key_alias else {}
        if known_hosts := os.environ.get(KNOWN_HOSTS_VARIABLE):
            options["UserKnownHostsFile"] = quoted_path(known_hosts)
        if self.identity_file:
            options["IdentityFile"] = quoted_path(self.identity_file)
            # Somebody else's jump host may want a key from the agent.
            options |= {"IdentitiesOnly": "yes"} if self.host_key_alias else {}
        return options

    @property
    def jump(self) -> str | None:
        """The jump host, as ProxyJump takes it."""
        if not (door := self.door):
            return None
        host = f"[{door.host}]" if ":" in door.host else door.host
        return (
            (f"{door.user}@" if door.user else "") + host + (f":{door.port}" if door.port else "")
        )

    @property
    def is_on_loopback(self) -> bool:
        """Whether ssh would connect to nothing but this machine."""
        try:
            return ip_address(self.host).is_loopback and (not self.door or self.door.is_on_loopback)
        except ValueError:
            return False

    def jump_arguments(self, more: Mapping[str, str] = {}) -> list[str]:
        if not ((door := self.door) and door.options):
            return arguments({"ProxyJump": self.jump} if self.jump else {})
        # ProxyJump passes no options on.
        hop = shlex.join(["ssh", *arguments({**more, **door.options}), *door._login()])
        return arguments({"ProxyCommand": f'{hop.replace("%", "%%")} -W "[%h]:%p" {door.host}'})

    def command(self, *remote: str, both: Mapping[str, str] = {}, **own: str) -> list[str]:
        """Return the command line. The options in `both` are for the jump host too."""
        options = arguments({**both, **self.options, **own})
        return [
            "ssh",
            *options,
            *self.jump_arguments(both),
            *self._login(),
            "--",
            self.host,
            *remote,
        ]

    def _login(self) -> list[str]:
        return ["-p", str(self.port)] * bool(self.port) + ["-l", self.user or ""] * bool(self.user)


def arguments(options: Mapping[str, str]) -> list[str]:
    return [word for name, value in options.items() for word in ("-o", f"{name}={value}")]


def quoted_path(path: str) -> str:
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def routes(
    outputs: Outputs,
    entries: Collection[str] = (),
    *,
    settings: Callable[[str], Ssh | None] = lambda node: None,
    user: str | None = None,
    jump_host: str | None = None,
    private: bool = False,
) -> dict[str, Route]:
    """Prefer a node's public address, then its balancer port, then its private address.

    `entries` are the balancers' per-node entries that lead to SSH. `user` and `jump_host` override
    the nodes' `settings`. A node is left out if it, or the node that is its jump host, has no
    usable address.
    """
    if user is not None and not USER.fullmatch(user):
        fix = "Use letters, digits, '_', '.', '@' and '-'."
        raise FleetError(Problem(f"Invalid --user {user}", fix=fix))
    if jump_host is not None and not JUMP_HOST.fullmatch(jump_host):
        fix = "Name a node, or write [USER@]HOST[:PORT]."
        raise FleetError(Problem(f"Invalid --jump-host {jump_host}", fix=fix))

    def direct(key: str, is_private: bool) -> Route | None:
        node, ssh = outputs["nodes"][key], settings(key) or Ssh()
        ways = [] if is_private else list(_public_ways(node, outputs["load_balancers"], entries))
        ways += map(Route, node["private_ips"])
        server = node["instance_id"] if NAME.fullmatch(node["instance_id"] or "") else None
        for way in (way for way in ways if _HOST.fullmatch(way.host)):
            login = user or ssh.user
            return replace(way, user=login, identity_file=ssh.identity_file, host_key_alias=server)
        return None

    def route(key: str) -> Route | None:
        ssh = settings(key) or Ssh()
        if not (jump := JUMP_HOST.fullmatch(jump_host or ssh.jump_host or "")):
            return direct(key, private)
        if (name := jump[0].rpartition("@")[2]) in outputs["nodes"]:
            door = direct(name, is_private=False)
            door = door and replace(door, user=jump["user"] or door.user)
        elif name in outputs.get("unbuilt", ()):
            door = None
        else:
            port = int(jump["port"] or 0) or None
            door = Route(jump["host"].strip("[]"), port, jump["user"], ssh.identity_file)
        if name == key or not door:
            return door
        way = direct(key, is_private=True)
        return way and replace(way, door=door)

    return {key: way for key in outputs["nodes"] if (way := route(key))}


def route_to(driver: AnyDriver, view: View[Any], key: str) -> Route | None:
    """Return the route to a node that has a server, and may have left the file."""
    fleet, node = view.fleet, view.nodes.get(key)

    def settings(name: str) -> Ssh | None:
        server = view.server(name)
        return ssh_of(fleet, name, server.mark.notes.get("group", "") if server else "")

    ssh, nodes = settings(key), {}
    names = {key, ssh.jump_node if ssh else key}
    for name in names:
        if server := view.server(name):
            private, public = addresses(driver, view, name)
            nodes[name] = {"instance_id": server.id, "lb_ports": view.node_ports(name)}
            nodes[name] |= {"private_ips": private, "floating_ips": public}
    outputs = {
        "nodes": nodes,
        "unbuilt": {name for name in names - nodes.keys() if name in fleet.members},
        "load_balancers": {n: driver.balancer_outputs(view, n) or {} for n in fleet.load_balancers},
    }
    # A file that says nothing of the route has its checks and hooks connect to {ip}.
    entries = ssh_entries(fleet) if ssh or (node and node.settings.files) else ()
    return routes(outputs, entries, settings=settings).get(key)


def addresses(driver: AnyDriver, view: View[Any], key: str) -> tuple[list[str], list[str]]:
    """Return a node's private and public addresses. It may have left the file."""
    if (node := view.nodes.get(key)) and view.server(key):
        return driver.private_ips(view, node), driver.node_outputs(view, node)["floating_ips"]
    own = sorted((f for a, f in view.live.items() if a.node == key), key=lambda f: f.created)
    public = [ip for f in own if isinstance(f.resource, PublicAddress) for ip in f.ips]
    return [ip for f in own for ip in f.ips if ip not in public], public


def _public_ways(node: Outputs, balancers: Outputs, entries: Collection[str]) -> Iterator[Route]:
    yield from map(Route, node["floating_ips"])
    for entry, port in node["lb_ports"].items():
        address = balancers.get(entry.partition("/")[0], {}).get("address")
        if entry in entries and address:
            yield Route(address, int(port))
