"""A plan names what changed in the user data, and a look at the fleet needs none of its secrets."""

import json

import pytest

from tests.files.test_reading import command


@pytest.fixture
def secretive(site_on, monkeypatch):
    site = site_on("openstack")
    monkeypatch.setenv("PASSWORD", "first-s3cret")
    site.file["vars"] = {"memory": "4MB", "password": {"env": "PASSWORD"}}
    template = "#!/bin/sh\necho {{ vars.memory }} {{ vars.password }} {{ node }}"
    site.group("db", count=1, user_data_template=template)
    site.group("db", files={"/etc/a": {"content": {"env": "PASSWORD"}}})
    site.converge()
    return site


def reason(site):
    return site.document()["changes"][0]["reason"]


def test_a_changed_user_data_names_the_variable_or_the_setting(secretive, monkeypatch):
    site = secretive
    monkeypatch.setenv("PASSWORD", "second-s3cret")
    assert reason(site) == "user_data changed by vars.password"
    assert "(user_data changed by vars.password)" in command(site, "plan")

    monkeypatch.setenv("PASSWORD", "first-s3cret")
    site.file["groups"]["db"]["user_data_template"] += " more"
    site.group("db", ssh_keys={"amy": "ssh-ed25519 AAAAamy"})
    assert reason(site) == "user_data, ssh_keys changed by user_data_template"


def test_commands_that_only_look_work_without_the_secrets(secretive, monkeypatch):
    site = secretive
    monkeypatch.delenv("PASSWORD")
    monkeypatch.setattr(site, "load", lambda: site.path.write_text(json.dumps(site.file)))

    status = json.loads(command(site, "status", "--json"))
    assert (status["nodes"]["db-1"]["state"], status["drift"]) == ("running", None)
    assert "PASSWORD is not set" in status["problems"][0]
    for words in ["output"], ["inventory"], ["logs", "db-1"]:
        assert command(site, *words)
    assert "PASSWORD is not set" in command(site, "plan", "--json", status=1)

    site.group("db", name="{{ node }}{{ '-a' if vars.password == 'x' }}")
    assert "PASSWORD is not set" in command(site, "output", "--json", status=1)
