"""The sandbox and real OpenStack get the same requests, and must give the same statuses."""

import time
import uuid
from contextlib import ExitStack

import openstack
import pytest

from fleetform.sandbox import Sandbox

NOBODY = "11111111-2222-4333-8444-555555555555"


class Member:
    """Raw calls. What `make` makes is deleted at the end, last first."""

    def __init__(self, connection, undo, pause):
        self.cloud, self.undo, self.pause = connection, undo, pause
        self.name = f"conformance-{uuid.uuid4().hex[:6]}"
        self.differences = []
        self.network = connection.network.find_network("private").id
        self.image = connection.image.find_image("ipxe").id
        self.flavor = connection.compute.find_flavor("m1.xs").id

    def call(self, request, body=None, version=None):
        method, path = request.split()
        _, service, rest = path.split("/", 2)
        proxy = {"volume": "block_storage", "lbaas": "load_balancer"}.get(service, service)
        rest = path if service == "lbaas" else f"/{rest}"
        options = {"json": body, "microversion": version, "raise_exc": False}
        return getattr(self.cloud, proxy).request(rest, method, **options)

    def expect(self, status, request, body=None, version=None):
        reply = self.call(request, body, version)
        if reply.status_code != status:
            self.differences.append(f"{request} {body}: {reply.status_code} {reply.text[:200]}")
            if reply.ok and reply.text and request.startswith("POST") and request.count("/") == 2:
                made = next(iter(reply.json().values()))
                self.undo.callback(self.delete, f"{request.split()[1]}/{made.get('id')}")

    def read(self, path, version=None):
        return next(iter(self.call(f"GET {path}", version=version).json().values()))

    def make(self, path, body, version=None):
        reply = self.call(f"POST {path}", body, version)
        assert reply.ok, reply.text
        made = next(iter(reply.json().values()))
        self.undo.callback(self.delete, f"{path}/{made['id']}")
        return made

    def until(self, condition):
        for _ in range(600):
            if condition():
                return
            time.sleep(self.pause)
        pytest.fail("gave up waiting")

    def wait(self, path, value, field="status"):
        self.until(lambda: self.read(path)[field] == value)

    def delete(self, path):
        query = "?cascade=true" if "loadbalancers" in path else ""
        self.until(lambda: self.call(f"DELETE {path}{query}").status_code in (202, 204, 404))
        self.until(lambda: self.call(f"GET {path}").status_code == 404)

    def port(self, **fields):
        return {"port": {"network_id": self.network, "name": self.name, **fields}}

    def server(self, **fields):
        body = {"name": self.name, "flavorRef": self.flavor, "imageRef": self.image}
        return {"server": {**body, "networks": "none", **fields}}

    def volume(self, **fields):
        made = self.make("/volume/volumes", {"volume": {"name": self.name, "size": 1, **fields}})
        self.wait(f"/volume/volumes/{made['id']}", "available")
        return made["id"]


@pytest.fixture(params=["sandbox", pytest.param("lab", marks=pytest.mark.live)])
def member(request, lab_credentials):
    with ExitStack() as undo:
        if request.param == "lab":
            options, pause = {"cloud": "lab"}, 0.5
        else:
            variables = undo.enter_context(Sandbox("openstack")).environment()
            options, pause = {name[3:].lower(): value for name, value in variables.items()}, 0.01
        yield Member(undo.enter_context(openstack.connect(**options)), undo, pause)


def test_neutron_refuses_alike(member):
    expect, port = member.expect, member.make("/network/ports", member.port(tags=["dropped"]))
    one = f"/network/ports/{port['id']}"
    pair = [{"ip_address": "10.9.0.0/24"}]
    for status, fields in [
        (400, {"mac_address": "00:00:00:00:00:00"}),
        (409, {"mac_address": port["mac_address"]}),
        (409, {"fixed_ips": port["fixed_ips"]}),
        (409, {"fixed_ips": [{"ip_address": "10.10.0.1"}]}),
        (400, {"fixed_ips": [{"ip_address": "192.0.2.1"}]}),
        (404, {"fixed_ips": [{"subnet_id": NOBODY}]}),
        (404, {"network_id": NOBODY}),
        (404, {"security_groups": [NOBODY]}),
        (404, {"qos_policy_id": NOBODY}),
        (400, {"colour": "red"}),
        (400, {"dns_name": "not valid"}),
        (400, {"description": "x" * 256}),
        (403, {"binding:host_id": "host"}),
        (403, {"binding:profile": {"a": "b"}}),
        (400, {"port_security_enabled": False, "security_groups": port["security_groups"]}),
        (409, {"port_security_enabled": False, "allowed_address_pairs": pair}),
    ]:
        expect(status, "POST /network/ports", member.port(**fields))
    expect(409, f"PUT {one}", {"port": {"port_security_enabled": False}})
    expect(403, f"PUT {one}", {"port": {"mac_address": "fa:16:3e:12:34:56"}})
    expect(400, f"PUT {one}", {"port": {"network_id": member.network}})
    expect(404, f"GET {one}/tags/dropped")
    expect(201, f"PUT {one}/tags/kept")
    expect(400, "GET /network/ports?colour=red")
    expect(404, f"GET /network/ports?limit=1&marker={NOBODY}")

    groups, rules = "/network/security-groups", "/network/security-group-rules"
    expect(400, f"POST {groups}", {"security_group": {"tags": ["a"]}})
    group = member.make(groups, {"security_group": {"name": member.name}})["id"]
    ssh = {"protocol": "tcp", "port_range_min": 22, "port_range_max": 22}
    for status, fields in [
        (201, ssh),
        (409, {**ssh, "protocol": "6", "remote_ip_prefix": "0.0.0.0/0"}),
        (409, {"direction": "egress"}),
        (400, {**ssh, "port_range_min": 23}),
        (400, {**ssh, "protocol": None}),
        (400, {"remote_ip_prefix": "::/0"}),
        (404, {"remote_group_id": NOBODY}),
    ]:
        rule = {"security_group_id": group, "direction": "ingress", **fields}
        expect(status, f"POST {rules}", {"security_group_rule": rule})
    expect(200, f"PUT {one}", {"port": {"security_groups": [group]}})
    expect(409, f"DELETE {groups}/{group}")
    expect(200, f"PUT {one}", {"port": {"security_groups": []}})

    outside = {"floating_network_id": member.cloud.network.find_network("floating").id}
    member.make("/network/floatingips", {"floatingip": {**outside, "port_id": port["id"]}})
    for status, fields in [
        (409, {"port_id": port["id"]}),
        (400, {"floating_network_id": member.network}),
        (403, {"floating_ip_address": "203.0.113.77"}),
    ]:
        expect(status, "POST /network/floatingips", {"floatingip": {**outside, **fields}})
    assert member.differences == []


def test_cinder_refuses_alike(member):
    expect, id = member.expect, member.volume(size=2)
    one = f"/volume/volumes/{id}"
    for status, fields in [
        (400, {"size": 0}),
        (400, {"size": None}),
        (400, {"availability_zone": "nowhere"}),
        (404, {"volume_type": "none-such"}),
        (400, {"imageRef": NOBODY}),
        (404, {"snapshot_id": NOBODY}),
        (404, {"backup_id": NOBODY}),
        (400, {"source_volid": id}),
        (400, {"source_volid": id, "size": 2, "availability_zone": "az2"}),
        (400, {"source_replica": id}),
        (400, {"metadata": {"key": "x" * 256}}),
    ]:
        expect(status, "POST /volume/volumes", {"volume": {"size": 1, **fields}}, "3.53")
    expect(400, f"POST {one}/action", {"os-extend": {"new_size": 2}})
    expect(400, f"POST {one}/action", {"os-retype": {"new_type": "ceph-ssd"}})
    expect(404, f"POST {one}/action", {"os-retype": {"new_type": "none-such"}})
    expect(404, f"DELETE {one}/metadata/absent")
    expect(404, f"GET /volume/volumes/detail?marker={NOBODY}")
    member.make("/volume/snapshots", {"snapshot": {"volume_id": id}})
    expect(400, f"DELETE {one}")
    assert member.differences == []


def test_nova_refuses_bad_servers_alike(member):
    bare = member.make("/network/ports", member.port(fixed_ips=[]))["id"]
    root = {"boot_index": 0, "source_type": "volume", "destination_type": "volume"}
    blank = [{**root, "uuid": member.volume()}]
    for status, version, fields in [
        (400, "2.52", {"flavorRef": "none-such"}),
        (400, "2.52", {"imageRef": NOBODY}),
        (400, "2.52", {"imageRef": ""}),
        (400, "2.52", {"imageRef": "", "block_device_mapping_v2": blank}),
        (400, "2.52", {"key_name": "none-such"}),
        (400, "2.52", {"availability_zone": "nowhere"}),
        (403, "2.52", {"availability_zone": "nova:host"}),
        (400, "2.52", {"tags": ["a/b"]}),
        (400, "2.51", {"tags": ["a"]}),
        (400, "2.52", {"metadata": {"a/b": ""}}),
        (400, "2.52", {"user_data": "A" * 65536}),
        (400, "2.57", {"personality": []}),
        (403, "2.74", {"hypervisor_hostname": "host"}),
        (400, "2.36", {}),
        (409, "2.52", {"networks": "auto"}),
        (400, "2.52", {"networks": [{"port": NOBODY}]}),
        (400, "2.52", {"networks": [{"uuid": NOBODY}]}),
    ]:
        member.expect(status, "POST /compute/servers", member.server(**fields), version)
    # With this extension, which routed networks bring, Nova takes a port that has no address.
    status = 202 if member.cloud.network.find_extension("ip_allocation") else 400
    reply = member.call("POST /compute/servers", member.server(networks=[{"port": bare}]), "2.52")
    if reply.ok:
        member.undo.callback(member.delete, f"/compute/servers/{reply.json()['server']['id']}")
    assert reply.status_code == status
    hinted = {**member.server(), "os:scheduler_hints": {"group": NOBODY}}
    member.expect(400, "POST /compute/servers", hinted, "2.52")
    member.expect(400, f"GET /compute/servers/detail?marker={NOBODY}")
    member.expect(400, "GET /compute/servers/detail?changes-since=yesterday")
    pair = {"keypair": {"name": member.name, "public_key": "nonsense"}}
    member.expect(400, "POST /compute/os-keypairs", pair)
    group = {"server_group": {"name": member.name, "policies": ["soft-affinity"]}}
    member.expect(400, "POST /compute/os-server-groups", group, "2.14")
    assert member.differences == []


def test_nova_guards_a_running_server_alike(member):
    expect, port = member.expect, member.make("/network/ports", member.port())["id"]
    named = member.make("/network/ports", member.port(dns_name="another"))["id"]
    volume = member.volume(imageRef=member.image)
    disk = {"boot_index": 0, "source_type": "volume", "destination_type": "volume", "uuid": volume}
    nics, disks = (
        {"networks": [{"port": port}]},
        {"block_device_mapping_v2": [disk], "imageRef": ""},
    )
    id = member.make("/compute/servers", member.server(**nics, **disks), "2.52")["id"]
    one = f"/compute/servers/{id}"
    expect(400, "POST /compute/servers", member.server(**disks), "2.52")
    member.wait(one, "ACTIVE")

    expect(409, "POST /compute/servers", member.server(**nics), "2.52")
    expect(409, f"POST {one}/os-interface", {"interfaceAttachment": {"port_id": port}})
    expect(404, f"POST {one}/os-interface", {"interfaceAttachment": {"port_id": NOBODY}})
    expect(500, f"POST {one}/os-interface", {"interfaceAttachment": {"port_id": named}})
    expect(400, f"POST {one}/os-volume_attachments", {"volumeAttachment": {"volumeId": volume}})
    expect(400, f"DELETE {one}/os-volume_attachments/{volume}")
    expect(404, f"DELETE {one}/os-volume_attachments/{NOBODY}")
    expect(400, f"DELETE /volume/volumes/{volume}")
    expect(400, f"POST /volume/volumes/{volume}/action", {"os-extend": {"new_size": 2}}, "3.41")
    expect(409, f"POST {one}/action", {"os-start": None})
    expect(409, f"POST {one}/action", {"confirmResize": None})
    expect(400, f"POST {one}/action", {"resize": {"flavorRef": member.flavor}})
    expect(404, f"DELETE {one}/metadata/absent")
    expect(404, f"GET {one}/tags", version="2.25")

    expect(202, f"POST {one}/action", {"shelve": None})
    member.wait(one, "SHELVED_OFFLOADED")
    expect(403, f"POST {one}/action", {"shelveOffload": None})
    expect(409, f"POST {one}/metadata", {"metadata": {"a": "b"}})
    expect(409, f"PUT {one}/tags", {"tags": ["a"]}, "2.26")
    expect(200, f"PUT {one}", {"server": {"name": f"{member.name}-renamed"}})
    assert member.differences == []
    assert member.read(one)["OS-EXT-AZ:availability_zone"] == ""


def test_a_boot_overwrites_the_dns_name_of_a_port_alike(member):
    port = member.make("/network/ports", member.port(dns_name="another"))["id"]
    server = member.make("/compute/servers", member.server(networks=[{"port": port}]), "2.52")
    member.wait(f"/compute/servers/{server['id']}", "ACTIVE")

    assert member.read(f"/network/ports/{port}")["dns_name"] == member.name


def test_octavia_refuses_alike(member):
    expect, many = member.expect, "/lbaas/loadbalancers"
    target = {"address": "10.10.0.9", "protocol_port": 22}
    check = {"type": "TCP", "delay": 5, "timeout": 5, "max_retries": 3}
    plain = {"protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"}
    pool = {**plain, "name": "ssh", "members": [target], "healthmonitor": check}
    listener = {"protocol": "TCP", "protocol_port": 22}

    def tree(*listeners):
        body = {"name": member.name, "vip_network_id": member.network, "listeners": listeners}
        return {"loadbalancer": body}

    expect(400, f"POST {many}", {"loadbalancer": {}})
    expect(400, f"POST {many}", {"loadbalancer": {"vip_subnet_id": NOBODY}})
    expect(400, f"POST {many}", tree({**listener, "default_pool": plain}))
    expect(400, f"POST {many}", tree({**listener, "default_pool": {"name": "undefined"}}))
    made = member.make(many, tree({**listener, "default_pool": pool}))
    pool_id, listener_id = made["pools"][0]["id"], made["listeners"][0]["id"]
    members, parent = f"/lbaas/pools/{pool_id}/members", {"loadbalancer_id": made["id"]}
    member.wait(f"{many}/{made['id']}", "ACTIVE", "provisioning_status")

    expect(409, "POST /lbaas/listeners", {"listener": {**listener, **parent}})
    expect(409, "POST /lbaas/listeners", {"listener": {**listener, **parent, "protocol": "HTTP"}})
    expect(400, "POST /lbaas/listeners", {"listener": {**listener, **parent, "protocol_port": 0}})
    expect(400, f"PUT /lbaas/listeners/{listener_id}", {"listener": {"protocol_port": 23}})
    expect(400, f"PUT /lbaas/listeners/{listener_id}", {"listener": {"allowed_cidrs": ["::/0"]}})
    expect(409, "POST /lbaas/pools", {"pool": {**plain, "listener_id": listener_id}})
    expect(400, "POST /lbaas/pools", {"pool": plain})
    expect(
        501, "POST /lbaas/pools", {"pool": {**plain, **parent, "lb_algorithm": "SOURCE_IP_PORT"}}
    )
    expect(409, f"POST {members}", {"member": target})
    expect(400, f"POST {members}", {"member": {**target, "address": "nonsense"}})
    expect(409, "POST /lbaas/healthmonitors", {"healthmonitor": {**check, "pool_id": pool_id}})
    expect(400, f"DELETE {many}/{made['id']}")
    expect(400, "GET /lbaas/listeners?colour=red")
    expect(200, f"GET /lbaas/listeners?load_balancer_id={made['id']}")
    expect(200, f"GET /lbaas/pools?loadbalancer_id={made['id']}")
    expect(409, f"PUT {members}", {"members": [{**target, "protocol_port": 23}] * 2})
    expect(202, f"PUT {members}", {"members": []})
    assert member.differences == []
