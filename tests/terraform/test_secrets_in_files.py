"""What fleetform writes to disk keeps secrets to its owner, and `adopt` copies none."""

import stat
from pathlib import Path

import pytest

from fleetform.sandbox.store import Store
from tests.terraform.test_marks import CLOUDS

pytestmark = pytest.mark.direct

SECRETS = {"PW": "hunter-one", "OFFICE": "198.51.100.0/25", "SUFFIX": "hunter-two"}


def open_to_others(*paths):
    return [str(path) for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077]


@pytest.mark.parametrize("how", [[], ["--match", "*"]], ids=["lost-file", "match"])
@pytest.mark.parametrize("cloud", CLOUDS)
def test_adopt_neither_shows_nor_writes_what_a_mark_notes_as_secret(
    desk_on, monkeypatch, cloud, how
):
    desk = desk_on(cloud)
    site = desk.site
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)
    site.file |= {"id": "c0ffee", "vars": {"suffix": {"env": "SUFFIX"}}}
    site.group("app", count=2, metadata={"join": {"env": "PW"}, "team": "red"})
    if not how:  # --match writes no firewall rules.
        site.group("app", allow=[{"port": 22, "from": {"env": "OFFICE"}}])
    site.group("db", count=1, name="db-{{ vars.suffix }}")
    site.converge()
    for name in SECRETS:
        monkeypatch.delenv(name)
    where = ["--cloud", cloud, *(f"--{key}={value}" for key, value in site.backend.head.items())]

    ran = desk.run("adopt", "--from-cloud", *where, *how, "--name=demo", "--yes", "-f", "new.yaml")

    text = Path("new.yaml").read_text()
    assert [value for value in SECRETS.values() if value in text + ran.out + ran.err] == []
    assert "join: {env: METADATA_JOIN}" in text and "team: red" in text
    assert open_to_others(Path("new.yaml")) == []
    assert "METADATA_JOIN is not set" in desk.run("plan", "-f", "new.yaml", status=1).said
    if not how:
        again = {"METADATA_JOIN": "hunter-one", "NAME": "db-hunter-two"}
        again["NICS_NAME"] = "db-hunter-two-private"  # OpenStack's ports are named after servers.
        for name, value in (again | {"ALLOW_FROM": SECRETS["OFFICE"]}).items():
            monkeypatch.setenv(name, value)
        desk.run("plan", "-f", "new.yaml", "--detailed-exitcode")


def test_an_export_is_for_its_owner_also_over_an_earlier_one(desk_on):
    desk = desk_on("openstack")
    desk.site.group("app", count=1, user_data="#!/bin/sh\necho hunter2\n")
    desk.export("--offline")
    assert open_to_others(*Path("out").iterdir()) == []
    for path in Path("out").iterdir():
        path.chmod(0o644)

    desk.export("--offline")

    assert open_to_others(*Path("out").iterdir()) == []


def test_a_sandboxes_data_is_for_its_owner_also_if_it_was_open(desk_on, monkeypatch):
    desk = desk_on("openstack")
    monkeypatch.delenv("FLEETFORM_SANDBOX_URL")
    monkeypatch.setenv("FLEETFORM_SANDBOX_DIR", "data")
    desk.site.load()
    folder = Path("data/openstack")
    for _ in "new", "earlier":
        desk.run("status", "--sandbox")
        assert open_to_others(folder, folder / "sandbox.sqlite") == []
        folder.chmod(0o755)
        (folder / "sandbox.sqlite").chmod(0o644)


def test_a_store_closes_the_journal_that_an_earlier_release_left_open(tmp_path):
    earlier = Store(tmp_path)
    files = list(tmp_path.iterdir())
    assert len(files) == 3 and open_to_others(*files) == []
    for path in files:
        path.chmod(0o644)

    Store(tmp_path).close()

    assert open_to_others(*files) == []
    earlier.close()
