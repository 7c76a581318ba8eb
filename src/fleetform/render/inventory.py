"""The fleet's outputs, as Ansible, ssh and /etc/hosts read them."""

import ipaddress
import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from fleetform.engine.routes import Route, arguments
from fleetform.render.words import Doc, printable
from fleetform.spec.ssh import NAME

_YAML_WORDS = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")


def ssh_config(outputs: Doc, ways: Mapping[str, Route]) -> str:
    blocks = []
    for key, way in ways.items():
        values = {"HostName": way.host, "Port": way.port, "User": way.user, "ProxyJump": way.jump}
        head = f"Host {' '.join(_names(outputs, key))}"
        blocks.append(_block(head, values | way.options))
    for door in dict.fromkeys(way.door for way in ways.values() if way.door and way.door.options):
        # ProxyJump names the door by its address, which a balancer shares among nodes.
        port = f' exec "test %p = {door.port}"' if door.port else ""
        blocks.append(_block(f"Match originalhost {door.host}{port}", door.options))
    return "\n\n".join(blocks)


def _block(head: str, values: Mapping[str, object]) -> str:
    return "\n".join([head, *(f"  {name} {value}" for name, value in values.items() if value)])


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
    return [name, key] if NAME.fullmatch(name) and name not in outputs["nodes"] else [key]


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
            "ansible_ssh_common_args": shlex.join(way.jump_arguments()),
        }
        # Not among the common arguments, where they would hide those that the user has set.
        host_key = shlex.join(arguments(way.options))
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
