"""A quick sample of the long run, which is `python -m tests.simulation COUNT`."""

from contextlib import ExitStack

import pytest

from tests.simulation.machine import CLOUDS
from tests.simulation.settings import settings_of
from tests.simulation.story import play
from tests.simulation.switches import SWITCHES

SAMPLE = {"openstack": 6, "aws": 2, "gcp": 6}


@pytest.mark.parametrize(("cloud", "seed"), [(c, n) for c in CLOUDS for n in range(SAMPLE[c])])
def test_the_promises_hold_through_edits_faults_kills_and_other_software(cloud, seed):
    assert play(cloud, seed)["runs"] >= 9


@pytest.mark.parametrize("cloud", CLOUDS)
def test_the_simulation_has_values_for_every_setting(cloud):
    lacking = [name for name, setting in settings_of(cloud).items() if not setting.values]
    assert lacking == [], "give these some values in tests/simulation/values.py"


@pytest.mark.parametrize("rule", SWITCHES)
def test_with_a_rule_switched_off_the_simulation_finds_the_fault(rule):
    switch = SWITCHES[rule]
    play(switch.cloud, 0, switch.script)

    with ExitStack() as stack, pytest.raises(AssertionError, match=f"(^|; ){switch.finds}:"):
        switch.turn_off(stack)
        play(switch.cloud, 0, switch.script)
