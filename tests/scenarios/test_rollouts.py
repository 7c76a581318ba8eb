"""The health of the rest of the group, hooks, canaries and targets."""

import threading

import pytest

from tests.scenarios.test_effects import pooled
from tests.scenarios.test_rolls import lines, replaced

pytestmark = pytest.mark.direct


@pytest.mark.live_long
def test_a_sick_node_goes_first_and_holds_back_the_roll_while_it_is_not_due(site, tmp_path):
    log, sick = tmp_path / "log", tmp_path / "db-3"
    rollout = {
        "healthy": f"test ! -e {tmp_path}/$FLEETFORM_NODE",
        "before": f"echo before $FLEETFORM_NODE >> {log}",
        "after": f"echo after $FLEETFORM_NODE >> {log}; rm -f {tmp_path}/$FLEETFORM_NODE",
        "pause": "10ms",
        "timeout": "3s",
    }
    site.group("db", count=3, rollout=rollout)
    site.converge()
    old = site.servers()
    sick.touch()

    [failure] = site.try_apply(replace=["db-1"]).failed
    assert "db-3 is not healthy" in failure.message and not replaced(old, site.servers())

    site.events.clear()
    site.converge(replace=["db"])
    hooks = [f"{hook} db-{n}" for n in (3, 1, 2) for hook in ("before", "after")]
    assert log.read_text().splitlines() == hooks
    pauses = [e for e in site.events if getattr(e, "verb", "") == "pause" and e.phase == "done"]
    assert [event.address.node for event in pauses] == ["db-1", "db-2"]


def test_a_node_that_goes_down_during_a_roll_counts_against_the_batch(sandbox_site):
    site = sandbox_site
    site.group("db", count=3)
    site.converge()
    old = site.servers()

    def listener(event):
        if getattr(event, "verb", "") == "finish" and event.phase == "started":
            thread = threading.Thread(target=site.backend.stop_server, args=[old["db-3"]])
            thread.start()
            thread.join()

    site.group("db", generation=1)
    [failure] = site.try_apply(listener=listener).failed

    assert "db-3 in its group is down" in failure.message
    assert replaced(old, site.servers()) == ["db-1"]


@pytest.mark.live_long
def test_a_canary_and_a_target_leave_the_rest_as_it_is(site):
    site.group("app", count=3)
    site.group("db", count=2)
    entry = {"targets": ["app", "db"], "first_port": 2200, "target_port": 22}
    site.file["load_balancers"] = {"front": {**site.backend.balancer, "per_node": {"ssh": entry}}}
    site.converge()
    old, forwards = site.servers(), site.backend.forwards(site.name)

    site.defaults["generation"] = 1
    site.group("db", count=1)
    site.apply(targets=["app"], limit=1)
    assert replaced(old, site.servers()) == ["app-1"]
    site.apply(targets=["app-3"])
    assert replaced(old, site.servers()) == ["app-1", "app-3"]
    assert site.backend.forwards(site.name) == forwards

    site.apply(targets=["db-2"])
    assert replaced(old, site.servers()) == ["app-1", "app-3", "db-2"]
    site.converge()


@pytest.mark.live_long
def test_with_check_new_a_node_joins_its_pool_only_once_it_is_ready(site, tmp_path):
    flag = tmp_path / "ready"
    gate = {"ready": f"test -e {flag}", "check_new": True, "timeout": "0.3s"}
    site.group("app", count=1, rollout=gate)
    pooled(site, "app")

    for _ in range(2):
        assert not site.try_apply().ok
        assert not site.backend.forwards(site.name).get(80)

    flag.touch()
    site.converge()
    assert site.backend.forwards(site.name)[80] == {(site.servers()["app-1"].ips[0], 8080)}


@pytest.mark.live_long
def test_a_group_rolls_by_percentage_after_the_group_that_it_follows(site, tmp_path):
    log = tmp_path / "log"
    hooks = {hook: f"echo {hook} $FLEETFORM_NODE >> {log}" for hook in ("before", "after")}
    site.group("app", count=4, rollout={"batch": "50%", "follows": ["db"], "pause": "1s", **hooks})
    site.group("db", count=1, rollout=hooks)
    site.converge()
    old = site.servers()

    site.defaults["generation"] = 1
    outcome = site.apply()

    assert replaced(old, site.servers()) == sorted(old)
    told = lines(log)
    assert told[:2] == ["before db-1", "after db-1"]
    for batch, nodes in (told[2:6], ("app-1", "app-2")), (told[6:], ("app-3", "app-4")):
        assert sorted(batch) == [f"{hook} {node}" for hook in ("after", "before") for node in nodes]
    [pause] = [event for event in outcome.done if event.verb == "pause"]
    assert pause.seconds >= 0.99


def test_a_turn_goes_through_its_stages_in_order_and_a_follower_waits_for_its_end(sandbox_site):
    site = sandbox_site
    site.group("db", count=2, rollout={"ready": "true", "after": "true"})
    site.group("idle", count=0, rollout={"follows": "db"})
    site.group("app", count=1, rollout={"follows": "idle"})
    pooled(site, "db")
    site.converge()
    site.defaults["generation"] = 1
    site.events.clear()

    site.apply()

    stages = ["begin roll", "leave member", "before roll", "delete server", "create server"]
    stages += ["ready roll", "return member", "rejoin roll", "after roll", "finish roll"]
    assert [
        f"{e.address.node} {e.verb} {e.address.kind}"
        for e in site.events
        if getattr(e, "phase", "") == "done" and f"{e.verb} {e.address.kind}" in stages
    ][:21] == [f"db-{n} {stage}" for n in (1, 2) for stage in stages] + ["app-1 begin roll"]
