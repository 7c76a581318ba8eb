"""The guard is tried on audit events and a stand-in, so that no packet leaves if it is broken."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import guard


@pytest.mark.parametrize(
    "event",
    [("socket.connect", None, ("192.0.2.1", 80)), ("socket.getaddrinfo", "cloud.example", 443)],
)
def test_the_guard_stops_and_records_any_other_address(event):
    with pytest.raises(guard.LeftLoopback):
        sys.audit(*event)
    assert guard.attempts.pop() in ("192.0.2.1", "cloud.example")


def test_processes_that_tests_start_have_the_guard_too():
    code = "import sys; sys.audit('socket.connect', None, ('192.0.2.1', 80))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "LeftLoopback" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "refused"),
    [
        ("-l debian -- 10.10.0.5 true", ["10.10.0.5"]),
        ("-o HostName=10.10.0.5 localhost", ["10.10.0.5"]),
        ("-J 203.0.113.9 127.0.0.1", ["203.0.113.9"]),
        ("127.0.0.1.example", ["127.0.0.1.example"]),
        ("-p 2200 -- 127.0.0.2 ping 10.10.0.5", []),
    ],
)
def test_ssh_starts_only_for_loopback_even_from_a_shell(arguments, refused, tmp_path):
    assert shutil.which("ssh") == str(guard.GUARDED / "ssh")
    real, stand_in = shutil.which("ssh", path=os.defpath), tmp_path / "ssh"
    stand_in.write_text(f'#!/bin/sh\n[ "$1" = -G ] && exec {real} "$@"\necho started\n')
    stand_in.chmod(0o755)
    env = os.environ | {"PATH": f"{guard.GUARDED}:{tmp_path}:{os.defpath}"}

    done = subprocess.run(f"ssh {arguments}", shell=True, env=env, capture_output=True, check=False)

    assert guard.take_attempts() == refused
    assert (done.returncode, done.stdout) == ((255, b"") if refused else (0, b"started\n"))
