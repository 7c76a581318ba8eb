"""The OpenStack sandbox, seen through openstacksdk."""

import json
import subprocess
import sys
import time
from pathlib import Path

import openstack
import pytest
import requests
from openstack.exceptions import ConflictException, HttpException, NotFoundException

from fleetform.loading import load
from fleetform.sandbox import Sandbox, Settings

EXAMPLES = Path(__file__).parents[2] / "examples"
AN_ID = "11111111-2222-4333-8444-555555555555"


def connect(variables, **changes):
    options = {name[3:].lower(): value for name, value in variables.items()} | changes
    return openstack.connect(load_yaml_config=False, load_envvars=False, **options)


@pytest.fixture
def sandbox():
    """With no delays, whatever a request starts is done before the next one."""
    with Sandbox("openstack", settings=Settings(boot_time=0, transition_time=0)) as running:
        yield running


@pytest.fixture
def cloud(sandbox):
    with connect(sandbox.environment()) as connection:
        yield connection


def boot(cloud, name="web", **options):
    options = {"networks": "none", "image_id": cloud.image.find_image("ipxe").id, **options}
    flavor = cloud.compute.find_flavor("m1.xs")
    return cloud.compute.get_server(
        cloud.compute.create_server(name=name, flavor_id=flavor.id, **options)
    )


def port_on(cloud, network="private", **options):
    return cloud.network.create_port(network_id=cloud.network.find_network(network).id, **options)


def disk(volume, index, **options):
    kinds = {"source_type": "volume", "destination_type": "volume"}
    return {"uuid": volume.id, "boot_index": index, **kinds, **options}


def names(things):
    return sorted(thing.name for thing in things)


def test_a_deleted_server_hands_back_what_it_was_given_and_takes_what_it_made(cloud):
    storage, port = cloud.block_storage, port_on(cloud, "be")
    root = storage.create_volume(size=1, image_id=cloud.image.find_image("ipxe").id)
    data = storage.create_volume(size=1)
    nics = [{"port": port.id}, {"uuid": cloud.network.find_network("dv").id}]
    disks = [disk(root, 0, delete_on_termination=True)]
    server = boot(cloud, networks=nics, block_device_mapping=disks, image_id="")
    cloud.compute.create_volume_attachment(server, data.id)
    cloud.compute.create_server_interface(server, port_id=port_on(cloud, "mgmt").id)
    outside = cloud.network.find_network("floating")
    floating = cloud.network.create_ip(floating_network_id=outside.id, port_id=port.id)

    addresses = cloud.compute.get_server(server).addresses
    assert list(addresses) == ["be", "dv", "mgmt"]
    assert addresses["be"][1]["addr"] == floating.floating_ip_address
    assert storage.get_volume(data).attachments[0]["device"] == "/dev/vdb"

    cloud.compute.delete_server(server)

    assert list(cloud.compute.servers()) == []
    assert [each.device_id for each in cloud.network.ports()] == ["", ""]
    assert [(each.id, each.status) for each in storage.volumes()] == [(data.id, "available")]
    assert cloud.network.get_ip(floating).port_id == port.id
    assert [each.status for each in cloud.compute.servers(changes_since="2000-01-01")] == [
        "DELETED"
    ]


def test_a_building_server_holds_its_volume_and_refuses_edits(sandbox, cloud):
    volume = cloud.block_storage.create_volume(size=1)
    sandbox.settings.boot_time = 3600
    server = boot(cloud, block_device_mapping=[disk(volume, -1)], tags=["ours"])

    assert server.status == "BUILD"
    assert cloud.block_storage.get_volume(volume).status == "reserved"
    assert names(cloud.compute.servers(tags="ours")) == ["web"]
    with pytest.raises(ConflictException):
        cloud.compute.set_server_metadata(server, role="web")
    cloud.compute.delete_server(server, force=True)
    assert cloud.block_storage.get_volume(volume).status == "available"


def test_power_states_follow_the_actions(cloud):
    server, compute = boot(cloud), cloud.compute
    for action, status in [
        (compute.pause_server, "PAUSED"),
        (compute.unpause_server, "ACTIVE"),
        (compute.shelve_server, "SHELVED_OFFLOADED"),
        (compute.unshelve_server, "ACTIVE"),
        (compute.stop_server, "SHUTOFF"),
        (lambda it: compute.resize_server(it, compute.find_flavor("m1.large")), "VERIFY_RESIZE"),
        (compute.confirm_server_resize, "SHUTOFF"),
        (compute.start_server, "ACTIVE"),
    ]:
        action(server)
        assert compute.get_server(server).status == status

    assert compute.get_server(server).flavor.original_name == "m1.large"
    assert compute.get_limits().absolute.total_cores_used == 4


def test_named_servers_fail_to_boot_or_to_resize(sandbox, cloud):
    sandbox.settings.failing_boots.add("bad")
    sandbox.settings.ignored_resizes.add("stuck")
    bad, stuck = boot(cloud, "bad"), boot(cloud, "stuck")

    cloud.compute.resize_server(stuck, cloud.compute.find_flavor("m1.large"))

    assert (bad.status, bad.fault["code"]) == ("ERROR", 500)
    stuck = cloud.compute.get_server(stuck)
    assert (stuck.status, stuck.flavor.original_name) == ("ACTIVE", "m1.xs")


@pytest.mark.parametrize(
    ("policy", "hosts", "failures"),
    [("anti-affinity", 2, 1), ("soft-anti-affinity", 2, 0), ("affinity", 1, 0)],
)
def test_three_servers_on_two_hosts(sandbox, cloud, policy, hosts, failures):
    sandbox.settings.hosts_per_zone = 2
    group = cloud.compute.create_server_group(name="group", policy=policy)
    placement = {"availability_zone": "az2", "scheduler_hints": {"group": group.id}}

    servers = [boot(cloud, **placement) for _ in range(3)]

    assert len({each.host_id for each in servers} - {""}) == hosts
    assert sum("No valid host" in str(each.fault) for each in servers) == failures
    assert cloud.compute.get_server_group(group).member_ids == [each.id for each in servers]


def test_every_list_is_paged_without_loss(sandbox, cloud):
    expected, subnet = list("abcde"), cloud.network.find_subnet("dv")
    for name in expected:
        boot(cloud, name)
        port_on(cloud, name=name)
        cloud.block_storage.create_volume(name=name, size=1, metadata={"of": "us"})
        cloud.load_balancer.create_load_balancer(name=name, vip_subnet_id=subnet.id, tags=["x"])
        cloud.image.post("/images", json={"name": name})
    private = cloud.network.find_network("private")
    sandbox.settings.page_size = 2
    sandbox.requests.clear()

    assert names(cloud.compute.servers()) == expected
    assert sandbox.requests.total == 3
    assert names(cloud.compute.servers(changes_since="2000-01-01T00:00:00Z")) == expected
    assert names(cloud.network.ports(network_id=private.id)) == expected
    assert names(cloud.block_storage.volumes(properties=json.dumps({"of": "us"}))) == expected
    assert names(cloud.load_balancer.load_balancers(tags="x")) == expected
    assert names(cloud.image.images()) == [*expected, "ipxe", "ubuntu-22.04"]


def test_neutron_filters_by_several_ids_and_cuts_fields(cloud):
    ports = [port_on(cloud, name=name) for name in "abc"]

    reply = cloud.network.get(f"/ports?id={ports[2].id}&id={ports[0].id}&fields=name")

    assert reply.json() == {"ports": [{"name": "a"}, {"name": "c"}]}
    address = ports[1].fixed_ips[0]["ip_address"]
    assert names(cloud.network.ports(fixed_ips=f"ip_address={address}")) == ["b"]


def test_a_bulk_of_ports_is_made_whole_or_not_at_all(cloud):
    twin = {"network_id": cloud.network.find_network("dv").id, "mac_address": "00:00:00:00:00:02"}

    assert cloud.network.post("/ports", json={"ports": [twin, twin]}).status_code == 409

    assert list(cloud.network.ports()) == []
    assert cloud.network.get_quota(cloud.current_project_id, details=True).ports["used"] == 0


def test_a_small_subnet_runs_out_and_an_unrouted_one_takes_no_floating_ip(cloud):
    network = cloud.network.create_network(name="tiny")
    cloud.network.create_subnet(network_id=network.id, cidr="10.9.0.0/29", ip_version=4)
    ports = [port_on(cloud, "tiny") for _ in range(5)]
    outside = cloud.network.find_network("floating")

    assert len({port.fixed_ips[0]["ip_address"] for port in ports}) == 5
    with pytest.raises(ConflictException, match="No more IP addresses"):
        port_on(cloud, "tiny")
    with pytest.raises(NotFoundException, match="not reachable"):
        cloud.network.create_ip(floating_network_id=outside.id, port_id=ports[0].id)


def test_new_things_are_late_in_lists_but_can_be_read(sandbox, cloud):
    sandbox.settings.listing_lag = 3600

    assert boot(cloud, networks=[{"port": port_on(cloud).id}]).status == "ACTIVE"
    assert list(cloud.compute.servers()) == list(cloud.network.ports()) == []


def test_interfaces_can_come_in_any_order(sandbox, cloud):
    server = boot(cloud, networks=[{"port": port_on(cloud, name).id} for name in ("dv", "be")])
    sandbox.settings.shuffle_interfaces = True

    orders = {tuple(cloud.compute.get_server(server.id).addresses) for _ in range(12)}

    assert orders == {("dv", "be"), ("be", "dv")}


@pytest.mark.parametrize(
    ("quota", "status", "make"),
    [
        ("cores", 403, boot),
        ("port", 409, port_on),
        ("gigabytes", 413, lambda cloud: cloud.block_storage.create_volume(size=1)),
    ],
)
def test_each_service_refuses_over_quota_in_its_own_way(sandbox, cloud, quota, status, make):
    sandbox.settings.quotas[quota] = 1
    make(cloud)

    with pytest.raises(HttpException, match=f"Quota exceeded for {quota}") as refusal:
        make(cloud)
    assert refusal.value.status_code == status


@pytest.mark.parametrize("wrong", [{"quotas": {"ports": 1}}, {"nova_microversion": "3"}])
def test_a_setting_that_would_do_nothing_is_refused(wrong):
    with pytest.raises(ValueError, match=r"quota ports|microversion"):
        Sandbox("openstack", settings=Settings(**wrong))


def test_an_older_nova_says_so_and_refuses_newer_requests(sandbox, cloud):
    sandbox.settings.nova_microversion = "2.42"

    assert cloud.compute.get_endpoint_data().max_microversion == (2, 42)
    assert cloud.compute.get("/servers", microversion="2.43").status_code == 406
    assert boot(cloud).flavor.id == cloud.compute.find_flavor("m1.xs").id


def test_tokens_expire_and_passwords_are_checked(sandbox, cloud):
    def status_with(token):
        url = f"{sandbox.url}/network/v2.0/ports"
        return requests.get(url, headers={"X-Auth-Token": token}, timeout=30).status_code

    assert (status_with(cloud.auth_token), status_with("forged")) == (200, 401)
    sandbox.settings.token_lifetime = 0
    assert status_with(connect(sandbox.environment()).authorize()) == 401
    with pytest.raises(Exception, match="401"):
        connect(sandbox.environment(), password="wrong").authorize()


def test_a_key_pair_belongs_to_one_user(sandbox, cloud):
    key = cloud.compute.get_keypair("my_key_pair").public_key
    cloud.compute.create_keypair(name="mine", public_key=key)

    with connect(sandbox.environment(), username="colleague") as colleague:
        assert names(colleague.compute.keypairs()) == ["my_key_pair"]
    assert names(cloud.compute.keypairs()) == ["mine", "my_key_pair"]


def test_a_volume_grows_changes_type_and_passes_its_metadata_through_a_backup(cloud):
    storage = cloud.block_storage
    volume = storage.create_volume(size=1, metadata={"owner": "old"})
    storage.extend_volume(volume, 3)
    storage.retype_volume(volume, "ceph-hdd")
    backup = storage.create_backup(volume_id=volume.id)

    restored = storage.create_volume(backup_id=backup.id, metadata={"owner": "new"})

    assert storage.get_volume(volume).volume_type == "ceph-hdd"
    restored = storage.get_volume(restored)
    assert (restored.size, restored.metadata["owner"]) == (3, "old")


def test_a_balancer_takes_one_change_at_a_time_and_leaves_nothing(sandbox, cloud):
    octavia = cloud.load_balancer
    members = [{"address": f"10.10.0.{n}", "protocol_port": 22} for n in (5, 6, 7)]
    pool = {"name": "p", "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN", "members": members[:2]}
    listeners = [{"protocol": "TCP", "protocol_port": 22, "default_pool": pool}]
    home = {"vip_network_id": cloud.network.find_network("private").id}
    balancer = octavia.create_load_balancer(**home, listeners=listeners)
    pool_id = balancer.pools[0]["id"]
    kept = list(octavia.members(pool_id))[1]

    octavia.put(f"/lbaas/pools/{pool_id}/members", json={"members": members[1:]})

    tree = octavia.get(f"/lbaas/loadbalancers/{balancer.id}/statuses").json()["statuses"]
    now = tree["loadbalancer"]["listeners"][0]["pools"][0]["members"]
    assert [member["address"] for member in now] == ["10.10.0.6", "10.10.0.7"]
    assert now[0]["id"] == kept.id
    assert cloud.network.get_port(balancer.vip_port_id).device_owner == "Octavia"

    octavia.delete_load_balancer(balancer, cascade=True)
    assert [*octavia.listeners(), *octavia.pools(), *cloud.network.ports()] == []

    busy = octavia.create_load_balancer(**home)
    assert octavia.get_load_balancer(busy).provisioning_status == "ACTIVE"
    sandbox.settings.transition_time = 3600
    octavia.create_listener(load_balancer_id=busy.id, protocol="TCP", protocol_port=1)
    with pytest.raises(ConflictException, match="immutable"):
        octavia.create_listener(load_balancer_id=busy.id, protocol="TCP", protocol_port=2)


def test_a_killed_sandbox_loses_nothing_and_the_next_finishes_the_boot(tmp_path):
    script = f"""
import json, pathlib, sys
from fleetform.sandbox import Sandbox, Settings
with Sandbox("openstack", pathlib.Path({str(tmp_path)!r}), Settings(boot_time=0.2)) as sandbox:
    print(json.dumps(sandbox.environment()), flush=True)
    sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as child:
        with connect(json.loads(child.stdout.readline())) as cloud:
            id = boot(cloud).id
        child.kill()
    time.sleep(0.2)

    with Sandbox("openstack", tmp_path) as sandbox, connect(sandbox.environment()) as cloud:
        server = cloud.compute.get_server(id)
        assert server.status == "ACTIVE"
        assert server.links[0]["href"].startswith(sandbox.url)


def test_the_store_does_no_more_for_a_request_as_the_cloud_grows(sandbox, cloud):
    network, image = cloud.network.find_network("private"), cloud.image.find_image("ipxe")
    body = {"name": "n", "imageRef": image.id, "networks": [{"uuid": network.id}]}
    body["flavorRef"] = cloud.compute.find_flavor("small").id
    steps = []

    def work_to_add(count):
        for _ in range(count):
            steps.clear()
            cloud.compute.post("/servers", json={"server": body})
            cloud.compute.get("/servers/detail?limit=5")
        return len(steps)

    # Counts SQLite's own instructions, so that a query that misses its index shows.
    sandbox.store._db.set_progress_handler(lambda: steps.append(None), 10)
    assert work_to_add(20) * 1.2 > work_to_add(80)


def contents(cloud):
    paths = "/networks", "/subnets", "/security-groups", "/floatingips", "/qos/policies"
    lists = [cloud.network.get(path) for path in paths]
    lists += [cloud.compute.get("/flavors"), cloud.image.get("/images")]
    lists += [cloud.block_storage.get(path) for path in ("/volumes", "/snapshots", "/types")]
    return [reply.json() for reply in lists]


@pytest.mark.parametrize("example", ["multi-nic", "ssh-gateway", "volume-backed"])
def test_a_new_sandbox_already_holds_what_the_examples_name(sandbox, cloud, example):
    before = contents(cloud)

    sandbox.stock(load([EXAMPLES / f"{example}.yaml"]))

    assert contents(cloud) == before


def test_stocking_adds_what_a_file_names_once(sandbox, cloud, tmp_path):
    file = tmp_path / "fleet.yaml"
    file.write_text(f"""
fleet: odd
cloud: openstack
defaults: {{flavor: huge, key_pair: deploy, security_groups: [edge]}}
groups:
  many: {{count: 300, zones: [east, west], image: {AN_ID}, nics: [{{network: dv}}]}}
nodes:
  one:
    boot_volume: {{snapshot: golden, type: nvme, zone: vault}}
    volumes: {{old: {{id: {AN_ID}}}, restored: {{backup: nightly}}}}
    floating_ip: {{network: public, address: 198.51.100.7}}
    nics:
      - {{network: lan, fixed_ips: [172.16.0.1, "2001:db8::5"], qos_policy: gold}}
      - {{key: a, network: split, subnet: low, ip: 192.168.0.5}}
      - {{key: b, network: split, subnet: high, ip: 192.168.0.200}}
      - {{subnet: lonely}}
""")
    sandbox.stock(load([file]))
    once = contents(cloud)
    sandbox.stock(load([file]))

    assert contents(cloud) == once
    neutron, storage = cloud.network, cloud.block_storage
    assert [neutron.find_subnet(name).cidr for name in ("low", "high")] == [
        "192.168.0.0/25",
        "192.168.0.128/25",
    ]
    assert len(neutron.find_network("dv").subnet_ids) == 2
    assert neutron.find_subnet("lonely") and neutron.find_qos_policy("gold")
    assert neutron.find_ip("198.51.100.7").floating_network_id == neutron.find_network("public").id
    assert storage.get_volume(AN_ID).status == storage.find_backup("nightly").status == "available"
    port = port_on(
        cloud,
        "lan",
        fixed_ips=[{"ip_address": "172.16.0.1"}, {"ip_address": "2001:db8::5"}],
        security_group_ids=[neutron.find_security_group("edge").id],
    )
    root = storage.create_volume(
        snapshot_id=storage.find_snapshot("golden").id,
        volume_type="nvme",
        availability_zone="vault",
    )
    server = cloud.compute.create_server(
        name="one",
        flavor_id=cloud.compute.find_flavor("huge").id,
        image_id=AN_ID,
        key_name="deploy",
        availability_zone="west",
        networks=[{"port": port.id}],
        block_device_mapping=[disk(root, 0)],
    )
    assert cloud.compute.get_server(server).status == "ACTIVE"
