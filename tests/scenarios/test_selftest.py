"""`selftest`, as an independent client sees it."""

import json
import signal

import pytest

from fleetform.cli import terminal
from fleetform.sandbox import Fault
from fleetform.selftest import SelfTest
from tests.terraform.support import Desk


@pytest.fixture
def desk(site_on, monkeypatch, capsys):
    desk = Desk(site_on("openstack"), monkeypatch, capsys)
    desk.site.group("app", count=1)
    desk.site.load()
    return desk


def statuses(ran):
    return [result["status"] for result in json.loads(ran.out)["results"]]


@pytest.mark.live_long
def test_it_passes_beside_the_users_fleet_and_leaves_nothing(site, monkeypatch, capsys):
    desk = Desk(site, monkeypatch, capsys)
    site.defaults["metadata"] = {"token": {"env": "TOKEN"}}
    monkeypatch.setenv("TOKEN", "hunter2-token")
    site.group("app", count=1)
    site.apply()
    servers, counts = site.servers(), site.resource_counts()

    site.backend.skip_if_lacking("volumes:")
    ran = desk.run("selftest", "--yes", "--json", "--timeout", "5m")

    name = json.loads(ran.out)["fleet"]
    assert statuses(ran) == ["passed"] * 7
    assert name in ran.err and "server: 3" in ran.said and "hunter2" not in ran.said
    assert (site.servers(), site.resource_counts()) == (servers, counts)
    if not site.sandbox:  # There, the counts are of one fleet alone.
        assert not +site.backend.resource_counts(name)


def test_it_makes_nothing_without_consent_or_defaults(desk, monkeypatch):
    assert "needs your approval" in desk.run("selftest", status=1).said
    monkeypatch.setattr(terminal, "can_ask", lambda: True)
    monkeypatch.setattr(terminal, "agrees", lambda question: False)
    assert "Not approved" in desk.run("selftest", status=1).said
    ran = desk.run("selftest", "--yes", "--clean-up", desk.site.name, status=1)
    assert "demo is not a self-test's fleet" in ran.said
    desk.site.group("app", image=desk.site.defaults.pop("image"))
    desk.site.load()
    assert "defaults has no image" in desk.run("selftest", "--yes", status=1).said

    writes = {path for method, path in desk.site.sandbox.requests if method != "GET"}
    assert writes == {"/identity/v3/auth/tokens"}


def test_it_cleans_up_after_a_failure_and_hides_secrets(desk, monkeypatch):
    monkeypatch.setenv("NETWORK", "private")
    desk.site.defaults["nics"] = [{"network": {"env": "NETWORK"}}]
    desk.site.load()
    desk.site.sandbox.inject(Fault("error", method="POST", path="/ports$", status=400))

    ran = desk.run("selftest", "--yes", "--json", status=1)

    assert statuses(ran) == ["failed", *["skipped"] * 5, "passed"]
    assert "/port/(hidden)" in ran.out and "private" not in ran.said
    assert not desk.site.resource_counts()


def test_it_cleans_up_after_ctrl_c_and_can_be_told_to_again(desk, monkeypatch):
    apply = SelfTest._apply

    def interrupted(*arguments):
        apply(*arguments)
        signal.raise_signal(signal.SIGINT)

    def once(*arguments):
        monkeypatch.setattr(SelfTest, "_apply", apply)
        interrupted(*arguments)

    monkeypatch.setattr(SelfTest, "_apply", once)
    ran = desk.run("selftest", "--yes", "--json", "--no-volumes", status=1)
    assert statuses(ran) == ["interrupted", *["skipped"] * 4, "passed"]
    assert not desk.site.resource_counts()

    with monkeypatch.context() as patch:
        patch.setattr(SelfTest, "_apply", interrupted)
        patch.setattr(SelfTest, "_destroy", lambda _: signal.raise_signal(signal.SIGTERM))
        ran = desk.run("selftest", "--yes", "--json", "--no-volumes", status=1)
    name = json.loads(ran.out)["fleet"]
    assert f"Something may be left. Run `fleetform selftest --clean-up {name}`" in ran.said
    assert desk.site.resource_counts()["servers"] == 2

    assert "passed" in desk.run("selftest", "--yes", "--clean-up", name).out
    assert not desk.site.resource_counts()
