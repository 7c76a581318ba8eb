import pytest

from fleetform import FleetError
from fleetform.sandbox.openstack import seed
from tests.backends.openstack import until


def holder(volume):
    return [each["server_id"] for each in volume.attachments]


def test_a_node_boots_from_each_of_the_five_sources(project):
    site, image = project.site, project.sdk.image.find_image("ipxe")
    origin = project.make_volume("origin", image_id=image.id, size=2, metadata={"old": "yes"})
    snapshot = project.make_stored("snapshot", "snapshot", volume_id=origin.id)
    backup = project.make_stored("backup", "backup", volume_id=origin.id)
    del site.defaults["image"]
    project.node("name", image="ipxe", boot_volume={"size": 1})
    project.node("id", image=image.id, boot_volume={})
    project.node("snap", boot_volume={"snapshot": snapshot.name})
    project.node("copy", boot_volume={"source_volume": origin.id, "size": 3})
    project.node(
        "back", zone="az2", boot_volume={"backup": backup.name, "metadata": {"new": "yes"}}
    )

    site.converge()

    roots = {node: project.volume(node) for node in site.file["nodes"]}
    for node, root in roots.items():
        server = project.server(node)
        assert (holder(root), server.image.get("id"), root.is_bootable) == ([server.id], None, True)
    assert [root.size for root in roots.values()] == [1, 20, 2, 3, 2]
    assert [roots[node].volume_image_metadata["image_id"] for node in ("name", "id")] == [
        image.id
    ] * 2
    assert (roots["snap"].snapshot_id, roots["copy"].source_volume_id) == (snapshot.id, origin.id)
    assert roots["back"].metadata.items() >= {"src_backup_id": backup.id, "new": "yes"}.items()
    assert roots["back"].availability_zone == "az2"

    site.destroy()
    assert [project.volume(node) for node in roots] == [None] * 5
    assert project.volume("origin").status == "available"


def test_volumes_grow_change_type_and_outlive_their_server(project):
    site, cinder = project.site, project.sdk.block_storage
    lent, foreign = project.make_volume("lent"), project.make_volume("foreign")
    options = {
        "size": 1,
        "type": "ceph-hdd",
        "description": "first",
        "metadata": {"a": "1", "b": "2"},
    }
    device = {"device_type": "disk", "disk_bus": "scsi", "guest_format": "ext4"}
    root = options | device | {"delete_on_termination": False}
    data = options | {"zone": "nova", "device": "/dev/vdc"}
    data["scheduler_hints"] = {"same_host": [lent.id], "additional_properties": {"rack": "7"}}
    volumes = {"data": data, "lent": {"id": lent.id}}
    node = project.node("vm", zone="az2", boot_volume=root, volumes=volumes)
    site.converge()

    server, ids = project.server("vm"), {}
    for name, zone in ("vm", "az2"), ("vm-data", "nova"):
        volume = project.volume(name)
        ids[name] = volume.id
        assert (volume.size, volume.volume_type, volume.availability_zone) == (1, "ceph-hdd", zone)
        assert volume.description.endswith("] first") and holder(volume) == [server.id]
        assert volume.metadata.items() >= options["metadata"].items()
    assert holder(project.volume("lent")) == [server.id]
    disks = project.boot_request("vm").body["server"]["block_device_mapping_v2"]
    assert disks[0].items() >= device.items() and disks[1]["device_name"] == "/dev/vdc"
    hints = [
        each.body.get("OS-SCH-HNT:scheduler_hints")
        for each in project.requests("POST", "/volumes$")
    ]
    assert {"same_host": [lent.id], "rack": "7"} in hints

    project.sdk.compute.create_volume_attachment(server, volume_id=foreign.id)
    until(lambda: project.volume("foreign").status == "in-use")
    cinder.post(f"/volumes/{ids['vm']}/metadata", json={"metadata": {"theirs": "kept"}})
    for volume in root, data:
        volume.update(size=2, type="ceph-ssd", retype_policy="on-demand", metadata={"a": "3"})
        del volume["description"]
    volumes["more"] = {"size": 1}
    del volumes["lent"]
    assert "replace" not in site.changes().values()
    site.converge()

    for name, id_ in ids.items():
        volume = project.volume(name)
        assert (volume.id, volume.size, volume.volume_type) == (id_, 2, "ceph-ssd")
        assert volume.description.endswith("]") and holder(volume) == [server.id]
        assert volume.metadata["a"] == "3" and "b" not in volume.metadata
    assert project.volume("vm").metadata["theirs"] == "kept"
    retypes = [
        each.body.get("os-retype") for each in project.requests("POST", "/volumes/.*/action")
    ]
    assert [each["migration_policy"] for each in retypes if each] == ["on-demand"] * 2
    assert [holder(project.volume(n)) for n in ("vm-more", "foreign", "lent")] == [
        [server.id],
        [server.id],
        [],
    ]

    root["size"] = 1
    assert "cannot shrink" in project.refusal()["Cannot change the size of vm/boot_volume"].cause

    # The server is replaced while its root volume grows.
    root["size"], node["user_data"] = 3, "#!/bin/sh\n"
    (replacement,) = (c for c in site.document()["changes"] if c["action"] == "replace")
    assert (replacement["address"], replacement["loses"]) == ("vm/server", None)
    site.converge()

    successor = project.server("vm").id
    assert successor != server.id and "os-stop" in project.actions()
    assert [(project.volume(n).id, holder(project.volume(n))) for n in ids] == [
        (id_, [successor]) for id_ in ids.values()
    ]
    assert project.volume("vm").size == 3

    site.apply(destroy=True)
    for name in "vm", "vm-data", "vm-more", "lent", "foreign":
        assert project.volume(name).status == "available"


def test_a_new_image_says_that_the_root_disk_is_lost_and_needs_consent(emulated):
    site = emulated.site
    emulated.node("local")
    emulated.node("backed", boot_volume={"size": 1})
    site.converge()
    site.defaults["image"] = "ipxe"

    losses = {each["address"]: each["loses"] for each in site.document()["changes"]}
    assert losses == {
        "local/server": "its root disk",
        "backed/server": None,
        "backed/boot_volume": "its root disk",
    }
    with pytest.raises(FleetError, match="--allow-destroy"):
        site.apply(allow_destroy=False)
    site.converge()
    assert emulated.volume("backed").volume_image_metadata["image_name"] == "ipxe"


def test_a_republished_image_replaces_nothing_and_destroy_needs_none(project):
    site, first = project.site, project.make_image("image")
    site.defaults["image"] = project.named("image")
    project.node("local")
    project.node("backed", boot_volume={"size": 1})
    site.apply()

    project.sdk.image.delete_image(first)
    second = project.make_image("image")

    plan = site.plan()
    assert plan.is_empty
    assert any("backed, local: built from something other" in note for note in plan.notes)
    project.sdk.image.delete_image(second)
    assert site.changes() == {}
    site.destroy()
    assert not site.resource_counts()


def test_a_kept_root_volume_is_not_lost_to_a_new_image_and_returns_to_its_node(emulated):
    site = emulated.site
    node = emulated.node("vm", boot_volume={"size": 1, "delete_on_termination": False})
    emulated.node("other")
    site.converge()
    root = emulated.volume("vm").id

    assert list(emulated.refusal(replace=["vm"])) == ["vm/boot_volume holds data"]
    node["image"] = "ipxe"
    assert list(emulated.refusal()) == ["vm/boot_volume holds data"]
    del node["image"], site.file["nodes"]["vm"]
    site.converge()
    site.file["nodes"]["vm"] = node
    site.converge()

    volume = emulated.volume("vm")
    assert (volume.id, holder(volume)) == (root, [emulated.server("vm").id])


def test_a_node_with_data_changes_zone_only_if_the_data_may_stay_behind(emulated):
    site, data = emulated.site, {"size": 1}
    node = emulated.node("vm", zone="nova", boot_volume={"size": 1}, volumes={"data": data})
    site.converge()
    before = emulated.volume("vm-data").id

    node["zone"] = "az2"
    assert "zone changed" in emulated.refusal()["vm/volume/data holds data"].cause
    data["zone"] = "nova"
    site.converge()

    server, volume = emulated.server("vm"), emulated.volume("vm-data")
    assert (server.availability_zone, emulated.volume("vm").availability_zone) == ("az2", "az2")
    assert (volume.id, holder(volume)) == (before, [server.id])


def test_storage_follows_compute_where_it_can_and_a_new_storage_zone_moves_nothing(emulated):
    site = emulated.site
    with emulated.sandbox.app.stocking() as cloud:
        seed.zone(cloud, "az3")
    volumes = {"near": {"size": 1}, "mapped": {"size": 1, "zone": {"az2": "nova", "az3": "az2"}}}
    site.group("app", count=2, zones=["az2", "az3"], boot_volume={"size": 1}, volumes=volumes)
    site.converge()

    names = [f"app-{n}{suffix}" for n in (1, 2) for suffix in ("", "-near", "-mapped")]
    zones = [emulated.volume(name).availability_zone for name in names]
    assert zones == ["az2", "az2", "nova", "nova", "nova", "az2"]

    with emulated.sandbox.app.stocking() as cloud:
        seed.volume_zone(cloud, "az3")
    assert site.changes() == {}


def test_a_new_volume_joins_a_server_whose_zone_the_cloud_chose(emulated):
    node = emulated.node("vm", zone="az2")
    emulated.site.converge()

    del node["zone"]
    node["volumes"] = {"data": {"size": 1}}
    emulated.site.converge()

    assert emulated.volume("vm-data").availability_zone == "az2"


def test_existing_volumes_trade_places_in_one_apply(emulated):
    x, y = ({"disk": {"id": emulated.make_volume(name).name}} for name in "xy")
    a, b = emulated.node("a", volumes=x), emulated.node("b", volumes=y)
    emulated.site.converge()

    a["volumes"], b["volumes"] = y, x
    emulated.site.converge()

    assert [holder(emulated.volume(name)) for name in "xy"] == [
        [emulated.server(n).id] for n in "ba"
    ]


def test_a_consistency_group_is_asked_for_and_a_change_needs_a_new_volume(emulated):
    emulated.site.stocks = True
    group = "0c0ffee0-0000-4000-8000-00000000000"
    root = {"size": 1, "type": "ceph-ssd", "consistency_group": f"{group}1"}
    emulated.node("vm", boot_volume=root)
    emulated.site.converge()
    assert emulated.volume("vm").consistency_group_id == f"{group}1"

    root["consistency_group"] = f"{group}2"
    assert emulated.site.changes() == {"vm/server": "replace", "vm/boot_volume": "replace"}


def test_growth_that_cinder_would_refuse_stops_the_plan(emulated):
    root = {"size": 1, "online_resize": False}
    node = emulated.node("vm", boot_volume=root)
    emulated.site.converge()
    root["size"] = 2
    assert list(emulated.refusal()) == ["vm/boot_volume cannot grow while it is attached"]

    node.update(boot_volume={"size": 1}, power_state="shelved_offloaded")
    emulated.site.converge()
    node["boot_volume"]["size"] = 2
    assert list(emulated.refusal()) == ["vm/boot_volume cannot change while its server is shelved"]


def test_a_backup_that_comes_back_without_its_bootable_flag_still_boots(emulated):
    origin = emulated.make_volume("origin")
    backup = emulated.make_stored("backup", "backup", volume_id=origin.id)
    emulated.node("vm", image=None, boot_volume={"backup": backup.id})

    emulated.site.converge()

    assert holder(emulated.volume("vm")) == [emulated.server("vm").id]
