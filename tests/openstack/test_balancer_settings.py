"""Each setting of a balancer, read back with openstacksdk and then changed."""

from unittest.mock import patch

import pytest

from fleetform import FleetError
from fleetform.clouds.openstack.kinds.server import boot
from tests.backends.openstack import until
from tests.openstack.octavia import Octavia, declare, idle
from tests.support.marks import put_on, release


def test_every_setting_takes_effect_and_changes_in_place(openstack_site):
    site, octavia = openstack_site, Octavia(openstack_site)
    site.group("app", count=1, nics=[{"network": "be"}, {"network": "private"}])
    settings = declare(
        site,
        subnet="private",
        floating_ip="floating",
        allow=["192.0.2.0/24"],
        per_node={"ssh": {"targets": ["app"], "first_port": 2200, "target_port": 22}},
        services={
            "web": {
                "targets": ["app"],
                "port": 80,
                "target_port": 8080,
                "protocol": "http",
                "health": {"http": "/up", "port": 9000},
                "allow": ["198.51.100.0/24", "192.0.2.7/32"],
                "idle_timeout": "5m",
            },
            "dns": {
                "targets": ["app"],
                "port": 53,
                "protocol": "udp",
                "nic": "be",
                "health": {"tcp": True},
            },
        },
    )
    site.converge()

    balancer, (ssh, web, dns) = octavia.balancer(), map(octavia.listener, (2200, 80, 53))
    be, private = (octavia.address("app-1", name) for name in ("be", "private"))
    assert balancer.vip_subnet_id == private["subnet_id"]
    assert (ssh.protocol, web.protocol, dns.protocol) == ("TCP", "HTTP", "UDP")
    assert ssh.allowed_cidrs == dns.allowed_cidrs == ["192.0.2.0/24"]
    assert sorted(web.allowed_cidrs) == ["192.0.2.7/32", "198.51.100.0/24"]
    assert [idle(each) for each in (ssh, web)] == [3600, 300]
    for listener, ip, ports in (
        (ssh, private, (22, None)),
        (web, private, (8080, 9000)),
        (dns, be, (53, None)),
    ):
        [member] = octavia.members(listener)
        assert (member.address, member.subnet_id) == (ip["ip_address"], ip["subnet_id"])
        assert (member.protocol_port, member.monitor_port) == ports
    assert (octavia.monitor(web).type, octavia.monitor(web).url_path) == ("HTTP", "/up")
    assert octavia.monitor(dns).type == "TCP"
    assert site.outputs()["load_balancers"]["gateway"] == {
        "address": octavia.public_address(),
        "private_ip": balancer.vip_address,
        "id": balancer.id,
    }

    del settings["allow"], settings["services"]["web"]["idle_timeout"]
    settings["per_node"]["ssh"]["idle_timeout"] = "2h"
    settings["services"]["web"] |= {"allow": ["203.0.113.0/24"], "health": {"http": "/ready"}}
    assert set(site.changes().values()) == {"update"}
    site.converge()

    after = [octavia.listener(port) for port in (2200, 80, 53)]
    assert [each.id for each in after] == [ssh.id, web.id, dns.id]
    assert [each.allowed_cidrs or None for each in after] == [None, ["203.0.113.0/24"], None]
    assert [idle(each) for each in after[:2]] == [7200, 50]
    assert octavia.monitor(web).url_path == "/ready"
    assert octavia.members(web)[0].monitor_port is None


def test_parts_come_and_go_round_what_others_added(openstack_site):
    site, octavia = openstack_site, Octavia(openstack_site)
    site.group("app", count=2)
    site.group("none", count=0)
    web = {"targets": ["app"], "port": 80, "health": {"http": "/"}}
    settings = declare(site, services={"web": web})
    site.apply()
    pool = octavia.listener(80).default_pool_id
    theirs = octavia.add_member(pool, address="10.10.250.1", weight=7, backup=True, name="theirs")
    held = octavia.sdk.network.create_ip(
        floating_network_id=octavia.sdk.network.find_network("floating").id, description=site.name
    )
    try:
        web |= {"port": 8000, "target_port": 80, "targets": ["none"], "health": {"tcp": True}}
        settings["floating_ip"] = {"address": held.floating_ip_address}
        site.converge()

        listener = octavia.listener(8000)
        assert site.backend.forwards(site.name) == {8000: {("10.10.250.1", 80)}}
        [kept] = octavia.members(listener)
        assert (kept.id, kept.name, kept.weight, kept.backup) == (theirs.id, "theirs", 7, True)
        assert (listener.default_pool_id, octavia.monitor(listener).type) == (pool, "TCP")
        assert octavia.public_address() == held.floating_ip_address

        site.destroy()
        assert until(lambda: octavia.sdk.network.get_ip(held.id).port_id is None)
    finally:
        octavia.sdk.network.delete_ip(held.id, ignore_missing=False)
    assert site.resource_counts() == {}


@pytest.fixture
def site(site_on):
    site = site_on("openstack")
    site.group("app", count=2)
    return site


def gateway(site, **more):
    ssh = {"targets": ["app"], "first_port": 2200, "target_port": 22}
    web = {"targets": ["app"], "port": 80, "health": {"http": "/"}}
    return declare(site, per_node={"ssh": ssh}, services={"web": web}, **more)


def test_the_public_address_can_be_owned_written_down_borrowed_and_dropped(site):
    octavia, settings = Octavia(site), gateway(site, floating_ip="floating")
    site.apply()
    balancer, own = octavia.balancer(), octavia.public_address()
    network = octavia.sdk.network
    held = network.create_ip(floating_network_id=network.find_network("floating").id)

    settings["floating_ip"] = {"address": own}
    assert site.changes() == {"floating_ip/gateway": "update"}
    site.converge()
    assert octavia.public_address() == own

    settings["floating_ip"] = {"address": held.floating_ip_address}
    site.converge()
    assert {ip.floating_ip_address for ip in network.ips()} == {own, held.floating_ip_address}
    network.delete_ip(network.find_ip(own))
    assert site.outputs()["load_balancers"]["gateway"]["address"] == held.floating_ip_address
    assert octavia.public_address() == held.floating_ip_address

    settings["floating_ip"] = "floating"
    site.converge()
    assert octavia.public_address() not in (None, held.floating_ip_address)

    del settings["floating_ip"]
    site.converge()
    assert [ip.port_id for ip in network.ips()] == [None, None]
    site.converge(delete_data=True)
    assert [(ip.id, ip.port_id) for ip in network.ips()] == [(held.id, None)]
    assert site.outputs()["load_balancers"]["gateway"]["address"] == balancer.vip_address


def test_a_balancer_that_moves_network_keeps_its_ports_and_its_floating_ip(site):
    octavia, settings = Octavia(site), gateway(site, floating_ip="floating")
    site.apply()
    site.group("app", count=1, retired=[1])
    site.apply()
    old, address, forwards = octavia.balancer(), octavia.public_address(), octavia.forwards()

    settings["network"] = "be"
    site.converge()

    assert octavia.balancer().vip_network_id != old.vip_network_id
    assert (octavia.public_address(), octavia.forwards()) == (address, forwards)


@pytest.mark.parametrize(
    "nic", [{"ip": "10.10.3.3"}, {"network": "be", "key": "private"}, {"network": "be"}]
)
def test_a_member_follows_its_nodes_address(site, nic):
    gateway(site)
    site.apply()
    before = site.servers()["app-1"].ips

    site.group("app", nodes={"1": {"nics": [{"network": "private", **nic}]}})
    assert {change.address.node for change in site.plan().changes} == {"app-1"}
    site.converge()

    [first], [second] = (site.servers()[node].ips for node in ("app-1", "app-2"))
    assert (first,) != before
    assert Octavia(site).forwards() == {
        80: {(first, 80), (second, 80)},
        2200: {(first, 22)},
        2201: {(second, 22)},
    }


def test_a_new_protocol_and_target_port_keep_the_nodes_ports(site):
    octavia, settings = Octavia(site), gateway(site)
    site.apply()

    settings["per_node"]["ssh"] |= {"protocol": "udp", "target_port": 51820}
    settings["services"]["web"] |= {"protocol": "http", "target_port": 8080}
    site.converge()

    [first], [second] = (site.servers()[node].ips for node in ("app-1", "app-2"))
    assert [octavia.listener(port).protocol for port in (80, 2200, 2201)] == ["HTTP", "UDP", "UDP"]
    assert octavia.forwards() == {
        80: {(first, 8080), (second, 8080)},
        2200: {(first, 51820)},
        2201: {(second, 51820)},
    }
    assert not [tag for port in octavia.sdk.network.ports() for tag in port.tags]


def test_replacing_a_pool_while_its_nodes_roll_takes_two_applies(site):
    settings = gateway(site)
    site.apply()
    settings["services"]["web"]["protocol"] = "http"
    site.group("app", generation=1)

    with pytest.raises(FleetError, match="depend on each other"):
        site.plan()


def test_a_balancer_can_be_added_or_dropped_while_its_nodes_roll(site):
    site.apply()
    resource_counts = site.resource_counts()

    gateway(site)
    site.group("app", generation=1)
    site.converge()
    assert [len(each) for _, each in sorted(Octavia(site).forwards().items())] == [2, 1, 1]

    del site.file["load_balancers"]
    site.group("app", generation=2)
    site.converge()
    assert site.resource_counts() == resource_counts


@pytest.mark.parametrize("public", [{"floating_ip": "floating"}, {}])
def test_user_data_has_the_address_that_the_balancer_ends_up_with(site, monkeypatch, public):
    sent, encode = [], boot._base64
    monkeypatch.setattr(boot, "_base64", lambda data: sent.append(data.decode()) or encode(data))
    site.group("app", user_data_template="join {{ load_balancers.gateway.address }}")
    gateway(site, **public)

    site.converge()

    octavia = Octavia(site)
    assert sent == [f"join {octavia.public_address() or octavia.balancer().vip_address}"] * 2


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"protocol": "udp", "idle_timeout": 60}, "UDP takes no idle_timeout"),
        ({"idle_timeout": "600h"}, "idle_timeout is too long"),
        ({"allow": ["2001:db8::/32"]}, "Cannot allow 2001:db8::/32"),
    ],
)
def test_what_octavia_would_refuse_or_ignore_is_refused_at_plan_time(site, entry, message):
    gateway(site)["per_node"]["ssh"] |= entry

    with pytest.raises(FleetError, match=rf"fleet.yaml:\d+:\d+: {message}"):
        site.plan()


@pytest.mark.parametrize("setting", ["network", "subnet", "floating_ip"])
def test_an_unknown_name_is_refused_at_plan_time(site, setting):
    site.load()
    site.stocks = False
    gateway(site)[setting] = "nowhere"

    with pytest.raises(FleetError, match=r"Unknown .* nowhere"):
        site.plan()


def test_a_cloud_without_octavia_runs_fleets_and_refuses_balancers(site_on):
    site = site_on("openstack", "minimal")
    site.backend.lacks = ()
    site.group("app", count=2)
    site.converge()

    gateway(site)

    with pytest.raises(FleetError, match="This cloud has no load balancers"):
        site.plan()


@pytest.mark.parametrize(
    ("quota", "message"),
    [
        ({"loadbalancer": 0}, "load balancers: needs 1, 0 free"),
        ({"member": 3}, "members: needs 4, 3"),
    ],
)
def test_a_short_quota_stops_the_run_before_any_write(site, quota, message):
    site.sandbox.settings.quotas |= quota
    gateway(site)

    with pytest.raises(FleetError, match=message):
        site.apply()

    assert site.resource_counts() == {}


def test_marks_come_off_and_go_on_again_with_no_rebuild(site):
    octavia = Octavia(site)
    gateway(site)
    site.apply()
    before = octavia.forwards(), octavia.balancer().id
    marks = {found.id: found.mark for found in site.plan().live.values()}

    release(site)
    assert "fleetform" not in octavia.everything()
    # The servers have lost their marks too, so their names are taken.
    renamed = {**site.defaults, "name": "other-{{ node }}"}
    with patch.dict(site.file, defaults=renamed):
        assert site.changes()["load_balancer/gateway"] == "create"

    with site.connect() as connection:
        put_on(connection, marks)

    assert site.changes() == {}
    assert (octavia.forwards(), octavia.balancer().id) == before
