"""Checks and hooks, run on their own."""

import asyncio
import http.server
import os
import signal
import subprocess
import sys
import threading

import pytest

from fleetform import Timing
from fleetform.engine.apply import boot_log, health
from fleetform.engine.routes import Route
from fleetform.spec.settings.checks import Probe, Remote

START = "cloud-init[1]: Cloud-init v. 24.1 running 'init-local' at Mon.\n"
END = "cloud-init[9]: Cloud-init v. 24.1 finished at Mon. Datasource DataSourceEc2.\n"
BROKEN = "cc_scripts_user.py[WARNING]: Failed to run module scripts_user (scripts in /var)\n"
SYSTEMD = "[\x1b[0;32m  OK  \x1b[0m] Reached target \x1b[0;1;39mCloud-init target\x1b[0m.\n"


def node(*logs):
    """A node whose console shows each of `logs` in turn."""
    values, left = health.NodeValues(node="a", ip="127.0.0.1", instance_id="i-1"), list(logs)

    async def read_console():
        return left.pop(0)

    values.read_console = read_console
    values.find_route = lambda: Route(values["ip"], host_key_alias=values["instance_id"])
    return values


def wait(gate, values, timeout=60):
    timing = Timing(poll=0.001, poll_limit=0.001)
    asyncio.run(health.wait_until("ready", gate, values, timeout, timing))


def hook(command, values=None):
    return asyncio.run(health.hook("before", command, values or node(), 60))


@pytest.mark.parametrize(
    ("log", "finished", "failure"),
    [
        (START, False, None),
        (START + END, True, None),
        (START + "my own final message\n" + SYSTEMD, True, None),
        (START + BROKEN + END, True, "Failed to run module scripts_user"),
        (START + BROKEN + END + START + END, True, None),
        (START + END + START, False, None),
        (START + END + "[  99.1] reboot: Power down\n", False, None),
    ],
)
def test_only_the_latest_boot_counts(log, finished, failure):
    assert (boot_log.has_finished(log), boot_log.failure(log)) == (finished, failure)


def test_a_list_passes_in_order_and_a_failed_cloud_init_ends_the_wait(tmp_path):
    gate = (Probe(cloud_init=True), f"echo once >> {tmp_path}/log")

    wait(gate, node("", START, START + END))
    with pytest.raises(health.GateError, match="not ready: cloud-init failed: Failed to run"):
        wait(gate, node(START, START + BROKEN))

    assert (tmp_path / "log").read_text() == "once\n"


def test_a_hook_does_not_wait_for_its_background_jobs_and_keeps_only_the_end_of_its_output():
    output = hook("head -c 20000000 /dev/zero; sleep 300 & echo; echo $!")

    os.kill(int(output.split()[-1]), signal.SIGKILL)  # It fails if the job was ended.
    assert len(output) < 20_000


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_a_hook_ends_with_fleetform(tmp_path, number):
    os.mkfifo(fifo := tmp_path / "alive")
    code = (
        "import asyncio, signal, sys; from fleetform.engine.apply import shell; "
        "signal.signal(signal.SIGHUP, signal.SIG_DFL); asyncio.run(shell.run(sys.argv[1:], {}))"
    )
    command = [sys.executable, "-c", code, "sh", "-c", f"sleep 3000 > {fifo}"]
    with subprocess.Popen(command) as process, fifo.open() as alive:
        process.send_signal(number)
        assert alive.read() == ""  # Returns once the hook has let go.


def test_ssh_keeps_the_host_key_under_the_servers_id_and_spares_real_machines(
    tmp_path, monkeypatch
):
    (tmp_path / "ssh").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    said = hook(Remote(ssh="uptime -p", user="ops"))
    assert "-o HostKeyAlias=i-1 -o StrictHostKeyChecking=accept-new" in said
    assert said.endswith("-l ops -- 127.0.0.1 uptime -p\n")

    imaginary = node()
    imaginary["ip"], imaginary.is_imaginary = "10.10.0.5", True
    assert hook(Remote(ssh="uptime -p"), imaginary) == ""


def test_a_redirect_to_another_page_does_not_pass():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            target = {"/down": "/maintenance", "/up": "/up/"}.get(self.path)
            self.send_response(302 if target else 200)
            self.send_header("Location", target)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        gates = [Probe(http=f"http://{{ip}}:{server.server_port}/{p}") for p in ("up", "down")]
        wait(gates[0], node())
        with pytest.raises(health.GateError, match=r"redirects to .*/maintenance"):
            asyncio.run(health._try(gates[1], node()))
        server.shutdown()
