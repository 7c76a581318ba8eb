"""Stop it anywhere: the next run finishes the job, with no duplicate and no orphan."""

from itertools import count

import pytest

from tests.support.crash import crashing
from tests.support.site import Site

pytestmark = pytest.mark.direct


def declare_every_kind(site):
    """A new kind of resource joins this fleet. Load balancers have a like test of their own."""
    backend = site.backend
    site.group(
        "app",
        count=1,
        zones=[backend.zones[1]],
        nics=[
            backend.nics[0],
            backend.nics[1] | ({} if backend.cloud == "gcp" else {"hotplug": True}),
        ],
        boot_volume={"size": 20},
        volumes={"data": {"size": 10}},
        floating_ip=backend.floating_ip,
        server_group=backend.server_group,
        allow=[{"port": 22, "from": ["192.0.2.0/24", "app"]}],
        metadata={"role": "web"},
    )


def lasting(server):
    return server.zone, server.ips, server.floating_ips, server.volumes, server.running


def limp(site, **intent):
    """Let each run die after its first write, and return how many runs it took."""
    for runs in range(1, 60):
        with crashing(1, "after", lease=False) as crash:
            outcome = site.try_apply(**intent)
        if not crash.happened:
            assert outcome.ok, outcome.failed
            return runs
    raise AssertionError("the runs made no progress")


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_crash_at_any_write_is_finished_by_the_next_run(sandbox_site, when, tmp_path):
    declare_every_kind(sandbox_site)
    sandbox_site.converge()
    whole = sandbox_site.resource_counts()

    for at in count(1):
        # A new cloud each time: EC2 keeps listing the instances of earlier rounds.
        with type(sandbox_site.backend)() as backend:
            if sandbox_site.backend.is_direct:
                backend.connect_directly()
            if not live_through_crashes(Site(backend, tmp_path), at, when, whole):
                break
    assert at > 8


def live_through_crashes(site, at, when, whole):
    """Crash an apply, a replacement and a destroy at one write. Return whether any got that far."""

    def crashes(**intent):
        with crashing(at, when) as crash:
            outcome = site.try_apply(**intent)
        assert crash.happened or outcome.ok, outcome.failed
        if crash.happened:
            site.apply(**intent)
        return crash.happened

    declare_every_kind(site)
    crashed = crashes()
    assert site.resource_counts() == whole, f"apply, write {at}"
    old = site.servers()["app-1"]

    site.group("app", generation=1)
    crashed |= crashes()
    new = site.servers()["app-1"]
    assert (site.resource_counts(), site.changes()) == (whole, {}), f"replace, write {at}"
    assert new.id != old.id and lasting(new) == lasting(old), f"replace, write {at}"

    crashed |= crashes(destroy=True, delete_data=True)
    assert not site.resource_counts(), f"destroy, write {at}"
    return crashed


@pytest.mark.live_long
def test_runs_that_each_die_after_one_write_still_get_there(site):
    """A crash after every write, in one pass, which is quick enough for real OpenStack."""
    declare_every_kind(site)

    assert limp(site) > 2
    whole, old = site.resource_counts(), site.servers()["app-1"]
    assert site.changes() == {}
    assert len(old.ips) == 2 and len(old.floating_ips) == len(old.volumes) == 1

    site.group("app", generation=1)
    assert limp(site) > 2
    new = site.servers()["app-1"]
    assert (site.changes(), site.resource_counts()) == ({}, whole)
    assert new.id != old.id and lasting(new) == lasting(old)

    assert limp(site, destroy=True, delete_data=True) > 2
    assert not site.resource_counts()


def test_a_crash_loses_neither_a_requested_replacement_nor_the_zone(sandbox_site):
    site, backend = sandbox_site, sandbox_site.backend
    site.group("app", count=2, zone=backend.zones[1], boot_volume={"size": 20})
    site.converge()
    if backend.cloud == "openstack":  # Elsewhere the file always gives the zone.
        del site.file["groups"]["app"]["zone"]
        site.converge()

    old = site.outputs()["nodes"]

    # The request is safe once it is written down, which is before the first step starts.
    for at in count(1):
        site.events.clear()
        with crashing(at, "after", lease=False):
            site.try_apply(replace=["app-1", "app-2"])
        if any(event.phase == "started" for event in site.events if not isinstance(event, str)):
            break
    assert limp(site) > 3

    for node, new in site.outputs()["nodes"].items():
        assert new["zone"] == backend.zones[1]
        assert new["instance_id"] != old[node]["instance_id"]
        assert new["root_volume_id"] != old[node]["root_volume_id"]
    assert sorted(site.servers()) == ["app-1", "app-2"]
