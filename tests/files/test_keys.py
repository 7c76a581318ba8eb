"""`ssh_keys` and file systems change in place, where the node has `ssh`."""

import pytest

from fleetform import FleetError
from tests.support.crash import crashing
from tests.support.machines import Machines

pytestmark = pytest.mark.direct
OURS, AMYS, THEIRS = (f"ssh-ed25519 AAAA{name} {name}@laptop" for name in ("ours", "amy", "theirs"))
KEYS = "/home/debian/.ssh/authorized_keys"


@pytest.fixture(params=["openstack", "aws"])
def site(request, site_on, monkeypatch):
    """One node whose image has done what cloud-init would."""
    site = site_on(request.param)
    site.group("db", count=1, ssh={"user": "debian"}, ssh_keys={"default": OURS})
    site.machines = Machines(site, monkeypatch)
    (site.machines.image / KEYS[1:]).parent.mkdir()
    (site.machines.image / KEYS[1:]).write_text(f"{THEIRS}\n{OURS}\n")
    (site.machines.image / "needed-key").write_text("AAAAours\nAAAAamy\n")
    return site


def lines(site):
    return site.machines.read(KEYS)["db-1"].splitlines()


def test_keys_come_and_go_and_those_of_others_stay(site):
    site.converge()
    assert site.machines.connections() == []
    roots = site.machines.roots()

    site.group("db", ssh_keys={"default": OURS, "debian": AMYS})
    [change] = site.document()["changes"]
    assert (change["address"], change["reason"]) == ("db-1/ssh_keys", "add to debian")
    site.converge(max_effect="none")
    assert lines(site) == [THEIRS, OURS, AMYS]

    site.group("db", ssh_keys={"default": f"no-pty {AMYS}"})
    site.converge(max_effect="none")
    assert lines(site) == [THEIRS, f"no-pty {AMYS}"]
    assert site.machines.roots() == roots
    assert site.machines.leftovers() == []

    site.group("db", user_data="#!/bin/sh\ntrue")
    assert site.changes() == {"db-1/server": "replace"}


def test_the_last_way_in_cannot_be_removed(site):
    site.converge()

    site.group("db", ssh_keys={})
    [failure] = site.try_apply().failed

    assert "left no way in" in failure.message
    assert lines(site) == [THEIRS, OURS]
    site.group("db", ssh_keys={"default": OURS})
    site.converge()


def test_a_key_that_a_killed_run_added_can_be_taken_back(site):
    site.converge()
    site.group("db", ssh_keys={"default": [OURS, AMYS]})
    with crashing(2, "before", lease=False) as crash:  # The first write is the mark of doubt.
        site.try_apply()
    assert crash.happened
    assert AMYS in lines(site)

    site.group("db", ssh_keys={"default": OURS})
    site.converge()
    assert lines(site) == [THEIRS, OURS]


def test_a_server_from_before_ssh_was_set_has_its_keys_noted_first(site):
    site.group("db", ssh=None)
    site.converge()
    site.group("db", ssh={}, ssh_keys={"default": AMYS})
    assert site.changes() == {"db-1/server": "replace"}

    site.group("db", ssh_keys={"default": OURS})
    site.converge(max_effect="none")
    site.group("db", ssh_keys={"default": AMYS})
    site.converge(max_effect="none")
    assert lines(site) == [THEIRS, AMYS]


def test_a_server_with_no_user_data_gets_its_first_keys_in_place(site):
    site.group("db", ssh=None, ssh_keys={})
    site.converge()

    site.group("db", ssh={}, ssh_keys={"default": AMYS})
    site.converge(max_effect="none")
    assert lines(site) == [THEIRS, OURS, AMYS]


def test_on_google_the_login_keeps_a_key(site_on):
    site = site_on("gcp")
    site.group("db", count=1, ssh={"user": "debian"}, ssh_keys={"debian": OURS, "amy": AMYS})
    site.converge()
    site.group("db", ssh_keys={"debian": THEIRS})
    assert site.changes() == {"db-1/server": "update"}

    site.group("db", ssh_keys={"amy": AMYS})
    with pytest.raises(FleetError, match="last key of debian"):
        site.plan()


def test_a_file_system_is_grown_even_if_a_run_ends_after_its_volume_grew(everywhere, monkeypatch):
    site = everywhere
    site.group("db", count=1, volumes={"data": {"size": 10, "mount": "/srv/data"}})
    site.converge()

    site.group("db", volumes={"data": {"size": 20, "mount": "/srv/data"}})
    assert site.changes() == {"db-1/volume/data": "update", "db-1/file_system/data": "update"}
    [failure] = site.try_apply().failed  # The stand-in has no disks.
    assert "/srv/data is not mounted" in failure.message
    assert site.changes() == {"db-1/file_system/data": "update"}

    monkeypatch.delenv("FLEETFORM_GUESTS")
    site.converge()
    assert "db-1, not done in a sandbox: grow /srv/data" in site.events
