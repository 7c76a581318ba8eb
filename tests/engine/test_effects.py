"""Effects, and the rolls, protection and selection that read them, with plain values."""

from dataclasses import dataclass, replace

import pytest

from fleetform import FleetError
from fleetform.engine.plan import consent, safety
from fleetform.engine.plan.groups import Facts, next_move
from fleetform.engine.plan.prerequisites import followed
from fleetform.model.resource import Resource, State, rules, updates
from tests.engine.values import actions, altered, batches, fleet_of, group, observed, plan, steps

DATA = {"volumes": {"data": {"size": 5}}}
GATED = {"rollout": {"before": "drain"}}
ONE_BY_ONE = [["db-1"], ["db-2"], ["db-3"]]


def refusal(made):
    with pytest.raises(FleetError) as caught:
        safety.check(made, lambda change: ())
    return str(caught.value)


def test_neither_a_field_nor_a_kind_can_do_without_an_effect():
    @dataclass(frozen=True, kw_only=True)
    class Silent(Resource):
        pass

    with pytest.raises(TypeError, match="effect"):
        updates(0)
    with pytest.raises(TypeError, match="Silent must declare"):
        rules(Silent)


@pytest.mark.parametrize(
    ("edit", "effect", "expected"),
    [
        ({"metadata": {"a": "b"}}, "none", []),
        ({"count": 4}, "none", []),
        ({"volumes": {"data": {"size": 9}, "more": {"size": 1}}}, "none", []),
        ({"flavor": "large"}, "interrupts", ONE_BY_ONE),
        ({"volumes": {}}, "interrupts", ONE_BY_ONE),
        ({"volumes": {"dtaa": {"size": 5}}}, "interrupts", ONE_BY_ONE),
        ({"power_state": "shutoff"}, "interrupts", ONE_BY_ONE[::-1]),
        ({"power_state": "shutoff", **GATED}, "interrupts", ONE_BY_ONE[::-1]),
        ({"image": "two"}, "loses", ONE_BY_ONE),
        ({"count": 1}, "loses", [["db-3"], ["db-2"]]),
        ({"count": 1, **GATED}, "loses", [["db-3"], ["db-2"]]),
        ({"count": 1, "image": "two"}, "loses", [["db-1"], ["db-3"], ["db-2"]]),
        ({"image": "two", "rollout": {"batch": "67%"}}, "loses", [["db-1", "db-2"], ["db-3"]]),
        ({"image": "two", "rollout": {"batch": "1%"}}, "loses", ONE_BY_ONE),
    ],
)
def test_an_edit_has_this_effect_and_these_batches(edit, effect, expected):
    made = plan(group(**DATA | edit), observed(group(**DATA)))

    assert (str(made.effect), batches(made)) == (effect, expected)


def test_removals_never_overlap_a_batch():
    made = plan(group(count=1, image="two", rollout={"batch": 3}), observed(group()))

    assert batches(made) == [["db-1"], ["db-3", "db-2"]]
    turn = made.turns["db-3"]
    assert turn.goes_down and "delete db-3/server" in steps(turn.work.held)
    assert steps(turn.work.awaited) == ["delete db-3/server"]


def test_a_removal_goes_first_if_the_roll_needs_what_it_gives_up():
    after = group(count=2, image="two", nodes={"1": {"name": "demo-db-3"}})

    made = plan(after, observed(group()))

    assert batches(made) == [["db-3"], ["db-1"], ["db-2"]]


def test_named_nodes_roll_one_at_a_time_whatever_the_batch():
    nodes = {name: {"rollout": {"batch": 3}} for name in "abc"}
    new = {name: node | {"image": "two"} for name, node in nodes.items()}

    assert batches(plan(fleet_of(nodes=new), observed(fleet_of(nodes=nodes)))) == [
        ["a"],
        ["b"],
        ["c"],
    ]


def test_a_group_rolls_only_once_those_that_it_follows_are_done():
    def fleet(image):
        groups = {
            "control": {"count": 2, "image": image},
            "idle": {"count": 1, "rollout": {"follows": "control"}},
            "work": {"count": 1, "image": image, "rollout": {"follows": ["idle"]}},
        }
        return fleet_of(groups=groups)

    made = plan(fleet("two"), observed(fleet("one")))

    work = made.rolls[-1]
    assert next_move(work, work.turns, Facts()).awaited == {"idle"}
    assert followed("idle", made.seen) == ["idle-1", "control"]
    assert followed("control", made.seen) == ["control-1", "control-2"]
    assert next_move(work, work.turns, Facts(complete={"idle"})).batch == ("work-1",)


@pytest.mark.parametrize(
    ("rollout", "message"),
    [
        ({"follows": "dbb"}, "Unknown group dbb.*Did you mean db"),
        ({"follows": "db"}, "wait for each other.*db follows db"),
        ({"batch": "0%"}, "Invalid batch"),
        ({"batch": 0}, "Invalid batch"),
        ({"ready": {"http": "http://{balancer_none}/"}}, "unknown {balancer_none}"),
        ({"check_new": True}, "check_new has no check"),
    ],
)
def test_a_rollout_that_cannot_work_is_refused(rollout, message):
    with pytest.raises(FleetError, match=f"(?s){message}"):
        group(rollout=rollout)


@pytest.mark.parametrize(
    "unique", [DATA, {"count": 1, "nics": [{"network": "n", "ip": "10.0.0.5"}]}]
)
def test_surge_is_refused_for_nodes_that_another_cannot_stand_in_for(unique):
    with pytest.raises(FleetError, match="surge needs nodes that are all alike"):
        group(rollout={"surge": 1}, **unique)


@pytest.mark.parametrize("edit", [{"volumes": {}}, {"volumes": {"dtaa": {"size": 5}}}])
def test_protect_refuses_to_detach_data(edit):
    have = observed(group(protect=True, **DATA))

    assert "detach a data volume" in refusal(plan(group(protect=True, **edit), have))
    assert "db-1/server is protected" in refusal(plan(group(protect=False, **edit), have))


def test_the_files_word_clears_the_protection_of_a_failed_server():
    have = observed(group(count=1, protect=True))
    have["db-1/server"] = replace(have["db-1/server"], state=State.FAILED, status="ERROR")

    assert "is protected" in refusal(plan(group(count=1), have))
    for intent in ({}, {"destroy": True}):
        made = plan(group(count=1, protect=False), have, **intent)
        safety.check(made, lambda change: ())
        assert "db-1/server" in actions(made)


def test_a_retained_volume_loses_its_protection_with_its_node():
    have = observed(group(count=1))
    have["v"] = observed(group(count=1, protect=True, **DATA))["db-1/volume/data"]

    assert plan(group(count=1), have).is_empty
    [change] = plan(group(count=1, protect=False), have).changes

    assert "protect" not in change.retains.notes and "keep" in change.retains.notes


def test_a_node_that_cannot_be_deleted_is_refused_by_name():
    have = observed(group(count=1))
    have["db-1/server"] = replace(have["db-1/server"], undeletable="it is locked")

    assert "but it is locked" in refusal(plan(group(count=0), have))


def test_max_effect_refuses_anything_stronger():
    made = plan(group(flavor="large"), observed(group()))

    consent.check_effect(made, "interrupts", str)
    with pytest.raises(FleetError, match=r"(?s)--max-effect none.*db-1/server \(interrupts\)"):
        consent.check_effect(made, "none", str)


def test_the_plan_warns_of_a_likely_typo_and_what_others_lose():
    have = observed(group(**DATA))
    have["db-1/server"] = altered(have["db-1/server"], metadata={"backup": "nightly"})

    notes = " ".join(plan(group(image="two", volumes={"dtaa": {"size": 5}}), have).notes)

    assert "The volume data goes, and dtaa is new" in notes
    assert "Replacing db-1/server drops what others added: metadata backup" in notes
    assert plan(group(image="two", rollout={"ready": "true"}), observed(group())).notes == ()


def test_a_target_changes_only_its_nodes_and_deletes_nothing_else():
    made = plan(group(count=2, image="two"), observed(group()), targets=frozenset({"db-2"}))

    assert actions(made) == {"db-2/server": "replace"}
    assert "Left for a later apply: the changes to db-1, db-3." in made.notes


def test_a_limit_takes_the_first_nodes_of_a_roll():
    made = plan(group(image="two", rollout={"batch": 3}), observed(group()), limit=2)

    assert batches(made) == [["db-1", "db-2"]]
    assert "db-3/server" not in actions(made)
