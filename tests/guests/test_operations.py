"""Mishaps and repairs on the etcd cluster. Each boots guests anew, so CI leaves them out."""

import pytest

from tests.support.guests import eventually

pytestmark = pytest.mark.guests_long


def server_of(etcd, node):
    return etcd.cloud.compute.get_server(etcd.outputs()["nodes"][node]["instance_id"])


def test_heal_brings_back_a_deleted_member_with_its_data(etcd):
    etcd.write_ssh_config()
    etcd.ssh("etcd-2", "sudo sh -c 'echo kept > /srv/etcd/healed; systemctl stop etcd; sync'")
    server = server_of(etcd, "etcd-2")

    with etcd.writer() as writer:
        etcd.cloud.compute.delete_server(server)
        etcd.cloud.compute.wait_for_delete(server, interval=1)
        etcd.run("heal", "--yes")

    assert server_of(etcd, "etcd-2").id != server.id
    assert writer.acknowledged
    assert etcd.lost(writer) == []
    etcd.write_ssh_config()
    assert etcd.ssh("etcd-2", "cat /srv/etcd/healed") == "kept"


def test_a_roll_beside_a_stopped_member_keeps_quorum(etcd):
    server = server_of(etcd, "etcd-3")
    etcd.cloud.compute.stop_server(server)
    etcd.cloud.compute.wait_for_server(server, "SHUTOFF", interval=1, wait=400)

    with etcd.writer() as writer:
        progress = etcd.apply("--replace", "etcd-1").stderr

    assert progress.index("etcd-3/server") < progress.index("etcd-1/server: deleting")
    assert writer.longest_gap <= 5
    assert etcd.lost(writer) == []


def test_stop_start_and_a_snapshot_act_on_the_guest(etcd):
    compute, storage = etcd.cloud.compute, etcd.cloud.block_storage
    server = server_of(etcd, "etcd-3")
    etcd.write_ssh_config()
    etcd.ssh("etcd-3", "sudo sh -c 'echo earlier > /srv/etcd/note; sync'")
    snapshot = storage.create_snapshot(volume_id=server.attached_volumes[0].id, is_forced=True)
    storage.wait_for_status(snapshot, interval=1)
    etcd.ssh("etcd-3", "sudo sh -c 'echo later > /srv/etcd/note'")
    copy = storage.wait_for_status(storage.create_volume(snapshot_id=snapshot.id), interval=1)

    compute.stop_server(server)
    compute.wait_for_server(server, "SHUTOFF", interval=1, wait=400)
    assert "reboot: Power down" in etcd.console(server.id)
    compute.start_server(server)
    eventually(lambda: compute.get_server(server.id).status == "ACTIVE")
    eventually(lambda: " finished at " in etcd.console(server.id))
    compute.create_volume_attachment(server, copy.id)

    path = f"/dev/disk/by-id/virtio-{copy.id[:20]}"
    look = f"cat /srv/etcd/note; sudo sh -ec 'mount {path} /mnt; cat /mnt/note; umount /mnt'"
    assert eventually(lambda: etcd.ssh("etcd-3", look)).split() == ["later", "earlier"]

    compute.delete_volume_attachment(server, copy.id)
    eventually(lambda: storage.get_volume(copy.id).status == "available")
    storage.delete_volume(copy)
    storage.delete_snapshot(snapshot)
