"""A volume's successor is made before anything is detached or deleted."""

import pytest

from tests.backends.openstack import until
from tests.scenarios.test_crashes import limp


@pytest.fixture
def snapshot_of(openstack_site):
    cinder, made = openstack_site.backend.sdk.block_storage, []

    def take(volume_id):
        made.append(cinder.create_snapshot(volume_id=volume_id, is_forced=True).id)
        until(lambda: cinder.get_snapshot(made[-1]).status == "available")
        return made[-1]

    yield take
    openstack_site.apply(destroy=True, delete_data=True)
    for id_ in made:
        cinder.delete_snapshot(id_)
        until(lambda id_=id_: cinder.get(f"/snapshots/{id_}").status_code == 404)


def test_a_volume_can_be_replaced_by_a_copy_of_itself(site_on):
    site = site_on("openstack")
    site.group("db", count=1, volumes={"data": {"size": 1}})
    site.converge()
    [old], whole = site.servers()["db-1"].volumes, site.resource_counts()

    site.stocks = False
    site.group("db", volumes={"data": {"size": 1, "source_volume": "demo-db-1-data"}})
    limp(site, delete_data=True)

    [new] = site.servers()["db-1"].volumes
    assert site.backend.sdk.block_storage.get_volume(new).source_volume_id == old
    assert (site.changes(), site.resource_counts()) == ({}, whole)


def test_a_volume_restored_from_its_own_snapshot_is_retained(openstack_site, snapshot_of):
    site = openstack_site
    site.group("db", count=1, volumes={"data": {"size": 1}})
    site.converge()
    before = site.servers()["db-1"]
    [old] = before.volumes

    site.stocks = False
    snapshot = snapshot_of(old)
    site.group("db", volumes={"data": {"size": 1, "snapshot": snapshot}})
    site.converge(delete_data=True)

    after = site.servers()["db-1"]
    [new] = after.volumes
    assert after.id == before.id
    assert site.backend.sdk.block_storage.get_volume(new).snapshot_id == snapshot
    assert [each["id"] for each in site.document(delete_data=True)["retained"]] == [old]


def test_a_boot_volume_with_a_snapshot_does_not_cost_its_node_the_server(
    openstack_site, snapshot_of
):
    site = openstack_site
    site.group("db", count=1, boot_volume={"size": 3})
    site.converge()
    old = site.outputs()["nodes"]["db-1"]["root_volume_id"]
    snapshot_of(old)

    site.group("db", image=site.backend.images[1])
    assert f"({old}) is retained, as it has" in " ".join(site.document()["notes"])
    site.converge()

    assert site.servers()["db-1"].running
    assert site.outputs()["nodes"]["db-1"]["root_volume_id"] != old
    assert [each["id"] for each in site.document()["retained"]] == [old]
