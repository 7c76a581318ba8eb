"""A kill or a lost connection leaves the old files or the new, and the next run finishes."""

import subprocess
from itertools import count

import pytest

from fleetform.engine.apply import link, scripts
from tests.files.conftest import CONFIG
from tests.support.crash import crashing
from tests.support.guests import eventually

pytestmark = pytest.mark.direct


@pytest.mark.parametrize("then", ["goes on", "goes back"])
def test_a_crash_at_any_write_is_finished_by_the_next_run(everywhere, then):
    site = everywhere
    site.group("db", count=1)
    site.files["/srv/twin"] = {"template": site.config["template"]}
    site.converge()

    for at in count(1):
        old, site.vars["memory"] = site.vars["memory"], f"{at}kB"
        with crashing((at + 1) // 2, "before" if at % 2 else "after") as crash:
            site.try_apply()
        assert site.machines.read(CONFIG) == site.machines.read("/srv/twin")
        if then == "goes back":
            site.vars["memory"] = old
        site.converge()
        assert site.machines.read("/srv/running") == {"db-1": f"work_mem = {site.vars['memory']}\n"}
        assert site.machines.leftovers() == []
        if not crash.happened:
            break
    assert at > 8


def test_a_first_apply_that_crashes_still_sends_the_files(everywhere):
    site = everywhere
    site.group("db", count=2)
    for _ in range(40):
        with crashing(2, "after", lease=False) as crash:
            site.try_apply()
        if not crash.happened:
            break

    assert site.changes() == {}
    assert set(site.machines.read("/srv/running").values()) == {"work_mem = 4MB\n"}


def test_after_a_kill_in_mid_restart_a_broken_file_still_gives_way_to_the_last_good_one(cluster):
    site = cluster
    site.group("db", count=1)
    site.rollout["timeout"] = "5s"
    site.config["restart"] += "; while [ -e /srv/slow ]; do sleep 0.1; done; echo end >>/srv/starts"
    site.converge()
    root = site.machines.roots()["db-1"]
    (root / "srv/slow").touch()

    site.vars["memory"] = "broken"
    with site.spawn("apply", "--yes") as run:
        eventually(lambda: "broken" in (root / "srv/running").read_text(), 60)
        run.kill()
    (root / "srv/slow").unlink()
    outcome = site.try_apply()

    assert [failure.verb for failure in outcome.failed] == ["ready"]
    assert (root / "srv/running").read_text() == "work_mem = 4MB\n"
    assert (root / "srv/starts").read_text() == "start\nend\n" * 4


def test_a_connection_that_ends_at_any_byte_leaves_all_old_files_or_all_new(cluster, monkeypatch):
    site = cluster
    site.group("db", count=1)
    site.converge()
    root, stream = site.machines.roots()["db-1"], [link._BEGIN]
    parcels = [scripts.Parcel(f"/srv/{name}", b"new") for name in "ab"]
    transaction = scripts.Transaction("files", parcels, "token", ["cat /srv/a /srv/b >/srv/c"])
    ending = f"at_exit='{transaction.discard()}'"
    for script in transaction.stage(), transaction.swap():
        stream.append(link.framed(f"{ending}\n( set -e\n{script}\n)\n", "token"))
    whole, results = "".join(stream).encode(), set()

    for end in (*range(0, len(whole), 199), *range(len(whole) - 3, len(whole) + 1)):
        for name in "abc":
            (root / "srv" / name).write_text("old")
        command = ["ssh", "-o", f"HostKeyAlias={root.name}", "--", "host", "sh"]
        subprocess.run(command, input=whole[:end], capture_output=True)
        results.add(" ".join((root / "srv" / name).read_text() for name in "abc"))

    assert results == {"old old old", "new new newnew"}
    assert not list(root.rglob(".fleetform-*"))


def test_keys_go_back_if_the_run_dies_before_it_has_logged_in_again(cluster, monkeypatch):
    site, key = cluster, "ssh-ed25519 AAAAours"
    site.group("db", count=1, ssh_keys={"default": key})
    site.converge()
    keys = site.machines.roots()["db-1"] / "home/debian/.ssh/authorized_keys"
    keys.parent.mkdir()
    keys.write_text(f"{key}\n")
    connect = link.Links.new

    async def new(links, values, patience, is_booting=False):
        if not keys.read_text():
            raise RuntimeError("the run has died")
        return await connect(links, values, patience, is_booting)

    monkeypatch.setattr(link.Links, "new", new)
    site.group("db", ssh_keys={})
    assert "the run has died" in site.try_apply().failed[0].message

    assert keys.read_text() == f"{key}\n"


def test_a_host_key_on_the_console_is_the_only_new_one_that_is_accepted(cluster, monkeypatch):
    site, driver = cluster, type(cluster.connect()._driver)
    log = (
        "-----BEGIN SSH HOST KEY KEYS-----\r\nssh-ed25519 AAAAC3Nz+/= root@db-1\r\n"
        "-----END SSH HOST KEY KEYS-----\r\nCloud-init v. 24.1 finished at Mon.\n"
    )

    async def console_log(*_):
        return log

    monkeypatch.setattr(driver, "console_log", console_log)
    site.group("db", count=1)
    site.converge()

    first = site.machines.connections()[0]
    assert "StrictHostKeyChecking=yes" in first
    assert "accept-new" not in first
    root = site.machines.roots()["db-1"]
    assert (root / "known").read_text() == f"{root.name} ssh-ed25519 AAAAC3Nz+/=\n"
