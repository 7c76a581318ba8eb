"""Each node's `ssh` setting, as the rest of the fleet bears on it."""

import os
from collections.abc import Mapping
from pathlib import Path

from fleetform.model.problems import Problem
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node
from fleetform.spec.report import Report
from fleetform.spec.settings.ssh import Ssh


def ssh_of(fleet: Fleet, key: str, group: str = "") -> Ssh | None:
    """Return a node's `ssh`. A node that has left the file goes by its `group`, or the defaults."""
    shape = fleet.members[key].shape if key in fleet.members else fleet.shapes.get(group)
    given = (shape.layers if shape else fleet.source.get("defaults")).get("ssh")
    ssh = None if given.value is None else Report().validate(Ssh, given)
    if not (ssh and ssh.identity_file):
        return ssh
    folder = Path(given.locate("identity_file").file).absolute().parent
    path = folder / os.path.expanduser(ssh.identity_file)
    return ssh.model_copy(update={"identity_file": str(path)})


def ssh_entries(fleet: Fleet) -> list[str]:
    """Return the balancers' per-node entries that lead to SSH, as "gateway/ssh"."""
    return [
        f"{name}/{key}"
        for name, balancer in fleet.load_balancers.items()
        for key, entry in balancer.per_node.items()
        if entry.protocol == "tcp" and (entry.target_port == 22 or key == "ssh")
    ]


def check_jump_hosts(fleet: Fleet, nodes: Mapping[str, Node], report: Report) -> None:
    users = {node.settings.ssh.jump_node: node for node in nodes.values() if node.settings.ssh}
    for name, node in users.items():
        onward = nodes[name].settings.ssh if name in nodes else None
        if name in fleet.groups:
            cause, fix = "It is a group.", "Name one of its nodes."
        elif onward and onward.jump_node not in ("", name):
            cause, fix = "It has a jump host of its own.", "Clear that one with `jump_host: null`."
        elif name not in nodes and name.rpartition("-")[0] in fleet.groups:
            cause, fix = "Its group has no such node.", "Name a node that the fleet has."
        else:
            continue
        problem = Problem(f"{name} cannot be a jump host", cause, fix, path=("ssh", "jump_host"))
        report.add_within(problem, node.source)
