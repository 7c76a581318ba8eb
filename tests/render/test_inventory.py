import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fleetform import FleetError
from fleetform.engine.routes import routes
from fleetform.render.inventory import ansible, hosts, ssh_config
from tests.render.documents import node

TEMPLATE = '{{ 6 * 7 }} "ü" #'
OUTPUTS = {
    "fleet": "my.cluster",
    "nodes": {
        "door": node("door", floating_ips=["203.0.113.7"]),
        "app-1": node("app-1", private_ips=["10.0.0.1"], lb_ports={"gw/rdp": 1, "gw/ssh": 2200}),
        "no": node("no", name=TEMPLATE, group="a-b", private_ips=["2001:db8::2"], zone="22:30"),
        "010": node("010", name="* !x\nProxyCommand false", group="a_b", private_ips=["10.0.0.3"]),
        "dark": node("dark", private_ips=[]),
    },
    "load_balancers": {"gw": {"address": "203.0.113.9"}},
}


def written(folder, write, **options):
    path = folder / "inventory.yaml"
    path.write_text(write(OUTPUTS, routes(OUTPUTS, ["gw/ssh"], **options)), encoding="utf-8")
    return path


def run_ansible(program, path, *args):
    done = subprocess.run(
        [Path(sys.executable).with_name(program), "-i", path, *args],
        env=os.environ | {"ANSIBLE_HOME": str(path.parent), "LC_ALL": "C.UTF-8"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "[WARNING]" not in done.stderr, done.stderr
    return done.stdout


def test_ansible_reads_groups_variables_and_balancer_ports(tmp_path):
    path = written(tmp_path, ansible, user="ubuntu")

    seen = json.loads(run_ansible("ansible-inventory", path, "--list"))

    variables = seen["_meta"]["hostvars"]
    assert variables.keys() == {"door", "app-1", "no", "010"}
    assert [seen[name]["hosts"] for name in ("app", "a_b", "a_b_")] == [["app-1"], ["no"], ["010"]]
    assert seen["zone_nova"]["hosts"] == ["door", "app-1", "010"]
    assert len(seen["fleet_my_cluster"]["hosts"]) == 4
    assert variables["door"]["ansible_host"] == "203.0.113.7"
    assert variables["no"]["fleetform_zone"] == "22:30"
    app = variables["app-1"]
    assert [app[f"ansible_{key}"] for key in ("host", "port", "user")] == [
        *("203.0.113.9", 2200, "ubuntu")
    ]
    assert app["fleetform_lb_ports"] == {"gw/rdp": 1, "gw/ssh": 2200}
    assert app["fleetform_load_balancers"] == {"gw": "203.0.113.9"}


def test_ansible_does_not_run_a_name_as_a_template(tmp_path):
    path = written(tmp_path, ansible, jump_host="203.0.113.7")

    # `debug` runs in Ansible's own process, and connects to nothing.
    message = "msg='{{ fleetform_name }}|{{ ansible_ssh_common_args }}'"
    said = run_ansible("ansible", path, "no", "-c", "local", "-m", "debug", "-a", message)

    assert json.loads(said.partition("=>")[2])["msg"] == f"{TEMPLATE}|-o ProxyJump=203.0.113.7"


def ssh_sees(path, host):
    command = ["ssh", "-G", "-T", "-F", path, host]
    rows = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return dict(row.partition(" ")[::2] for row in rows)


@pytest.mark.peers
def test_ssh_finds_a_node_by_either_name_at_its_balancer_port(tmp_path):
    path = written(tmp_path, ssh_config, user="ubuntu")

    for name in "app-1", "cluster-app-1":
        seen = ssh_sees(path, name)
        assert (seen["hostname"], seen["port"], seen["user"]) == ("203.0.113.9", "2200", "ubuntu")
    assert ssh_sees(path, "stranger")["hostname"] == "stranger"
    assert "proxycommand" not in ssh_sees(path, "010")


@pytest.mark.peers
@pytest.mark.parametrize(
    ("jump_host", "expected"),
    [
        ("app-1", "ubuntu@203.0.113.9:2200"),
        ("admin@door", "admin@203.0.113.7"),
        ("me@[2001:db8::1]:2222", "me@[2001:db8::1]:2222"),
    ],
)
def test_ssh_jumps_to_private_addresses(tmp_path, jump_host, expected):
    seen = ssh_sees(written(tmp_path, ssh_config, user="ubuntu", jump_host=jump_host), "010")

    assert seen["hostname"] == "10.0.0.3"
    # Some releases of ssh print any address in brackets.
    assert re.sub(r"[][]", "", seen["proxyjump"]) == re.sub(r"[][]", "", expected)


@pytest.mark.peers
def test_ssh_keeps_each_host_key_under_its_servers_id_even_for_the_jump_host(tmp_path):
    path = written(tmp_path, ssh_config, jump_host="app-1")

    seen = ssh_sees(path, "010")
    assert (seen["hostkeyalias"], seen["stricthostkeychecking"]) == ("id-010", "accept-new")
    assert ssh_sees(path, "ssh://203.0.113.9:2200")["hostkeyalias"] == "id-app-1"
    assert "hostkeyalias" not in ssh_sees(path, "ssh://203.0.113.9:2201")


def test_a_jump_host_does_not_jump_through_itself():
    ways = routes(OUTPUTS, jump_host="door")

    assert (ways["door"].host, ways["door"].jump) == ("203.0.113.7", None)


def test_hosts_lists_only_addresses_and_real_host_names():
    assert [row.split() for row in hosts(OUTPUTS, routes(OUTPUTS, private=True)).splitlines()] == [
        ["10.0.0.5", "cluster-door", "door"],
        ["10.0.0.1", "cluster-app-1", "app-1"],
        ["2001:db8::2", "no"],
        ["10.0.0.3", "010"],
        ["203.0.113.9", "my.cluster-gw"],
    ]


@pytest.mark.parametrize("option", ["user", "jump_host"])
@pytest.mark.parametrize("value", ["a b", "a\nPort 1", "-oX", "$(id)", "{{ x }}", "%h", ""])
def test_a_user_or_jump_host_that_ssh_would_read_as_syntax_is_refused(option, value):
    with pytest.raises(FleetError, match=f"Invalid --{option.replace('_', '-')}"):
        routes(OUTPUTS, **{option: value})
