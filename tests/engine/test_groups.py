"""Who goes next, as a function of plain facts."""

import pytest

from fleetform import FleetError
from fleetform.engine.plan import prerequisites, safety
from fleetform.engine.plan.gates import Gates
from fleetform.engine.plan.groups import Facts, GroupPlan, Verdict, next_move
from fleetform.engine.plan.nodes import NodePlan, Urgency
from fleetform.model.roll import Operation
from tests.engine.values import altered, batches, fleet_of, group, observed, plan

GATES = Gates(timeout=1, healthy="check")
GO, STOP = Verdict.GO, Verdict.STOP
POOL = {"lb": {"network": "net", "services": {"web": {"port": 80, "targets": ["a", "b"]}}}}


def turn(node, urgency=Urgency.SERVING, **more):
    return NodePlan(node=node, operation=Operation.REPLACE, urgency=urgency, gates=GATES, **more)


def move(*turns, size=1, neighbours=(), elsewhere=(), **facts):
    """The group is a, b, c and d. `elsewhere` are the turns that other groups have yet to take."""
    waiting, nodes = {each.node: each for each in turns}, [*"abcd", *neighbours]
    roll = GroupPlan(
        group="db",
        turns=waiting,
        size=size,
        neighbours=frozenset(neighbours),
        serving=frozenset(nodes),
        checked=dict.fromkeys(nodes, GATES),
    )
    pending = waiting | {each.node: each for each in elsewhere}
    made = next_move(roll, waiting, Facts(pending=pending, **facts))
    return made.verdict, "".join(made.batch)


@pytest.mark.parametrize(
    ("size", "facts", "expected"),
    [
        (1, {}, (GO, "a")),
        (2, {}, (GO, "ab")),
        (9, {}, (GO, "abc")),
        (2, {"down": {"d"}}, (GO, "a")),
        (1, {"down": {"d"}}, (STOP, "a")),
        (1, {"down": {"c"}}, (STOP, "a")),
        (1, {"unready": {"d"}}, (STOP, "a")),
        (2, {"down": {"c"}, "unready": {"d"}}, (STOP, "a")),
        (1, {"down": {"of-another-group"}}, (GO, "a")),
        (2, {"sick": {"c": "not healthy"}}, (GO, "c")),
        (1, {"sick": {"d": "not healthy"}}, (Verdict.AWAIT_HEALTH, "a")),
        (1, {"sick": {"b": "not healthy", "c": "not healthy"}}, (Verdict.AWAIT_HEALTH, "b")),
        (2, {"sick": {"b": "not healthy", "c": "not healthy"}}, (GO, "bc")),
    ],
)
def test_a_batch_takes_what_is_left_of_the_budget(size, facts, expected):
    assert move(*map(turn, "abc"), size=size, **facts) == expected


def test_nodes_that_are_out_of_service_go_together_whatever_the_budget():
    out = [turn(node, Urgency.OUT_OF_SERVICE, follows=("other",)) for node in "cd"]

    assert move(*out, turn("a"), down={"b", "c", "d"}) == (GO, "cd")


def test_unfinished_nodes_go_one_batch_after_another_and_before_the_sick():
    turns = [turn("b", Urgency.UNFINISHED), turn("c", Urgency.UNFINISHED), turn("a")]

    assert move(*turns, unready={"b", "c"}) == (GO, "b")
    assert move(*turns, size=3, unready={"b", "c"}, sick={"a": "not healthy"})[1] == "bc"


def test_a_batch_stays_in_one_zone():
    turns = [turn(node, zone=zone) for node, zone in zip("abcd", "xyxy", strict=True)]

    assert move(*turns, size=3) == (GO, "ac")


def test_a_node_waits_for_what_it_follows_and_for_what_it_needs():
    turns = turn("a", after=frozenset("x")), turn("b", follows=("db",))

    assert move(*turns) == (Verdict.AWAIT_OTHERS, "")
    assert move(*turns, complete={"db"}) == (GO, "b")
    assert move(*turns, done={"x"}) == (GO, "a")


@pytest.mark.parametrize(
    ("facts", "verdict"),
    [
        ({}, GO),
        ({"busy": {"x"}}, Verdict.AWAIT_OTHERS),
        ({"down": {"x"}}, STOP),
        ({"unready": {"x"}}, STOP),
        ({"down": {"x"}, "elsewhere": [turn("x", Urgency.OUT_OF_SERVICE)]}, Verdict.AWAIT_OTHERS),
        ({"unready": {"x"}, "elsewhere": [turn("x", Urgency.UNFINISHED)]}, Verdict.AWAIT_OTHERS),
        # It waits for this very group, so waiting for it would never end.
        ({"unready": {"x"}, "elsewhere": [turn("x", Urgency.UNFINISHED, follows=("db",))]}, STOP),
    ],
)
def test_groups_that_serve_one_pool_share_the_budget(facts, verdict):
    assert move(turn("a"), neighbours="x", **facts)[0] is verdict


def test_the_groups_of_a_pool_are_each_others_neighbours():
    def fleet(image):
        groups = {name: {"count": 1, "image": image} for name in "abc"}
        return fleet_of(groups=groups, load_balancers=POOL)

    rolls = plan(fleet("two"), observed(fleet("one"))).rolls

    assert [set(roll.neighbours) for roll in rolls] == [{"b-1"}, {"a-1"}, set()]


def test_the_plan_and_a_limit_begin_with_the_sick_node():
    edited, have = group(image="two", rollout={"healthy": "check"}), observed(group())

    assert batches(plan(edited, have, sick=["db-3"])) == [["db-3"], ["db-1"], ["db-2"]]
    assert batches(plan(edited, have, sick=["db-3"], limit=1)) == [["db-3"]]


def test_a_limit_holds_for_removals_and_keeps_to_follows():
    def fleet(image, count):
        follower = {"count": 1, "image": image, "rollout": {"follows": "db"}}
        return fleet_of(groups={"db": {"count": count}, "web": follower})

    have = observed(fleet("one", 3))

    assert batches(plan(fleet("two", 1), have, limit=1)) == [["db-3"]]
    assert batches(plan(fleet("two", 2), have, limit=1)) == [["db-3"], ["web-1"]]


@pytest.mark.parametrize(
    ("intent", "rolling", "stopped", "cause"),
    [
        ({"targets": {"db-2"}}, ["db-1"], "", "db-1 in its group is not back in service"),
        ({"targets": {"db-2"}}, [], "db-1", "db-1 in its group is down"),
        ({"command": "reboot", "reboot": {"db-2"}}, [], "db-1", "db-1 in its group is down"),
    ],
)
def test_no_command_takes_a_node_down_beside_one_that_is_out(intent, rolling, stopped, cause):
    have = observed(group())
    if stopped:
        server = have[f"{stopped}/server"]
        have[f"{stopped}/server"] = altered(server, running=False, power_state="shutoff")

    with pytest.raises(FleetError, match=f"(?s)db-2 cannot go down now.*{cause}"):
        safety.check_budget(plan(group(image="two"), have, rolling, **intent))


def test_named_nodes_count_as_one_group():
    fleet = fleet_of(nodes={name: {} for name in "abc"})
    have = observed(fleet)
    have["a/server"] = altered(have["a/server"], running=False, power_state="shutoff")

    with pytest.raises(FleetError, match="a in its group is down"):
        safety.check_budget(plan(fleet, have, command="reboot", reboot={"b"}))


def test_nodes_that_each_need_the_others_name_are_refused():
    def fleet(first, second, image):
        return group(count=2, image=image, nodes={"1": {"name": first}, "2": {"name": second}})

    with pytest.raises(FleetError, match="depend on each other in a cycle"):
        plan(fleet("y", "x", "two"), observed(fleet("x", "y", "one")))


def test_a_hundred_groups_that_follow_all_before_them_are_each_looked_at_once(monkeypatch):
    def fleet(image):
        names = [f"g{number}" for number in range(100)]
        groups = {
            name: {"count": 2, "image": image, "rollout": {"follows": names[:number]}}
            for number, name in enumerate(names)
        }
        return fleet_of(groups=groups)

    asked, followed = [], prerequisites.followed
    monkeypatch.setattr(prerequisites, "followed", lambda *a: asked.append(a[0]) or followed(*a))

    assert len(plan(fleet("two"), observed(fleet("one"))).rolls) == 100
    assert len(asked) == 100


@pytest.mark.parametrize(("leader", "first"), ["ab", "ba"])
def test_of_two_nodes_that_a_stopped_roll_left_the_leader_goes_second(leader, first):
    turns = [turn(node, Urgency.UNFINISHED) for node in "ab"]

    assert move(*turns, unready={*"ab"}, leaders={"db": frozenset(leader)}) == (GO, first)
