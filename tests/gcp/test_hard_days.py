"""Outages, empty rate quotas, zones without room, and balancers that take their time."""

import re
from dataclasses import replace

import pytest

from fleetform import FleetError
from fleetform.sandbox.gcp.balancers import endpoint_states
from tests.gcp.test_ownership import BALANCER

WEB = {"floating_ip": True, "services": {"web": {"targets": "app", "port": 80}}}


def test_an_outage_elsewhere_is_a_note_unless_the_fleet_has_something_there(site):
    site.group("far", count=1, zone="us-west1-b")
    site.converge()
    site.sandbox.app.set_unreachable("zones/us-east1-d")
    site.sandbox.app.set_unreachable("regions/europe-west1")
    plan = site.plan()
    assert plan.is_empty
    assert any("cannot reach europe-west1, us-east1-d" in note for note in plan.notes)
    site.group("app", count=2)
    site.converge()

    # Only the node's address, which is regional, still tells of its zone.
    del site.file["groups"]["far"]
    site.sandbox.app.set_unreachable("zones/us-west1-b")
    with pytest.raises(FleetError, match="cannot reach zones/us-west1-b"):
        site.plan()


def test_an_empty_rate_quota_and_a_full_zone_are_waited_out(site, conditions):
    site.timing = replace(site.timing, attempts=2, retry=60)
    conditions.throttle_time, conditions.capacity_refusals = 0.5, 2
    site.converge()
    assert site.servers()["app-1"].running


def test_a_resize_for_which_the_zone_has_no_room_goes_back_to_the_old_flavor(site, conditions):
    small, large = site.backend.flavors
    site.converge()
    conditions.exhausted = {large}
    site.defaults["flavor"] = large

    [failure] = site.try_apply().failed

    assert re.search(f"POOL_EXHAUSTED.*runs as {small} again.*was asked", failure.message)
    server = site.servers()["app-1"]
    assert (server.flavor, server.running) == (small, True)
    conditions.exhausted = set()
    site.converge()


def pools_at_each_deletion(site):
    """Return a list that gains the pool's state whenever an instance is deleted."""
    app, handle, seen = site.sandbox.app, site.sandbox.app.handle, []

    def watching(request):
        if request.method == "DELETE" and "/instances/" in request.path:
            seen.append(pool(app.cloud))
        return handle(request)

    app.handle = watching
    return seen


def test_a_roll_drains_each_node_and_never_empties_the_pool(site, conditions):
    site.group("app", count=2)
    site.file["load_balancers"] = {"gate": WEB}
    site.converge()
    [service] = site.backend.google.all("backendServices.list")
    assert service["connectionDraining"] == {"drainingTimeoutSec": 30}
    seen = pools_at_each_deletion(site)
    conditions.health_time = conditions.drain_time = 0.7
    site.group("app", generation=1)
    site.apply()

    assert seen[1:] == [{"demo-app-1": "HEALTHY"}]
    assert list(seen[0]) == ["demo-app-2"]


def pool(cloud):
    [group] = cloud.store.scan("networkEndpointGroups")
    return {endpoint["instance"]: state for endpoint, state in endpoint_states(cloud, group)}


def test_a_node_that_never_turns_healthy_stops_the_roll_but_not_a_first_apply(site, conditions):
    conditions.health_time = 3600
    site.group("app", count=2, rollout={"timeout": "0.2s"})
    site.file["load_balancers"] = {"gate": WEB | {"deregistration_delay": "2m"}}
    site.converge()
    [service] = site.backend.google.all("backendServices.list")
    assert service["connectionDraining"] == {"drainingTimeoutSec": 120}
    second = site.servers()["app-2"].id

    site.group("app", generation=1)
    [failure] = site.try_apply().failed

    assert "find demo-app-1 healthy" in failure.message
    assert site.servers()["app-2"].id == second


def test_project_wide_quotas_of_cpus_gpus_and_backend_services_are_checked(site):
    site.group("app", gpus={"type": "nvidia-tesla-t4", "count": 2})
    site.group("far", count=1, zone="us-west1-a", flavor="g2-standard-4")
    site.file["load_balancers"] = {"gate": BALANCER}
    needs = {
        "CPUS_ALL_REGIONS": 6,
        "GPUS_ALL_REGIONS": 3,
        "NVIDIA_T4_GPUS in us-east1": 2,
        "NVIDIA_L4_GPUS in us-west1": 1,
        "GLOBAL_EXTERNAL_PROXY_LB_BACKEND_SERVICES": 2,
    }
    site.sandbox.settings.quotas = {name.split()[0]: 1 for name in needs}

    assert {quota.name: quota.needed for quota in site.plan().quotas} == needs
