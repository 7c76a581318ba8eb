"""Signing in, operations, partial listings, quotas and request counts."""

import json
import time

import pytest

import fleetform
from fleetform import FleetError
from fleetform.sandbox import Fault, Response
from tests.gcp.test_ownership import BALANCER
from tests.support.crash import crashing
from tests.support.tls import behind_tls


def connect_with_default_credentials(site):
    return fleetform.Connection(site.load(), timing=site.timing)


@pytest.fixture
def environment(site, monkeypatch):
    for name, value in site.sandbox.environment().items():
        monkeypatch.setenv(name, value)
    return monkeypatch


def test_default_credentials_and_gclouds_endpoint_setting_are_followed(site, environment):
    with connect_with_default_credentials(site) as connection:
        assert connection.apply(connection.plan()).ok
    assert list(site.servers()) == ["app-1"]
    assert ("POST", "/token") in site.sandbox.requests


def test_credentials_that_cannot_be_read_say_how_to_sign_in(site, environment, tmp_path):
    (tmp_path / "key.json").write_text(json.dumps({"type": "nonsense"}))
    environment.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    with pytest.raises(FleetError, match="gcloud auth application-default login"):
        connect_with_default_credentials(site)
    # The sandbox reads no credentials at all.
    assert site.plan().is_new


def test_a_missing_project_is_asked_for(site, environment):
    environment.delenv("GOOGLE_CLOUD_PROJECT")
    environment.setenv("PATH", "")  # Or google-auth would ask gcloud.
    with pytest.raises(FleetError, match="Add `project: ID`"):
        connect_with_default_credentials(site)


def test_a_private_ca_gets_advice_that_works(site, environment, tmp_path):
    site.group("app", count=0)
    with behind_tls(site.sandbox, tmp_path / "ca.pem") as url:
        environment.setenv("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", f"{url}/compute/v1/")
        with connect_with_default_credentials(site) as connection:
            with pytest.raises(FleetError, match=r"(?s)is not trusted.*REQUESTS_CA_BUNDLE"):
                connection.plan()
            environment.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
            assert connection.plan().is_new


def test_a_404_that_is_not_computes_own_is_not_taken_for_a_deletion(site, monkeypatch):
    site.converge()
    site.sandbox.inject(Fault("error", method="DELETE", path="/instances/", status=404))
    monkeypatch.setattr(site.sandbox.app, "render_error", lambda *_: Response(404, b"Not found"))

    [failure] = site.try_apply(destroy=True).failed
    assert (failure.address.kind, list(site.servers())) == ("server", ["app-1"])


def test_a_refused_sign_in_is_a_clear_error(site):
    site.sandbox.inject(Fault("error", path="/token", status=400, times=None))
    with pytest.raises(FleetError, match=r"cannot sign in to Google Cloud: [^{]*gcloud auth"):
        site.plan()


@pytest.mark.parametrize("status", [429, 500, 502, 503])
def test_a_token_endpoint_that_stumbles_is_asked_again(site, status):
    fault = site.sandbox.inject(Fault("error", path="/token", status=status, times=2))
    assert site.plan().is_new and fault.fired == 2


def test_a_token_endpoint_that_is_down_is_not_blamed_on_the_credentials(site):
    site.sandbox.inject(Fault("error", path="/token", status=503, times=None))
    with pytest.raises(FleetError, match="sign-in service answers HTTP 503") as raised:
        site.plan()
    assert "{" not in str(raised.value) and "gcloud auth" not in str(raised.value)


def test_an_error_in_a_finished_operation_is_reported_and_the_next_apply_tries_again(site):
    site.group("app", count=2)
    site.sandbox.settings.failing_boots = {"demo-app-2"}
    [failure] = site.try_apply().failed
    assert "ZONE_RESOURCE_POOL_EXHAUSTED" in failure.message

    site.sandbox.settings.failing_boots = set()
    assert site.changes() == {"app-2/server": "create"}
    site.converge()


def test_an_unreachable_zone_stops_the_plan(site):
    site.converge()
    site.sandbox.app.set_unreachable("zones/us-east1-b")
    with pytest.raises(FleetError, match="cannot reach zones/us-east1-b"):
        site.plan()


def test_an_instance_missing_from_the_list_is_found_through_its_address(site):
    site.converge()
    store, path = site.sandbox.store, "projects/sandbox/zones/us-east1-b/instances/demo-app-1"
    with store.transaction():
        doc = store.get("instances", path)
        store.delete("instances", path)
        store.put("instances", path, doc, born=time.time() + 3600)
    site.sandbox.settings.listing_lag = 1e-6

    assert site.servers() == {}
    assert site.changes() == {}


def test_a_deletion_that_a_killed_run_left_running_is_noticed(site):
    site.defaults["allow"] = [{"port": 22, "from": "10.0.0.0/8"}]
    site.converge()
    rule, _ = site.backend.google.all("firewalls.list")
    site.sandbox.settings.transition_time = 3600
    site.backend.google.start("firewalls.delete", firewall=rule["name"])

    assert "it is being deleted" in [change.reason for change in site.plan().changes]


def test_quotas_are_checked_for_each_region(site):
    site.group("app", count=3, local_ssds=1)
    site.group("far", count=1, zone="us-west1-a", allow=[{"port": 22, "from": "app"}])
    site.sandbox.settings.quotas = {"CPUS": 4, "LOCAL_SSD_TOTAL_GB": 2000, "FIREWALLS": 1}

    assert {quota.name: (quota.needed, quota.free) for quota in site.plan().quotas} == {
        "CPUS in us-east1": (6, 4),
        "CPUS in us-west1": (2, 4),
        "LOCAL_SSD_TOTAL_GB in us-east1": (1125, 2000),
        "FIREWALLS": (2, 1),
    }
    with pytest.raises(FleetError, match="CPUS in us-east1: needs 6, 4 free"):
        site.apply()
    assert not site.resource_counts()

    site.sandbox.inject(Fault("error", path="/projects/sandbox$", status=403))
    assert "were not checked" in site.plan().notes[0]


def test_a_plan_makes_as_many_requests_for_forty_nodes_as_for_two(site):
    def requests_for(count):
        site.group("app", count=count)
        site.apply()
        site.sandbox.requests.clear()
        assert site.plan().is_empty
        return site.sandbox.requests.total

    site.file["load_balancers"] = {"gate": BALANCER}
    site.defaults["volumes"] = {"data": {"size": 1}}
    assert requests_for(2) == requests_for(40) == 22


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_resize_that_is_killed_at_any_write_leaves_the_node_running(site, when):
    site.converge()
    before = site.servers()["app-1"]
    for write in range(1, 20):
        flavor = site.defaults["flavor"] = site.backend.flavors[write % 2]
        with crashing(write, when, lease=False) as crash:
            site.try_apply()
        site.converge()
        after = site.servers()["app-1"]
        assert (after.id, after.flavor, after.running) == (before.id, flavor, True)
        if not crash.happened:
            break
    assert write == 4
