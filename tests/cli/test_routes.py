"""The `ssh` setting, as the real ssh reads what comes of it. `ssh -G` connects to nothing."""

import shlex
import subprocess

import pytest

from fleetform import FleetError
from fleetform.engine.observe import observe
from fleetform.engine.routes import UNATTENDED, route_to


def route(site, node):
    with site.connect() as connection:
        return route_to(connection._driver, connection.perform(observe), node)


def understood(words):
    done = subprocess.run(
        [words[0], "-G", "-F", "none", *words[1:]], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return dict(line.split(" ", 1) for line in done.stdout.splitlines())


@pytest.fixture
def behind_a_door(shop):
    shop.file["vars"] = {"login": "debian"}
    shop.defaults["ssh"] = {"user": "{{ vars.login }}", "jump_host": "door", "identity_file": "a b"}
    shop.file["nodes"] = {"door": {"floating_ip": "floating", "ssh": {"user": "keeper"}}}
    shop.converge()
    return shop


@pytest.mark.peers
def test_ssh_takes_the_files_route_and_the_sandboxs_host_keys(behind_a_door, monkeypatch, tmp_path):
    monkeypatch.setenv("FLEETFORM_KNOWN_HOSTS", str(tmp_path / "it's known"))
    nodes = behind_a_door.outputs()["nodes"]

    own = understood(route(behind_a_door, "app-1").command("true", both=UNATTENDED))
    hop = understood(shlex.split(own["proxycommand"].replace("%h", "h").replace("%p", "22")))

    assert (own["hostname"], own["user"]) == (nodes["app-1"]["private_ips"][0], "debian")
    assert (hop["hostname"], hop["user"]) == (nodes["door"]["floating_ips"][0], "keeper")
    for seen, node in (own, "app-1"), (hop, "door"):
        assert seen["hostkeyalias"] == nodes[node]["instance_id"]
        assert seen["identityfile"] == str(tmp_path / "a b")
        assert seen["userknownhostsfile"] == str(tmp_path / "it's known")
        assert seen["batchmode"] == "yes"


def test_the_inventory_and_a_node_that_has_left_the_file_take_the_same_route(cli, behind_a_door):
    door = behind_a_door.outputs()["nodes"]["door"]["floating_ips"][0]
    before = route(behind_a_door, "app-2")

    config = cli("inventory", "--format", "ssh-config").out
    assert f"  User debian\n  ProxyJump keeper@{door}\n" in config
    assert "User me\n" in cli("inventory", "--format", "ssh-config", "--user", "me").out

    behind_a_door.group("app", count=1)
    assert route(behind_a_door, "app-2") == before
    assert route(behind_a_door, "door").door is None


def test_a_jump_host_that_is_still_to_be_built_is_not_taken_for_a_host_name(shop):
    shop.converge()
    shop.defaults["ssh"] = {"jump_host": "door"}
    shop.file["nodes"] = {"door": {}}

    assert route(shop, "app-1") is None


@pytest.mark.parametrize(
    ("ssh", "words"),
    [
        ({"user": "-oProxyCommand=x"}, "Invalid user"),
        ({"jump_host": "a b"}, "Invalid jump_host"),
        ({"jump_host": "app"}, "It is a group"),
        ({"jump_host": "app-9"}, "no such node"),
    ],
)
def test_a_route_that_cannot_work_is_refused(shop, ssh, words):
    shop.defaults["ssh"] = ssh

    with pytest.raises(FleetError, match=words):
        shop.load()
