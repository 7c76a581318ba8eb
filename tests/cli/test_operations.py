"""`ssh`, `logs`, `reboot`, `heal` and the health in `status`, from the command line."""

import os

import pytest


@pytest.fixture
def stand_in_ssh(tmp_path, monkeypatch, shop):
    """Put the nodes on loopback, and an `ssh` on the path that prints its arguments."""
    program = tmp_path / "bin" / "ssh"
    program.parent.mkdir()
    program.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\ncase "$*" in *127.0.0.2*) exit 3; esac\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    neutron = shop.backend.sdk.network
    network = neutron.create_network(name="loopback")
    neutron.create_subnet(
        network_id=network.id, cidr="127.0.0.0/24", ip_version=4, gateway_ip="127.0.0.254"
    )
    shop.stocks = False
    nodes = {str(n): {"nics": [{"network": "loopback", "ip": f"127.0.0.{n}"}]} for n in (1, 2)}
    shop.group("app", nodes=nodes)
    shop.converge()


def test_ssh_on_a_group_labels_each_line_and_fails_if_any_node_did(cli, stand_in_ssh):
    result = cli("ssh", "app", "--user", "ops", "--", "echo", "$(x); -o y", status=1)

    own = [line.removeprefix("app-1 | ") for line in result.out.splitlines() if "app-1 |" in line]
    assert own[-6:] == ["-l", "ops", "--", "127.0.0.1", "echo", "$(x); -o y"]
    assert "app-2 | 127.0.0.2" in result.out
    assert "exited with 3 on app-2" in result.words
    cli("ssh", "app-2", "--", "true", status=3)
    assert "needs a single node" in cli("ssh", "app", status=1).words
    assert "Did you mean app" in cli("ssh", "apq", status=1).words


def test_status_says_when_there_is_no_health_to_check(cli, shop):
    shop.converge()

    assert "No health was checked" in cli("status", "--health").words


def test_an_operators_day(cli, shop, tmp_path):
    shop.group("app", rollout={"healthy": f"test ! -e {tmp_path}/$FLEETFORM_NODE", "timeout": "1s"})
    shop.converge()
    assert "no machine to reach" in cli("ssh", "app-1", status=1).words
    assert "finished" in cli("logs", "app-1").out
    assert "It is a group" in cli("logs", "app", status=1).words
    assert "Nothing to repair" in cli("heal", "--yes").out
    cli("status", "--detailed-exitcode")

    assert "--yes" in cli("reboot", "app", status=1).words
    steps = cli("reboot", "app", "--yes", "--json").json["done"]
    assert [step["node"] for step in steps if step["step"] == "restart"] == ["app-1", "app-2"]

    shop.backend.stop_server(shop.servers()["app-2"])
    assert "1 restarted" in cli("heal", "--yes").words and shop.servers()["app-2"].running

    shop.group("app", image=shop.backend.images[1])
    cli("apply", "--yes", "--allow-destroy", "--limit", "1")
    (tmp_path / "app-2").touch()
    words = cli("status", "--health", "--detailed-exitcode", status=2).words
    assert "app-1: m1.small, ipxe" in words and "app-2: m1.small, ubuntu-22.04" in words
    assert "app-1: healthy" in words and "app-2: not healthy" in words
    assert "Roll of app: 1 of 2 up to date, app-2 to go" in words


def test_status_lists_a_rule_that_somebody_added(cli, shop):
    shop.group("app", allow=[{"port": 22, "from": "192.0.2.0/24"}])
    shop.converge()
    neutron = shop.backend.sdk.network
    rule = neutron.create_security_group_rule(
        security_group_id=neutron.find_security_group("demo-app").id,
        direction="ingress",
        protocol="tcp",
        port_range_min=23,
        port_range_max=23,
    )

    words = cli("status", "--detailed-exitcode", status=2).words

    assert f"Added by others: the rule tcp 23 from 0.0.0.0/0 ({rule.id})" in words
