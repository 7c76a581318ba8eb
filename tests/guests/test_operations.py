"""Mishaps, repairs and a surge roll. Each boots guests anew, so CI leaves them out."""

import json
import re
import time
from collections import Counter
from http.client import HTTPException
from urllib.request import urlopen

import pytest

from tests.support.guests import APPLY, IMAGE, NEW_IMAGE, eventually

pytestmark = pytest.mark.guests_long


def server_of(etcd, node):
    return etcd.cloud.compute.get_server(etcd.outputs()["nodes"][node]["instance_id"])


def test_heal_leaves_a_paused_member_alone_and_then_brings_it_back_with_its_data(etcd):
    etcd.write_ssh_config()
    etcd.ssh("etcd-2", "sudo sh -c 'echo kept > /srv/etcd/healed; systemctl stop etcd; sync'")
    server = server_of(etcd, "etcd-2")

    etcd.run("heal", "--pause", "etcd-2", "--for", "2h")

    with etcd.writer() as writer:
        etcd.cloud.compute.delete_server(server)
        etcd.cloud.compute.wait_for_delete(server, interval=1)
        held = etcd.run("heal", "--yes", "--json", check=False)
        assert "paused" in json.loads(held.stdout)["verdicts"]["etcd-2"]["left_alone"]
        assert held.returncode == 1 and "etcd-2" not in etcd.outputs()["nodes"]
        etcd.run("heal", "--resume", "etcd-2")
        etcd.run("heal", "--yes")

    assert server_of(etcd, "etcd-2").id != server.id
    assert writer.acknowledged
    assert etcd.lost(writer) == []
    etcd.write_ssh_config()
    assert etcd.ssh("etcd-2", "cat /srv/etcd/healed") == "kept"


def test_a_roll_beside_a_stopped_etcd_keeps_quorum(etcd):
    """Its machine runs, so only the `healthy` check can tell that it must go first."""
    etcd.make_leader("etcd-1")
    etcd.write_ssh_config()
    etcd.ssh("etcd-3", "sudo systemctl stop etcd")
    etcd.wait_until_serving()

    with etcd.writer() as writer:
        progress = etcd.apply("--replace", "etcd").stderr
    print(writer)

    assert re.findall(r"(etcd-\d): going down", progress) == ["etcd-3", "etcd-2", "etcd-1"]
    assert writer.longest_gap <= 5
    assert etcd.lost(writer) == []


def test_a_roll_beside_a_stopped_machine_keeps_quorum(etcd):
    server = server_of(etcd, "etcd-3")
    etcd.cloud.compute.stop_server(server)
    etcd.cloud.compute.wait_for_server(server, "SHUTOFF", interval=1, wait=400)

    with etcd.writer() as writer:
        progress = etcd.apply("--replace", "etcd-1", "--verbose").stderr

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


# `before` lets the requests that the node has accepted end.
SURGE = {"surge": 1, "before": "sleep 2", "ready": {"http": "http://{ip}:8080/"}, "timeout": "30m"}


@pytest.mark.parametrize("rollout", [SURGE, None], ids=["surge", "no rollout"])
def test_a_roll_of_a_web_tier_drops_no_request(rehearsal, rollout):
    fleet = rehearsal
    web = {
        "count": 2,
        "flavor": "m1.xs",
        "image": IMAGE,
        "nics": [{"network": "private"}],
        "allow": [{"port": 8080, "from": ["192.0.2.0/24", "10.10.0.0/16"]}],
        "user_data": "#!/bin/sh\nmkdir /srv/www; hostname > /srv/www/index.html\n"
        "systemd-run python3 -m http.server -d /srv/www 8080\n",
        **({"rollout": rollout} if rollout else {}),
    }
    service = {"targets": ["web"], "port": 80, "target_port": 8080, "health": {"http": "/"}}
    front = {"network": "private", "floating_ip": "floating", "services": {"www": service}}
    fleet.overlay |= {"fleet": "www", "cloud": "openstack", "groups": {"web": web}}
    fleet.overlay["load_balancers"] = {"front": front}
    fleet.apply()
    before = fleet.outputs()
    url = f"http://{before['load_balancers']['front']['address']}/"

    def get():
        with urlopen(url, timeout=10) as reply:
            return reply.read().decode().strip()

    eventually(lambda: len({get() for _ in range(6)}) == 2)
    web["image"], answers = NEW_IMAGE, Counter()
    with fleet.spawn(*APPLY) as roll:
        while roll.poll() is None:
            try:
                answers[get()] += 1
            except (OSError, HTTPException):
                answers["dropped"] += 1
            time.sleep(0.2)
        assert roll.returncode == 0, roll.stderr.read()
    print(dict(answers))

    assert "dropped" not in answers and len(answers) == (3 if rollout else 2)
    after = fleet.outputs()["nodes"]
    assert after.keys() == before["nodes"].keys()
    assert all(after[key]["instance_id"] != before["nodes"][key]["instance_id"] for key in after)
    assert len([s for s in fleet.cloud.compute.servers() if s.name.startswith("www-")]) == 2
