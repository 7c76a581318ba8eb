import pytest

from fleetform.sandbox import Fault

SECRETS = {"TOKEN": "tok-3f9a7c21", "PASSWORD": "pw-8d41be07"}


def test_status_agrees_with_an_independent_client(run, sandbox_site, monkeypatch):
    site = sandbox_site
    monkeypatch.setenv("FLEETFORM_SANDBOX_URL", site.sandbox.url)
    site.group("app", count=4, zone=site.backend.zones[0])
    site.apply()
    site.backend.stop_server(site.servers()["app-2"])
    site.backend.delete_server(site.servers()["app-3"])
    site.group("app", count=3)
    site.load()

    nodes = run("status", "--json").json["nodes"]

    first, seen = nodes["app-1"], site.servers()["app-1"]
    assert (first["zone"], tuple(first["private_ips"])) == (seen.zone, seen.ips)
    assert {
        key: (node["state"], [c["action"] for c in node["drift"] if c["kind"] == "server"])
        for key, node in nodes.items()
    } == {
        "app-1": ("running", []),
        "app-2": ("stopped", ["update"]),
        "app-3": ("missing", ["create"]),
        "app-4": ("running", ["delete"]),
    }
    assert "4 nodes: 2 running, 1 stopped, 1 missing" in run("status").out


def test_status_and_graph_work_when_the_plan_is_refused(cli, shop):
    shop.group("app", protect=True)
    shop.apply()
    shop.group("app", count=1)
    cli("plan", status=1)

    said, document = cli("status").words, cli("status", "--json").json

    assert "Plan refused: app-2/server is protected" in said and "2 running" in said
    assert document["drift"] is None and document["nodes"]["app-1"]["private_ips"]
    assert "No changes are marked" in cli("graph").err


def test_status_fails_rather_than_report_a_fleet_it_could_not_list(cli, shop):
    shop.apply()
    shop.sandbox.inject(Fault("error", status=403, times=None, **shop.backend.listing_servers))

    assert cli("status", status=1).out == ""


def test_status_shows_retained_volumes_and_an_unfinished_roll(cli, shop):
    shop.group("app", count=3, volumes={"data": {"size": 1}})
    shop.apply()
    [volume] = shop.servers()["app-3"].volumes
    shop.group(
        "app",
        count=2,
        generation=1,
        rollout={"healthy": "none", "ready": "false", "timeout": "50ms"},
    )
    stopped = cli("apply", "-y", "--allow-destroy", status=1)
    assert "Failed: the `ready` check of app-1" in stopped.err

    document = cli("status", "--json").json

    assert [each["id"] for each in document["retained"]] == [volume]
    assert document["rolling"] == ["app-1"]
    assert "Unfinished roll: it stopped at app-1" in cli("status").out


def test_the_inventory_leads_to_each_node_through_its_balancer_port(cli, shop):
    entry = {"targets": ["app"], "first_port": 2200, "target_port": 22}
    shop.file["load_balancers"] = {"gw": {**shop.backend.balancer, "per_node": {"door": entry}}}
    shop.apply()
    shop.group("app", count=3)

    result = cli("inventory", "--format", "ssh-config")

    port = int(result.out.partition(" app-2\n")[2].partition("Port")[2].split()[0])
    assert shop.backend.forwards(shop.name)[port] == {(shop.servers()["app-2"].ips[0], 22)}
    assert "Left out" in result.err and "app-3" not in result.out
    assert "as a jump host" in cli("inventory", "--jump-host", "app-3", status=1).err
    assert "app-3<br>to create" in cli("graph").out


@pytest.fixture
def with_secrets(shop, monkeypatch):
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)
    shop.file["vars"] = {"token": {"env": "TOKEN"}}
    shop.defaults.update(
        name="demo-{{ node }}-{{ vars.token }}",
        metadata={"token": {"env": "TOKEN"}},
        admin_pass={"env": "PASSWORD"},
        user_data="#!/bin/sh\necho boot-secret",
    )


def test_no_command_prints_a_secret_unless_asked(cli, shop, with_secrets, tmp_path):
    commands = [
        *("plan", "plan --json", "plan --format markdown --out plan.json", "apply --yes --json"),
        *("status", "status --json", "output", "output --json", "graph", "graph --format svg"),
        *("inventory", "inventory --format ssh-config", "inventory --format hosts", "destroy -y"),
    ]

    results = [cli(*command.split(), "--verbose") for command in commands[:-1]]
    shown = cli("output", "--show-secrets").out
    results.append(cli(*commands[-1].split(), "--verbose"))

    assert all("GET" in result.err for result in results)
    said = "".join(r.out + r.err for r in results) + (tmp_path / "plan.json").read_text()
    for secret in (*SECRETS.values(), "boot-secret", "X-Auth-Token"):
        assert secret not in said
    assert SECRETS["PASSWORD"] in shown


def test_a_network_and_an_address_from_the_environment_are_hidden_too(cli, shop, monkeypatch):
    hidden = {"NETWORK": "net-5be1c0", "PUBLIC": "203.0.113.77"}
    for name, value in hidden.items():
        monkeypatch.setenv(name, value)
    shop.group("app", count=1, nics=[{"network": {"env": "NETWORK"}}])
    entry = {"targets": ["app"], "first_port": 2200, "target_port": 22}
    front = {"network": {"env": "NETWORK"}, "floating_ip": {"address": {"env": "PUBLIC"}}}
    shop.file["load_balancers"] = {"gw": front | {"per_node": {"ssh": entry}}}
    commands = [
        *("plan", "plan --json", "plan --format markdown", "status --json", "graph", "apply -y"),
        *("status", "output", "output --json", "inventory", "inventory --format hosts"),
    ]

    results = [cli(*command.split()) for command in commands]
    shown = cli("output", "--show-secrets").out
    results.append(cli("destroy", "-y", "--json"))

    said = "".join(result.out + result.err for result in results)
    assert [value for value in hidden.values() if value in said] == []
    assert hidden["PUBLIC"] in shown and "port/(hidden)" in said


def test_a_fault_of_our_own_shows_its_traceback_only_when_verbose_and_without_secrets(
    cli, with_secrets, monkeypatch
):
    def slip(*_, **__):
        raise KeyError(SECRETS["TOKEN"])

    monkeypatch.setattr("fleetform.api.Connection.status", slip)

    said = cli("status", "--verbose", status=1).err

    assert "Traceback" in said and "Unexpected KeyError" in said
    assert SECRETS["TOKEN"] not in said
