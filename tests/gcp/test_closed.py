"""Closed unless opened: `allow`, the default account's scopes, and the first file."""

import pytest

import fleetform
from fleetform.sandbox.openstack.seed import PUBLIC_KEY
from tests.gcp.test_hard_days import WEB
from tests.gcp.traffic import add_default_rules, gets_in
from tests.scenarios.test_crashes import limp
from tests.terraform.support import Desk

pytestmark = pytest.mark.direct

OFFICE, STRANGER, PROBE = "192.0.2.7", "198.51.100.7", "35.191.0.7"
SSH = [{"port": 22, "from": "192.0.2.0/24"}]


def test_allow_lets_in_nothing_else_but_the_balancer(site):
    add_default_rules(site)
    site.group("app", allow=SSH)
    site.group("other", count=1)
    site.file["load_balancers"] = {"gate": WEB}
    assert limp(site) > 4

    assert gets_in(site, OFFICE, "app-1", 22) and gets_in(site, PROBE, "app-1", 80)
    assert not gets_in(site, STRANGER, "app-1", 22) and not gets_in(site, "other-1", "app-1", 80)
    assert gets_in(site, STRANGER, "other-1", 22), "a node without allow is left to the network"

    [rule] = [each for each in site.backend.google.all("firewalls.list") if "denied" in each]
    body = {"name": rule["name"], "priority": 65535}
    site.backend.google.call("firewalls.patch", firewall=rule["name"], body=body)
    site.converge()
    site.backend.google.call("firewalls.delete", firewall=rule["name"])
    site.converge()
    assert not gets_in(site, STRANGER, "app-1", 22)


def test_a_first_allow_interrupts_where_the_network_let_more_in(site):
    add_default_rules(site)
    site.converge()
    site.group("app", allow=SSH)
    assert site.document()["effect"] == "interrupts"
    site.converge()
    assert not gets_in(site, STRANGER, "app-1", 22)

    site.group("app", deny_others=False)
    site.converge(max_effect="none")
    assert gets_in(site, STRANGER, "app-1", 22)


def test_a_node_that_was_open_stays_so_until_the_file_closes_it(site):
    add_default_rules(site)
    site.group("app", allow=SSH, deny_others=False)
    site.converge()
    del site.file["groups"]["app"]["deny_others"]
    assert site.changes() == {}

    site.backend.delete_server(site.servers()["app-1"])
    site.converge()
    site.group("app", count=2, generation=1, allow=[*SSH, {"port": 23, "from": "app"}])
    site.group("new", count=1, allow=SSH)
    site.converge()
    reached = {node: gets_in(site, STRANGER, node, 22) for node in site.servers()}
    assert reached == {"app-1": True, "app-2": True, "new-1": False}

    site.group("app", deny_others=True)
    site.converge()
    assert not any(gets_in(site, STRANGER, node, 22) for node in site.servers())


def test_the_plan_names_a_rule_that_comes_before_the_fleets(site):
    add_default_rules(site)
    site.backend.google.call(
        "firewalls.insert", body={"name": "admins", "allowed": [{"IPProtocol": "tcp"}]}
    )
    site.group("app", allow=SSH)
    assert "rule admins lets traffic in" in " ".join(site.plan().notes)


def scopes(site):
    [account] = site.backend.instances()["demo-app-1"]["serviceAccounts"]
    return {scope.rpartition("/")[2] for scope in account["scopes"]}


@pytest.mark.parametrize("email", ["default", "123456789012-compute@developer.gserviceaccount.com"])
def test_the_default_account_gets_googles_default_scopes_in_a_new_group(site, email):
    site.group("app", service_account={"email": email, "scopes": "cloud-platform"})
    site.converge()
    site.group("app", service_account=email)
    assert site.changes() == {}
    site.group("app", flavor=site.backend.flavors[1])
    site.converge()
    assert scopes(site) == {"cloud-platform"}

    site.group("app", generation=1)
    site.converge()
    assert scopes(site) == {"cloud-platform"}

    site.destroy()
    site.converge()
    assert len(scopes(site)) == 6 and "devstorage.read_only" in scopes(site)


def test_the_first_file_is_pinned_and_has_private_workers_with_a_way_out(site, monkeypatch, capsys):
    add_default_rules(site)
    desk = Desk(site, monkeypatch, capsys)
    (desk.folder / "key.pub").write_text(PUBLIC_KEY)

    given = ("--ssh-from", "192.0.2.0/24", "--public-key", "key.pub")
    desk.run("init", "demo", "--cloud", "gcp", "--from-cloud", *given)
    desk.run("apply", "--yes")

    fleet = fleetform.load(site.path)
    assert (fleet.project, fleet.region) == ("sandbox", "us-central1")
    assert [node for node, each in site.servers().items() if each.floating_ips] == ["login-1"]
    assert [network.routed for network in site.backend.own_networks("demo")] == [True]
    assert gets_in(site, OFFICE, "login-1", 22) and gets_in(site, "login-1", "worker-1", 22)
    assert not any(gets_in(site, STRANGER, node, 22) for node in site.servers())
