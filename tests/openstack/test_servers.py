import base64
import email
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleetform.sandbox.openstack import seed
from tests.backends.openstack import until
from tests.openstack.project import ips_of

KEY = seed.PUBLIC_KEY


def decoded(text):
    return base64.b64decode(text).decode()


def own_metadata(server):
    return {
        key: value for key, value in server.metadata.items() if not key.startswith("fleetform:")
    }


def test_server_options_take_effect_and_change_in_place(project):
    site, nova = project.site, project.sdk.compute
    node = project.node(
        "vm",
        key_pair="my_key_pair",
        config_drive=True,
        admin_pass="first-secret",
        user_data="#!/bin/sh\necho grüß\n",
        personalities=[{"file": "/etc/motd", "content": "hello"}],
        metadata={"role": "{{ node }}", "old": "yes"},
        tags=["one", "{{ node }}"],
        force_delete=True,
        stop_before_destroy=True,
        vendor_options={"detach_ports_before_destroy": True},
    )
    site.converge()

    server, request = project.server("vm"), project.boot_request("vm")
    assert (server.key_name, server.has_config_drive) == ("my_key_pair", "True")
    assert (own_metadata(server), set(server.tags)) == ({"role": "vm", "old": "yes"}, {"one", "vm"})
    assert decoded(project.user_data("vm")) == node["user_data"]
    assert (request.version, request.body["server"]["adminPass"]) == ("2.56", "first-secret")
    assert request.body["server"]["personality"] == [{"path": "/etc/motd", "contents": "aGVsbG8="}]

    nova.post(f"/servers/{server.id}/metadata", json={"metadata": {"theirs": "kept"}})
    nova.put(f"/servers/{server.id}/tags/theirs", microversion="2.26")
    node.update(name=project.named("new"), flavor="m1.large", admin_pass="second-secret")
    node.update(metadata={"role": "db"}, tags=["two"])
    document = site.document()
    assert {change["action"] for change in document["changes"]} == {"update"}
    assert "secret" not in json.dumps(document)
    site.converge()

    changed = project.server("new")
    assert (changed.id, changed.status, changed.flavor.original_name) == (
        server.id,
        "ACTIVE",
        "m1.large",
    )
    assert own_metadata(changed) == {"role": "db", "theirs": "kept"}
    assert set(changed.tags) == {"two", "theirs"} and "secret" not in str(changed.metadata)
    assert project.actions() == ["changePassword", "resize", "confirmResize"]
    bodies = [request.body for request in project.requests("POST", "/action")]
    assert {"changePassword": {"adminPass": "second-secret"}} in bodies

    # The file forgets the node, and its mark still says how to delete it.
    project.sent.clear()
    site.clean_up()
    assert project.actions() == ["os-stop", "forceDelete"]
    assert len(project.requests("DELETE", "/os-interface/")) == 1
    assert not site.resource_counts()


@pytest.mark.live_long
def test_a_server_reaches_each_power_state_and_changes_while_in_it(project):
    site = project.site
    node = project.node("vm", power_state="paused", volumes={"data": {"size": 1}})
    site.apply()
    server = project.server("vm")
    assert server.status == "PAUSED"

    for state, changes in (
        ("shutoff", {"flavor": "m1.large"}),
        ("shelved_offloaded", {"tags": ["one"]}),
        ("shelved_offloaded", {"metadata": {"a": "1"}}),
        ("active", {}),
    ):
        node.update(changes, power_state=state)
        site.converge()
        assert project.server("vm").status == state.upper()

    now = project.server("vm")
    assert (now.id, now.flavor.original_name, now.tags) == (server.id, "m1.large", ["one"])
    assert own_metadata(now) == {"a": "1"} and len(now.attached_volumes) == 1


def test_a_shelved_server_can_be_replaced_and_destroyed(emulated):
    options = {"vendor_options": {"detach_ports_before_destroy": True}}
    emulated.node("vm", power_state="shelved_offloaded", **options)
    emulated.site.converge()
    before = emulated.server("vm").id

    emulated.site.apply(replace=["vm"])

    after = emulated.server("vm")
    assert after.id != before and after.status == "SHELVED_OFFLOADED"
    emulated.site.destroy()
    assert not emulated.site.resource_counts()


def test_the_confirmation_of_a_resize_can_be_left_to_the_cloud(emulated):
    node = emulated.node("vm", vendor_options={"ignore_resize_confirmation": True})
    emulated.site.converge()
    node["flavor"] = "m1.large"

    def confirm():
        until(lambda: emulated.server("vm").status == "VERIFY_RESIZE", seconds=30)
        emulated.sdk.compute.confirm_server_resize(emulated.server("vm"))

    with ThreadPoolExecutor() as cloud:
        confirming = cloud.submit(confirm)
        emulated.site.converge()
        confirming.result()

    assert emulated.actions() == ["resize"]
    assert emulated.server("vm").flavor.original_name == "m1.large"


def test_a_resize_that_does_not_happen_is_explained_and_stops_the_roll(emulated):
    site = emulated.site
    site.group("app", count=3)
    site.converge()
    emulated.sandbox.settings.ignored_resizes.add("demo-app-1")

    site.group("app", flavor="m1.large")
    (failure,) = site.try_apply().failed

    assert "accepted the resize to m1.large but kept m1.small" in failure.message
    assert emulated.actions() == ["resize"]


def test_nodes_boot_with_their_keys_and_peers_and_show_every_output(project):
    site = project.site
    template = "#cloud-config\nruncmd: [ping {{ nodes.db.ip }} {{ groups.web[0].ip }}]\n"
    site.group("web", count=1, user_data_template=template, ssh_keys={"ada": KEY})
    hot = {"network": "be", "hotplug": True, "tags": ["t"], "description": "back"}
    project.node(
        "db",
        zone="az2",
        nics=[hot, {"network": "private"}],
        boot_volume={"size": 1, "metadata": {"disk": "root"}},
        volumes={"data": {"size": 1}},
        floating_ip={"network": "floating", "nic": "private"},
        admin_pass="the-secret",
        metadata={"role": "db"},
        tags=["b", "a"],
    )
    site.converge()

    boot, hot, web = (project.port(name) for name in ("db-private", "db-be", "web-1-private"))
    (boot_ip,), (hot_ip,), (web_ip,) = map(ips_of, (boot, hot, web))
    message = email.message_from_string(decoded(project.user_data("web-1")))
    own, keys, _hook = (part.get_payload() for part in message.get_payload())
    assert f"ping {boot_ip} {web_ip}" in own and KEY in keys and "ada" in keys

    server, root, data = project.server("db"), project.volume("db"), project.volume("db-data")
    outputs = site.outputs(show_secrets=True)["nodes"]["db"]
    brief = [{"id": p.id, "name": p.name, "fixed_ips": list(ips_of(p))} for p in (boot, hot)]
    details = outputs.pop("instance_info")
    assert [each.pop("binding")[0]["vnic_type"] for each in details] == ["normal"] * 2
    assert details == [
        brief[0] | {"type": "boot", "tags": [], "mac_address": boot.mac_address, "description": ""},
        brief[1]
        | {"type": "hot", "tags": ["t"], "mac_address": hot.mac_address, "description": "back"},
    ]
    assert server.created_at <= outputs.pop("updated_at") <= project.server("db").updated_at
    assert outputs == {
        "name": server.name,
        "group": None,
        "zone": "az2",
        "flavor": site.backend.flavors[0],
        "image": site.backend.images[0],
        "lb_ports": {},
        "instance_id": server.id,
        "instance_ids": [server.id],
        "root_volume_id": root.id,
        "root_volume_metadata": root.metadata,
        "private_ips": [boot_ip, hot_ip],
        "all_fixed_ips": [boot_ip, hot_ip],
        "floating_ips": [project.floating_ips("db-private")[0].floating_ip_address],
        "access_ip_v4": boot_ip,
        "access_ip_v6": "",
        "boot_ports": brief[:1],
        "hot_ports": brief[1:],
        "boot_port_ids": [boot.id],
        "hot_port_ids": [hot.id],
        "extra_volume_ids": [data.id],
        "extra_volume_attachment_ids": [f"{server.id}/{data.id}"],
        "instance_metadata": {"role": "db"},
        "all_metadata": server.metadata,
        "all_tags": ["a", "b"],
        "availability_info": {"zone": "az2", "zone_hints": None},
        "admin_pass": "the-secret",
        "created_at": server.created_at,
    }
    assert "the-secret" not in json.dumps(site.outputs())

    site.group("web", count=2)
    assert {address.partition("/")[0] for address in site.changes()} == {"web-2"}


@pytest.mark.parametrize(
    "change",
    [
        {"user_data": "#!/bin/sh\n"},
        {"ssh_keys": {"ada": KEY}},
        {"key_pair": "my_key_pair"},
        {"config_drive": True},
        {"personalities": [{"file": "/a", "content": "b"}]},
        {"scheduler_hints": {"target_cell": "one"}},
        {"zone": "az2"},
        {"server_group": "affinity"},
        {"nics": [{"network": "be"}]},
        {"boot_volume": {"size": 1}},
        {"image": "ipxe"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_what_nova_cannot_change_replaces_the_server_unless_it_is_ignored(emulated, change):
    site, node = emulated.site, emulated.node("vm")
    site.apply()
    before = emulated.server("vm").id

    node.update(change, ignore_changes=list(change))
    site.converge()
    assert emulated.server("vm").id == before

    del node["ignore_changes"]
    assert site.changes()["vm/server"] == "replace"
    site.converge()
    assert emulated.server("vm").id != before


def test_a_new_node_gets_even_what_it_is_told_to_ignore_later(emulated):
    node = emulated.node(
        "vm",
        power_state="shutoff",
        nics=[{"network": "private", "tags": ["t"]}, {"network": "be", "hotplug": True}],
        allow=[{"port": 22, "from": "10.0.0.0/8"}],
        metadata={"a": "1"},
        ignore_changes=["power_state", "nics", "allow", "metadata", "flavor"],
    )
    emulated.site.converge()

    server = emulated.server("vm")
    assert (server.status, emulated.port("vm-be").device_id) == ("SHUTOFF", server.id)
    assert emulated.port("vm-private").tags == ["t"]
    rules = emulated.sdk.network.find_security_group("demo-vm").security_group_rules
    assert 22 in [rule["port_range_min"] for rule in rules]

    node.update(power_state="active", metadata={"a": "2"}, flavor="m1.large")
    node["nics"].pop()
    assert emulated.site.changes() == {}


@pytest.mark.parametrize("version", ["2.1", "2.26", "2.46", "2.53"])
def test_an_older_nova_runs_a_fleet_with_all_that_it_has(emulated, version):
    site, minor = emulated.site, int(version[2:])
    emulated.sandbox.settings.nova_microversion = version
    nics = [{"network": "private"}, {"network": "be", "hotplug": True}]
    node = emulated.node("vm", nics=nics, boot_volume={"size": 1}, server_group="anti-affinity")
    node.update(personalities=[{"file": "/a", "content": "b"}], tags=["t"] if minor >= 26 else [])
    site.converge()
    node.update(flavor="m1.large", volumes={"data": {"size": 1}})
    site.converge()

    assert max(int(each.version[2:]) for each in emulated.sent if each.version[:1] == "2") <= minor
    emulated.sandbox.settings.nova_microversion = "2.100"
    server = emulated.server("vm")
    assert (server.flavor.original_name, server.tags) == ("m1.large", node["tags"])
    assert len(server.attached_volumes) == 2


def test_an_older_nova_refuses_by_name_what_it_lacks(emulated):
    emulated.sandbox.settings.nova_microversion = "2.14"
    emulated.node("a", tags=["t"], server_group="soft-affinity")
    emulated.node("b", nics=[], network_mode="none", hypervisor_hostname="h")

    problems = emulated.refusal()

    for name, version in {
        "tags": 26,
        "soft-affinity": 15,
        "network_mode": 37,
        "hypervisor_hostname": 74,
    }.items():
        cause = f"It needs Nova 2.{version}, and this is 2.14."
        assert problems[f"This cloud has no {name}"].cause == cause
