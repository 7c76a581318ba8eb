"""A cloud that misbehaves: each run ends in success or a clear error, and never in a deletion."""

from dataclasses import replace

import pytest

from fleetform import FleetError
from fleetform.sandbox import Fault


@pytest.fixture
def site(sandbox_site):
    sandbox_site.group(
        "app", count=2, volumes={"data": {"size": 10}}, zone=sandbox_site.backend.zones[0]
    )
    return sandbox_site


def is_whole(site):
    """Two servers with a disk each, and nothing that a destroy does not find."""
    site.sandbox.clear_faults()
    site.sandbox.settings.fault_rate = site.sandbox.settings.listing_lag = 0
    shape = {node: len(server.volumes) for node, server in site.servers().items()}
    assert (shape, site.changes()) == ({"app-1": 1, "app-2": 1}, {})
    site.destroy()
    return not site.resource_counts()


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "throttle", "seconds": 0},
        {"kind": "error", "status": 503},
        {"kind": "drop"},
        {"kind": "lost_reply"},
        {"kind": "lost_reply", "status": 500},
    ],
    ids=lambda fault: "-".join(map(str, fault.values())),
)
def test_a_create_that_meets_a_fault_makes_one_server(site, fault):
    fault = site.sandbox.inject(Fault(**fault, times=2, **site.backend.creating_a_server))
    site.apply()
    assert fault.fired == 2 and is_whole(site)


def test_a_lost_reply_and_a_late_listing_make_one_server(site):
    site.timing = replace(site.timing, settle=0.6)
    site.sandbox.settings.listing_lag = 0.2
    site.sandbox.inject(Fault("lost_reply", **site.backend.creating_a_server))
    site.apply()
    assert is_whole(site)


def test_a_hung_call_is_given_up_and_what_it_makes_later_is_not_doubled(site):
    site.timing = replace(site.timing, request=1, settle=1)
    site.sandbox.inject(Fault("hang", seconds=1.3, **site.backend.creating_a_server))
    site.apply()
    assert is_whole(site)


def test_random_faults_on_every_kind_of_request_are_outlasted(site):
    settings = site.sandbox.settings
    settings.fault_rate, settings.fault_kinds = 0.1, ("error", "drop", "lost_reply")
    site.apply()
    site.group("app", generation=1)
    site.apply()
    assert is_whole(site)


def test_a_listing_that_fails_on_page_two_is_an_error_and_not_an_absence(site):
    site.converge()
    before = site.servers(), site.resource_counts()
    site.sandbox.settings.page_size = 1
    site.sandbox.inject(Fault("error", skip=1, times=None, **site.backend.listing_servers))

    with pytest.raises(FleetError, match="The cloud did not do as asked"):
        site.try_apply()

    site.sandbox.clear_faults()
    assert (site.servers(), site.resource_counts()) == before
    assert site.changes() == {}


def test_one_failing_node_stops_no_other_and_leaks_nothing_however_often_it_fails(site):
    site.group("app", floating_ip=site.backend.floating_ip)
    site.sandbox.settings.failing_boots.add("demo-app-1")
    counts = []
    for _ in range(3):
        (failure,) = site.try_apply(allow_destroy=False).failed
        assert str(failure.address) == "app-1/server"
        counts.append(site.resource_counts())
    healthy = site.servers()["app-2"]
    assert healthy.running and counts[0] == counts[1] == counts[2]

    site.sandbox.settings.failing_boots.clear()
    assert {change.address.node for change in site.plan().changes} == {"app-1"}
    site.apply(allow_destroy=False)
    assert site.servers()["app-2"] == healthy and is_whole(site)


def test_a_server_that_takes_too_long_is_left_alone_and_picked_up_later(site):
    if (site.backend.cloud, site.backend.variant) == ("gcp", "scarce-capacity"):
        pytest.skip("the launch that was left alone fails, and its instance vanishes")
    site.sandbox.settings.boot_time = 2.5
    quick, site.timing = site.timing, replace(site.timing, wait=0.6)

    outcome = site.try_apply()
    assert all("gave up after" in failure.message for failure in outcome.failed)
    assert outcome.failed and not any(event.verb == "delete" for event in outcome.done)

    site.timing = quick
    assert not any(event.verb == "delete" for event in site.apply().done)
    assert is_whole(site)
