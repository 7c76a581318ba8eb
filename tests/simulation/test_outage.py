"""How long a node is out of its pool in a roll, on the virtual clock."""

import random
from itertools import pairwise

import fleetform
from benchmarks.shapes import fleet_file
from benchmarks.trials import LIFELIKE
from tests.simulation.machine import Machine


class EvenDice(random.Random):
    """Each request takes as long as in the benchmark. The machine draws twice for a request."""

    def uniform(self, low, high):
        return LIFELIKE["latency"] / 2


def test_a_node_is_out_of_its_pool_for_little_more_than_the_cloud_needs():
    with Machine("openstack", EvenDice(1)) as machine:
        settings, writes, respond = machine.sandbox.settings, [], machine.sandbox._respond
        settings.boot_time, settings.transition_time = LIFELIKE["boot_time"], 1

        def noting(request):
            if request.method != "GET" and "/members" in request.path:
                writes.append((request.method, machine.now))
            return respond(request)

        machine.replace(machine.sandbox, "_respond", noting)
        for generation in 0, 1:
            fleet = fleetform.load(fleet_file("openstack", "realistic", 3, generation))
            machine.sandbox.stock(fleet)
            with fleetform.Connection(fleet, sandbox="http://simulated") as connection:
                assert connection.apply(connection.plan(), allow_destroy=True).ok

    absences = [back - left for (how, left), (_, back) in pairwise(writes) if how == "DELETE"]
    assert len(absences) == 3 and max(absences) < 1.27 * settings.boot_time, absences
