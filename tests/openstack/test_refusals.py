"""What stops a plan, before anything is written."""

import pytest

from fleetform import FleetError
from fleetform.sandbox import Fault
from tests.openstack.project import free_ips


def test_all_that_is_wrong_is_reported_together_with_its_place(project):
    neutron, (taken,) = project.sdk.network, free_ips(1)
    private = neutron.find_network("private")
    foreign = neutron.create_port(network_id=private.id, fixed_ips=[{"ip_address": taken}])
    project.later(neutron.delete_port, foreign)
    twins = [project.make_security_group("twin") for _ in range(2)]
    blank = project.make_volume("blank", size=2)
    project.node(
        "a",
        flavor="m1.smal",
        image="ubuntu-2204",
        key_pair="my_keypair",
        zone="az22",
        nics=[
            {
                "network": "private",
                "ip": "10.11.0.5",
                "security_groups": ["permit-all", twins[0].name],
            },
            {"network": "mgnt", "qos_policy": "none-such"},
            {"network": "be", "subnet": "bee"},
            {"network": "dv", "no_fixed_ip": True},
        ],
        volumes={
            "data": {"size": 1, "type": "ceph-sdd", "zone": "nuva"},
            "old": {"id": "none-such"},
        },
        floating_ip="floatin",
    )
    project.node(
        "b", nics=[{"network": "private", "ip": taken}], floating_ip={"address": "192.0.2.1"}
    )
    project.node("c", nics=[], network_mode="auto", hypervisor_hostname="compute1")
    project.node("d", image=None, boot_volume={"source_volume": blank.id, "size": 1, "zone": "az2"})

    problems = project.refusal()

    for summary, nearest in {
        "flavor m1.smal": "m1.small",
        "image ubuntu-2204": "ubuntu-22.04",
        "key pair my_keypair": "my_key_pair",
        "zone az22": "az2",
        "network mgnt": "mgmt",
        "subnet bee": "be",
        "security group permit-all": "permit_all",
        "volume type ceph-sdd": "ceph-ssd",
        "storage zone nuva": "nova",
        "external network floatin": "floating",
    }.items():
        assert problems[f"Unknown {summary}"].fix == f"Did you mean {nearest}?"
    assert "10.10.0.0/16" in problems["10.11.0.5 is outside its subnet"].cause
    assert all(twin.id in problems[f"Ambiguous security group {twin.name}"].cause for twin in twins)
    held = f"b/port/private cannot have the address {taken} on network {private.id}"
    assert foreign.id in problems[held].cause
    can_boot_bare = bool(neutron.find_extension("ip_allocation"))
    assert ("This cloud cannot boot with a no_fixed_ip NIC" not in problems) == can_boot_bare
    assert problems.keys() >= {
        "Unknown QoS policy none-such",
        "Unknown volume none-such",
        "Unknown floating IP to borrow 192.0.2.1",
        "network_mode: auto has several networks to choose from",
        "hypervisor_hostname is for administrators",
        "The volume is too small",
        "The source_volume is in another zone",
        "The source_volume is not bootable",
    }
    assert len(problems) == (21 if can_boot_bare else 22)
    assert all(problem.at.line for problem in problems.values())
    assert [each.path for each in project.sent if "/auth/tokens" not in each.path] == []


def test_a_successor_that_could_not_boot_costs_no_server(emulated):
    node = emulated.node("vm")
    emulated.site.converge()
    emulated.make_image("large", min_ram=4096, min_disk=30)
    emulated.sdk.image.post("/images", json={"name": "empty"})

    for change, summary in (
        ({"image": "demo-large"}, "Flavor m1.small is too small for image demo-large"),
        (
            {"image": "demo-large", "flavor": "m1.large", "boot_volume": {}},
            "The volume is too small",
        ),
        ({"image": "empty"}, "Image empty is not active"),
        ({"zone_hints": "nova:compute1"}, "zone_hints is for administrators"),
        ({"zone_hints": "nowa"}, "Unknown zone nowa"),
        (
            {"nics": [{"network": "private", "binding": {"host_id": "h"}}]},
            "binding.host_id is for administrators",
        ),
    ):
        node.clear()
        node.update(change)
        assert list(emulated.refusal()) == [summary]


def test_what_others_use_and_what_the_fleet_owns_cannot_be_borrowed(emulated):
    site, sdk = emulated.site, emulated.sdk
    site.backend.create_foreign_server("demo-theirs")
    theirs, volume = emulated.server("theirs"), emulated.make_volume("busy")
    sdk.compute.create_volume_attachment(theirs, volume_id=volume.id)
    port = sdk.network.create_port(network_id=sdk.network.find_network("be").id)
    address = sdk.network.update_ip(
        emulated.make_floating_ip(), port_id=port.id
    ).floating_ip_address
    emulated.node("a", volumes={"data": {"size": 1}}, allow=[{"port": 22, "from": "::/0"}])
    site.converge()

    volumes = {"busy": {"id": volume.id}, "own": {"id": "demo-a-data"}}
    emulated.node(
        "b", volumes=volumes, floating_ip={"address": address}, security_groups=["demo-a"]
    )
    emulated.node("c", floating_ip={"network": "floating", "dns_name": "www"})
    spare = emulated.make_floating_ip().floating_ip_address
    emulated.node("d", floating_ip={"network": "private", "address": spare})

    assert emulated.refusal().keys() == {
        f"Volume {volume.id} is in use",
        "Volume demo-a-data is the fleet's own",
        "Security group demo-a is the fleet's own",
        f"b/port/private cannot have the floating IP {address}",
        "dns_name and dns_domain go together",
        f"{spare} is not on private",
    }


def test_a_setting_that_needs_a_missing_extension_is_refused_by_name(emulated, monkeypatch):
    monkeypatch.setattr("fleetform.sandbox.openstack.neutron.info.EXTENSIONS", ())
    nic = {"network": "private", "dns_name": "a", "tags": ["t"], "port_security": True}
    emulated.node("vm", nics=[nic])

    assert emulated.refusal().keys() == {
        f"This cloud has no {setting}" for setting in ("dns_name", "tags", "port_security")
    }


@pytest.mark.parametrize(
    ("settings", "summary"),
    [
        ({"boot_volume": {"source_replica": "x"}}, "source_replica"),
        ({"boot_volume": {"consistency_group": "x"}}, "consistency_group needs a type"),
        ({"metadata": {"a/b": "c"}}, "Invalid metadata key a/b"),
        ({"metadata": {"fleetform:node": "c"}}, "Invalid metadata key fleetform:node"),
        ({"tags": [str(n) for n in range(51)]}, "Too many tags"),
        ({"nic_defaults": {"dns_name": "{{ node }}_1"}}, "Invalid dns_name"),
        ({"nic_defaults": {"value_specs": {"description": "x"}}}, "cannot set description"),
        ({"nic_defaults": {"description": "x" * 240}}, "would be too long"),
        ({"nics": [], "network_mode": "auto", "security_groups": ["a"]}, "have no NIC"),
    ],
)
def test_a_value_that_openstack_would_refuse_or_drop_is_refused_first(emulated, settings, summary):
    emulated.node("vm", **settings)
    with pytest.raises(FleetError, match=summary):
        emulated.site.plan()


def test_novas_refusal_does_not_repeat_the_value(project):
    """Nova quotes the whole of a value that breaks its schema."""
    hints = {"additional_properties": {"cidr": "it is not a 'hunter2'"}}
    project.node("vm", scheduler_hints=hints, nics=[], network_mode="none")

    (failure,) = project.site.try_apply().failed

    assert "compute answered 400" in failure.message and "hunter2" not in failure.message


def test_a_failed_listing_is_an_error_and_not_an_empty_fleet(emulated):
    emulated.node("vm")
    emulated.site.converge()
    emulated.sandbox.inject(Fault("error", "GET", "/servers/detail", times=None, status=503))

    assert "503" in emulated.refusal()["The cloud did not do as asked"].cause
