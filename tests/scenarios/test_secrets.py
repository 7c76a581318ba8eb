"""No form of a secret is in any view, even once the file has moved on."""

import json

import pytest

pytestmark = pytest.mark.direct


def everything_shown(site):
    with site.connect() as connection:
        plan = connection.plan()
        saved = site.path.with_name("plan.json")
        connection.save_plan(plan, saved)
        views = connection.document(plan), connection.status(), connection.outputs()
        return json.dumps([*views, connection.render("app-1")]) + saved.read_text()


@pytest.mark.live_long
def test_a_secret_stays_hidden_when_it_is_computed_rotated_or_made_a_literal(site, monkeypatch):
    monkeypatch.setenv("A", "hunter-one")
    monkeypatch.setenv("B", "hunter-two")
    site.file["vars"] = {"a": {"env": "A"}}
    metadata = {"a": "x{{ vars.a | upper }}", "b": {"env": "B"}, "tier": "web"}
    template = "#!/bin/sh\necho {{ vars.a | title }}\n"
    site.group("app", count=1, metadata=metadata, user_data_template=template)
    assert "hunter" not in everything_shown(site).lower()
    site.converge()
    assert site.servers()["app-1"].metadata["a"] == "xHUNTER-ONE"
    assert "hunter" not in everything_shown(site).lower()

    monkeypatch.setenv("B", "hunter-three")
    assert "hunter" not in everything_shown(site).lower()
    site.converge()

    monkeypatch.delenv("B")
    site.group("app", metadata={"a": "plain", "b": "plain", "tier": "api"})
    assert "hunter" not in everything_shown(site).lower()
    [change] = site.document()["changes"]
    assert {field["name"]: field["old"] for field in change["fields"]} == {
        "metadata.a": "(hidden)",
        "metadata.b": "(hidden)",
        "metadata.tier": "web",
    }
    site.converge()
    assert "fleetform:secrets" not in site.servers()["app-1"].metadata


@pytest.mark.live_long
def test_a_secret_firewall_source_stays_hidden_as_it_is_rotated_and_dropped(site, monkeypatch):
    monkeypatch.setenv("OFFICE", "198.51.100.0/25")
    site.group("app", count=1, allow={"ssh": {"port": 22, "from": {"env": "OFFICE"}}})
    site.converge()

    monkeypatch.setenv("OFFICE", "198.51.100.128/25")
    assert "198.51.100." not in everything_shown(site)
    site.converge()

    monkeypatch.delenv("OFFICE")
    site.group("app", allow={"ssh": {"port": 22, "from": "192.0.2.0/24"}})
    assert "198.51.100." not in everything_shown(site)
    site.converge()
    assert 22 in site.backend.open_ports(site.servers()["app-1"])
