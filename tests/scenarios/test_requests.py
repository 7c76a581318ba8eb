"""Requests grow with pages, not with nodes."""

import pytest

from fleetform.sandbox import Fault


def requests_of(site, work):
    site.sandbox.requests.clear()
    work()
    return list(site.sandbox.requests)


def test_a_plan_costs_the_same_for_two_nodes_and_for_twelve(sandbox_site):
    site, counts = sandbox_site, []
    for count in (2, 12):
        site.group("app", count=count, zones=list(site.backend.zones), boot_volume={"size": 20})
        site.group("app", volumes={"data": {"size": 10}}, floating_ip=site.backend.floating_ip)
        site.apply()
        counts.append(len(requests_of(site, site.plan)))
    assert counts[0] == counts[1] <= 25


def test_a_thousand_nodes_are_read_and_grown_by_the_page(site_on):
    site = site_on("openstack")
    site.sandbox.settings.boot_time = site.sandbox.settings.transition_time = 0
    site.group("app", count=1000)
    built = requests_of(site, site.apply)
    assert sum(request == ("POST", "/network/v2.0/ports") for request in built) <= 52

    one_page = len(requests_of(site, site.plan))
    site.sandbox.settings.page_size = 300
    assert site.changes() == {}
    assert len(requests_of(site, site.plan)) <= one_page + 2 * 3
    assert one_page <= 20

    site.group("app", count=1001)
    assert len(requests_of(site, site.apply)) <= 70


def test_nodes_that_leave_a_google_pool_together_do_not_each_list_it(site_on):
    site, nodes = site_on("gcp"), 24
    site.group("app", count=nodes)
    web = {"targets": "app", "port": 80}
    site.file["load_balancers"] = {"gate": {"floating_ip": True, "services": {"web": web}}}
    site.apply()

    site.group("app", generation=1, rollout={"batch": "100%"})
    calls = [path.rpartition("/")[2] for _, path in requests_of(site, site.apply)]

    detached = [at for at, call in enumerate(calls) if call == "detachNetworkEndpoints"]
    assert len(detached) == nodes
    assert calls[: detached[-1]].count("listNetworkEndpoints") < nodes


@pytest.mark.parametrize("kind", ["lost_reply", "error"])
def test_a_bulk_create_that_meets_a_fault_makes_each_port_once(site_on, kind):
    site = site_on("openstack")
    fault = site.sandbox.inject(Fault(kind, method="POST", body='"ports"'))
    site.group("app", count=12)

    site.converge()

    assert fault.fired and site.resource_counts() == {"servers": 12, "ports": 12}


def test_one_bad_port_in_a_bulk_create_fails_its_node_alone(site_on):
    site = site_on("openstack")
    site.sandbox.inject(Fault("error", method="POST", body="app-5-private", status=400, times=None))
    site.group("app", count=12)

    outcome = site.try_apply()

    assert [str(failure.address) for failure in outcome.failed] == ["app-5/port/private"]
    assert len(site.servers()) == 11
