"""No form of a secret is in any view, even once the file has moved on."""

import json


def everything_shown(site):
    with site.connect() as connection:
        plan = connection.plan()
        saved = site.path.with_name("plan.json")
        connection.save_plan(plan, saved)
        views = connection.document(plan), connection.status(), connection.outputs()
        return json.dumps([*views, connection.render("app-1")]) + saved.read_text()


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
