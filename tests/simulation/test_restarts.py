"""A restart changes nothing else, whatever edits of the file have yet to be applied."""

from contextlib import contextmanager

import pytest

from tests.simulation.machine import CLOUDS
from tests.simulation.story import telling


def new_port(story):
    story.serve("db", 6432)


def new_nic(story):
    [nic] = story.file["groups"]["db"]["nics"]
    story.set("db", nics=[nic | {"key": "other"}])


def new_generation(story):
    story.set("db", generation=1)


def changes(story):
    with story.connect() as connection:
        return connection.document(connection.plan())["changes"]


@contextmanager
def serving(cloud, count=1):
    with telling(cloud) as story:
        story.set("app", count=0)
        story.set("db", count=count)
        story.serve("db", 5432)
        story.apply(rough=False)
        yield story


def restart(story, command):
    """Return the flags of a run that restarts nodes of db. `heal` is given a reason to."""
    if command == "plan_reboot":
        return {"command": (command, ["db"])}
    story.machine.now += 86_400  # Its earlier repairs are forgotten.
    story.meddle("stop")
    return {"command": (command,)}


@pytest.mark.parametrize("cloud", CLOUDS)
@pytest.mark.parametrize("edit", [new_port, new_nic, new_generation])
@pytest.mark.parametrize("command", ["plan_reboot", "plan_heal"])
def test_a_restarted_node_returns_to_its_pool_as_it_was(cloud, edit, command):
    with serving(cloud) as story:
        applied, flags = story.file, restart(story, command)

        edit(story)
        assert story.run(flags, rough=False) == ("", "")

        story.write(applied, "undo")
        assert changes(story) == []


@pytest.mark.parametrize("cloud", CLOUDS)
@pytest.mark.parametrize("command", ["plan_reboot", "plan_heal"])
def test_a_node_that_a_killed_restart_left_out_of_its_pool_returns_to_it(cloud, command):
    with serving(cloud) as story:
        for writes in range(1, 99):
            first = restart(story, command)
            story.machine.writes_left = writes
            if story.run(first, rough=False) == ("", ""):
                break
            assert story.run({"command": (command,)}, rough=False) == ("", "")
            assert changes(story) == [], writes
        assert writes > 5


def kill_a_reboot_while_a_node_is_out(story):
    for writes in range(1, 99):
        story.machine.writes_left = writes
        story.run(restart(story, "plan_reboot"), rough=False)
        if any(change["action"] == "create" for change in changes(story)):
            return
        assert story.run({"command": ("plan_reboot",)}, rough=False) == ("", "")
    raise AssertionError("no node ever left its pool")


@pytest.mark.parametrize(
    ("cloud", "edit"),
    [*((cloud, new_port) for cloud in CLOUDS), ("openstack", new_nic), ("aws", new_nic)],
)
def test_a_killed_reboot_takes_no_more_nodes_down_while_an_edit_keeps_one_out(cloud, edit):
    with serving(cloud, count=2) as story:
        applied, rerun = story.file, {"command": ("plan_reboot",)}
        kill_a_reboot_while_a_node_is_out(story)
        before = story.cloud.look()

        edit(story)
        refusal, _ = story.run(rerun, rough=False)
        assert "db-1 cannot return to the pool of gate/www" in refusal
        assert story.cloud.look() == before

        story.write(applied, "undo")
        assert story.run(rerun, rough=False) == ("", "")
        assert changes(story) == []


@pytest.mark.parametrize(
    ("cloud", "edit"), [*((cloud, new_generation) for cloud in CLOUDS), ("gcp", new_nic)]
)
def test_a_killed_reboot_is_finished_beside_an_edit_that_moves_no_member(cloud, edit):
    with serving(cloud, count=2) as story:
        applied = story.file
        kill_a_reboot_while_a_node_is_out(story)

        edit(story)
        assert story.run({"command": ("plan_reboot",)}, rough=False) == ("", "")

        story.write(applied, "undo")
        assert changes(story) == []
