"""`heal`'s verdicts, exit statuses and pauses, and `unlock`, from the command line."""

import asyncio
from dataclasses import replace

import pytest

from fleetform import FleetError
from fleetform.engine.apply import presence
from fleetform.engine.calls import Clock
from tests.scenarios.test_lease import paused_roll
from tests.support.crash import crashing


def test_heal_and_status_fail_while_most_of_a_group_is_sick(cli, shop, tmp_path):
    rollout = {"healthy": f"test ! -e {tmp_path}/$FLEETFORM_NODE", "timeout": "1s"}
    shop.group("app", count=4, rollout=rollout)
    shop.converge()
    assert cli("heal", "--yes", "--json").json["ok"]
    for number in 1, 2, 3:
        (tmp_path / f"app-{number}").touch()

    report = cli("heal", "--yes", "--json", status=1).json

    assert not report["ok"] and report["verdicts"]["app-4"]["verdict"] == "healthy"
    assert report["verdicts"]["app-1"] == {
        "verdict": "sick",
        "reason": "is not healthy after 1 s: the command exited with 1",
        "repair": None,
        "left_alone": "most of app looks sick, so the cause may lie elsewhere",
    }
    words = cli("heal", "--yes", status=1).words
    assert "Nothing to repair" not in words and "Left sick, or not judged: app-1..3" in words
    cli("status", "--health", "--detailed-exitcode", status=2)


def test_a_pause_is_shown_obeyed_and_ended(cli, shop):
    shop.converge()
    shop.backend.stop_server(shop.servers()["app-1"])

    assert "leaves app-1 alone until" in cli("heal", "--pause", "app-1", "--for", "2h").words
    assert "Heal of app-1: paused until" in cli("status").words
    assert "paused for app-1" in cli("heal", "--yes", status=1).words
    assert cli("heal", "--resume", "app", "--json").json["paused"] == {}

    assert cli("heal", "--yes", "--json").json["verdicts"]["app-1"]["verdict"] == "repaired"
    commands = [entry["command"] for entry in cli("history", "--json").json["entries"]]
    assert commands == ["heal", "resume", "pause", "apply"]
    for words, error in [
        ("--pause app", "needs a group or a node, and a time"),
        ("--pause --for 1h", "needs a group or a node, and a time"),
        ("--pause apq --for 1h", "Did you mean app"),
        ("app --yes", "do not go together"),
        ("--for 1h", "do not go together"),
    ]:
        assert error in cli("heal", *words.split(), status=1).words


def test_unlock_refuses_a_living_run_here_or_on_another_host(cli, shop, tmp_path, monkeypatch):
    shop.timing = replace(shop.timing, lease=8)
    with paused_roll(shop, tmp_path) as run:
        assert "still being renewed" in cli("unlock", "--yes", status=1).words
        monkeypatch.setattr(presence, "lives_here", lambda _: False)
        with shop.connect() as connection, pytest.raises(FleetError, match="being renewed"):
            connection.unlock()
    assert run.result().ok


def test_unlock_asks_about_a_holder_that_has_only_gone_quiet(cli, shop, monkeypatch):
    with crashing(1, "after", lease=False):
        shop.try_apply()
    monkeypatch.setattr(presence, "died_here", lambda _: False)
    monkeypatch.setattr(presence, "lives_here", lambda _: False)
    monkeypatch.setattr(Clock, "sleep", lambda *_: asyncio.sleep(0))

    assert "Add --yes" in cli("unlock", status=1).words
    assert "Freed the lease" in cli("unlock", "--yes").words
