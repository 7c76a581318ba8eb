"""A rollout's checks, which are repeated until they pass, and its hooks, which run once."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Tag

from fleetform.model.problems import Problem, suggest
from fleetform.spec.settings.base import Model, Port, Word
from fleetform.spec.ssh import USER

PLACEHOLDER = re.compile(r"(?<!\{)\{(\w+)\}")
# What a URL may hold. A command gets each as FLEETFORM_NAME.
NODE_VALUES = (
    *("fleet", "group", "node", "name", "zone", "instance_id"),
    *("ip", "private_ip", "floating_ip"),
)
# The settings of a rollout that hold either.
CHECKS = ("ready", "healthy", "leader")
HOOKS = ("start", "handover", "join", "before", "leave", "freeze", "thaw", "after", "finish")


def value_name(text: str) -> str:
    """Return the name under which a check is told of a balancer's address or port."""
    return re.sub(r"\W", "_", text).lower()


def _user_problems(ssh: str | None, user: str | None) -> Iterator[Problem]:
    if user and not ssh:
        yield Problem("user goes with ssh", "Nothing else logs in.", "Remove it.", path=("user",))
    elif user and not USER.fullmatch(user):
        cause = "It may hold letters, digits, '_', '.', '@' and '-'."
        yield Problem(f"Invalid user {user}", cause, "Change it.", path=("user",))


class Probe(Model):
    """A check that a node is up. Give one of `tcp`, `http`, `ssh` and `cloud_init`."""

    tcp: Port | None = None
    """A port that must accept a connection."""
    http: Word | None = None
    """A URL that must answer with success. It may hold {ip}, {name} and {node}."""
    ssh: Word | None = None
    """A command that must succeed on the node, run through the system's `ssh`."""
    user: Word | None = None
    """The user for `ssh`. By default the node's `ssh.user`."""
    cloud_init: bool = False
    """The console log must show that cloud-init has finished with no error."""

    def problems(self) -> Iterator[Problem]:
        if sum(map(bool, (self.tcp, self.http, self.ssh, self.cloud_init))) != 1:
            cause = "It is one of tcp, http, ssh and cloud_init."
            fix = "Write a command or one of those. For several, write a list: [{tcp: 22}, ...]."
            yield Problem("Unclear ready check", cause, fix)
        elif self.http and not self.http.startswith(("http://", "https://")):
            cause = "It must start with http:// or https://."
            fix = 'Write it like "http://{ip}:8080/healthz".'
            yield Problem("Invalid URL", cause, fix, path=("http",))
        for name in PLACEHOLDER.findall(self.http or ""):
            if name not in NODE_VALUES and not name.startswith(("balancer_", "port_")):
                cause = "Nothing would fill it in. A brace that is meant is written %7B."
                fix = suggest(name, NODE_VALUES)
                yield Problem(f"The URL has an unknown {{{name}}}", cause, fix, path=("http",))
        yield from _user_problems(self.ssh, self.user)


class Remote(Model):
    """A command to run on the node."""

    ssh: Word
    """The command, which runs through the system's `ssh`."""
    user: Word | None = None
    """The user for `ssh`. By default the node's `ssh.user`."""
    run_on: Literal["node", "peer"] = "node"
    """With `peer`, it runs on a healthy other member of the group: the leader, if that is known."""

    def problems(self) -> Iterator[Problem]:
        return _user_problems(self.ssh, self.user)


def _form(value: Any) -> str:
    return "<map>" if isinstance(value, dict | Model) else "<command>"


_Command = Annotated[str, Tag("<command>")]
_Probe = Annotated[Probe, Tag("<map>")]
Check = Annotated[_Command | _Probe, Discriminator(_form)]
Ready = Annotated[
    _Command | _Probe | Annotated[tuple[Check, ...], Tag("<list>")],
    Discriminator(lambda value: "<list>" if isinstance(value, list | tuple) else _form(value)),
]
Hook = Annotated[_Command | Annotated[Remote, Tag("<map>")], Discriminator(_form)]


def listed(gate: Ready | None) -> tuple[Check, ...]:
    return gate if isinstance(gate, tuple) else () if gate is None else (gate,)


def lasting(gate: Ready | None) -> Ready | None:
    """Leave out `cloud_init`: a boot may scroll out of the log, and says nothing about today."""
    return tuple(c for c in listed(gate) if not (isinstance(c, Probe) and c.cloud_init)) or None


def url_problems(name: str, gate: Ready | Hook | None) -> Iterator[Problem]:
    for command in gate if isinstance(gate, tuple) else (gate,):
        if isinstance(command, str) and command.lstrip().startswith(("http://", "https://")):
            fix = 'Write it like {http: "http://{ip}:8080/healthz"}, or call it with curl.'
            yield Problem(f"{name} has a URL where a command goes", fix=fix, path=(name,))
