"""What `files` cost. The method and the figures: docs/speed.md."""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.contestants import Fleetform
from benchmarks.measure import SandboxServer
from benchmarks.shapes import fleet_file
from benchmarks.trials import INSTANT
from tests.support import app, guard
from tests.support.guests import Rehearsal

ROUNDS = 3
FILES = {
    "/etc/hosts": {
        "template": "127.0.1.1 {{ node }}\n"
        "{% for peer in nodes.values() %}{{ peer.ip }} {{ peer.name }}\n{% endfor %}"
    },
    "/etc/app/id": {"template": "{{ number }} {{ group }}\n", "restart": "systemctl restart app"},
    "/etc/app/conf": {"template": "memory = {{ vars.memory }}\n", "reload": "pkill -HUP app"},
    "/etc/app/password": {"template": "{{ vars.password }}\n"},
    "/etc/motd": {"content": "Managed by fleetform.\n" * 50},
}


def plan(folder: Path, nodes: int = 1000) -> None:
    """Plan no change to the same nodes, without files and with."""
    with SandboxServer("openstack") as server:
        server.set(**INSTANT)
        ours = Fleetform("openstack", server, folder / "fleet")
        (folder / "ssh").write_text(f"#!/bin/sh\ntouch {folder}/connected; exit 255\n")
        (folder / "ssh").chmod(0o755)
        path = f"{folder}{os.pathsep}{ours.env['PATH']}"
        ours.env |= {"FLEETFORM_SANDBOX_URL": server.url, "PASSWORD": "s3cret-word", "PATH": path}
        ours.size(nodes)
        file, cpu = fleet_file("openstack", "plain", nodes), []
        for files in {}, FILES:
            file["vars"] = {"memory": "4MB", "password": {"env": "PASSWORD"}}
            file["defaults"] = file["defaults"] | {"files": files}
            for group in file["groups"].values():
                group["rollout"] = {"batch": "100%"}
            (ours.folder / "fleet.yaml").write_text(json.dumps(file))
            print(f"apply, {len(files)} files: {ours.run('apply')}", flush=True)
            cpu.append(statistics.median(ours.run("plan").cpu for _ in range(ROUNDS)))
        print(
            f"plan: {cpu[0]} s of CPU without files, {cpu[1]} s with: {cpu[1] / cpu[0]:.2f} times"
        )
        print(f"ssh was started: {(folder / 'connected').exists()}")


def change(folder: Path) -> None:
    """Change one file and restart one service on three guests, by turns with each tool."""
    assert guard.is_guest("10.10.0.1"), "Run this under `fleetform sandbox guests`."
    fleet = Rehearsal(folder)
    group = app.declare(fleet, count=3)
    group["ssh"] = {"user": "debian"}
    group["allow"]["ssh"]["from"] = ["192.0.2.0/24"]
    fleet.environment |= {"PASSWORD": "s3cret-word", "ANSIBLE_PIPELINING": "true"}
    fleet.environment["ANSIBLE_PYTHON_INTERPRETER"] = "/usr/bin/python3"
    fleet.environment["ANSIBLE_TIMEOUT"] = "60"
    fleet.environment["ANSIBLE_SSH_ARGS"] = "-o ControlMaster=auto -o ControlPersist=15s"
    wrapper = folder / "bin/ssh"
    wrapper.write_text(wrapper.read_text().replace("exec ", f"echo >>{folder}/started\nexec "))
    fleet.apply()
    (folder / "inventory.yaml").write_text(fleet.run("inventory").stdout)
    copy = {"content": "HTTP/1.0 200 Said\n\n{{ memory }}\n", "dest": app.CONFIG, "mode": "0600"}
    tasks = [{"copy": copy}, {"systemd": {"name": "app", "state": "restarted"}}]
    play = {"hosts": "app", "serial": 1, "gather_facts": False, "become": True, "tasks": tasks}
    (folder / "play.yaml").write_text(json.dumps([play]))

    def timed(work: Callable[..., object], *words: str) -> str:
        (folder / "started").write_text("")
        began = time.monotonic()
        work(*words)
        starts = len((folder / "started").read_text())
        return f"{time.monotonic() - began:.1f} s, ssh started {starts} times"

    for number in range(ROUNDS):
        fleet.overlay["vars"]["memory"] = f"{number}kB"
        print("fleetform:", timed(fleet.apply), flush=True)
        words = "ansible-playbook", "-i", "inventory.yaml", "-e", f"memory={number}", "play.yaml"
        print("Ansible:", timed(fleet.call, *words), flush=True)
    fleet.destroy()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.files", description=__doc__)
    parser.add_argument("trial", choices=["plan", "change"])
    trial = {"plan": plan, "change": change}[parser.parse_args().trial]
    guard.isolate_environment()
    guard.install()
    with tempfile.TemporaryDirectory() as folder:
        trial(Path(folder))


if __name__ == "__main__":
    main()
