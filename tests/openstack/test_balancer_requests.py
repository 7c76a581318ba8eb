"""How few requests a balancer takes, and what happens when Octavia is busy, broken or shared."""

import asyncio
import re
from dataclasses import replace

import pytest

from fleetform import FleetError
from fleetform.clouds.openstack.client.octavia import Octavia as Service
from fleetform.engine.batch import Batcher
from fleetform.sandbox import Fault
from tests.openstack.octavia import Octavia, declare
from tests.support.crash import crashing


@pytest.fixture
def site(site_on):
    site = site_on("openstack")
    site.group("app", count=2)
    ssh = {"targets": ["app"], "first_port": 2200, "target_port": 22}
    web = {"targets": ["app"], "port": 80, "health": {"http": "/"}}
    site.gateway = declare(
        site, floating_ip="floating", per_node={"ssh": ssh}, services={"web": web}
    )
    return site


def requests(site, action):
    """Return what `action` sends to Octavia, as "METHOD collection"."""
    site.sandbox.requests.clear()
    action()
    paths = ((m, re.sub(r"/[0-9a-f-]{36}", "", path)) for m, path in site.sandbox.requests)
    return [f"{method} {path.rpartition('/')[2]}" for method, path in paths if "/lbaas/" in path]


def writes(site, action):
    return [each for each in requests(site, action) if not each.startswith("GET")]


def set_status(site, status, kind="loadbalancer", id_=None):
    id_, store = id_ or Octavia(site).balancer().id, site.sandbox.store
    with store.transaction():
        store.put(kind, id_, store.get(kind, id_) | {"provisioning_status": status})


def when_applying(action):
    """Return a listener that acts once: after the last plan, and before the first step."""
    pending = [action]
    return lambda event: pending and not isinstance(event, str) and pending.pop()()


def test_a_balancer_is_made_in_one_write_read_in_six_requests_and_deleted_in_one(site):
    site.group("app", count=12)

    assert writes(site, site.apply) == ["POST loadbalancers"]
    assert sorted(requests(site, site.plan)) == [
        f"GET {name}"
        for name in (
            "healthmonitors",
            "listeners",
            "loadbalancers",
            "pools",
            "providers",
            "statuses",
        )
    ]
    assert len(Octavia(site).forwards()[80]) == 12
    assert writes(site, site.destroy) == ["DELETE loadbalancers"]
    assert site.resource_counts() == {}


def test_a_fleet_without_balancers_asks_octavia_once(site):
    del site.file["load_balancers"]

    assert requests(site, site.plan) == ["GET loadbalancers"]


def test_only_a_fleet_with_balancers_needs_the_right_to_list_them(site):
    site.sandbox.inject(Fault("error", "GET", "/lbaas/", times=None, status=403))
    with pytest.raises(FleetError, match="403"):
        site.plan()

    del site.file["load_balancers"]

    assert "load balancers could not be listed" in site.plan().notes[0]


def test_150_members_join_and_leave_a_pool_in_one_write_each(site):
    site.group("app", count=150)
    site.group("none", count=0)
    del site.gateway["per_node"]
    web = site.gateway["services"]["web"]
    web["targets"] = ["none"]
    site.apply()

    web["targets"] = ["app"]
    assert writes(site, site.apply) == ["PUT members"]
    assert len(Octavia(site).forwards()[80]) == 150
    assert len(requests(site, site.plan)) == 6

    web["targets"] = ["none"]
    assert writes(site, site.apply) == ["PUT members"]
    assert Octavia(site).forwards() == {80: set()}


def test_a_slow_balancer_gets_one_write_at_a_time(site):
    site.group("app", count=5)
    entries = site.gateway.pop("per_node")
    site.apply()
    site.sandbox.settings.transition_time = 0.06
    site.gateway["per_node"] = entries

    # A write that met a 409 would have been sent twice.
    assert sorted(writes(site, site.apply)) == sorted(
        ["POST pools", "POST listeners", "PUT members"] * 5
    )
    assert len(Octavia(site).forwards()) == 6


def test_a_balancer_that_someone_else_keeps_busy_is_waited_for(site):
    site.apply()
    octavia = Octavia(site)
    id_ = octavia.balancer().id
    site.gateway["allow"] = ["192.0.2.0/24"]

    def interfere():
        site.sandbox.settings.transition_time = 1  # Longer than all the usual retries together.
        octavia.api.update_load_balancer(id_, admin_state_up=True)
        site.sandbox.settings.transition_time = 0.005

    site.converge(listener=when_applying(interfere))

    assert octavia.listener(2201).allowed_cidrs == ["192.0.2.0/24"]


def test_a_balancer_that_stays_pending_is_given_up_on_and_left_alone(site):
    site.apply()
    resource_counts = site.resource_counts()
    site.timing = replace(site.timing, wait=0.3)
    site.gateway["allow"] = ["192.0.2.0/24"]

    outcome = site.try_apply(listener=when_applying(lambda: set_status(site, "PENDING_UPDATE")))

    assert len(outcome.failed) == 3
    assert all("leave its PENDING state" in event.message for event in outcome.failed)
    assert site.resource_counts() == resource_counts


@pytest.mark.parametrize("lag", [0, 0.15])
@pytest.mark.parametrize("path", ["/members$", "/listeners$", "/pools$"])
def test_a_write_that_works_but_answers_500_is_not_made_twice(site, path, lag):
    site.apply()
    site.group("app", count=3)
    # With a lag, the listing shows nothing at first, and the second attempt meets the first.
    site.sandbox.settings.listing_lag = lag
    fault = site.sandbox.inject(Fault("lost_reply", "POST|PUT", path, status=500))
    site.timing = replace(site.timing, settle=0.1)

    site.apply()

    site.sandbox.settings.listing_lag = 0
    assert fault.fired
    assert site.changes() == {}
    assert [len(members) for _, members in sorted(Octavia(site).forwards().items())] == [3, 1, 1, 1]
    assert site.resource_counts()["pools"] == 4


def test_a_balancer_whose_reply_is_lost_is_found_with_its_parts(site):
    site.sandbox.inject(Fault("lost_reply", "POST", "/loadbalancers$"))

    assert writes(site, site.converge) == ["POST loadbalancers"]


def test_a_duplicate_balancer_goes_whole_while_its_twin_loses_a_node(site, monkeypatch):
    sent, send = [], Service._send

    def record(service, method, path, version, **options):
        sent.extend([options["json"]] if method == "POST" else [])
        return send(service, method, path, version, **options)

    monkeypatch.setattr(Service, "_send", record)
    site.apply()
    octavia = Octavia(site)
    kept = octavia.balancer().id
    assert octavia.api.post("/lbaas/loadbalancers", json=sent[0]).ok

    site.group("app", count=1)
    site.converge()

    assert octavia.balancer().id == kept
    assert sorted(octavia.forwards()) == [80, 2200]
    assert site.resource_counts()["pools"] == 2


def test_a_member_added_in_the_middle_of_a_batch_survives_it(site, monkeypatch):
    site.group("app", count=3)
    del site.gateway["per_node"]
    site.apply()
    octavia, send = Octavia(site), Service._send
    pool = octavia.listener(80).default_pool_id
    rival = [lambda: octavia.api.create_member(pool, address="10.10.250.1", protocol_port=80)]

    def race(service, method, path, version, **options):
        if method == "PUT" and rival:
            site.sandbox.settings.transition_time = 0.5
            rival.pop()()
            site.sandbox.settings.transition_time = 0.005
        return send(service, method, path, version, **options)

    monkeypatch.setattr(Service, "_send", race)
    site.group("app", count=1, rollout={"batch": 2})
    site.converge()

    assert octavia.forwards() == {80: {("10.10.250.1", 80), (site.servers()["app-1"].ips[0], 80)}}


def test_a_port_that_another_listener_holds_is_skipped_or_refused(site):
    site.apply()
    octavia = Octavia(site)
    theirs = octavia.add_listener(2202)
    site.group("app", count=3)
    site.converge()
    assert site.outputs()["nodes"]["app-3"]["lb_ports"] == {"gateway/ssh": 2203}

    site.gateway["services"]["web"]["port"] = 2202

    with pytest.raises(FleetError, match=f"(?s)cannot have TCP port 2202.*{theirs.id}"):
        site.plan()


def test_a_409_for_a_duplicate_is_reported_and_not_waited_out(site):
    site.apply()
    site.group("app", count=3)

    outcome = site.try_apply(listener=when_applying(lambda: Octavia(site).add_listener(2202)))

    [failure] = outcome.failed
    assert "409" in failure.message
    assert "already using" in failure.message


def test_deleting_a_balancer_never_takes_another_listener(site):
    site.apply()
    octavia = Octavia(site)

    outcome = site.try_apply(
        destroy=True, listener=when_applying(lambda: octavia.add_listener(443))
    )

    assert "on port 443" in outcome.failed[0].message
    assert octavia.listener(443)
    with pytest.raises(FleetError, match=r"(?s)parts that are not this fleet's.*on port 443"):
        site.plan(destroy=True)


@pytest.mark.parametrize("crashes", [False, True])
def test_a_balancer_in_error_is_replaced_and_no_port_moves(site, crashes):
    site.apply()
    site.group("app", count=1, retired=[1])  # Dealt afresh, app-2 would now get 2200.
    site.apply()
    octavia = Octavia(site)
    old, address, forwards = octavia.balancer(), octavia.public_address(), octavia.forwards()
    set_status(site, "ERROR")
    [change] = (c for c in site.plan().changes if c.address.kind == "load_balancer")
    assert (change.action, change.reason) == ("replace", "it is in ERROR")

    if crashes:
        with crashing(3, "before", lease=False):
            site.try_apply()
        assert "loadbalancers" not in site.resource_counts()
    site.converge()

    assert octavia.balancer().id != old.id
    assert (octavia.public_address(), octavia.forwards()) == (address, forwards)
    assert crashes or octavia.balancer().vip_address == old.vip_address


def test_a_balancer_that_fails_in_mid_run_says_so(site):
    site.apply()
    site.gateway["allow"] = ["192.0.2.0/24"]

    outcome = site.try_apply(listener=when_applying(lambda: set_status(site, "ERROR")))

    assert outcome.failed
    assert all("is in ERROR" in event.message for event in outcome.failed)


def test_a_listener_in_error_is_replaced_on_its_port(site):
    site.apply()
    octavia = Octavia(site)
    forwards = octavia.forwards()
    set_status(site, "ERROR", "listener", octavia.listener(2201).id)

    assert site.changes() == {"app-2/listener/gateway/ssh": "replace"}
    site.converge()

    assert octavia.forwards() == forwards


def test_a_node_that_fails_to_boot_does_not_join_the_pool(site):
    site.apply()
    site.sandbox.settings.failing_boots.add("demo-app-3")
    site.group("app", count=3)

    assert not site.try_apply().ok

    assert len(Octavia(site).forwards()[80]) == 2


def test_a_batcher_keeps_to_its_limit_and_fails_items_one_by_one():
    batches = []

    async def halve(numbers):
        batches.append(numbers)
        return [ValueError(n) if n % 2 else n // 2 for n in numbers]

    async def story():
        batcher = Batcher(halve, limit=2)
        return await asyncio.gather(*map(batcher.submit, (2, 3, 8)), return_exceptions=True)

    one, odd, four = asyncio.run(story())

    assert (one, type(odd), four) == (1, ValueError, 4)
    assert batches == [[2, 3], [8]]


def test_a_batcher_stops_when_its_callers_are_cancelled():
    progress = []

    async def send(items):
        progress.append("began")
        await asyncio.sleep(0.01)
        progress.append("wrote")
        return items

    async def story():
        caller = asyncio.create_task(Batcher(send).submit(1))
        while not progress:
            await asyncio.sleep(0)
        caller.cancel()
        await asyncio.sleep(0.05)

    asyncio.run(story())

    assert progress == ["began"]
