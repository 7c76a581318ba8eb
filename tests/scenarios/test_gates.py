"""The gates that a roll has by default, and what a rehearsal leaves undone."""

from dataclasses import replace

import pytest

from fleetform import FleetError
from fleetform.clouds.openstack.driver import OpenStack
from fleetform.render.node_log import NodeLog
from tests.scenarios.test_effects import pooled
from tests.scenarios.test_operations import carry_out, done
from tests.scenarios.test_rolls import replaced
from tests.support.events import assert_in_order

pytestmark = pytest.mark.direct


def with_console(monkeypatch, text):
    async def console_log(driver, server):
        return text

    monkeypatch.setattr(OpenStack, "console_log", console_log)


def sick_if(folder):
    return f"test ! -e {folder}/$FLEETFORM_NODE"


@pytest.fixture
def app(site_on):
    site = site_on("openstack")
    site.group("app", count=3)
    site.converge()
    site.group("app", generation=1)
    site.events.clear()
    return site


def test_with_no_check_a_failed_boot_stops_the_roll(app, monkeypatch):
    old = app.servers()
    with_console(monkeypatch, "Cloud-init v. 24.1 running\nFailed to run module scripts_user\n")

    [failure] = app.try_apply().failed

    assert "cloud-init failed" in failure.message and replaced(old, app.servers()) == ["app-1"]


def test_an_image_without_cloud_init_gets_a_wait_and_is_not_called_in_service(app, monkeypatch):
    app.timing = replace(app.timing, boot=0.2)
    with_console(monkeypatch, "login:")

    waits = [event.seconds for event in app.apply().done if event.verb == "ready"]

    log = NodeLog()
    lines = [str(log.note(event)) for event in app.events if not isinstance(event, str)]
    assert len(waits) == 3 and min(waits) >= 0.2
    assert sum("replaced, but not checked" in line for line in lines) == 3
    assert not any("in service" in line for line in lines)


def test_with_ready_alone_no_node_goes_down_beside_one_that_fails_it(app, tmp_path):
    old = app.servers()
    app.group("app", rollout={"ready": sick_if(tmp_path), "timeout": "0.5s"})
    (tmp_path / "app-3").touch()

    [failure] = app.try_apply(targets=["app-1"]).failed

    assert "app-3 is not healthy" in failure.message and "healthy: none" in failure.message
    assert not replaced(old, app.servers())


def test_with_healthy_alone_a_last_node_that_comes_back_broken_fails_the_run(app, tmp_path):
    breaking = f"test $FLEETFORM_NODE != app-3 || touch {tmp_path}/app-3"
    app.group("app", rollout={"healthy": sick_if(tmp_path), "before": breaking, "timeout": "2s"})

    outcome = app.try_apply()

    assert [event.address.node for event in outcome.failed] == outcome.down == ["app-3"]


def test_the_approved_plan_and_a_limit_begin_with_the_sick_node(app, tmp_path):
    old, cure = app.servers(), f"rm -f {tmp_path}/$FLEETFORM_NODE"
    app.group("app", rollout={"healthy": sick_if(tmp_path), "after": cure, "timeout": "2s"})
    (tmp_path / "app-3").touch()

    assert app.document()["rolls"][0]["sick_first"] == []
    assert app.document(health=True)["rolls"][0]["batches"] == [["app-3"], ["app-1"], ["app-2"]]
    run = app.spawn("apply", "--yes", "--allow-destroy", "--limit", "1")
    assert "Roll of app: app-3" in run.communicate()[0] and run.returncode == 0
    assert replaced(old, app.servers()) == ["app-3"]


@pytest.mark.parametrize("name", ["ready", "healthy", "before", "after"])
def test_a_missing_program_is_found_before_any_node_goes_down(app, name):
    old = app.servers()
    app.group("app", rollout={name: "no-such-program --flag"})

    with pytest.raises(FleetError, match=r"(?s)of app-1 cannot run.*no program no-such-program"):
        app.try_apply()
    assert app.servers() == old


@pytest.mark.parametrize("hooks", ["", "1"])
def test_a_rehearsal_shows_hooks_and_connects_to_no_node(app, tmp_path, monkeypatch, hooks):
    monkeypatch.setenv("FLEETFORM_SANDBOX_HOOKS", hooks)
    checks = [{"tcp": 22}, {"http": "http://{ip}/up"}, {"ssh": "true"}]
    app.group(
        "app", rollout={"before": f"echo $FLEETFORM_SANDBOX >{tmp_path}/ran", "ready": checks}
    )

    app.converge()  # The guard fails a test that tries any address but loopback.

    shown = [text for text in app.events if isinstance(text, str) and "app-1 `" in text]
    assert sum("not run in a sandbox" in text for text in shown) == (3 if hooks else 4)
    assert [path.read_text() for path in tmp_path.glob("ran")] == ["1\n"] * bool(hooks)


def test_two_groups_of_one_behind_a_service_take_turns(site):
    for name in "a", "b":
        site.group(name, count=1)
    pooled(site, "a")
    site.file["load_balancers"]["front"]["services"]["web"]["targets"] = ["a", "b"]
    site.converge()
    site.defaults["generation"] = 1
    site.events.clear()

    site.converge()

    first, second = (
        e.address
        for e in site.events
        if not isinstance(e, str) and (e.verb, e.phase) == ("begin", "done")
    )
    assert_in_order(site.events, f"finish {first}", f"begin {second}")


def test_a_new_node_that_fails_ready_stays_out_of_a_serving_pool(sandbox_site):
    site = sandbox_site
    site.group("web", count=1, rollout={"ready": "test $FLEETFORM_NODE = web-1", "timeout": "0.3s"})
    pooled(site, "web")
    site.converge()
    members = site.backend.forwards(site.name)[80]

    site.group("web", count=2)
    for _ in range(2):
        assert not site.try_apply(max_effect="none").ok
        assert site.backend.forwards(site.name)[80] == members


def test_a_pools_last_member_stays_in_it_through_before(sandbox_site):
    site = sandbox_site
    site.group("web", count=1, rollout={"before": "true"})
    pooled(site, "web")
    site.converge()

    assert carry_out(site, "reboot", ["web"])[1].ok

    assert_in_order(site.events, "before web-1/roll", "leave web-1/member")
    assert_in_order(site.events, "leave web-1/member", "restart web-1/server")


def test_after_a_stopped_roll_no_command_takes_a_second_node_down(site):
    gate = {"ready": "false", "healthy": "none", "timeout": "0.1s"}
    site.group(
        "db", count=3, zone=site.backend.zones[0], volumes={"data": {"size": 1}}, rollout=gate
    )
    site.converge()
    assert carry_out(site, "snapshot", ["db-3"])[1].ok
    site.group("db", generation=1)
    assert not site.try_apply().ok
    before = site.servers()

    with site.connect() as connection:
        name = connection.snapshots()["snapshots"][0]["name"]
        for plan in connection.plan(targets=["db-2"]), connection.plan_restore("db-3", name):
            with pytest.raises(FleetError, match="db-1 in its group is not back in service"):
                connection.apply(plan, allow_destroy=True)
    assert not carry_out(site, "reboot", ["db-2"])[1].ok
    assert not replaced(before, site.servers()) and done(site, "restart") == []
    site.converge(cancel_replace=True, skip_gates=True)
