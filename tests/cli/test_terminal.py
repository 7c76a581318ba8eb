"""The real program, on a terminal."""

import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

QUESTION = "Type yes to go on: "


class Screen:
    def __init__(self, process, keys):
        self.process, self.keys, self.seen = process, keys, b""

    def read(self, until=None):
        with suppress(OSError):  # The program has closed its side.
            while not (until and until.encode() in self.seen):
                if not (more := os.read(self.keys, 65536)):
                    break
                self.seen += more
        assert not until or until.encode() in self.seen, self.seen
        return self.text

    @property
    def text(self):
        return self.seen.decode(errors="replace")

    def answer(self, text):
        self.read(QUESTION)
        os.write(self.keys, text.encode())
        return self.end()

    def end(self):
        assert "Traceback" not in self.read()
        return self.process.wait()


@pytest.fixture
def terminal(cli, shop):
    @contextmanager
    def start(*args, stdout=None, **variables):
        shop.load()
        keys, side = pty.openpty()
        process = subprocess.Popen(
            [sys.executable, "-m", "fleetform", *args],
            env=os.environ | {"TERM": "xterm", "COLUMNS": "80"} | variables,
            stdin=side,
            stdout=stdout or side,
            stderr=side,
        )
        os.close(side)
        try:
            yield Screen(process, keys)
        finally:
            process.kill()
            process.wait()
            os.close(keys)

    return start


def test_typing_yes_covers_the_deletion_that_is_shown(terminal, shop):
    shop.apply()
    shop.group("app", count=1)

    with terminal("apply") as screen:
        assert "loses its root disk" in screen.read(QUESTION)
        assert screen.answer("yes\n") == 0

    assert shop.servers().keys() == {"app-1"}
    assert re.search(r"\x1b\[[0-9;]*31m", screen.text)


@pytest.mark.parametrize("answer", ["y\n", "\x04"])
def test_anything_but_yes_changes_nothing(terminal, shop, answer):
    with terminal("apply", NO_COLOR="1") as screen:
        assert screen.answer(answer) == 1

    assert not shop.resource_counts()
    assert not re.search(r"\x1b\[([0-9]+;)*[349][0-9]", screen.text)


def test_yes_does_not_cover_what_changed_while_the_question_stood(terminal, shop):
    shop.apply()
    shop.group("app", count=3)

    with terminal("apply", stdout=subprocess.DEVNULL) as screen:
        assert "+ app-3" in screen.read(QUESTION)
        shop.backend.delete_server(shop.servers()["app-1"])
        assert screen.answer("yes\n") == 1

    assert "no longer what was approved" in screen.text
    assert shop.servers().keys() == {"app-2"}


def test_ctrl_c_at_the_question_changes_nothing(terminal, shop):
    with terminal("apply") as screen:
        screen.read(QUESTION)
        screen.process.send_signal(signal.SIGINT)
        assert screen.end() == 1

    assert not shop.resource_counts()


def test_ctrl_c_in_a_run_reports_and_frees_the_lease(terminal, shop, cli):
    shop.sandbox.settings.boot_time = 600

    with terminal("apply", "--yes") as screen:
        screen.read("app-1/server: creating")
        screen.process.send_signal(signal.SIGINT)
        assert screen.end() == 1

    assert "Interrupted" in screen.text
    assert cli("status", "--json").json["lease"] is None
