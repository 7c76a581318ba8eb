"""`heal` restores what was applied, on evidence, and does the least that may help."""

import copy
from dataclasses import replace

import openstack
import pytest

from fleetform import FleetError
from fleetform.sandbox.openstack.nova.server import fail, fail_migration
from tests.history.test_runs import forget_history, stored
from tests.scenarios.test_operations import carry_out, done
from tests.scenarios.test_rolls import replaced
from tests.support.clock import ManualClock

pytestmark = pytest.mark.direct

DATA = {"data": {"size": 1}}


@pytest.fixture
def site(site_on):
    return site_on("openstack")


def checked(folder, **more):
    """A node is sick while the folder has a file of its name."""
    return {"healthy": f"test ! -e {folder}/$FLEETFORM_NODE", "timeout": "1s", **more}


def aged(site):
    """Let the nodes' time to come up pass, and return the clock."""
    clock = ManualClock()
    clock.time += 3600
    site.timing = replace(site.timing, clock=clock)
    return clock


def left_alone(site):
    """Run a pass that must touch nothing, and return why it leaves each node."""
    before = site.servers()
    plan, outcome = carry_out(site, "heal")
    assert plan.is_empty and site.servers() == before
    return {node: outcome.verdicts[node].left_alone for node in outcome.sick}


def test_yesterdays_file_brings_back_nothing_that_a_run_removed_or_powered_off(sandbox_site):
    site = sandbox_site
    site.group("db", count=3, volumes=DATA)
    site.group("app", count=1)
    site.converge()
    yesterday = copy.deepcopy(site.file)
    site.group("db", count=2)
    site.group("app", power_state="shutoff")
    site.converge()
    assert left_alone(site) == {}

    site.file = yesterday

    reasons = left_alone(site)
    assert list(reasons) == ["app-1", "db-3"]
    assert all("at odds with the `apply` by" in reason for reason in reasons.values())


def test_a_power_on_that_is_applied_only_to_others_starts_nothing(site):
    site.group("db", count=1, power_state="shutoff")
    site.group("app", count=1)
    site.converge()
    site.group("db", power_state="active")
    site.group("app", metadata={"a": "b"})
    site.apply(targets=["app"])

    assert list(left_alone(site)) == ["db-1"]


@pytest.mark.parametrize("has_history", [True, False])
def test_a_node_is_not_built_from_an_image_that_nobody_applied(site, has_history):
    site.group("db", count=2)
    site.converge()
    if not has_history:
        forget_history(site)
    site.backend.delete_server(site.servers()["db-1"])
    site.group("db", image=site.backend.images[1])

    assert "`fleetform apply`" in left_alone(site)["db-1"]

    del site.file["groups"]["db"]["image"]
    assert carry_out(site, "heal")[1].ok and site.changes() == {}


def test_an_edit_that_changes_nothing_counts_once_it_is_applied(site):
    site.group("db", count=1)
    site.converge()
    site.group("db", flavor=site.backend.flavors[0])
    site.converge()
    site.group("db", rollout={"timeout": "1m"})
    site.backend.delete_server(site.servers()["db-1"])

    assert carry_out(site, "heal")[1].verdicts["db-1"].health == "repaired"


@pytest.mark.parametrize("count", [1, 2])
def test_a_recovered_file_builds_no_node_without_its_user_data(site, count):
    site.group("db", count=count, user_data="#!/bin/sh\n")
    site.converge()
    site.group("db", user_data=None, ignore_changes=["user_data"])
    site.converge()
    site.backend.delete_server(site.servers()["db-1"])

    assert "user_data may not be what it had" in left_alone(site)["db-1"]


def test_a_damaged_history_is_no_consent(site):
    site.group("db", count=1)
    site.converge()
    site.backend.stop_server(site.servers()["db-1"])
    stored(site, lambda mark: mark.noting(runs="damaged"))

    assert "history cannot be read" in left_alone(site)["db-1"]


def test_a_new_server_gets_the_rollouts_timeout_to_come_up(site, tmp_path):
    site.timing = replace(site.timing, patience=0.3)
    site.group("db", count=2, rollout=checked(tmp_path, timeout="20m"))
    site.converge()
    (tmp_path / "db-1").touch()
    with site.connect() as connection:
        assert connection.plan_heal().verdicts["db-1"].health == "starting"
    aged(site)
    with site.connect() as connection:
        assert connection.plan_heal().verdicts["db-1"].repair == "restart"

    (tmp_path / "db-1").unlink()
    carry_out(site, "reboot", ["db"])
    (tmp_path / "db-1").touch()
    assert left_alone(site) == {}


def test_a_node_that_recovers_while_it_waits_for_its_turn_is_not_touched(site, tmp_path):
    site.group("db", count=5, rollout=checked(tmp_path, after=f"rm -f {tmp_path}/db-?"))
    site.converge()
    aged(site)
    for node in "db-1", "db-2":
        (tmp_path / node).touch()

    plan, outcome = carry_out(site, "heal")

    assert plan.repairs == {"db-1", "db-2"} and done(site, "restart") == ["db-1"]
    assert [outcome.verdicts[f"db-{n}"].health for n in (1, 2)] == ["repaired", "healthy"]


def test_running_nodes_are_repaired_one_batch_after_the_other(site, tmp_path):
    site.group("db", count=5, rollout=checked(tmp_path, after=f"rm {tmp_path}/$FLEETFORM_NODE"))
    site.converge()
    aged(site)
    for node in "db-1", "db-2":
        (tmp_path / node).touch()

    outcome = carry_out(site, "heal")[1]

    assert done(site, "restart") == ["db-1", "db-2"] and outcome.ok and not outcome.sick


def test_it_stands_down_if_most_of_all_that_it_checks_looks_sick_but_rebuilds_what_is_gone(
    site, tmp_path
):
    for name in "abc":
        site.group(name, count=1, rollout=checked(tmp_path))
    site.group("web", count=3)
    site.converge()
    aged(site)
    for node in "a-1", "b-1":
        (tmp_path / node).touch()
    for node in "web-1", "web-2":
        site.backend.delete_server(site.servers()[node])

    outcome = carry_out(site, "heal")[1]

    assert done(site, "restart") == [] and len(site.servers()) == 6
    assert outcome.sick == ["a-1", "b-1"]
    assert "most of all that is checked" in outcome.verdicts["a-1"].left_alone


def test_a_check_that_hangs_tells_against_a_node_only_if_others_answer(site, tmp_path):
    rollout = {"healthy": f"test ! -e {tmp_path}/$FLEETFORM_NODE || sleep 60", "timeout": "1s"}
    site.group("db", count=1, rollout=rollout)
    site.converge()
    (tmp_path / "db-1").touch()
    aged(site)
    assert left_alone(site) == {"db-1": "no other node shows that this check works from here"}

    site.group("app", count=1, rollout=rollout)
    site.apply(targets=["app"])
    aged(site).time += 3600

    with site.connect() as connection:
        assert connection.plan_heal().verdicts["db-1"].repair == "restart"


def test_a_pause_binds_every_host_until_it_ends(openstack_site):
    site = openstack_site
    site.group("db", count=2)
    site.converge()
    clock = aged(site)
    site.backend.stop_server(site.servers()["db-1"])
    with site.connect() as connection:
        assert list(connection.pause_heal(["db"], 7200)) == ["db"]
        with pytest.raises(FleetError, match="paused with its group"):
            connection.resume_heal(["db-1"])
    assert "paused for db until" in left_alone(site)["db-1"]

    clock.time += 7202

    assert carry_out(site, "heal")[1].ok and site.servers()["db-1"].running


def test_a_pause_that_comes_after_the_plan_still_counts(sandbox_site):
    site = sandbox_site
    site.group("db", count=1)
    site.converge()
    site.backend.stop_server(site.servers()["db-1"])
    with site.connect() as connection:
        plan = connection.plan_heal()
        connection.pause_heal("db-1", 7200)
        assert connection.apply(plan).sick == ["db-1"] and not site.servers()["db-1"].running

        assert connection.resume_heal() == {}
        assert not connection.apply(plan).sick and site.servers()["db-1"].running


def test_a_lost_volume_with_a_snapshot_is_restored_and_never_made_blank(site_on):
    site = site_on("gcp")
    site.group("db", count=1, volumes=DATA)
    site.converge()
    with site.connect() as connection:
        assert connection.apply(connection.plan_snapshot(["db"], name="nightly")).ok
    server = site.servers()["db-1"]
    disk = site.backend.on(server, "get")["disks"][1]
    site.backend.on(server, "detachDisk", deviceName=disk["deviceName"])
    site.backend.google.call("disks.delete", zone=server.zone, disk=next(iter(server.volumes)))

    assert "restore db-1 --to nightly" in left_alone(site)["db-1"]
    with pytest.raises(FleetError, match=r"(?s)is gone, but has snapshots.*--to nightly"):
        site.plan()

    assert carry_out(site, "restore", ["db"], "nightly")[1].ok
    [volume] = site.servers()["db-1"].volumes
    assert site.backend.origin(volume) in site.backend.snapshots(site.name)


@pytest.mark.parametrize("cloud", ["openstack", "gcp"])
def test_a_restart_that_never_ends_has_failed(site_on, tmp_path, cloud):
    site = site_on(cloud)
    site.group("db", count=2, volumes=DATA, rollout=checked(tmp_path))
    site.converge()
    old = site.servers()
    aged(site)
    site.sandbox.settings.dead_hosts = {old["db-1"].id}
    (tmp_path / "db-1").touch()
    usual, site.timing = site.timing, replace(site.timing, wait=1)
    assert carry_out(site, "heal")[1].sick == ["db-1"]
    with site.connect() as connection:
        assert "--allow-destroy" in str(connection.plan_heal(allow_destroy=False).verdicts["db-1"])
    site.group("db", rollout=checked(tmp_path, after=f"rm {tmp_path}/db-1"))
    site.timing = replace(usual, wait=6)

    outcome = carry_out(site, "heal")[1]

    new = site.servers()
    assert outcome.ok and replaced(old, new) == ["db-1"], outcome.failed
    assert new["db-1"].volumes == old["db-1"].volumes


def test_on_aws_a_stop_that_never_ends_is_forced(site_on, tmp_path):
    site = site_on("aws")
    site.group("db", count=2, rollout=checked(tmp_path, after=f"rm {tmp_path}/db-1"))
    site.converge()
    old = site.servers()
    aged(site)
    site.sandbox.settings.dead_hosts = {old["db-1"].id}
    (tmp_path / "db-1").touch()
    site.timing = replace(site.timing, wait=4)

    assert carry_out(site, "heal")[1].verdicts["db-1"].health == "repaired"

    assert not replaced(old, site.servers()) and site.servers()["db-1"].running


def put_in_error(site, server):
    if site.sandbox:
        with site.sandbox.store.transaction():
            fail_migration(site.sandbox.app.cloud, site.sandbox.store.get("server", server.id))
    else:
        openstack.connect("lab-admin").compute.reset_server_state(server.id, "error")


def test_a_server_in_error_is_left_while_it_serves_and_then_rebooted_hard(openstack_site, tmp_path):
    site = openstack_site
    site.group("db", count=2, rollout=checked(tmp_path, after=f"rm {tmp_path}/db-1", timeout="2s"))
    site.converge()
    old = site.servers()
    put_in_error(site, old["db-1"])
    assert left_alone(site) == {}
    (tmp_path / "db-1").touch()

    plan, outcome = carry_out(site, "heal")

    assert outcome.ok and [change.reason for change in plan.changes] == ["hard reboot"]
    assert not replaced(old, site.servers()) and site.servers()["db-1"].running


@pytest.mark.parametrize("rollout", [{"healthy": "false"}, {}], ids=["cut off", "no check"])
def test_a_server_in_error_whose_guest_runs_is_only_reported_without_a_witness(
    openstack_site, rollout
):
    site = openstack_site
    site.group("db", count=1)
    site.converge()
    site.group("db", rollout=rollout)
    site.converge()
    put_in_error(site, site.servers()["db-1"])

    assert ("check works" if rollout else "guest still runs") in left_alone(site)["db-1"]


@pytest.mark.parametrize("command", ["apply", "reboot"])
def test_servers_in_error_whose_guests_run_keep_to_the_budget(openstack_site, command):
    site = openstack_site
    site.group("db", count=3)
    site.converge()
    old = site.servers()
    for node in "db-1", "db-2":
        put_in_error(site, old[node])
    with site.connect() as connection:
        plan = connection.plan() if command == "apply" else connection.plan_reboot(["db-1", "db-2"])

        assert [roll.batches for roll in plan.rolls] == [(("db-1",), ("db-2",))]
        assert connection.apply(plan, allow_destroy=True).ok

    assert all(server.running for server in site.servers().values())
    assert replaced(old, site.servers()) == (["db-1", "db-2"] if command == "apply" else [])


def test_a_server_that_a_hard_reboot_leaves_in_error_is_rebuilt(site):
    site.group("db", count=1)
    site.converge()
    old = site.servers()
    with site.sandbox.store.transaction():
        server = site.sandbox.store.get("server", old["db-1"].id)
        fail(site.sandbox.app.cloud, server, "The host has gone.")

    assert not carry_out(site, "heal")[1].ok and not replaced(old, site.servers())
    assert carry_out(site, "heal")[1].ok and replaced(old, site.servers()) == ["db-1"]


def test_preempted_nodes_are_started_once_there_is_capacity_and_never_deleted(site_on):
    site = site_on("gcp")
    site.group("batch", count=3, spot=True)
    site.converge()
    old = site.servers()
    for node in "batch-1", "batch-2":
        site.backend.on(old[node], "simulateMaintenanceEvent")
    conditions = site.sandbox.app.cloud.conditions
    conditions.exhausted = {site.backend.flavors[0]}
    for _ in range(3):
        plan, outcome = carry_out(site, "heal")
        assert outcome.sick == ["batch-1", "batch-2"] and plan.effect.name == "NONE"

    conditions.exhausted = set()
    with site.sandbox.store.transaction():  # Compute keeps an operation for an hour or more.
        for operation in list(site.sandbox.store.scan("operations")):
            site.sandbox.app.cloud.remove(operation)

    assert carry_out(site, "heal")[1].ok and not replaced(old, site.servers())
    assert all(server.running for server in site.servers().values())


def test_on_aws_a_start_without_capacity_costs_no_server_and_lost_spot_nodes_return(site_on):
    site = site_on("aws")
    site.group("db", count=1, flavor=site.backend.flavors[1])
    site.group("batch", count=3, spot=True)
    site.converge()
    old = site.servers()
    site.backend.stop_server(old["db-1"])
    for node in "batch-1", "batch-2":
        site.backend.delete_server(old[node])
    site.sandbox.settings.quotas = {f"capacity {site.backend.flavors[1]}": 0}
    for _ in range(3):
        assert carry_out(site, "heal")[1].sick == ["db-1"]

    site.sandbox.settings.quotas = {}

    assert carry_out(site, "heal")[1].ok
    assert replaced(old, site.servers()) == ["batch-1", "batch-2"]
