"""Volumes, accounts and host keys, as a real guest and real clients see them."""

import gzip
import json

import pytest

from tests.support.guests import IMAGE, eventually, new_key

pytestmark = pytest.mark.guests


def declare(fleet, **nodes):
    fleet.overlay |= {"fleet": "machines", "cloud": "openstack", "nodes": nodes}
    fleet.overlay["defaults"] = {
        "flavor": "m1.xs",
        "image": IMAGE,
        "nics": [{"network": "private"}],
        "allow": [{"port": 22, "from": ["192.0.2.0/24", "10.10.0.0/16"]}],
        "rollout": {"ready": {"cloud_init": True}, "timeout": "30m"},
    }


def ansible_reaches(fleet, node, *options):
    inventory = fleet.run("inventory", "--user", "debian", *options).stdout
    (fleet.folder / "inventory.yaml").write_text(inventory)
    # A connection that is kept open would hide the check of the host key.
    command = ["ansible", "-i", "inventory.yaml", node, "-T", "120", "-e", "ansible_ssh_args=-C"]
    return "reached" in fleet.call(*command, "-m", "raw", "-a", "echo reached").stdout


def test_volumes_accounts_and_host_keys_come_through_a_replacement(rehearsal):
    fleet, ours = rehearsal, rehearsal.public_key
    theirs = new_key(fleet.folder / "theirs")
    # `db` has `users` as a map with a key of its own for `ops`, and a name that is also a group.
    own = {"users": {"default": True, "ops": {"ssh_authorized_keys": [theirs]}}}
    db = {
        "volumes": {"raw": {"size": 1}, "data": {"size": 1, "mount": "/srv/data"}},
        "ssh_keys": dict.fromkeys(["default", "operator", "ops"], ours),
        "user_data_template": f"#cloud-config\n{json.dumps(own)[:-1]},"
        ' "runcmd": ["echo {{ volumes.raw.path }} > /run/raw"]}',
    }
    # `door` has a gzipped `users` list without the image's user, too large to be sent plain.
    text = "#cloud-config\nusers: [{name: keeper}]\n" + f"#{'-' * 999}\n" * 60
    (fleet.folder / "door.gz").write_bytes(gzip.compress(text.encode()))
    door = {"user_data": {"file": "door.gz"}, "ssh_keys": {"amy": ours}}
    declare(fleet, db=db, door=door)
    fleet.apply()
    fleet.wait_for_cloud_init()
    fleet.write_ssh_config()

    assert eventually(lambda: fleet.ssh("door", "ls /home", "amy")).split() == ["amy", "keeper"]
    assert "operator" not in eventually(lambda: fleet.ssh("db", "id -Gn", "operator"))
    assert fleet.ssh("db", "whoami", "ops") == fleet.ssh("db", "whoami", "ops", "theirs") == "ops"
    state = "cat /run/raw /srv/data/file; stat -c '%U %u' /srv/data/file; id -u operator"
    prepare = (
        "sudo sh -ec 'chown debian /srv/data; echo precious | dd of=$(cat /run/raw) bs=1M seek=2 "
        f"conv=fsync' && echo kept > /srv/data/file && sync && {state}"
    )
    before = fleet.ssh("db", prepare)
    assert before.splitlines()[1] == "kept"
    assert ansible_reaches(fleet, "db")

    # A volume that comes first moves every letter at the next boot, and `abe` comes first too.
    db["volumes"] = {"cache": {"size": 1}, **db["volumes"]}
    fleet.apply()
    assert fleet.ssh("db", f"ls /dev/vdd > /dev/null && {state}") == before
    db["ssh_keys"] = dict.fromkeys(["abe", "debian", "operator", "ops"], ours)
    db["volumes"]["raw"]["mount"] = "/srv/raw"
    refused = fleet.run("apply", "--yes", "--allow-destroy", check=False)
    assert refused.returncode == 1
    assert "volume raw holds data but no file system" in " ".join(refused.stderr.split())
    fleet.wait_for_cloud_init()

    eventually(lambda: "HAS CHANGED" in fleet.call("ssh", "db", "true", check=False).stderr)
    fleet.write_ssh_config("--jump-host", "amy@door")
    assert fleet.ssh("db", state) == before
    assert fleet.ssh("db", "whoami", "abe") == "abe"
    look = (
        "sudo dd if=$(cat /run/raw) bs=1M skip=2 count=1 | head -c 8; findmnt -no SOURCE /srv/data"
    )
    assert fleet.ssh("db", look) == "precious/dev/vdd"
    assert ansible_reaches(fleet, "db", "--jump-host", "amy@door")
