"""The fleet's outputs, as Ansible, ssh and /etc/hosts read them."""

import ipaddress
import json
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fleetform.model.problems import FleetError, Problem
from fleetform.render.words import Doc, printable
from fleetform.spec.ssh import USER, host_key_options

# Values reach a shell through ssh, so only those that no program reads as syntax get through.
_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_HOST = re.compile(r"[\w:][\w.:-]*", re.ASCII)
_JUMP = re.compile(
    rf"({USER.pattern}@)?({_NAME.pattern}|\[[0-9a-fA-F:]+\])(:[0-9]{{1,5}})?", re.ASCII
)
_YAML_WORDS = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")


@dataclass(frozen=True)
class Route:
    """How to reach a node over SSH."""

    host: str
    port: int | None = None
    user: str | None = None
    jump: str | None = None
    host_key_alias: str | None = None
    """The server's id, under which ssh keeps its host key."""
    door: "Route | None" = None
    """The route to the jump host, if that is a node."""

    @property
    def host_key_options(self) -> dict[str, str]:
        return host_key_options(self.host_key_alias) if self.host_key_alias else {}


def routes(
    outputs: Doc,
    ssh_entries: Collection[str] = (),
    *,
    user: str | None = None,
    jump_host: str | None = None,
    private: bool = False,
) -> dict[str, Route]:
    """Prefer a node's public address, then its balancer port, then its private address.

    `ssh_entries` are the balancers' per-node entries that lead to SSH, as "gateway/ssh". A node
    with no usable address is left out.
    """
    if user is not None and not USER.fullmatch(user):
        fix = "Use letters, digits, '_', '.', '@' and '-'."
        raise FleetError(Problem(f"Invalid --user {user}", fix=fix))
    if jump_host is not None and not _JUMP.fullmatch(jump_host):
        fix = "Name a node, or write [USER@]HOST[:PORT]."
        raise FleetError(Problem(f"Invalid --jump-host {jump_host}", fix=fix))
    jump_user, _, jump_node = (jump_host or "").rpartition("@")

    found = {}
    for key, node in outputs["nodes"].items():
        ways = [Route(ip) for ip in node["private_ips"]]
        if key == jump_node or not (private or jump_host):
            ways[:0] = _public_ways(node, outputs["load_balancers"], ssh_entries)
        if way := next((way for way in ways if _HOST.fullmatch(way.host)), None):
            server = node["instance_id"] if _NAME.fullmatch(node["instance_id"] or "") else None
            found[key] = replace(way, user=user, host_key_alias=server)
    if door := found.get(jump_node):
        found[jump_node] = door = replace(door, user=jump_user or user)
        host = f"[{door.host}]" if ":" in door.host else door.host
        jump_host = (f"{door.user}@" if door.user else "") + host
        jump_host += f":{door.port}" if door.port else ""
    return {
        key: way if key == jump_node else replace(way, jump=jump_host, door=door)
        for key, way in found.items()
    }


def _public_ways(node: Doc, balancers: Doc, ssh_entries: Collection[str]) -> Iterator[Route]:
    yield from map(Route, node["floating_ips"])
    for entry, port in node["lb_ports"].items():
        address = balancers.get(entry.partition("/")[0], {}).get("address")
        if entry in ssh_entries and address:
            yield Route(address, int(port))


def ssh_config(outputs: Doc, ways: Mapping[str, Route]) -> str:
    blocks = []
    for key, way in ways.items():
        values = {"HostName": way.host, "Port": way.port, "User": way.user, "ProxyJump": way.jump}
        head = f"Host {' '.join(_names(outputs, key))}"
        blocks.append(_block(head, values | way.host_key_options))
    if door := next((way.door for way in ways.values() if way.door), None):
        # ProxyJump names the door by its address, which a balancer shares among nodes.
        port = f' exec "test %p = {door.port}"' if door.port else ""
        blocks.append(_block(f"Match originalhost {door.host}{port}", door.host_key_options))
    return "\n\n".join(blocks)


def _block(head: str, values: Mapping[str, object]) -> str:
    return "\n".join([head, *(f"  {name} {value}" for name, value in values.items() if value)])


def ssh_options(way: Route) -> list[str]:
    """Return the arguments that make ssh check the node's host key and take its jump host."""
    return [*_arguments(way.host_key_options), *_jump_arguments(way)]


def _arguments(options: Mapping[str, str]) -> list[str]:
    return [word for name, value in options.items() for word in ("-o", f"{name}={value}")]


def _jump_arguments(way: Route) -> list[str]:
    if not (door := way.door):
        return _arguments({"ProxyJump": way.jump} if way.jump else {})
    # ProxyJump passes no options on, and the door's host key needs them too.
    hop = ["ssh", *_arguments(door.host_key_options)]
    hop += [
        *(["-p", str(door.port)] if door.port else []),
        *(["-l", door.user] if door.user else []),
    ]
    return _arguments({"ProxyCommand": " ".join([*hop, "-W", '"[%h]:%p"', door.host])})


def hosts(outputs: Doc, ways: Mapping[str, Route]) -> str:
    pairs = [(way.host, _names(outputs, key)) for key, way in ways.items()]
    pairs += [
        (balancer["address"], [f"{outputs['fleet']}-{name}"])
        for name, balancer in outputs["load_balancers"].items()
    ]
    return "\n".join(f"{ip:<15} {' '.join(names)}" for ip, names in pairs if _is_ip(ip))


def _names(outputs: Doc, key: str) -> list[str]:
    """A cloud name is any text, and must not become a pattern or stand for another node."""
    name = outputs["nodes"][key]["name"]
    return [name, key] if _NAME.fullmatch(name) and name not in outputs["nodes"] else [key]


def _is_ip(text: str) -> bool:
    try:
        return "%" not in str(ipaddress.ip_address(text))
    except ValueError:
        return False


def ansible(outputs: Doc, ways: Mapping[str, Route]) -> str:
    variables: dict[str, Any] = {}
    groups: dict[str, dict[str, None]] = defaultdict(dict)
    zones: dict[str, dict[str, None]] = defaultdict(dict)
    for key, way in ways.items():
        node = outputs["nodes"][key]
        reach = {
            "ansible_host": way.host,
            "ansible_port": way.port,
            "ansible_user": way.user,
            "ansible_ssh_common_args": shlex.join(_jump_arguments(way)),
        }
        # Not among the common arguments, where they would hide those that the user has set.
        host_key = shlex.join(_arguments(way.host_key_options))
        reach |= {f"ansible_{program}_extra_args": host_key for program in ("ssh", "scp", "sftp")}
        names = ("name", "group", "zone", "instance_id", "private_ips", "floating_ips", "lb_ports")
        variables[key] = {name: value for name, value in reach.items() if value}
        variables[key] |= {f"fleetform_{name}": node[name] for name in names}
        if node["group"]:
            groups[node["group"]][key] = None
        if node["zone"]:
            zones[f"zone_{node['zone']}"][key] = None

    addresses = {name: each["address"] for name, each in outputs["load_balancers"].items()}
    shared = {"fleetform_fleet": outputs["fleet"], "fleetform_load_balancers": addresses}
    entries: list[tuple[str, Doc]] = [(name, {"hosts": keys}) for name, keys in groups.items()]
    entries += [(name, {"hosts": keys}) for name, keys in zones.items()]
    entries.append((f"fleet_{outputs['fleet']}", {"hosts": variables, "vars": shared}))
    children: dict[str, Doc] = {}
    for name, entry in entries:
        # Ansible takes only identifiers, and two groups must not become one.
        name = re.sub(r"^(?=[0-9])|\W", "_", name, flags=re.ASCII)
        while name in children or name in ways or name in ("all", "ungrouped"):
            name += "_"
        children[name] = entry
    return "\n".join(_yaml({"all": {"children": children}}, ""))


def _yaml(data: Doc, indent: str) -> Iterator[str]:
    for key, value in data.items():
        if isinstance(value, dict) and value:
            yield f"{indent}{_scalar(key)}:"
            yield from _yaml(value, indent + "  ")
        else:
            yield f"{indent}{_scalar(key)}:{'' if value is None else f' {_scalar(value)}'}"


def _scalar(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_scalar, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    if re.fullmatch(r"[A-Za-z][\w./-]*", value, re.ASCII) and value.lower() not in _YAML_WORDS:
        return value
    # Ansible runs any other text as a Jinja template.
    tag = "!unsafe " if "{" in value or value.startswith("#jinja2") else ""
    return tag + json.dumps(printable(value), ensure_ascii=False)
