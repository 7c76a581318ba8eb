"""Consent for likely slips, and what the plan and the log say of them."""

from pathlib import Path

import pytest

import fleetform
from fleetform.cli import terminal

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.yaml"))


def test_a_look_alike_goes_on_only_at_a_prompt(cli, shop, monkeypatch):
    shop.file["id"] = "one"
    shop.apply()
    shop.file["groups"] = {"apq": {"count": 1}}
    assert "Is that a typo" in cli("plan", "--out", "plan.json").words

    for flags in ["--yes"], ["--plan", "plan.json"], []:
        refusal = cli("apply", "--allow-destroy", *flags, status=1).words
        assert "write `was: app` on apq" in refusal
    assert sorted(shop.servers()) == ["app-1", "app-2"]

    monkeypatch.setattr(terminal, "can_ask", lambda: True)
    monkeypatch.setattr(terminal, "agrees", lambda question: True)
    cli("apply")
    assert sorted(shop.servers()) == ["apq-1"]


def test_delete_data_names_what_it_may_delete_and_the_log_says_what_went(cli, shop):
    shop.group("app", volumes={"data": {"size": 1}})
    shop.apply()
    cli("snapshot", "app", "--name", "one", "--yes")
    shop.group("app", volumes={})
    assert "Add --yes --allow-destroy" in cli("apply", status=1).words
    shop.apply(skip_gates=True)

    assert "--allow-destroy" in cli("apply", "--delete-data", "--yes", status=1).err
    assert "Did you mean app-1?" in cli("plan", "--delete-data", "ap-1", status=1).err
    cli("plan", "--delete-data", "app-1/volume/data", "--out", "plan.json")
    cli("apply", "--plan", "plan.json", "--allow-destroy", "--delete-data=app-2", status=1)
    log = cli("apply", "--plan", "plan.json", "--allow-destroy").words

    assert "app-1: deleted snapshot/data/one, volume/data" in log
    assert [each["node"] for each in cli("snapshot", "--list", "--json").json["snapshots"]] == [
        "app-2"
    ]
    assert [each["address"] for each in shop.document()["retained"]] == [
        "app-2/snapshot/data/one",
        "app-2/volume/data",
    ]
    cli("apply", "--yes", "--allow-destroy", "--delete-data")
    assert shop.document()["retained"] == []


def test_the_plan_shows_what_is_open_to_anyone(cli, shop):
    front = shop.backend.balancer | {
        "per_node": {"ssh": {"targets": ["app"], "first_port": 2200, "target_port": 22}},
        "services": {"web": {"targets": ["app"], "port": 80, "allow": "192.0.2.0/24"}},
    }
    shop.file["load_balancers"] = {"front": front}
    assert "Public: front/ssh: open to anyone" in cli("plan").words

    front["allow"] = "192.0.2.0/24"
    shop.apply()
    del front["allow"]
    assert cli("plan", "--json").json["open_to_anyone"] == ["front/ssh"]

    del front["floating_ip"]
    assert "open to anyone" not in cli("plan").words


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_opens_only_web_ports_to_anyone(example):
    for balancer in fleetform.load(example).load_balancers.values():
        for _, entry in balancer.entries() if balancer.floating_ip else ():
            assert entry.allow or getattr(entry, "port", None) in (80, 443)
