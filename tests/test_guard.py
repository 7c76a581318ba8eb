"""The guard is tried on its own audit events, so that no packet can leave even if it is broken."""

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
