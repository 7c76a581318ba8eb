"""Quotas, tokens and throttling, shown on the OpenStack sandbox."""

import asyncio
import threading
import time

import pytest

from fleetform import FleetError, Timing
from fleetform.engine.calls import Calls, CloudError, Failure
from fleetform.sandbox import Fault


@pytest.fixture
def site(site_on):
    return site_on("openstack")


def writes(site):
    return [r for r in site.sandbox.requests if r[0] != "GET" and not r[1].endswith("/tokens")]


def test_every_short_quota_is_named_before_any_write(site):
    site.sandbox.settings.quotas = {
        "instances": 2,
        "cores": 8,
        "ram": 100_000,
        "volumes": 1,
        "gigabytes": 25,
        "floatingip": 0,
        "server_groups": 0,
    }
    site.group("app", count=3, flavor="m1.large", volumes={"data": {"size": 10}})
    site.group("app", floating_ip="floating", server_group="affinity")

    with pytest.raises(FleetError) as refusal:
        site.try_apply()

    assert set(refusal.value.problems[0].cause.rstrip(".").split("; ")) == {
        "instances: needs 3, 2 free",
        "cores: needs 12, 8 free",
        "volumes: needs 3, 1 free",
        "gigabytes: needs 30, 25 free",
        "floating IPs: needs 3, 0 free",
        "server groups: needs 1, 0 free",
    }
    assert writes(site) == []


def test_an_overridden_quota_fails_the_surplus_node_and_leaks_nothing(site):
    site.sandbox.settings.quotas = {"instances": 2}
    site.group("app", count=3)

    for _ in range(3):
        (failure,) = site.try_apply(ignore_quota=True).failed
        assert "Quota exceeded" in failure.message
        assert site.resource_counts() == {"servers": 2, "ports": 3}


def test_a_roll_needs_no_spare_servers_but_a_resize_needs_its_growth(site):
    site.sandbox.settings.quotas = {"instances": 2, "cores": 2}
    site.group("app", count=2)
    site.converge()
    site.group("app", generation=1)
    site.converge()

    site.group("app", flavor="m1.large")
    with pytest.raises(FleetError, match="cores: needs 6, 0 free"):
        site.try_apply()


def test_a_closed_quota_api_is_a_warning(site):
    site.sandbox.inject(Fault("error", status=403, path="/limits", times=None))
    site.group("app", count=1)

    (note,) = site.plan().notes
    assert note.startswith("The quotas of instances, cores, RAM (MiB) could not be checked")
    site.converge()


def test_a_token_that_is_refused_in_mid_run_is_renewed(site):
    site.sandbox.settings.token_lifetime = 0.5
    site.sandbox.settings.boot_time = 1
    expiry = site.sandbox.inject(Fault("error", status=401, **site.backend.creating_a_server))
    site.group("app", count=1)

    site.converge()

    assert expiry.fired and list(site.servers()) == ["app-1"]


def test_a_server_that_listings_omit_is_found_through_its_port(site):
    site.group("app", count=1)
    site.converge()
    server = site.servers()["app-1"]
    app, handle = site.sandbox.app, site.sandbox.app.handle

    def omitting(request):
        response = handle(request)
        if request.path.endswith("/servers/detail"):
            response.body["servers"] = []
        return response

    app.handle = omitting
    assert site.changes() == {}

    site.sandbox.inject(Fault("error", path=f"/servers/{server.id}", times=None))
    with pytest.raises(FleetError):
        site.plan()


def test_retry_after_is_honoured_by_every_call():
    sent = []

    def call():
        sent.append(time.monotonic())
        if len(sent) == 1:
            raise CloudError("slow down", Failure.THROTTLED, retry_after=0.2)

    async def run():
        calls = Calls(Timing(parallelism=1, backoff=0.001))
        await asyncio.gather(calls.read(call), calls.read(call))
        calls.close()

    asyncio.run(run())
    assert len(sent) == 3 and min(sent[1:]) - sent[0] >= 0.2


def test_requests_in_flight_are_bounded():
    lock, flying, most = threading.Lock(), 0, 0

    def call():
        nonlocal flying, most
        with lock:
            flying += 1
            most = max(most, flying)
        time.sleep(0.01)
        with lock:
            flying -= 1

    async def run():
        calls = Calls(Timing(parallelism=3))
        await asyncio.gather(*(calls.read(call) for _ in range(20)))
        calls.close()

    asyncio.run(run())
    assert 1 < most <= 3
