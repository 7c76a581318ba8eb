"""What a roll reads grows with the fleet, and not with its square."""

import json
import random

import pytest

import fleetform
from benchmarks import shapes
from benchmarks.shapes import fleet_file
from tests.simulation.machine import Machine


def bytes_of_a_roll(cloud, shape, nodes, batch=1, **intent):
    with Machine(cloud, random.Random(1)) as machine:
        sizes, respond = [], machine.sandbox._respond

        def counting(request):
            sizes.append(len(json.dumps((reply := respond(request)).body)))
            return reply

        machine.replace(machine.sandbox, "_respond", counting)
        for generation in 0, 1:
            sizes.clear()
            machine.sandbox.stock(
                fleet := fleetform.load(fleet_file(cloud, shape, nodes, generation, batch))
            )
            with fleetform.Connection(fleet, sandbox="http://simulated") as connection:
                outcome = connection.apply(connection.plan(**intent), allow_destroy=True)
            assert outcome.ok, outcome.failed
        return sum(sizes)


@pytest.mark.parametrize("shape", ["realistic", "per-node"])
def test_four_times_the_nodes_are_rolled_with_four_times_the_bytes(shape, monkeypatch):
    # These small groups are to be watched as large ones are.
    monkeypatch.setattr("fleetform.engine.apply.group._WATCHED_GROUP", 0)
    monkeypatch.setattr("fleetform.engine.apply.group._LOOKS", 2)

    small, large = (bytes_of_a_roll("openstack", shape, nodes) for nodes in (5, 20))

    assert large <= 4 * small


def test_many_google_instances_are_read_again_with_one_list():
    assert bytes_of_a_roll("gcp", "plain", 35, limit=1)


def test_the_nodes_of_a_batch_share_their_listings():
    small, large = (bytes_of_a_roll("openstack", "bare", nodes, batch=nodes) for nodes in (15, 60))

    assert large < 5 * small


def test_a_small_batch_of_a_large_group_is_polled_by_id(monkeypatch):
    listing = bytes_of_a_roll("openstack", "bare", 40, batch=4)
    monkeypatch.setattr("fleetform.clouds.shared._LISTED_PER_READ", 8)  # As if it had 250 nodes.

    assert bytes_of_a_roll("openstack", "bare", 40, batch=4) < 0.7 * listing


@pytest.mark.parametrize(("cloud", "size", "batch"), [("openstack", 8, 1), ("gcp", 40, 4)])
def test_a_group_that_rolls_does_not_list_the_other_groups(cloud, size, batch, monkeypatch):
    monkeypatch.setitem(shapes._LARGEST_GROUP, (cloud, "bare"), size)

    small, large = (bytes_of_a_roll(cloud, "bare", n, batch) for n in (size, 3 * size))

    assert large < 3.6 * small
