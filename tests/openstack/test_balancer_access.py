"""A node's `allow` lets the fleet's own balancer in, on the ports that it uses and no others."""

import re

import pytest

from fleetform.clouds.openstack import driver
from tests.openstack.octavia import declare
from tests.openstack.project import Project
from tests.openstack.test_firewall import ingress
from tests.scenarios.test_crashes import limp
from tests.terraform.support import Desk, planned

OFFICE = "192.0.2.0/24"


def declare_web(project, port=22, **settings):
    project.site.group("web", count=2, allow=[{"port": port, "from": OFFICE}])
    web = {"targets": ["web"], "port": 80, "target_port": 8080}
    return declare(project.site, services={"web": web}, **settings)["services"]["web"]


def opened(project):
    """Return the ports that are open to anything but the office, with their sources."""
    return {port: source for _, port, _, source in ingress(project, "web") if source != OFFICE}


def subnet_of(project, name="private"):
    (id_,) = project.sdk.network.find_network(name).subnet_ids
    return project.sdk.network.get_subnet(id_).cidr


@pytest.mark.live_long
def test_the_balancers_ports_are_open_to_the_nodes_subnet_while_it_uses_them(project):
    site = project.site
    web = declare_web(project)
    web["health"] = {"tcp": 8081}
    site.converge()
    subnet = subnet_of(project)
    assert opened(project) == {8080: subnet, 8081: subnet}

    # The same rule in the file, and out of it again, is never taken away.
    site.group("web", allow=[{"port": 22, "from": OFFICE}, {"port": 8080, "from": subnet}])
    assert site.changes() == {}
    del site.file["load_balancers"]
    site.converge()
    assert opened(project) == {8080: subnet}


def test_a_rule_that_only_the_balancer_still_needs_stays(emulated):
    declare_web(emulated)
    emulated.site.load()
    rule = {"port": 8080, "from": subnet_of(emulated)}
    emulated.site.group("web", allow=[{"port": 22, "from": OFFICE}, rule])
    emulated.site.converge()

    emulated.site.group("web", allow=[{"port": 22, "from": OFFICE}])
    assert emulated.site.changes() == {}


def test_an_old_target_port_closes_once_the_last_node_has_left_it(emulated):
    site, web = emulated.site, declare_web(emulated)
    site.converge()
    seen = []

    def look(event):
        ports = {port for _, port in site.backend.forwards(site.name).get(80, ())}
        seen.append(ports <= opened(emulated).keys())

    web["target_port"] = 9090
    site.converge(listener=look)

    assert all(seen) and list(opened(emulated)) == [9090]


@pytest.mark.direct
def test_no_crash_leaves_a_member_shut_out(emulated):
    declare_web(emulated)
    balancers = emulated.site.file.pop("load_balancers")
    emulated.site.converge()
    emulated.site.file["load_balancers"] = balancers
    limp(emulated.site)
    assert list(opened(emulated)) == [8080]

    balancers["gateway"]["services"]["api"] = {"targets": ["web"], "port": 81}
    limp(emulated.site)
    assert sorted(opened(emulated)) == [81, 8080]


def test_an_upgrade_alone_opens_nothing_and_notes_what_is_shut(emulated, monkeypatch):
    site = emulated.site
    declare_web(emulated, port=8080)["health"] = {"tcp": 8081}
    with monkeypatch.context() as release:
        release.setattr(driver, "admit_balancers", lambda view, resources: resources)
        release.setattr(driver, "shut_out", lambda view, desired: ([], []))
        site.apply()

    assert site.changes() == {}
    notes = [note for note in site.document()["notes"] if "shuts out the balancer gateway" in note]
    assert [re.search(r"port: (\d+), from: 10\.", note)[1] for note in notes] == ["8080", "8081"]

    site.group("web", allow=[{"port": "8080-8081", "from": "10.0.0.0/8"}])
    assert "shuts out" not in str(site.document()["notes"])
    site.group("web", allow=[{"port": 8080, "from": OFFICE}], count=3)
    site.converge()
    assert sorted(opened(emulated)) == [8080, 8081]


def test_a_subnet_that_other_projects_share_is_not_opened_behind_the_balancers_allow(site_on, sent):
    project = Project(site_on("openstack", "shared-network"), sent)
    declare_web(project, allow=[OFFICE])

    (problem,) = project.refusal().values()

    assert problem.summary == "The allow of web-1, web-2 shuts out the balancer gateway"
    assert f"{{port: 8080, from: {subnet_of(project)}}}" in problem.fix


@pytest.mark.parametrize(("port", "expected"), [(22, {8080: "0.0.0.0/0"}), (8080, {})])
def test_on_ovn_the_clients_themselves_are_let_in_unless_the_file_chooses(emulated, port, expected):
    declare_web(emulated, port, provider="ovn", floating_ip="floating")
    emulated.site.converge()
    assert opened(emulated) == expected


@pytest.mark.peers
def test_terraform_imports_the_rule_and_keeps_it_offline(emulated, monkeypatch, capsys):
    desk = Desk(emulated.site, monkeypatch, capsys)
    declare_web(emulated)
    emulated.site.converge()
    desk.export()
    tofu = desk.tofu()
    tofu.init()
    assert planned(tofu)[1] == ""
    tofu.run("apply", "tofu.plan")
    desk.export("--offline")
    assert planned(tofu) == (set(), "")


@pytest.mark.peers
def test_with_no_cloud_terraform_looks_the_subnet_up(emulated, monkeypatch, capsys):
    desk = Desk(emulated.site, monkeypatch, capsys)
    declare_web(emulated)
    desk.export("--offline")
    tofu = desk.tofu()
    tofu.init()
    tofu.run(
        "apply",
        "-auto-approve",
        "-target=openstack_networking_secgroup_rule_v2.web_tcp_8080_balancer",
    )
    assert opened(emulated) == {8080: subnet_of(emulated)}
