"""Balancer ports never move, and a node is in a shared pool only while it is up."""

import copy

import pytest

from fleetform import FleetError
from tests.support.crash import crashing

pytestmark = pytest.mark.direct


def gateway(site, *targets, web=(), **ssh):
    """Give each target an SSH port, and those in `web` a shared port 80."""
    entry = {"targets": list(targets), "first_port": 2200, "target_port": 22, **ssh}
    balancer = {**copy.deepcopy(site.backend.balancer), "per_node": {"ssh": entry}}
    if web:
        health = {"tcp": True} if site.backend.variant == "ovn" else {"http": "/up"}
        service = {"targets": list(web), "port": 80, "target_port": 8080, "health": health}
        balancer["services"] = {"web": service}
    site.file["load_balancers"] = {"gateway": balancer}


def assert_forwards(site, ports, web=()):
    """Check, with an independent client, that each port leads to its node and nothing else does."""
    ips = {node: server.ips[0] for node, server in site.servers().items()}
    expected = {port: {(ips[node], 22)} for node, port in ports.items()}
    if web:
        expected[80] = {(ips[node], 8080) for node in web}
    assert site.backend.forwards(site.name) == expected


def touched(site, **intent):
    return {change.address.node for change in site.plan(**intent).changes}


def test_a_node_keeps_its_port_whatever_happens_to_the_others(site):
    site.group("app", count=3)
    gateway(site, "app", web=["app"])
    site.apply()
    first = {"app-1": 2200, "app-2": 2201, "app-3": 2202}
    assert_forwards(site, first, web=first)
    address = site.outputs()["load_balancers"]["gateway"]["address"]

    site.group("app", count=2, retired=[2])
    assert touched(site) - {""} == {"app-2"}
    site.apply()

    # A group that sorts first arrives, and takes the gap. Meanwhile app-3 is rebuilt.
    site.group("admin", count=1)
    gateway(site, "admin", "app", web=["app"])
    site.converge(replace=["app-3"])

    ports = {"app-1": 2200, "admin-1": 2201, "app-3": 2202}
    assert_forwards(site, ports, web=["app-1", "app-3"])
    outputs = site.outputs()
    assert {node: each["lb_ports"] for node, each in outputs["nodes"].items()} == {
        node: {"gateway/ssh": port} for node, port in ports.items()
    }
    assert outputs["load_balancers"]["gateway"]["address"] == address
    site.destroy()
    assert site.resource_counts() == {}


def test_growing_and_reordering_groups_moves_no_port(sandbox_site):
    site = sandbox_site
    site.group("app", count=1)
    site.group("db", count=2)
    gateway(site, "app", "db")
    site.apply()

    site.file["groups"] = dict(reversed(site.file["groups"].items()))
    gateway(site, "db", "app")
    assert site.changes() == {}
    site.group("app", count=2)
    assert touched(site) - {""} == {"app-2"}
    site.converge()

    assert_forwards(site, {"app-1": 2200, "db-1": 2201, "db-2": 2202, "app-2": 2203})


def test_the_port_of_a_leaving_node_is_not_handed_on_in_the_same_apply(sandbox_site):
    site = sandbox_site
    site.group("app", count=2)
    gateway(site, "app")
    site.apply()

    site.group("app", retired=[1])
    site.converge()

    assert_forwards(site, {"app-2": 2201, "app-3": 2202})


def test_pins_are_honoured_and_can_be_swapped(sandbox_site):
    site = sandbox_site
    site.group("app", count=3)
    gateway(site, "app", ports={"app-2": 2200, "app-3": 2222})
    site.converge()
    assert_forwards(site, {"app-1": 2201, "app-2": 2200, "app-3": 2222})

    gateway(site, "app", ports={"app-2": 2222, "app-3": 2200})
    site.converge()

    assert_forwards(site, {"app-1": 2201, "app-2": 2222, "app-3": 2200})


def test_a_pin_cannot_take_another_nodes_port(sandbox_site):
    site = sandbox_site
    site.group("app", count=2)
    gateway(site, "app")
    site.apply()

    gateway(site, "app", ports={"app-2": 2200})

    with pytest.raises(FleetError, match="Port 2200 belongs to app-1"):
        site.plan()


def test_an_exhausted_range_fails_at_plan_time(sandbox_site):
    site = sandbox_site
    site.group("app", count=2)
    gateway(site, "app", last_port=2201)
    site.apply()

    site.group("app", retired=[1])

    with pytest.raises(FleetError, match="No port is left for app-3"):
        site.plan()


def test_a_rolled_node_leaves_its_shared_pool_and_returns(sandbox_site):
    site = sandbox_site
    site.group("app", count=2)
    gateway(site, "app", web=["app"])
    site.apply()
    ips = {node: server.ips[0] for node, server in site.servers().items()}
    pools = {}

    def look(event):
        # While this runs the whole run stands still, so the cloud is seen as the step finds it.
        if getattr(event, "phase", "") == "started" and event.address.kind == "server":
            pools[event.address.node, event.verb] = site.backend.forwards(site.name)[80]

    site.group("app", generation=1)
    site.converge(listener=look)

    assert pools == {
        (node, verb): {(ips[other], 8080)}
        for node, other in (("app-1", "app-2"), ("app-2", "app-1"))
        for verb in ("delete", "create")
    }
    assert_forwards(site, {"app-1": 2200, "app-2": 2201}, web=ips)


def test_a_node_that_fails_its_ready_gate_stays_out_of_the_pool(sandbox_site):
    site = sandbox_site
    site.group("app", count=2)
    gateway(site, "app", web=["app"])
    site.apply()

    site.group("app", generation=1, rollout={"healthy": "none", "ready": "false", "timeout": 0.2})
    assert not site.try_apply().ok
    assert site.backend.forwards(site.name)[80] == {(site.servers()["app-2"].ips[0], 8080)}

    site.group("app", rollout={"ready": "true"})
    site.converge()
    assert_forwards(site, {"app-1": 2200, "app-2": 2201}, web=["app-1", "app-2"])


def test_nodes_boot_knowing_the_balancers_address(sandbox_site):
    site = sandbox_site
    template = "#!/bin/sh\necho {{ load_balancers.gateway.address }}\n"
    site.group("app", count=1, user_data_template=template)
    gateway(site, "app", web=["app"])

    site.converge()

    address = site.outputs()["load_balancers"]["gateway"]["address"]
    assert f"echo {address}\n" in site.backend.user_data(site.servers()["app-1"])
    assert_forwards(site, {"app-1": 2200}, web=["app-1"])


def test_dropping_the_last_balancer_from_the_file_deletes_it(sandbox_site):
    site = sandbox_site
    site.group("app", count=1)
    site.apply()
    without, servers = site.resource_counts(), site.servers()
    gateway(site, "app", web=["app"])
    site.converge()

    del site.file["load_balancers"]
    site.converge(delete_data=True)

    assert site.resource_counts() == without
    assert site.servers() == servers


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_crash_at_any_write_leaves_no_duplicate_and_moves_no_port(sandbox_site, when):
    """Each run gets one write further than the last, so every write meets a crash."""
    site = sandbox_site

    def stumble(**intent):
        for _ in range(150):
            # Dying before the first write would never get anywhere.
            with crashing(2 if when == "before" else 1, when, lease=False) as crash:
                outcome = site.try_apply(**intent)
            if not crash.happened:
                assert outcome.ok, outcome.failed
                return
        raise AssertionError("the runs make no headway")

    site.group("app", count=2)
    gateway(site, "app", web=["app"])
    stumble()
    assert site.changes() == {}
    ports = {
        node: each["lb_ports"]["gateway/ssh"] for node, each in site.outputs()["nodes"].items()
    }
    assert sorted(ports.values()) == [2200, 2201]
    assert_forwards(site, ports, web=ports)
    resource_counts = site.resource_counts()

    site.group("app", retired=[1])
    stumble()
    assert site.changes() == {}
    newcomer = site.outputs()["nodes"]["app-3"]["lb_ports"]["gateway/ssh"]
    assert_forwards(site, {"app-2": ports["app-2"], "app-3": newcomer}, web=["app-2", "app-3"])
    assert site.resource_counts() == resource_counts

    stumble(destroy=True, delete_data=True)
    assert site.resource_counts() == {}
