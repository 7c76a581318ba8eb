"""A balancer without `floating_ip`: regional, private, and guarded by `allow`."""

from itertools import count

import pytest

from fleetform import FleetError
from fleetform.sandbox.gcp.permissions import DOCUMENTED
from tests.gcp.test_hard_days import WEB, pools_at_each_deletion
from tests.gcp.traffic import add_default_rules, gets_in
from tests.scenarios.test_consent import refused
from tests.support.crash import crashing

SQL = {"targets": "app", "port": 5432, "health": {"http": "/primary", "port": 8008}}
INTERNAL = {"allow": ["192.0.2.0/24"], "services": {"sql": SQL}}
CLIENT, STRANGER, PROBE = "192.0.2.7", "198.51.100.7", "130.211.0.7"
direct = pytest.mark.direct


def declare(site, **settings):
    site.file["load_balancers"] = {"db": INTERNAL | settings}


def address_of(site):
    return site.outputs()["load_balancers"]["db"]["address"]


def behind(site, port):
    return {(server.ips[0], port) for node, server in site.servers().items() if "app" in node}


@direct
def test_its_services_share_a_private_address_that_templates_see(site):
    del site.defaults["zone"]
    site.group("app", count=2, zones=list(site.backend.zones))
    site.group("app", user_data_template="#!/bin/sh\necho {{ load_balancers.db.address }}")
    declare(site, services={"sql": SQL, "pool": {"targets": "app", "port": 6432}})
    assert "ports of balancer db by the hour" in " ".join(site.plan().notes)
    site.converge()

    rules = site.backend.google.all("forwardingRules.aggregatedList")
    assert {(r["IPAddress"], r["loadBalancingScheme"]) for r in rules} == {
        (address_of(site), "INTERNAL")
    }
    assert address_of(site).startswith("10.")
    assert address_of(site) in site.backend.user_data(site.servers()["app-1"])
    assert site.backend.forwards("demo") == {port: behind(site, port) for port in (5432, 6432)}
    assert not site.backend.google.all("globalAddresses.list") and not site.plan().notes


@direct
def test_allow_guards_its_address_and_opens_no_address_of_the_nodes(site):
    add_default_rules(site)
    site.group("other", count=1)
    site.converge()
    declare(site)
    site.converge(max_effect="none")
    ip = address_of(site)

    assert gets_in(site, CLIENT, "app-1", 5432, to=ip) and gets_in(site, PROBE, "app-1", 8008, ip)
    assert not gets_in(site, "other-1", "app-1", 5432, to=ip)
    assert gets_in(site, "other-1", "app-1", 5432), "the node's own address is as it was"

    declare(site, allow=[])
    site.converge()
    assert gets_in(site, STRANGER, "app-1", 5432, to=ip)
    assert not gets_in(site, STRANGER, "app-1", 5432)

    google = site.backend.google
    for rule in (each for each in google.all("firewalls.list") if "destinationRanges" in each):
        body = {"name": rule["name"], "destinationRanges": []}
        google.call("firewalls.patch", firewall=rule["name"], body=body)
    site.converge()
    assert not gets_in(site, STRANGER, "app-1", 5432)

    declare(site)
    assert site.document()["effect"] == "interrupts"


def test_a_roll_keeps_a_healthy_node_behind_it(site, conditions):
    site.group("app", count=2)
    declare(site)
    site.converge()
    seen = pools_at_each_deletion(site)
    conditions.health_time = conditions.drain_time = 0.3
    site.group("app", generation=1)
    site.apply()

    assert [list(seen[0]), seen[1]] == [["demo-app-2"], {"demo-app-1": "HEALTHY"}]


@direct
def test_it_keeps_its_address_through_a_new_port_a_rename_and_an_empty_group(site):
    site.file["networks"] = {"own": {"cidr": "10.20.0.0/16"}}
    site.group("other", count=1)
    site.defaults["nics"] = [{"network": "own"}]
    declare(site)
    site.converge()
    ip = address_of(site)

    declare(site, services={"sql": SQL | {"port": 5433}})
    site.converge()
    assert site.backend.forwards("demo") == {5433: behind(site, 5433)}
    site.group("app", count=0)
    site.converge()
    site.group("app", count=1)
    site.file["load_balancers"] = {"main": site.file["load_balancers"]["db"] | {"was": "db"}}
    site.converge()
    assert site.outputs()["load_balancers"]["main"]["address"] == ip
    assert gets_in(site, CLIENT, "app-1", 5433, to=ip)

    site.file["load_balancers"] = {}
    assert site.document()["effect"] == "loses"
    site.destroy()
    assert not site.resource_counts() and not site.backend.own_networks("demo")


@direct
def test_a_crash_after_any_write_is_finished_by_the_next_run(site):
    site.converge()
    bare = site.resource_counts()
    declare(site)
    site.converge()
    whole = site.resource_counts()
    for at in count(1):
        for balancers, counts in ({}, bare), ({"db": INTERNAL}, whole):
            site.file["load_balancers"] = balancers
            with crashing(at, "after", lease=False) as crash:
                site.try_apply()
            site.apply()
            assert site.resource_counts() == counts
        if not crash.happened:
            break
    assert at > 8 and site.changes() == {}


@direct
def test_its_quotas_and_protect_are_checked(site):
    declare(site, protect=True)
    site.sandbox.settings.quotas = {"REGIONAL_INTERNAL_LB_BACKEND_SERVICES": 0}
    refused(site, "REGIONAL_INTERNAL_LB_BACKEND_SERVICES in us-east1: needs 1")
    site.sandbox.settings.quotas = {"INTERNAL_ADDRESSES": 1}
    refused(site, "INTERNAL_ADDRESSES in us-east1: needs 2")
    site.sandbox.settings.quotas = {}
    site.converge()
    site.file["load_balancers"] = {}
    refused(site, "Balancer db is protected")


@direct
def test_it_stays_in_one_subnet_and_no_balancer_changes_its_sort(site):
    declare(site)
    site.group("app", count=0)
    refused(site, "Balancer db has no target")
    site.group("app", count=2, nodes={"2": {"zone": "us-west1-a"}})
    refused(site, "would span subnets.*us-east1.*us-west1")
    site.group("app", count=1, nodes={})
    site.file["load_balancers"]["web"] = WEB
    site.converge()

    site.file["load_balancers"] = {"db": WEB, "web": INTERNAL}
    refused(site, "db cannot become public.*web cannot become internal")
    declare(site)
    site.group("app", nics=[{"network": "back"}])
    refused(site, "would span subnets.*another name")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"services": {"sql": SQL | {"target_port": 1}}}, "cannot change the port"),
        ({"services": {"sql": SQL | {"idle_timeout": "1h"}}}, "has no idle_timeout"),
        ({"per_node": {"a": {"targets": "app", "first_port": 9, "target_port": 9}}}, "no per_node"),
        ({"services": {f"s{n}": SQL | {"port": n + 1} for n in range(11)}}, "Too many services"),
        ({"allow": ["2001:db8::/32"]}, "only IPv4"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(site, settings, said):
    declare(site, **settings)
    with pytest.raises(FleetError, match=said):
        site.load()


def test_a_public_balancer_needs_no_permission_for_internal_ones(site, conditions):
    conditions.permissions = frozenset(
        each for each in DOCUMENTED if not each.startswith(("forwardingRules.", "regionBackend"))
    )
    site.file["load_balancers"] = {"web": WEB}
    site.converge()
    declare(site)
    with pytest.raises(FleetError, match=r"forwardingRules\.list"):
        site.plan()
