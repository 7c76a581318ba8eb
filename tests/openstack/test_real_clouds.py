"""Where real clouds differ from a new one with default policy, and what the plan must foresee."""

import json
from dataclasses import replace

import pytest

import fleetform
from fleetform import FleetError
from fleetform.engine.calls import CloudError
from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.sandbox import Fault
from fleetform.sandbox.openstack import seed
from fleetform.terraform.export import export, export_offline
from tests.openstack.project import Project


@pytest.fixture
def variant(site_on, sent):
    def start(name):
        site = site_on("openstack", name)
        site.backend.lacks = ()  # These tests ask for what it lacks on purpose.
        return Project(site, sent)

    return start


def edit(project, kind, id_, **changes):
    """Change the sandbox as its operator, or a failure, would."""
    with project.sandbox.app.stocking() as cloud:
        cloud.save(kind, cloud.need(kind, id_) | changes)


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

    owners = {"ip": "10.10.3.3", "mac": "fa:16:3e:00:12:34", "port_security": False}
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


def test_a_stray_404_is_not_taken_for_an_empty_collection(emulated):
    emulated.node("vm")
    emulated.sandbox.inject(Fault("error", path="/floatingips", status=404))
    with pytest.raises(FleetError, match=r"404.*\(GET /floatingips\)"):
        emulated.site.plan()

    emulated.sandbox.inject(Fault("error", path="/extensions", status=404, times=None))
    assert emulated.site.changes()["vm/server"] == "create"


def test_services_that_the_fleet_does_not_need_may_be_down(emulated):
    site = emulated.site
    node = emulated.node("vm")
    site.apply()
    for path in "^/volume", "^/image", "^/load-balancer":
        site.sandbox.inject(Fault("error", path=path, status=503, times=None))
    site.sandbox.inject(Fault("error", path="/os-server-groups", status=403, times=None))
    site.timing = replace(site.timing, attempts=2)

    plan = site.plan()
    assert plan.is_empty and len(plan.notes) == 4
    assert all("could not be listed" in note for note in plan.notes)
    assert list(site.outputs()["nodes"]) == ["vm"]
    assert list(emulated.refusal(replace=["vm"])) == ["Cannot look up image ubuntu-22.04"]
    node["volumes"] = {"data": {"size": 1}}
    with pytest.raises(FleetError, match="block-storage"):
        site.plan()

    del node["volumes"]
    site.destroy()
    site.sandbox.clear_faults()
    assert site.resource_counts() == {}


def test_volumes_that_cannot_be_listed_are_not_taken_for_gone(emulated):
    node = emulated.node("vm", volumes={"data": {"size": 1}})
    emulated.site.apply()
    del node["volumes"]
    emulated.sandbox.inject(Fault("error", path="/volumes", status=403, times=None))

    with pytest.raises(FleetError, match="403"):
        emulated.site.plan()


def test_a_server_on_a_dead_host_is_deleted_although_it_cannot_stop(emulated):
    site = emulated.site
    emulated.node("vm", volumes={"data": {"size": 1}})
    site.apply()
    old = site.servers()["vm"]
    emulated.sandbox.settings.dead_hosts = {old.id}
    site.timing = replace(site.timing, wait=9)

    site.converge(replace=["vm"])

    new = site.servers()["vm"]
    assert "os-stop" in emulated.actions() and new.id != old.id and new.volumes == old.volumes


def test_a_volume_that_comes_back_from_deleting_fails_at_once(emulated):
    emulated.node("vm", volumes={"data": {"size": 1}})
    emulated.site.apply()
    edit(emulated, "volume", emulated.volume("vm-data").id, _busy=True)

    (failure,) = emulated.site.try_apply(destroy=True, delete_data=True).failed

    assert "could not delete it, and it is now available" in failure.message


def test_a_server_that_a_colleague_soft_deleted_gives_up_its_port_and_volume(variant):
    project = variant("soft-delete")
    project.node("vm", volumes={"data": {"size": 1}})
    project.site.apply()
    old = project.site.servers()["vm"]
    project.site.backend.delete_server(old)

    project.site.converge()

    new = project.site.servers()["vm"]
    assert (new.ips, new.volumes) == (old.ips, old.volumes) and "forceDelete" in project.actions()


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


def test_the_lease_stands_in_nova_while_security_groups_are_full(emulated):
    site, quotas = emulated.site, emulated.sandbox.settings.quotas
    quotas["security_group"] = 2
    site.group("app", count=1)
    site.converge()
    site.group("app", generation=1)
    site.converge()
    assert len(emulated.requests("POST", "/os-server-groups")) == 3  # Two leases and a roll.

    quotas["server_groups"] = 0
    with pytest.raises(FleetError, match="lease needs an empty security group or server group"):
        site.destroy()

    quotas["server_groups"] = 1
    site.destroy()
    assert site.resource_counts() == {}


@pytest.mark.live
def test_an_application_credential_runs_a_fleet_at_a_full_quota(site_on, sent, monkeypatch):
    """In a project of its own, as the quota would stop the lab's other users."""
    project = Project(site_on("lab"), sent)
    site, admin, keystone = project.site, project.admin, project.admin.identity
    tenant = keystone.create_project(name=site.name, domain_id="default")
    user = keystone.create_user(name=site.name, password=site.name, domain_id="default")
    try:
        keystone.assign_project_role_to_user(tenant, user, keystone.find_role("member"))
        member = admin.connect_as(username=site.name, password=site.name, project_id=tenant.id)
        made = member.identity.create_application_credential(user.id, "ci")
        assert len(list(member.network.security_groups())) == 1  # Makes `default`.
        admin.network.update_quota(tenant.id, security_groups=1)
        auth = {
            "auth_url": admin.config.config["auth"]["auth_url"],
            "application_credential_id": made.id,
            "application_credential_secret": made.secret,
        }
        entry = {"auth_type": "v3applicationcredential", "auth": auth}
        path = site.path.with_name("clouds.yaml")
        path.write_text(json.dumps({"clouds": {"lab": entry}}))
        with monkeypatch.context() as patch:
            patch.setenv("OS_CLIENT_CONFIG_FILE", str(path))
            site.timing = replace(site.timing, lease=32)
            project.node("vm", nics=[], network_mode="none")
            site.converge()
            assert [each.status for each in member.compute.servers()] == ["ACTIVE"]
            site.destroy()
        assert len(project.requests("POST", "/os-server-groups")) >= 2
        assert [*member.compute.servers(), *member.compute.server_groups()] == []
    finally:
        for group in admin.network.security_groups(project_id=tenant.id):
            admin.network.delete_security_group(group)
        keystone.delete_user(user)
        keystone.delete_project(tenant)


def test_a_lease_in_nova_is_renewed_and_stays_lost_once_removed(emulated):
    site, quotas = emulated.site, emulated.sandbox.settings.quotas
    emulated.node("vm")

    def mark(token, until):
        return Mark(site.name, "", Address("", "lease"), {"token": token, "until": until})

    async def story(driver):
        locks = driver.locks

        async def begin():
            quotas.update(security_group=2, server_groups=1)
            for each in await locks.fetch():
                await locks.remove(each)
            await locks.add(mark("a", "1"))
            return (await locks.fetch())[0]

        record = await begin()
        await locks.rewrite(record, mark("a", "2"))
        assert [each.mark for each in await locks.fetch()] == [mark("a", "2")]
        quotas.update(security_group=10, server_groups=2)
        for until in "3", "4":
            await locks.rewrite(record, mark("a", until))
            assert site.resource_counts() == {"server_groups": 1}
            assert [each.mark for each in await locks.fetch()] == [mark("a", until)]

        record = await begin()
        await locks.remove(record)
        await locks.add(mark("b", "1"))
        with pytest.raises(CloudError, match="the record is gone"):
            await locks.rewrite(record, mark("a", "2"))

    with site.connect() as connection:
        connection.perform(story)


def test_a_balancer_may_be_ovns_which_refuses_what_it_cannot_do(emulated):
    site = emulated.site
    site.group("app", count=1)
    web = {"port": 80, "targets": ["app"], "health": {"tcp": True}}
    front = {"network": "private", "provider": "ovn", "services": {"web": web}}
    site.file["load_balancers"] = {"front": front}
    site.converge()
    assert [each.provider for each in emulated.sdk.load_balancer.load_balancers()] == ["ovn"]
    assert [pool.lb_algorithm for pool in emulated.sdk.load_balancer.pools()] == ["SOURCE_IP_PORT"]

    del front["provider"]
    web.update(protocol="http", allow=["10.0.0.0/8"], health={"http": "/"})
    assert sorted(emulated.refusal()) == [
        f"The OVN provider has no {what}"
        for what in ("HTTP health check", "allow", "protocol http")
    ]
    front["provider"] = "amfora"
    assert list(emulated.refusal()) == ["Unknown provider amfora"]


def test_a_roll_stops_at_a_node_that_its_pool_finds_unhealthy(emulated, monkeypatch):
    site = emulated.site
    site.group("app", count=2, rollout={"timeout": "1s"})
    web = {"port": 80, "targets": ["app"], "health": {"tcp": True}}
    site.file["load_balancers"] = {"front": {"network": "private", "services": {"web": web}}}
    site.apply()
    before = site.servers()
    monkeypatch.setattr(site.sandbox.app.cloud.backend, "is_healthy", lambda member: False)
    site.group("app", generation=1)

    (failure,) = site.try_apply().failed

    assert "pass its pool's health check" in failure.message
    assert [node for node, server in site.servers().items() if server != before[node]] == ["app-1"]


@pytest.mark.parametrize("mishap", ["stop_server", "delete_server"])
def test_no_rerun_passes_a_node_that_was_down_and_fails_its_pools_check(
    emulated, mishap, monkeypatch
):
    site, octavia = emulated.site, emulated.sdk.load_balancer
    site.group("app", count=2, rollout={"timeout": "1s"})
    web = {"port": 80, "targets": ["app"], "health": {"tcp": True}}
    site.file["load_balancers"] = {"front": {"network": "private", "services": {"web": web}}}
    site.apply()
    before = site.servers()
    getattr(site.backend, mishap)(before["app-1"])
    (pool,) = octavia.pools()
    failing, backend = before["app-1"].ips, site.sandbox.app.cloud.backend

    def report(status):
        """Also of a member that is made anew, as that of a rebuilt server is."""
        is_well = status == "ONLINE"
        monkeypatch.setattr(backend, "is_healthy", lambda m: is_well or m["address"] not in failing)
        (member,) = (each for each in octavia.members(pool) if each.address in failing)
        edit(emulated, "member", member.id, operating_status=status)

    report("ERROR")
    site.group("app", nodes={2: {"generation": 1}})

    for run in "first", "second":
        outcome = site.try_apply()
        assert site.servers()["app-2"] == before["app-2"], run
        assert "pass its pool's health check" in outcome.failed[0].message

    report("ONLINE")
    site.converge()
    assert site.servers()["app-2"] != before["app-2"]


@pytest.mark.live
def test_a_roll_does_not_wait_for_an_octavia_that_reports_no_health(site_on):
    site = site_on("lab")
    site.group("app", count=1, rollout={"timeout": "30s"})
    web = {"port": 80, "targets": ["app"], "health": {"tcp": True}}
    site.file["load_balancers"] = {"front": {"network": "private", "services": {"web": web}}}
    site.apply()
    site.group("app", generation=1)

    site.converge()

    assert site.backend.forwards(site.name) == {80: {(site.servers()["app-1"].ips[0], 80)}}


def test_an_older_octavia_gets_its_parts_singly_and_many_listeners_share_a_limit(variant):
    project = variant("old-release")
    site = project.site
    site.group("app", count=5)
    ssh = {"first_port": 2200, "target_port": 22, "targets": ["app"], "allow": ["10.0.0.0/8"]}
    site.file["load_balancers"] = {"front": {"network": "private", "per_node": {"ssh": ssh}}}

    site.converge()

    listeners = project.sdk.load_balancer.listeners()
    limits = [(each.allowed_cidrs, each.connection_limit) for each in listeners]
    assert limits == [(["10.0.0.0/8"], 40_000)] * 5


def test_an_export_pins_an_image_that_terraform_would_not_find(emulated, tmp_path):

    id_ = emulated.make_image("golden", visibility="community")
    emulated.node("vm", image=emulated.named("golden"))
    with emulated.site.connect() as connection:
        export(connection, tmp_path / "out")
    export_offline(fleetform.load([emulated.site.path]), tmp_path / "out")

    text = (tmp_path / "out" / "main.tf").read_text()
    assert id_ in text and "openstack_images_image_v2" not in text
