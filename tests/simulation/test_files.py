"""Edits of files, keys and peers, under faults and kills. The story checks what is on each node."""

import pytest

from tests.simulation.machine import CLOUDS
from tests.simulation.story import telling
from tests.simulation.values import FILE, KEY, PEERS

EDITS = [
    "files.*.content",
    "files.*.template",
    "files.*.mode",
    "ssh_keys",
    "volumes.*.size",
    "image",
]


def with_files(story):
    for group in "app", "db":
        files, rollout = {"/etc/a": FILE, "/etc/peers": PEERS}, {"ready": "true", "timeout": "40s"}
        story.set(group, files=files, ssh={}, ssh_keys={"ops": KEY}, rollout=rollout)


def play(cloud, seed):
    with telling(cloud, seed) as story:
        with_files(story)
        moves = [lambda: story.edit(EDITS)] * 4 + [story.scale, story.rotate, story.replace]
        moves += [story.meddle, story.heal, story.reboot, story.narrow, story.rename_with_was]
        for _ in range(4):
            story.apply(rough=True)
            for _ in range(3):
                story.dice.choice(moves)()
        story.apply(rough=False)
        story.apply(rough=False)
        assert story.inside.disks


@pytest.mark.parametrize("cloud", CLOUDS)
def test_each_node_ends_with_todays_files(cloud):
    play(cloud, 1)


@pytest.mark.parametrize("cloud", CLOUDS)
def test_peers_that_move_in_a_roll_are_current_after_one_apply(cloud):
    with telling(cloud) as story:
        with_files(story)
        story.apply(rough=False)
        before = {disk.loaded["/etc/peers"] for disk in story.inside.disks.values()}

        story.own_network()
        story.apply(rough=False)

        assert {disk.loaded["/etc/peers"] for disk in story.inside.disks.values()} > before
