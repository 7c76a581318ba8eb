"""The fleet's own networks: made first, deleted last, and never from under anybody."""

import json
from ipaddress import ip_address, ip_network

import pytest

from fleetform import FleetError
from fleetform.sandbox import Fault
from tests.backends.base import Network
from tests.scenarios.test_crashes import limp
from tests.terraform.support import Desk

pytestmark = pytest.mark.direct

CIDR = "10.20.0.0/24"


@pytest.fixture(params=["openstack", "aws", "gcp"])
def site(request, site_on):
    site = site_on(request.param)
    site.file["networks"] = {"cluster": {"cidr": CIDR, "gateway": site.backend.gateway}}
    site.defaults["nics"] = [{"network": "cluster"}]
    site.group(
        "app", count=1, floating_ip=site.backend.floating_ip, allow=[{"port": 22, "from": "app"}]
    )
    return site


def refusal(site):
    with pytest.raises(FleetError) as raised:
        site.plan()
    return str(raised.value)


def test_a_network_is_made_changed_and_deleted_with_its_fleet(site):
    network = site.file["networks"]["cluster"]
    site.group("db", count=1, nics=[{"network": "cluster", "ip": "10.20.0.10"}])
    plan = site.document()
    assert {change["effect"] for change in plan["changes"]} == {"none"}
    assert any("by the hour" in note for note in plan["notes"])
    site.converge()
    servers, (made,) = site.servers(), site.backend.own_networks(site.name)
    assert made.routed and servers["app-1"].floating_ips
    assert servers["db-1"].ips == ("10.20.0.10",)
    assert ip_address(servers["app-1"].ips[0]) in ip_network(made.ranges[-1])

    network["cidr"] = "10.20.0.0/23" if site.backend.cloud != "gcp" else "10.21.0.0/24"
    del site.file["groups"]["db"]
    assert "Network cluster is in use" in refusal(site)
    network["cidr"], networks = CIDR, site.file.pop("networks")
    site.stocks = False  # Or the sandbox would provide a network of that name.
    assert "cluster" in refusal(site)
    site.file["networks"] = networks

    del network["gateway"]
    if site.backend.cloud != "gcp":  # There a public address needs no NAT.
        assert "has no route for a floating IP" in refusal(site)
    site.group("app", floating_ip=False)
    site.converge()
    assert not site.backend.own_networks(site.name)[0].routed
    network["gateway"] = site.backend.gateway
    site.group("app", floating_ip=site.backend.floating_ip)
    site.converge()
    assert site.servers()["app-1"] == servers["app-1"]

    site.destroy()
    assert not site.resource_counts() and not site.backend.own_networks(site.name)


def test_nodes_move_to_another_network_and_an_empty_one_is_remade(site):
    site.converge()

    site.file["networks"] = {"next": site.file["networks"]["cluster"] | {"cidr": "10.30.0.0/24"}}
    site.defaults["nics"] = [{"network": "next"}]
    site.events.clear()
    site.converge()
    steps = [(e.verb, e.address.kind) for e in site.events if getattr(e, "phase", "") == "started"]
    assert steps.index(("create", "subnet")) < steps.index(("delete", "server"))
    assert site.servers()["app-1"].ips[0].startswith("10.30.0.")
    assert len(site.backend.own_networks(site.name)) == 1

    site.group("app", count=0)
    site.converge()
    site.file["networks"]["next"]["cidr"] = "10.40.0.0/24"
    site.group("app", count=1)
    site.converge()
    assert site.servers()["app-1"].ips[0].startswith("10.40.0.")


def test_a_network_that_others_are_on_outlasts_destroy(site):
    site.converge()
    whole = site.backend.own_networks(site.name)
    theirs, leave = site.backend.join_own_network(site.name)

    assert any(theirs in note for note in site.plan(destroy=True).notes)
    site.destroy()
    assert not site.servers() and site.backend.own_networks(site.name) == whole

    leave()
    site.destroy()
    assert not site.resource_counts() and not site.backend.own_networks(site.name)


def test_runs_that_each_die_after_one_write_make_and_delete_one_network(site):
    assert limp(site) > 3
    assert site.changes() == {}
    assert [each.routed for each in site.backend.own_networks(site.name)] == [True]

    assert limp(site, destroy=True, delete_data=True) > 3
    assert not site.resource_counts() and not site.backend.own_networks(site.name)


def test_a_balancer_is_on_it_too_and_one_target_brings_all_of_it(site):
    service = {"port": 80, "targets": ["app"]}
    place = {"network": "cluster", "floating_ip": site.backend.floating_ip}
    if site.backend.cloud == "gcp":  # Its balancers are on no network.
        del place["network"]
    site.file["load_balancers"] = {"front": place | {"services": {"web": service}}}
    site.group("other", count=1)

    site.apply(targets=["other"])
    assert site.backend.own_networks(site.name)[0].routed
    site.converge()
    assert site.backend.forwards(site.name) == {80: {(site.servers()["app-1"].ips[0], 80)}}

    site.destroy()
    assert not site.resource_counts() and not site.backend.own_networks(site.name)


def test_a_lost_file_comes_back_with_its_network(site, monkeypatch, capsys):
    site.group("plain", count=1)
    site.converge()
    site.path.unlink()
    desk = Desk(site, monkeypatch, capsys)

    desk.run("adopt", "--from-cloud", "--cloud", site.backend.cloud, "--name", site.name, "--yes")

    assert CIDR in site.path.read_text()
    assert json.loads(desk.run("plan", "--json").out)["changes"] == [], site.path.read_text()


def test_lost_replies_leave_one_of_each_part(site_on):
    site = site_on("openstack")
    site.file["networks"] = {"cluster": {"cidr": CIDR, "gateway": "floating", "dns": "192.0.2.53"}}
    site.group("app", count=1, nics=[{"network": "cluster"}])
    faults = [
        Fault("lost_reply", "POST", f"/{path}$") for path in ("networks", "subnets", "routers")
    ]
    faults.append(Fault("lost_reply", "PUT", "add_router_interface"))
    for fault in faults:
        site.sandbox.inject(fault)

    site.converge()

    assert all(fault.fired for fault in faults)
    assert site.backend.own_networks(site.name) == [Network([CIDR], routed=True)]
    site.file["networks"]["cluster"]["dns"] = []
    assert site.changes() == {"subnet/cluster": "update"}
    site.converge()
    assert site.backend.sdk.network.find_subnet("demo-cluster").dns_nameservers == []


def test_a_floating_ip_with_no_route_is_refused_on_another_network(openstack_site):
    site, neutron = openstack_site, openstack_site.backend.sdk.network
    network = neutron.create_network(name=f"bare-{site.name}")
    try:
        neutron.create_subnet(network_id=network.id, cidr=CIDR, ip_version=4)
        site.group("app", count=1, nics=[{"network": network.name}], floating_ip="floating")
        assert "No router joins it to floating" in refusal(site)
        site.group("app", nics=[site.backend.nics[0]])
        assert site.changes()["app-1/floating_ip"] == "create"
    finally:
        neutron.delete_network(network)


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_a_public_address_on_a_network_of_others_needs_a_route(site_on, cloud):
    site = site_on(cloud)
    site.group("app", count=1, floating_ip=True)
    assert site.plan().notes == ()
    site.group("app", floating_ip=None)
    if cloud == "aws":
        vpc = site.backend.ec2.create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]
        place = {"VpcId": vpc, "AvailabilityZone": site.backend.zones[0]}
        subnet = site.backend.ec2.create_subnet(CidrBlock="10.9.0.0/24", **place)["Subnet"]
        site.defaults["nics"] = [{"subnet": subnet["SubnetId"]}]
    else:
        site.sandbox.app.cloud.conditions.unrouted.add("front")
    site.group("app", count=1)
    site.converge()
    site.group("app", floating_ip=True)

    with pytest.raises(FleetError, match="has no route for a floating IP"):
        site.plan()

    if cloud == "aws":
        ec2 = site.backend.ec2
        gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
        ec2.attach_internet_gateway(InternetGatewayId=gateway, VpcId=vpc)
        table = ec2.create_route_table(VpcId=vpc)["RouteTable"]["RouteTableId"]
        ec2.create_route(RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", GatewayId=gateway)
        ec2.associate_route_table(RouteTableId=table, SubnetId=subnet["SubnetId"])
    else:
        site.sandbox.app.cloud.conditions.unrouted.clear()
    site.converge()
