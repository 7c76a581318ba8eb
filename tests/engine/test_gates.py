"""Every roll has a gate, with plain values."""

import pytest

from fleetform import FleetError
from fleetform.engine.plan.unchecked import check_gates
from tests.engine.values import fleet_of, group, observed, plan, steps

DATA = {"volumes": {"data": {"size": 5}}}
POOL = {"lb": {"network": "net", "services": {"web": {"port": 80, "targets": ["db"]}}}}


@pytest.mark.parametrize(
    ("rollout", "others", "boot", "ready", "last"),
    [
        ({}, None, True, None, None),
        ({"ready": "r"}, ("r",), False, "r", None),
        ({"ready": "r", "healthy": "none"}, None, False, "r", None),
        ({"ready": "r", "healthy": "h"}, "h", False, "r", "h"),
        ({"healthy": "h"}, "h", False, "h", None),
        ({"healthy": "h", "after": "uncordon"}, "h", True, None, "h"),
        ({"healthy": "none"}, None, True, None, None),
    ],
)
def test_ready_and_healthy_stand_in_for_each_other(rollout, others, boot, ready, last):
    gates = plan(group(image="two", rollout=rollout), observed(group())).turns["db-1"].gates

    assert (gates.healthy, gates.boot, gates.ready, gates.recheck) == (others, boot, ready, last)


def test_cloud_init_is_not_asked_of_the_other_nodes():
    edited = group(image="two", rollout={"ready": [{"cloud_init": True}, "r"]})

    assert plan(edited, observed(group())).turns["db-1"].gates.healthy == ("r",)


@pytest.mark.parametrize(
    ("edit", "intent"),
    [
        ({"image": "two"}, {}),
        ({"flavor": "large", "rollout": {"healthy": "none"}}, {}),
        ({"count": 1}, {}),
        ({}, {"command": "reboot", "reboot": {"db-1", "db-2"}}),
    ],
)
def test_several_nodes_with_data_do_not_go_down_behind_no_check(edit, intent):
    made = plan(group(**DATA, **edit), observed(group(**DATA)), **intent)

    with pytest.raises(FleetError, match=r"(?s)when a node of db is back.*rollout: \{ready:"):
        check_gates(made)


@pytest.mark.parametrize(
    ("settings", "edit", "intent"),
    [
        ({}, {"image": "two"}, {}),
        (DATA, {"image": "two"}, {"limit": 1}),
        (DATA, {"image": "two"}, {"skip_gates": True}),
        (DATA, {"image": "two", "rollout": {"healthy": "h"}}, {}),
        (DATA, {"count": 2}, {}),
        (DATA, {"count": 0}, {}),
        (DATA, {"power_state": "shutoff"}, {}),
    ],
)
def test_ordinary_work_needs_no_check(settings, edit, intent):
    made = plan(group(**settings, **edit), observed(group(**settings)), **intent)

    check_gates(made)
    assert made.rolls[0].batches


@pytest.mark.parametrize(
    ("had", "rollout", "checked"),
    [(2, {}, ["db-3"]), (2, {"check_new": False}, []), (0, {}, [])],
)
def test_a_node_that_joins_a_serving_pool_is_checked_first(had, rollout, checked):
    def fleet(count):
        return fleet_of(groups={"db": {"count": count, "rollout": rollout}}, load_balancers=POOL)

    made = plan(fleet(3), observed(fleet(had)))

    assert [node for node, turn in made.turns.items() if turn.rejoin.held] == checked


@pytest.mark.parametrize("name", ["ready", "healthy", "before", "after"])
def test_a_url_is_no_command(name):
    with pytest.raises(FleetError, match=f"{name} has a URL where a command goes"):
        group(rollout={name: "http://{ip}:8080/healthz"})


@pytest.mark.parametrize("intent", [{}, {"command": "heal", "targets": frozenset({"db-2"})}])
def test_a_server_that_is_built_again_is_out_of_its_pool_until_it_is_ready(intent):
    fleet = fleet_of(groups={"db": {"count": 2}}, load_balancers=POOL)
    have = observed(fleet)
    del have["db-2/server"]

    turn = plan(fleet, have, **intent).turns["db-2"]

    assert [str(member.address) for member in turn.places] == ["db-2/member"]
    assert steps(turn.work.held) == ["create db-2/server"]
