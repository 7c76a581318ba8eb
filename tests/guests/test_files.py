"""Files, keys, commands and a grown volume on real guests."""

import json
from urllib.request import urlopen

import pytest

from tests.support.app import CONFIG, declare
from tests.support.guests import APPLY, eventually, new_key


@pytest.mark.guests
def test_a_changed_unit_restarts_each_member_under_writes_with_no_reboot(etcd):
    path = "/etc/systemd/system/etcd.service.d/level.conf"
    file = {
        "content": "[Service]\nEnvironment=ETCD_LOG_LEVEL=warn\n",
        "check": "grep -q ^.Service {path}",
        "restart": "systemctl daemon-reload && systemctl restart etcd",
    }
    etcd.group |= {"ssh": {"user": "debian"}, "files": {path: file}}
    etcd.write_ssh_config()
    boot = etcd.ssh("etcd-3", "cat /proc/sys/kernel/random/boot_id")

    with etcd.writer() as writer:
        etcd.apply("--max-effect", "interrupts")
    del etcd.group["ssh"], etcd.group["files"]

    assert writer.acknowledged
    assert etcd.lost(writer) == []
    level = "sudo grep -ao LOG_LEVEL=warn /proc/$(sudo systemctl show -P MainPID etcd)/environ"
    seen = etcd.ssh("etcd-3", f"cat /proc/sys/kernel/random/boot_id; {level}")
    assert seen.split() == [boot, "LOG_LEVEL=warn"]
    etcd.run("plan", "--detailed-exitcode")


@pytest.mark.guests_long
def test_running_nodes_change_with_no_reboot(rehearsal):
    """All of it goes through a jump host, and takes five boots."""
    fleet = rehearsal
    app, values = declare(fleet, count=2), fleet.overlay["vars"]
    app["volumes"] = {"data": {"size": 1, "mount": "/srv/data"}}
    app["files"]["/etc/app/peers"] = {
        "template": "{% for peer in groups.app %}{{ peer.ip }}\n{% endfor %}",
        "reload": "cp /etc/app/peers /run/peers",
    }
    # The image leaves out the module that prints the host keys.
    app["user_data"] = "#cloud-config\ncloud_final_modules: [keys-to-console, final-message]\n"
    fleet.environment["PASSWORD"] = "first-s3cret"

    def addresses():
        return [node["private_ips"][0] for node in fleet.outputs()["nodes"].values()]

    def server_id(node):
        return fleet.outputs()["nodes"][node]["instance_id"]

    def served():
        return [urlopen(f"http://{ip}:8080/", timeout=60).read().decode() for ip in addresses()]

    def on_each(command):
        """Ask with plain ssh, by the inventory's route."""
        fleet.write_ssh_config()
        return [fleet.ssh(f"app-{n}", command) for n in range(1, app["count"] + 1)]

    def fails(*args):
        done = fleet.run(*args, check=False)
        assert done.returncode == 1, done.stdout + done.stderr
        return " ".join(done.stderr.split())

    fleet.apply()
    assert served() == ["4MB first-s3cret\n"] * 2
    # The key from the console was enough, so ssh had none to learn.
    learned = fleet.call("ssh-keygen", "-f", "known_hosts", "-F", server_id("app-2"), check=False)
    assert learned.returncode == 1

    # A new node appears in its peers' files.
    app["count"] = 3
    fleet.apply()
    assert on_each("cat /run/peers") == ["\n".join(addresses())] * 3
    boots = on_each("cat /proc/sys/kernel/random/boot_id")

    # A changed line and a rotated secret.
    values["memory"], fleet.environment["PASSWORD"] = "8MB", "second-s3cret"
    diff = fleet.run("plan", "--diff").stdout
    assert "+8MB (hidden)" in diff
    assert "s3cret" not in diff
    fleet.apply("--max-effect", "interrupts")
    assert served() == ["8MB second-s3cret\n"] * 3

    # A file that fails its check, and one that breaks the service.
    values["status"] = "nonsense"
    assert f"app-1 the check of {CONFIG}" in fails(*APPLY)
    values["status"], app["rollout"]["timeout"] = 500, "40s"
    assert "app-1 has its old files back" in fails(*APPLY)
    assert served() == ["8MB second-s3cret\n"] * 3
    values["status"], app["rollout"]["timeout"] = 200, "30m"
    fleet.run("plan", "--detailed-exitcode")

    # Keys come and go, and a volume grows.
    ours, theirs = fleet.public_key, new_key(fleet.folder / "theirs")
    app["ssh_keys"] = {"default": [ours, theirs], "alice": theirs}
    app["volumes"]["data"]["size"] = 2
    fleet.apply("--max-effect", "none")
    assert fleet.ssh("app-1", "whoami", "alice", "theirs") == "alice"
    assert fleet.ssh("app-1", "whoami", "debian", "theirs") == "debian"
    assert all(int(n) > 1800 for n in on_each("df -m --output=size /srv/data | tail -n 1"))
    app["ssh_keys"] = {"default": theirs}
    assert "left no way in" in fails(*APPLY)
    app["ssh_keys"] = {"default": ours}
    fleet.apply()
    holders = f"sudo grep -rlF {theirs.split()[1]} /home /root; echo done"
    assert on_each(holders) == ["done"] * 3

    # A command, and an edit by hand. Nothing has rebooted, and the secret is only in its file.
    fleet.run("run", "app", "--yes", "--", "id -un >/run/ran; echo 10.0.0.0 >>/etc/app/peers")
    states = json.loads(fleet.run("status", "--files", "--json").stdout)["files"]
    assert {p for p, state in states["app-2"]["files"].items() if state != "same"} == {
        "/etc/app/peers"
    }
    assert on_each("cat /proc/sys/kernel/random/boot_id") == boots
    traces = (
        "sudo journalctl | grep -c 's3cre[t]'; sudo grep -rl 's3cre[t]' /etc /tmp /var/lib/cloud "
        f"/var/lib/fleetform /var/log; stat -c '%U:%G %a' {CONFIG}; cat /run/ran"
    )
    assert on_each(traces) == [f"0\n{CONFIG}\ndaemon:adm 600\nroot"] * 3

    # A replaced node and a healed one. With no `ssh` to grow it, the boot grows the file system.
    compute, storage = fleet.cloud.compute, fleet.cloud.block_storage
    server = compute.get_server(server_id("app-3"))
    fleet.apply("--replace", "app-2")
    compute.delete_server(server)
    compute.wait_for_delete(server, interval=1)
    volume = server.attached_volumes[0].id
    eventually(lambda: storage.get_volume(volume).status == "available")
    storage.extend_volume(volume, 3)
    eventually(lambda: storage.get_volume(volume).size == 3)
    fleet.run("heal", "--yes", "--allow-destroy")
    assert served() == ["8MB second-s3cret\n"] * 3
    assert int(on_each("df -m --output=size /srv/data | tail -n 1")[2]) > 2700
