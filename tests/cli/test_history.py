"""`history`, and a stale file, from the command line."""

import shutil

import pytest

from fleetform.cli import terminal


@pytest.fixture
def monday(cli, shop, tmp_path):
    """Return the options for another folder's copy of a file that has been superseded."""
    cli("apply", "--yes")
    (tmp_path / "monday").mkdir()
    shutil.copy(shop.path, tmp_path / "monday")
    shop.group("app", count=3)
    cli("apply", "--yes")
    return "-f", "monday/fleet.yaml"


def test_history_lists_the_runs_and_shows_names_as_text(cli, monkeypatch):
    assert "No run has been recorded" in cli("history").out
    monkeypatch.setenv("LOGNAME", "[red]\x1b[2J")
    cli("apply", "--yes")

    [entry] = cli("history", "--json").json["entries"]

    assert (entry["command"], entry["outcome"], entry["commit"]) == ("apply", "done", None)
    for command in "history", "status", "plan":
        assert r"[red]\x1b[2J@" in cli(command).out and entry["time"] in cli(command).out
    assert cli("status", "--json").json["last_run"] == entry


def test_a_stale_file_needs_overwrite(cli, shop, monday):
    assert "Stale file: This file was applied before" in cli("plan", *monday).words
    cli("plan", "--out", "plan.json", *monday)
    for consent in ("--yes",), ("--plan", "plan.json"):
        assert "--overwrite" in cli("apply", *consent, "--allow-destroy", *monday, status=1).words
    assert len(shop.servers()) == 3

    cli("apply", "--plan", "plan.json", "--allow-destroy", "--overwrite", *monday)

    assert len(shop.servers()) == 2


def test_whoever_is_asked_sees_that_the_file_is_stale(cli, shop, monday, monkeypatch):
    monkeypatch.setattr(terminal, "can_ask", lambda: True)
    monkeypatch.setattr(terminal, "agrees", lambda _: True)

    assert "Stale file" in cli("apply", *monday).words and len(shop.servers()) == 2
