"""The planner, the rolls and the step graph, called with plain values."""

from dataclasses import replace

import pytest

from fleetform.model.resource import State
from tests.engine.values import actions, altered, fleet_of, group, observed, plan, steps, waits

POOL = {"lb": {"network": "net", "services": {"web": {"port": 80, "targets": ["db"]}}}}


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({}, {}),
        ({"metadata": {"a": "b"}}, {"db-1/server": "update"}),
        ({"flavor": "large"}, {"db-1/server": "update"}),
        ({"image": "two"}, {"db-1/server": "replace"}),
        ({"image": "two", "ignore_changes": ["image"]}, {}),
        # The server is listed before the NIC that it refers to.
        ({"nics": [{"network": "other"}]}, {"db-1/server": "replace", "db-1/nic": "replace"}),
        (
            {"volumes": {"data": {"size": 5}}},
            {"db-1/server": "update", "db-1/volume/data": "create"},
        ),
        ({"count": 0}, {"db-1/server": "delete", "db-1/nic": "delete"}),
        ({"count": 2}, {"db-2/server": "create", "db-2/nic": "create"}),
    ],
)
def test_an_edit_gives_these_changes(edit, expected):
    assert actions(plan(group(**{"count": 1, **edit}), observed(group(count=1)))) == expected


def test_what_others_added_to_a_shared_field_is_no_change():
    have = observed(group(count=1, metadata={"a": "b"}))
    have["db-1/server"] = altered(have["db-1/server"], metadata={"a": "b", "theirs": "x"})

    assert plan(group(count=1, metadata={"a": "b"}), have).is_empty
    [diff] = plan(group(count=1), have).changes[0].diffs
    assert diff.new == {"theirs": "x"}


def test_data_outlives_its_node_unless_it_is_given_up():
    have = observed(group(count=1, volumes={"data": {"size": 5}}))

    assert [each.id for each in plan(group(), have, destroy=True).retained] == [
        "id-db-1/volume/data"
    ]
    assert "db-1/volume/data" in actions(plan(group(), have, destroy=True, delete_data=True))


def test_of_two_servers_with_one_mark_the_younger_goes():
    have = observed(group(count=1))
    twin = replace(have["db-1/server"], id="twin", created="later")

    [change] = plan(group(count=1), [twin, *have.values()]).changes

    assert (change.found.id, change.reason) == ("twin", "a duplicate")


@pytest.mark.parametrize(
    ("batch", "rolling", "failed", "batches"),
    [
        (1, (), None, [["db-1"], ["db-2"], ["db-3"]]),
        (2, (), None, [["db-1", "db-2"], ["db-3"]]),
        (2, ("db-3",), None, [["db-3"], ["db-1", "db-2"]]),
        (1, (), "db-2/server", [["db-2"], ["db-1"], ["db-3"]]),
    ],
)
def test_a_roll_starts_with_what_is_down_or_unfinished(batch, rolling, failed, batches):
    have = observed(group())
    if failed:
        have[failed] = replace(have[failed], state=State.FAILED)

    [roll] = plan(group(image="two", rollout={"batch": batch}), have, rolling).rolls

    assert [list(each) for each in roll.batches] == batches


def test_leaving_a_pool_is_part_of_a_turn_and_no_change_of_its_own():
    before = fleet_of(groups={"db": {"count": 2}}, load_balancers=POOL)
    after = fleet_of(groups={"db": {"count": 2, "image": "two"}}, load_balancers=POOL)

    made = plan(after, observed(before))

    turn = made.turns["db-1"]
    assert [str(member.address) for member in turn.places] == ["db-1/member"]
    assert steps(turn.work.held) == ["delete db-1/server", "create db-1/server"]
    assert waits(made, "create db-1/server", "delete db-1/server")
    assert made.summary == {"create": 0, "update": 0, "replace": 2, "delete": 0}


def test_what_is_referred_to_is_made_first_and_deleted_last():
    creation = plan(group(count=2))
    destruction = plan(group(count=2), observed(group(count=2)), destroy=True)

    assert waits(creation, "create db-1/server", "create db-1/nic")
    assert not waits(creation, "create db-2/server", "create db-1/server")
    assert waits(destruction, "delete db-1/nic", "delete db-1/server")
