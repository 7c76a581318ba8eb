"""Where real clouds differ from a new one with default policy, and what the plan must foresee."""

from ipaddress import ip_address

import pytest

import fleetform
from fleetform import FleetError
from fleetform.sandbox.openstack import seed
from fleetform.terraform.export import export, export_offline
from tests.openstack.project import edit, ips_of


def make_flavor(project, suffix, disk):
    name = project.named(suffix)
    if project.sandbox:
        with project.sandbox.app.stocking() as cloud:
            cloud.save("flavor", {**seed.identity(name), "vcpus": 1, "ram": 512, "disk": disk})
    else:
        flavor = project.admin.compute.create_flavor(name=name, vcpus=1, ram=512, disk=disk)
        project.later(project.admin.compute.delete_flavor, flavor)
    return name


def test_what_would_fail_after_the_deletion_is_refused_before_it(project):
    site = project.site
    node = project.node("vm")
    site.converge()
    server = project.server("vm")

    def refused(*, replace=(), **settings):
        node.clear()
        node.update(settings)
        return project.refusal(replace=replace)

    diskless = make_flavor(project, "diskless", 0)
    assert list(refused(flavor=diskless, replace=["vm"])) == [f"Flavor {diskless} has no disk"]
    (problem,) = refused(flavor="m1.xs").values()
    assert problem.summary == "Flavor m1.xs has a smaller disk" and "--replace vm" in problem.fix
    assert site.changes(replace=["vm"])["vm/server"] == "replace"
    assert list(refused(scheduler_hints={"different_host": ["db-2"]})) == ["db-2 is not an id"]
    gateway = {"network": "private", "ip": "10.10.0.1", "mac": "fa:16:3e:00:12:34"}
    assert "10.10.0.1 is a gateway's address" in refused(nics=[gateway])
    assert list(refused(metadata={f"key{n}": "x" for n in range(125)})) == [
        "Too many metadata items, with the mark's"
    ]
    files = [{"file": "/etc/big", "content": "x" * 10241}]
    assert list(refused(personalities=files)) == ["Too many bytes in a personality"]

    project.sdk.compute.lock_server(server)
    try:
        assert list(refused(metadata={"a": "b"})) == ["vm/server is locked"]
        (problem,) = project.refusal(destroy=True).values()
        assert problem.summary == "vm/server cannot be deleted" and "locked" in problem.cause
    finally:
        project.sdk.compute.unlock_server(server)
    assert project.server("vm").id == server.id


def test_an_image_must_fit_the_flavors_disk_and_may_be_hidden(emulated):
    id_ = emulated.make_image("big", os_hidden=True)
    emulated.node("vm", image=emulated.named("big"))
    assert emulated.site.changes()["vm/server"] == "create"

    edit(emulated, "image", id_, virtual_size=21 * 2**30)
    (problem,) = emulated.refusal().values()
    assert "21 GiB of disk" in problem.cause


def test_a_project_over_its_quota_keeps_its_servers(emulated):
    site = emulated.site
    site.group("app", count=2)
    site.apply()
    before = site.servers()
    site.sandbox.settings.quotas["instances"] = 1
    site.group("app", generation=1)

    with pytest.raises(FleetError, match="instances: needs 1, 0 free"):
        site.apply()

    assert site.servers() == before


def test_quotas_of_volume_types_count_and_unregistered_limits_do_not(emulated):
    site = emulated.site
    site.sandbox.settings.quotas["cores"] = 0
    type_ = emulated.sdk.block_storage.find_type("ceph-hdd")
    edit(emulated, "volume_type", type_.id, _limits={"gigabytes": 5})
    emulated.node("vm", volumes={"data": {"size": 8, "type": type_.id}})

    def short():
        return {quota.name for quota in site.plan().quotas if quota.short}

    assert short() == {"cores", "gigabytes of type ceph-hdd"}
    with site.sandbox.app.stocking() as cloud:
        cloud.save("registered_limit", {"id": "1", "resource_name": "servers"})
    assert short() == {"gigabytes of type ceph-hdd"}


def test_a_floating_ips_dns_name_is_a_template_and_is_checked_first(emulated):
    floating = {"network": "floating", "dns_name": "{{ node }}", "dns_domain": "example.org."}
    emulated.node("vm", floating_ip=floating)
    emulated.site.converge()
    assert [each.dns_name for each in emulated.floating_ips("vm-private")] == ["vm"]

    floating["dns_name"] = "{{ node }}_1"
    assert list(emulated.refusal()) == ["Invalid dns_name"]


def test_a_node_with_only_hot_plugged_nics_boots_with_none(project):
    project.node("vm", nics=[{"network": "private", "hotplug": True}])

    project.site.converge()

    assert project.boot_request("vm").body["server"]["networks"] == "none"
    assert len(list(project.sdk.network.ports(device_id=project.server("vm").id))) == 1


def test_on_another_projects_network_only_the_subnet_is_asked_for(project):
    site = project.site
    if project.sandbox:
        project.sandbox.settings.variant, name = "shared-network", "private"
    else:
        neutron, name = project.admin.network, project.named("shared")
        network = neutron.create_network(name=name, is_shared=True)
        project.later(neutron.delete_network, network)
        neutron.create_subnet(
            network_id=network.id, cidr="10.10.0.0/16", ip_version=4, is_dhcp_enabled=False
        )
    nic = {"network": name}
    node = project.node("vm", nics=[nic])
    site.converge()

    # Neutron chose the address at random, and to pin the one that the port has is no change.
    (held,) = ips_of(project.port(f"vm-{name}"))
    node["nics"] = [nic | {"ip": held}]
    assert site.changes() == {}
    other = str(ip_address(held) + 1)
    owners = {"ip": other, "mac": "fa:16:3e:00:12:34", "port_security": False}
    for setting, value in (owners | {"allowed_address_pairs": ["10.10.3.4"]}).items():
        node["nics"] = [nic | {setting: value}]
        assert list(project.refusal()) == [f"Cannot set {setting} on network {name}"]
    node["nics"] = [{"network": "floating"}]
    assert list(project.refusal()) == ["Cannot put a NIC on floating"]

    before = project.port(f"vm-{name}").id
    node["nics"] = [nic | {"value_specs": {"dns_domain": ""}}]
    site.converge()
    assert project.port(f"vm-{name}").id != before and project.server("vm").status == "ACTIVE"


def test_clouds_yaml_may_lack_the_password_and_lift_the_checks_of_policy(variant, monkeypatch):
    project = variant("shared-network")
    project.node("vm", nics=[{"network": "private", "ip": "10.10.3.3"}])
    project.use_profile(monkeypatch, {"custom_policy": True}, password=None)
    (problem,) = project.refusal().values()
    assert "OS_PASSWORD" in problem.fix

    monkeypatch.setenv("OS_PASSWORD", "sandbox")
    assert project.site.changes()["vm/port/private"] == "create"


@pytest.mark.parametrize(
    ("name", "settings", "summary"),
    [
        ("provider-only", {"floating_ip": "floating"}, "This cloud has no floating IPs"),
        ("minimal", {"volumes": {"data": {"size": 1}}}, "This cloud has no volumes"),
        (
            "no-security-groups",
            {"allow": [{"port": 22, "from": "0.0.0.0/0"}]},
            "This cloud has no security groups",
        ),
    ],
)
def test_what_the_cloud_lacks_is_refused_by_name(variant, name, settings, summary):
    project = variant(name)
    project.node("vm", **settings)

    assert list(project.refusal()) == [summary]


def test_a_rule_for_an_address_group_does_not_stand_for_ours(project):
    project.node("vm", allow=[{"port": 22, "from": "0.0.0.0/0"}])
    project.site.apply()
    neutron, id_ = project.sdk.network, "5a4db0c5-0000-4000-8000-000000000009"
    if not project.sandbox:
        id_ = neutron.create_address_group(name=project.named("a"), addresses=["10.0.0.1/32"]).id
        project.later(neutron.delete_address_group, id_)
    neutron.create_security_group_rule(
        security_group_id=neutron.find_security_group(project.named("vm")).id,
        direction="ingress",
        protocol="tcp",
        port_range_min=22,
        port_range_max=22,
        remote_address_group_id=id_,
    )

    assert project.site.changes() == {}


def test_an_operators_default_rules_open_nothing_on_a_group_of_members(variant):
    project = variant("default-rules")
    project.node("db", allow=[{"port": 22, "from": ["0.0.0.0/0", "web"]}])
    project.node("web")

    project.site.converge()

    group = project.sdk.network.find_security_group(project.named("web-members"))
    assert group.security_group_rules == []


def test_an_export_pins_an_image_that_terraform_would_not_find(emulated, tmp_path):

    id_ = emulated.make_image("golden", visibility="community")
    emulated.node("vm", image=emulated.named("golden"))
    with emulated.site.connect() as connection:
        export(connection, tmp_path / "out")
    export_offline(fleetform.load([emulated.site.path]), tmp_path / "out")

    text = (tmp_path / "out" / "main.tf").read_text()
    assert id_ in text and "openstack_images_image_v2" not in text
