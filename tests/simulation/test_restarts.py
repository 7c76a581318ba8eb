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
def serving(cloud):
    with telling(cloud) as story:
        story.set("app", count=0)
        story.set("db", count=1)
        story.serve("db", 5432)
        story.apply(rough=False)
        yield story


def restart(story, command):
    """Return the flags of a run that restarts db-1. `heal` is given a reason to."""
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
