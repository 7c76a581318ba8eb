"""Replacements and reboots go through a group in batches, behind gates."""

import http.server
import signal
import socket
import threading
import time

import pytest

from fleetform.sandbox import Fault

pytestmark = pytest.mark.direct


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "gates.log"
    path.touch()
    return path


def logging_gates(log, **more):
    return {
        "before": f"echo before $FLEETFORM_NODE >> {log}",
        "ready": f"echo ready $FLEETFORM_NODE >> {log}",
        "healthy": "none",
    } | more


def lines(log):
    return log.read_text().splitlines()


def replaced(old, new):
    return sorted(node for node in old if node not in new or new[node].id != old[node].id)


def test_a_roll_killed_midway_resumes_with_never_more_than_one_node_down(site, log):
    backend = site.backend
    site.group("db", count=3, zones=list(backend.zones), volumes={"data": {"size": 10}})
    # However slowly we look, the roll cannot get past db-2 while this file exists.
    hold, gates = log.with_name("hold-db-2"), logging_gates(log)
    gates["ready"] = f"test ! -e {log.with_name('hold')}-$FLEETFORM_NODE && {gates['ready']}"
    site.group("db", rollout=gates)
    site.converge()
    hold.touch()
    old, whole = site.servers(), site.resource_counts()

    def watch(run, until):
        deadline = time.monotonic() + 400
        while run.poll() is None:
            servers = site.servers()
            assert sum(server.running for server in servers.values()) >= 2
            if until(servers):
                return
            assert time.monotonic() < deadline
            time.sleep(backend.timing.poll_limit)

    site.group("db", image=backend.images[1])
    if site.sandbox:
        site.sandbox.settings.boot_time = 0.5
    with site.spawn("apply", "--yes", "--allow-destroy") as run:
        try:
            watch(run, until=lambda servers: "db-2" in replaced(old, servers))
        finally:
            run.kill()
        assert run.wait() == -signal.SIGKILL, run.stderr.read()
    assert "ready db-2" not in lines(log)
    assert site.servers()["db-3"] == old["db-3"]

    hold.unlink()
    with site.spawn("apply", "--yes", "--allow-destroy") as run:
        watch(run, until=lambda _: False)
        assert run.wait() == 0, run.stderr.read()

    new = site.servers()
    assert replaced(old, new) == ["db-1", "db-2", "db-3"]
    for node, server in new.items():
        assert (server.zone, server.ips, server.volumes) == (
            old[node].zone,
            old[node].ips,
            old[node].volumes,
        )
    assert lines(log) == [f"{gate} db-{n}" for n in (1, 2, 3) for gate in ("before", "ready")]
    assert (site.changes(), site.resource_counts()) == ({}, whole)


def test_an_unready_node_stops_the_roll_and_every_rerun_until_it_is_ready(sandbox_site, tmp_path):
    site, healthy = sandbox_site, tmp_path / "healthy"
    site.group(
        "app", count=3, rollout={"healthy": "none", "ready": f"cat {healthy}", "timeout": "0.3s"}
    )
    site.group("other", count=1)
    site.converge()
    old = site.servers()

    site.defaults["image"] = site.backend.images[1]
    for _ in range(2):
        (failure,) = site.try_apply().failed
        assert failure.address.node == "app-1" and "No such file" in failure.message
        assert replaced(old, site.servers()) == ["app-1", "other-1"]
    halfway = site.servers()

    healthy.touch()
    site.converge()
    assert replaced(halfway, site.servers()) == ["app-2", "app-3"]


def test_a_resumed_node_shares_its_batch_with_no_other(site_on):
    site = site_on("openstack")
    site.group("app", count=3, rollout={"healthy": "none", "ready": "false", "timeout": "0.1s"})
    site.converge()
    site.group("app", generation=1)
    assert not site.try_apply().ok

    site.group("app", generation=2, rollout={"batch": 2})

    assert site.document()["rolls"][0]["batches"] == [["app-1"], ["app-2", "app-3"]]


def test_a_failed_before_command_leaves_the_node_up(sandbox_site):
    site = sandbox_site
    site.group("app", count=2, rollout={"before": "echo cannot drain; exit 3"})
    site.converge()
    old = site.servers()

    site.group("app", generation=1)
    (failure,) = site.try_apply().failed

    assert failure.message == "the command exited with 3: cannot drain"
    assert site.servers() == old


def test_resizes_roll_in_batches_and_keep_the_servers(sandbox_site, log):
    site, large = sandbox_site, sandbox_site.backend.flavors[1]
    site.group("app", count=3, rollout=logging_gates(log, batch=2))
    site.converge()
    old = site.servers()

    site.group("app", flavor=large)
    assert site.document()["rolls"] == [
        {"group": "app", "batches": [["app-1", "app-2"], ["app-3"]]}
    ]
    site.converge(allow_destroy=False)

    new = site.servers()
    assert replaced(old, new) == []
    assert {(server.flavor, server.running) for server in new.values()} == {(large, True)}
    assert lines(log)[4:] == ["before app-3", "ready app-3"]


def test_an_edit_to_user_data_rolls_and_is_never_shown(sandbox_site):
    site = sandbox_site
    site.group("app", count=2, user_data="#!/bin/sh\necho old-secret\n")
    site.converge()

    site.group("app", user_data="#!/bin/sh\necho new-secret\n")
    document = site.document()

    assert [(c["address"], c["reason"]) for c in document["changes"] if c["kind"] == "server"] == [
        ("app-1/server", "user_data changed"),
        ("app-2/server", "user_data changed"),
    ]
    assert document["rolls"] == [{"group": "app", "batches": [["app-1"], ["app-2"]]}]
    assert "-secret" not in str(document)


def test_a_roll_waits_for_a_missing_node_of_its_group(sandbox_site):
    site = sandbox_site
    site.group("app", count=2)
    site.converge()
    site.backend.delete_server(site.servers()["app-2"])
    old = site.servers()

    site.group("app", generation=1)
    site.sandbox.inject(Fault("error", status=400, times=None, **site.backend.creating_a_server))

    assert not site.try_apply().ok
    assert site.servers() == old


def test_named_nodes_do_not_go_down_together(sandbox_site):
    site = sandbox_site
    site.file["nodes"] = {"left": {}, "right": {}}
    site.converge()

    site.defaults["generation"] = 1

    assert site.document()["rolls"] == [{"group": None, "batches": [["left"], ["right"]]}]


def test_an_http_gate_waits_for_success(site_on):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200 if asked.count(self.path) > 1 else 503)
            self.end_headers()

        def log_message(self, *_):
            pass

    site = site_on("openstack")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{{node}}"
        site.group("app", count=2, rollout={"healthy": "none", "ready": {"http": url}})
        site.converge()
        site.converge(replace=["app-1", "app-2"])
        server.shutdown()

    assert asked == ["/app-1", "/app-1", "/app-2", "/app-2"]


def test_a_tcp_gate_tries_the_address_of_the_node(site_on):
    site = site_on("openstack")
    network = site.backend.sdk.network.create_network(name="loopback")
    site.backend.sdk.network.create_subnet(
        network_id=network.id, cidr="127.0.0.0/24", ip_version=4, gateway_ip="127.0.0.254"
    )
    site.stocks = False
    with socket.socket() as service:
        service.bind(("127.0.0.1", 0))
        gate = {"ready": {"tcp": service.getsockname()[1]}, "timeout": "0.2s"}
        site.group("app", count=1, nics=[{"network": "loopback", "ip": "127.0.0.1"}], rollout=gate)
        site.converge()

        (failure,) = site.try_apply(replace=["app-1"]).failed
        assert "127.0.0.1 port" in failure.message

        service.listen()
        site.converge()


def test_a_cloud_init_gate_reads_each_new_servers_console(site, log):
    site.group("app", count=1, rollout={"ready": [{"cloud_init": True}, f"echo read >> {log}"]})
    site.converge()

    site.converge(replace=["app-1"])

    assert lines(log) == ["read"]
