import pytest

from fleetform.sandbox.openstack import seed
from tests.openstack.project import free_ips, ips_of


def options(project, ips, groups, policy, label):
    return {
        "name": project.named(label),
        "description": f"the {label} port",
        "fixed_ips": ips,
        "security_groups": groups,
        "admin_state_up": False,
        "allowed_address_pairs": ["10.99.0.0/24", {"ip": "10.99.1.1", "mac": "fa:16:3e:00:00:09"}],
        "extra_dhcp_options": [
            {"name": "mtu", "value": "1400"},
            {"name": "tftp-server", "value": "a"},
        ],
        "dns_name": f"{label}-Name",
        "qos_policy": policy,
        "tags": ["one", "team/{{ node }}"],
    }


def pairs(port):
    return {(each["ip_address"], each["mac_address"]) for each in port.allowed_address_pairs}


def dhcp(port):
    return {each["opt_name"]: each["opt_value"] for each in port.extra_dhcp_opts}


@pytest.mark.live_long
def test_every_port_option_is_set_changed_and_removed_at_boot_and_hot_plugged(project):
    site, neutron = project.site, project.sdk.network
    network = project.make_network("net", "10.1.0.0/24", "10.2.0.0/24")
    first, second = project.make_security_group("a"), project.make_security_group("b")
    gold, silver = project.make_qos_policy("gold"), project.make_qos_policy("silver")
    default = neutron.find_security_group("default").id
    hosts = {"boot": 5, "hot": 6}
    nics = {
        label: {"key": label, "network": network.name, "hotplug": label == "hot"}
        | {"mac": f"fa:16:3e:00:00:0{host}"}
        | options(project, [f"10.2.0.{host}", f"10.1.0.{host}"], [first.name], gold.name, label)
        for label, host in hosts.items()
    }
    project.node("vm", nics=list(nics.values()))

    site.converge()

    server = project.server("vm")
    assert project.boot_request("vm").body["server"]["networks"] == [
        {"port": project.port("boot").id}
    ]
    assert site.outputs()["nodes"]["vm"]["private_ips"] == ["10.2.0.5", "10.2.0.6"]
    ids = {}
    for label, host in hosts.items():
        port = project.port(label)
        ids[label] = port.id
        assert (port.device_id, port.mac_address) == (server.id, f"fa:16:3e:00:00:0{host}")
        assert ips_of(port) == {f"10.1.0.{host}", f"10.2.0.{host}"}
        assert port.description.endswith(f"] the {label} port")
        assert (port.security_group_ids, port.is_admin_state_up) == ([first.id], False)
        assert pairs(port) == {
            ("10.99.0.0/24", port.mac_address),
            ("10.99.1.1", "fa:16:3e:00:00:09"),
        }
        assert dhcp(port) == {"mtu": "1400", "tftp-server": "a"}
        assert (port.dns_name, port.qos_policy_id) == (f"{label}-name", gold.id)
        assert set(port.tags) == {"one", "team/vm"}

    # Other software adds its own, and the file changes everything.
    for label, host in hosts.items():
        port = project.port(label)
        neutron.update_port(
            port,
            security_group_ids=[first.id, default],
            allowed_address_pairs=[*port.allowed_address_pairs, {"ip_address": "10.98.0.1"}],
            extra_dhcp_opts=[{"opt_name": "ntp-server", "opt_value": "10.0.0.1"}],
        )
        neutron.put(f"/ports/{port.id}/tags/theirs")
        nics[label].update(
            name=project.named(f"{label}2"),
            description="changed",
            fixed_ips=[f"10.1.0.1{host}", {"subnet": f"{network.name}-1"}],
            security_groups=[second.id],
            admin_state_up=True,
            allowed_address_pairs=["10.97.0.1"],
            extra_dhcp_options=[{"name": "mtu", "value": "9000"}],
            dns_name=f"{label}2",
            qos_policy=silver.id,
            tags=["two"],
        )
    assert set(site.changes().values()) == {"update"}
    site.converge()

    for label, host in hosts.items():
        port = project.port(f"{label}2")
        assert (port.id, port.device_id) == (ids[label], server.id)
        assert ips_of(port) == {f"10.1.0.1{host}", f"10.2.0.{host}"}
        assert port.description.endswith("] changed")
        assert (set(port.security_group_ids), port.is_admin_state_up) == (
            {second.id, default},
            True,
        )
        assert {ip for ip, _ in pairs(port)} == {"10.97.0.1", "10.98.0.1"}
        assert dhcp(port) == {"mtu": "9000", "ntp-server": "10.0.0.1"}
        assert (port.dns_name, port.qos_policy_id) == (f"{label}2", silver.id)
        assert set(port.tags) == {"two", "theirs"}

    site.apply(replace=["vm"])

    assert site.changes() == {}
    successor = project.server("vm").id
    assert successor != server.id
    for label in hosts:
        port = project.port(f"{label}2")
        assert (port.id, port.device_id, port.dns_name) == (ids[label], successor, f"{label}2")

    for label, host in hosts.items():
        kept = {key: nics[label][key] for key in ("key", "network", "hotplug")}
        nics[label].clear()
        nics[label].update(kept, ip=f"10.2.0.{host}")
    site.converge()

    for label, host in hosts.items():
        port = project.port(f"vm-{label}")
        assert (port.id, port.device_id, ips_of(port)) == (
            ids[label],
            successor,
            {f"10.2.0.{host}"},
        )
        assert port.description.endswith("]")
        assert (port.security_group_ids, port.tags) == ([default], ["theirs"])
        assert ({ip for ip, _ in pairs(port)}, list(dhcp(port))) == ({"10.98.0.1"}, ["ntp-server"])
        assert (port.dns_name, port.qos_policy_id) == ("", None)


def test_hot_ports_come_and_go_and_lose_their_security_without_touching_the_server(project):
    site = project.site
    network = project.make_network("net", "10.1.0.0/24", "fd00:1::/64")
    hot = {"network": network.name, "hotplug": True}
    boot = {"network": network.name, "key": "boot", "port_security": False}
    bare = hot | {"key": "bare", "no_security_groups": True, "dns_name": "bare"}
    mute = hot | {"key": "mute", "no_fixed_ip": True}
    special = hot | {"key": "special", "value_specs": {"dns_domain": "example.test."}}
    node = project.node("vm", nics=[boot, bare, mute])
    site.converge()

    server = project.server("vm").id
    ports = {key: project.port(f"vm-{key}") for key in ("boot", "bare", "mute")}
    assert {port.device_id for port in ports.values()} == {server}
    assert [port.security_group_ids for port in ports.values()] == [[], [], []]
    assert [port.is_port_security_enabled for port in ports.values()] == [False, True, True]
    assert [len(port.fixed_ips) for port in ports.values()] == [2, 2, 0]
    outputs = site.outputs()["nodes"]["vm"]
    assert {outputs["access_ip_v4"], outputs["access_ip_v6"]} == ips_of(ports["boot"])

    del boot["port_security"]
    bare.update(mac="fa:16:3e:00:00:07", port_security=False)
    node["nics"] = [boot, special, bare]
    assert site.changes() == {
        "vm/server": "update",
        "vm/port/boot": "update",
        "vm/port/bare": "replace",
        "vm/port/mute": "delete",
        "vm/port/special": "create",
    }
    site.converge()

    assert project.port("vm-mute") is None
    now = {key: project.port(f"vm-{key}") for key in ("boot", "bare", "special")}
    assert {port.device_id for port in now.values()} == {server}
    assert now["boot"].is_port_security_enabled and len(now["boot"].security_group_ids) == 1
    assert (now["bare"].mac_address, now["bare"].dns_name) == ("fa:16:3e:00:00:07", "bare")
    assert (ips_of(now["bare"]), now["bare"].is_port_security_enabled) == (
        ips_of(ports["bare"]),
        False,
    )
    assert now["special"].dns_domain == "example.test."


def test_floating_ips_follow_their_nic_through_every_change(project):
    site, held = project.site, project.make_floating_ip()
    one, two, three = free_ips(3)
    main = {"network": "private", "fixed_ips": [one, two]}
    floating = {"network": "floating", "subnets": ["floating"], "description": "ours"}
    floating |= {"dns_name": "www", "dns_domain": "example.test."}
    a = project.node("a", nics=[main, {"network": "be", "hotplug": True}], floating_ip=floating)
    b = project.node("b", floating_ip={"address": held.floating_ip_address})
    site.converge()

    (own,) = project.floating_ips("a-private")
    assert (own.fixed_ip_address, own.description.endswith("] ours")) == (one, True)
    asked = project.requests("POST", "/floatingips")[0].body["floatingip"]
    assert (asked["dns_name"], asked["dns_domain"]) == ("www", "example.test.")
    assert asked["subnet_id"] == project.sdk.network.find_subnet("floating").id
    assert any("did not keep the DNS name" in note for note in site.plan().notes) == (
        not own.dns_name
    )
    assert [each.id for each in project.floating_ips("b-private")] == [held.id]

    # The address that it leads to goes, and both servers are replaced.
    main["fixed_ips"] = [two, three]
    floating.update(fixed_ip=three, description="changed")
    site.defaults["generation"] = 1
    site.converge()

    (same,) = project.floating_ips("a-private")
    assert (same.id, same.fixed_ip_address) == (own.id, three)
    assert same.description.endswith("] changed")
    outputs = site.outputs()["nodes"]
    assert outputs["a"]["floating_ips"] == [own.floating_ip_address]
    assert outputs["b"]["floating_ips"] == [held.floating_ip_address]

    del floating["fixed_ip"]
    floating["nic"] = "be"
    site.converge()
    assert [each.id for each in project.floating_ips("a-be")] == [own.id]

    # The two nodes trade: each port has one floating IP too many for a moment.
    a["floating_ip"], b["floating_ip"] = b["floating_ip"] | {"nic": "be"}, "floating"
    site.converge()

    assert [each.id for each in project.floating_ips("a-be")] == [held.id]
    assert [each.id for each in project.floating_ips("b-private")] not in ([], [held.id], [own.id])
    assert project.sdk.network.get_ip(own.id).port_id is None  # It is retained.

    site.destroy()
    assert project.sdk.network.find_ip(own.id) is None
    after = project.sdk.network.get_ip(held.id)
    assert (after.port_id, after.description) == (None, "theirs")
    assert site.resource_counts().keys() <= {"floatingips"}


def test_an_allocated_address_that_the_file_names_is_never_released(emulated):
    site, node = emulated.site, emulated.node("vm", floating_ip="floating")
    site.converge()
    (own,) = emulated.floating_ips("vm-private")
    other = emulated.node("other", floating_ip={"address": own.floating_ip_address})
    assert list(emulated.refusal()) == [f"Cannot borrow {own.floating_ip_address}"]

    node["floating_ip"] = other.pop("floating_ip")
    site.converge()
    del site.file["nodes"]["vm"]
    site.converge()
    other["floating_ip"] = {"address": own.floating_ip_address}
    site.converge()

    assert [(each.id, each.description) for each in emulated.floating_ips("other-private")] == [
        (own.id, "")
    ]


def test_a_floating_ip_tries_its_subnets_in_turn(emulated):
    with emulated.sandbox.app.stocking() as cloud:
        network = seed.network(cloud, "outside", external=True)
        seed.subnet(cloud, network, "tiny", "198.51.100.0/30")
        seed.subnet(cloud, network, "roomy", "192.0.2.0/24")
    floating = {"network": "outside", "subnets": ["tiny", "roomy"]}
    emulated.site.group("app", count=2, floating_ip=floating)

    emulated.site.converge()

    ranges = sorted(each.floating_ip_address[:8] for each in emulated.sdk.network.ips())
    assert ranges == ["192.0.2.", "198.51.1"]


def test_shuffled_interfaces_change_nothing_and_boot_order_follows_the_file(emulated):
    site, networks = emulated.site, ["mgmt", "private", "be", "dv"]
    emulated.sandbox.settings.shuffle_interfaces = True
    node = emulated.node("vm", nics=[{"network": name} for name in networks])
    site.apply()

    ports = [emulated.port(f"vm-{name}") for name in networks]
    assert emulated.boot_request("vm").body["server"]["networks"] == [{"port": p.id} for p in ports]
    for _ in range(3):
        assert site.changes() == {}
        assert site.outputs()["nodes"]["vm"]["private_ips"] == [min(ips_of(p)) for p in ports]
    node["nics"].reverse()
    assert site.changes() == {}


def test_an_address_in_the_file_is_not_handed_to_another_new_node(emulated):
    emulated.make_network("net", "10.1.0.0/29")
    nic = {"network": emulated.named("net"), "key": "net"}
    emulated.site.group("app", count=4, nics=[nic])
    emulated.node("last", nics=[nic | {"ip": "10.1.0.2"}])

    emulated.site.converge()

    assert ips_of(emulated.port("last-net")) == {"10.1.0.2"}


def test_a_later_namesake_of_its_network_leaves_a_port_as_it_is(emulated):
    nics = [{"network": "private"}, {"subnet": "be"}]
    emulated.node("vm", nics=nics, security_groups=["permit_all"])
    emulated.site.converge()

    twin = emulated.sdk.network.create_network(name="private")
    emulated.sdk.network.create_subnet(
        name="be", network_id=twin.id, cidr="10.3.0.0/24", ip_version=4
    )

    assert emulated.site.changes() == {}


def test_a_new_vnic_type_makes_a_new_port_and_so_does_dropping_it(emulated):
    nic = {"network": "be", "hotplug": True, "binding": {"vnic_type": "direct"}}
    emulated.node("vm", nics=[{"network": "private"}, nic])
    emulated.site.converge()
    assert emulated.port("vm-be").binding_vnic_type == "direct"

    del nic["binding"]
    emulated.site.converge()
    assert emulated.port("vm-be").binding_vnic_type == "normal"

    nic["binding"] = {"vnic_type": "normal"}
    assert emulated.site.changes() == {}


def test_an_administrator_binds_ports_and_the_keys_of_others_stay_in_the_profile(
    emulated, monkeypatch
):
    emulated.become_admin(monkeypatch)
    binding = {"host_id": "host-1", "profile": {"trusted": True, "old": 1}}
    emulated.node("vm", nics=[{"network": "private", "binding": binding}])
    emulated.site.converge()
    port = emulated.port("vm-private")
    assert (port.binding_host_id, port.binding_profile) == (binding["host_id"], binding["profile"])

    with emulated.sandbox.app.stocking() as cloud:
        stored = cloud.need("port", port.id)
        cloud.save("port", stored | {"binding:profile": port.binding_profile | {"pci_slot": "1"}})
    binding.update(host_id="another", profile={"trusted": False})
    emulated.site.converge()

    port = emulated.sdk.network.get_port(port.id)
    assert port.binding_host_id == "another"
    assert port.binding_profile == {"trusted": False, "pci_slot": "1"}
