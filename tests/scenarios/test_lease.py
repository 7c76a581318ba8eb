"""One writer at a time."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import pytest

from fleetform import Connection, FleetError
from fleetform.engine.apply import presence
from fleetform.sandbox import Fault
from tests.support.clock import ManualClock
from tests.support.crash import crashing

pytestmark = pytest.mark.direct


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def paused_roll(site, folder):
    """Keep a run waiting in a `before` command, with the lease held. Yields its future."""
    entered, go = folder / "entered", folder / "go"
    site.group("app", count=1)
    site.converge()
    wait = f"touch {entered}; until [ -e {go} ]; do sleep 0.02; done"
    site.group("app", generation=1, rollout={"before": wait})
    with ThreadPoolExecutor() as pool:
        run = pool.submit(site.try_apply)
        try:
            eventually(lambda: entered.exists() or run.done())
            yield run
        finally:
            go.touch()


def test_applies_that_start_together_make_one_fleet(site):
    site.group("app", count=2, volumes={"data": {"size": 10}}, zone=site.backend.zones[0])
    fleet, barrier = site.load(), threading.Barrier(3)

    def apply(_):
        with Connection(fleet, sandbox=site.sandbox and site.sandbox.url, timing=site.timing) as c:
            plan = c.plan()
            barrier.wait(120)
            return c.apply(plan, lock_timeout=300, on_replan=lambda _: None)

    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(apply, range(3)))

    assert all(outcome.ok for outcome in outcomes)
    assert sum(bool(outcome.done) for outcome in outcomes) == 1
    assert sorted(site.servers()) == ["app-1", "app-2"]
    assert site.changes() == {}
    site.destroy()
    assert not site.resource_counts()


def test_a_second_run_is_told_who_holds_the_lease(sandbox_site, tmp_path):
    with (
        paused_roll(sandbox_site, tmp_path) as first,
        pytest.raises(FleetError, match=r"(?s)Another run.*@.* holds the lease.*--lock-timeout"),
    ):
        sandbox_site.try_apply()
    assert first.result().ok


def test_a_holder_renews_its_lease_through_a_long_run(sandbox_site, tmp_path):
    site = sandbox_site
    clock = ManualClock()
    site.timing = replace(site.timing, clock=clock)
    with paused_roll(site, tmp_path) as first:
        for _ in range(3):  # Three minutes, and a lease lasts two.
            sleeps = clock.sleeps
            clock.time += 60
            eventually(lambda sleeps=sleeps: clock.sleeps > sleeps)
        with pytest.raises(FleetError, match="Another run"):
            site.try_apply(lock_timeout=0.1)
    assert first.result().ok


def test_a_holder_whose_lease_was_taken_stops_writing(sandbox_site, tmp_path):
    site = sandbox_site
    clock = ManualClock()
    site.timing = replace(site.timing, clock=clock)
    with paused_roll(site, tmp_path) as first:
        old = site.servers()
        with site.connect() as connection:
            assert len(connection.unlock(force=True)) == 1
        clock.time += 81  # Past the time for which the last renewal counts.

    assert "the lease was lost" in first.result().failed[0].message
    assert site.servers() == old


def test_a_run_that_died_on_another_host_is_taken_over_when_its_lease_lapses(sandbox_site):
    site = sandbox_site
    site.group("app", count=1)
    clock = ManualClock()
    site.timing = replace(site.timing, clock=clock)
    with crashing(1, "after", lease=False):
        site.try_apply()

    with patch.object(presence, "died_here", return_value=False):
        clock.time += 119
        with pytest.raises(FleetError, match="Another run"):
            site.try_apply()
        clock.time += 3
        site.converge()

    remarks = [event for event in site.events if isinstance(event, str)]
    assert remarks[-1].startswith("Taking over the lease of")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_new_work_and_frees_the_lease(site_on, number):
    site = site_on("openstack")
    site.group("app", count=2, nics=[{"network": "private"}, {"network": "be", "hotplug": True}])
    site.sandbox.settings.boot_time = 600
    with site.spawn("apply", "--yes") as run:
        eventually(lambda: site.resource_counts()["servers"] == 2)
        run.send_signal(number)
        _, errors = run.communicate(timeout=60)

    assert run.returncode == 1 and "Traceback" not in errors
    assert site.resource_counts() == {"servers": 2, "ports": 4}


def test_a_second_signal_exits_at_once(site_on):
    site = site_on("openstack")
    site.group("app", count=1)
    hang = site.sandbox.inject(Fault("hang", seconds=600, **site.backend.creating_a_server))
    with site.spawn("apply", "--yes") as run:
        eventually(lambda: hang.fired)
        run.terminate()
        assert any("Stopping" in line for line in run.stderr)
        run.terminate()
        assert run.wait(60) == 1

    site.converge()
    assert site.resource_counts() == {"servers": 1, "ports": 1}
