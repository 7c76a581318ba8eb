"""Server groups, scheduler hints, hosts and network_mode."""

import json

import pytest

from tests.openstack.project import ips_of


def group_members(project):
    groups = (g for g in project.sdk.compute.server_groups() if f"={project.site.name} " in g.name)
    return sorted((group.policy, len(group.member_ids)) for group in groups)


@pytest.mark.live_long
def test_more_nodes_than_hosts_names_the_cause_and_a_soft_policy_rolls_them_in(project):
    site = project.site
    if project.sandbox:
        project.sandbox.settings.hosts_per_zone = 2
    site.group("app", count=3, zone="az2", server_group="anti-affinity")

    (failure,) = site.try_apply().failed

    assert "No valid host" in failure.message and "soft-anti-affinity does not" in failure.message
    servers = [project.server(f"app-{number}") for number in (1, 2, 3)]
    assert len({server.host_id for server in servers if server.status == "ACTIVE"}) == 2
    assert site.changes() == {str(failure.address): "replace"}

    site.group("app", server_group="soft-anti-affinity")
    (roll,) = site.plan().rolls
    assert [len(batch) for batch in roll.batches] == [1, 1]
    site.converge()

    assert group_members(project) == [("soft-anti-affinity", 3)]


def test_a_hard_policy_is_placed_one_by_one_and_a_shared_host_is_reported(emulated):
    site, sandbox = emulated.site, emulated.sandbox
    sandbox.settings.boot_time = sandbox.settings.transition_time = 0.1
    site.group("app", count=3, server_group="anti-affinity")
    site.apply()

    calls = [method for method, path in sandbox.requests if "/servers" in path]
    assert "POST POST" not in " ".join(calls)
    assert not site.plan().notes

    with sandbox.app.stocking() as cloud:
        first, _, last = cloud.store.scan("server")
        cloud.save("server", last | {"_host": first["_host"]})
    (note,) = site.plan().notes
    assert "share a host despite anti-affinity" in note and note.count("app-") == 2


def test_groups_for_each_node_are_found_on_small_pages_and_a_lost_one_is_reported(emulated):
    site = emulated.site
    emulated.sandbox.settings.page_size = 2
    site.defaults["server_group"] = "affinity"
    for name in "abc":
        emulated.node(name)
    site.converge()
    assert group_members(emulated) == [("affinity", 3)]

    site.defaults["server_group"] = {"policy": "affinity", "per": "node"}
    site.converge()
    emulated.sandbox.settings.page_size = 1000
    assert group_members(emulated) == [("affinity", 1)] * 3

    emulated.sdk.compute.delete_server_group(next(emulated.sdk.compute.server_groups()))
    site.apply()
    assert "was deleted, and a server joins one only at boot" in site.plan().notes[0]


def test_scheduler_hints_reach_nova_for_a_server_that_boots_without_a_network(project):
    nova = project.sdk.compute
    group = nova.create_server_group(name=project.named("theirs"), policy="soft-affinity")
    project.later(nova.delete_server_group, group)
    elsewhere = "0c0ffee0-0000-4000-8000-000000000001"
    hints = {
        "group": group.name,
        "different_host": [elsewhere],
        "query": [">=", "$free_ram_mb", "1024"],
        "build_near_host_ip": "10.0.0.0/8",
        "different_cell": ["far"],
        "additional_properties": {"rack": "7"},
    }
    nics = [{"network": "private", "hotplug": True}]
    project.node("vm", scheduler_hints=hints, network_mode="NONE", nics=nics, zone_hints="az2")
    project.site.converge()

    server = project.server("vm")
    stored = nova.get(f"/servers/{server.id}", microversion="2.100").json()["server"]
    assert json.loads(stored["scheduler_hints"].pop("query")[0]) == [">=", "$free_ram_mb", 1024]
    assert stored["scheduler_hints"] == {
        "group": [group.id],
        "different_host": [elsewhere],
        "build_near_host_ip": ["10.0.0.0"],
        "cidr": ["/8"],
        "different_cell": ["far"],
        "rack": ["7"],
    }
    assert (stored["server_groups"], server.availability_zone) == ([group.id], "az2")
    assert project.boot_request("vm").body["server"]["networks"] == "none"
    assert [port.name for port in project.sdk.network.ports(device_id=server.id)] == [
        project.named("vm-private")
    ]


def test_an_administrator_chooses_the_host_and_nova_the_only_network(project, monkeypatch):
    project.become_admin(monkeypatch)
    if project.sandbox:  # The lab's administrator owns one network.
        for name in "dv", "mgmt", "be":
            project.sdk.network.delete_network(project.sdk.network.find_network(name))
    project.node("a", hypervisor_hostname="compute2", nics=[], network_mode="auto")
    project.node("b", zone_hints="az2:compute5", nics=[], network_mode="none")

    project.site.converge()

    a, b = project.server("a"), project.server("b")
    (port,) = project.sdk.network.ports(device_id=a.id)
    outputs = project.site.outputs()["nodes"]
    assert (set(outputs["a"]["private_ips"]), outputs["b"]["private_ips"]) == (ips_of(port), [])
    assert outputs["b"]["availability_info"] == {"zone": "az2", "zone_hints": "az2:compute5"}
    assert project.boot_request("a").body["server"]["hypervisor_hostname"] == "compute2"
    assert project.boot_request("b").body["server"]["availability_zone"] == "az2:compute5"
    if not project.sandbox:
        assert (a.hypervisor_hostname, b.compute_host) == ("compute2", "compute5")
