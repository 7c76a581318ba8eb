"""A few of the second host's sequences, and proof that they would notice a careless `heal`."""

from unittest.mock import patch

import pytest

from fleetform.engine.healing.restraint import Restraint
from tests.simulation.machine import CLOUDS
from tests.simulation.second_host import play


@pytest.mark.parametrize(("seed", "cloud"), list(enumerate(CLOUDS)))
def test_heal_on_a_second_host_does_no_harm_and_brings_back_the_dead(seed, cloud):
    assert play(cloud, seed)["repairs"]


@pytest.mark.parametrize(
    ("rule", "finds"), [("_unapplied", "undone|unapplied"), ("_doubtful", "serving")]
)
def test_the_sequences_notice_a_rule_that_is_turned_off(rule, finds):
    with patch.object(Restraint, rule, lambda *_: ()), pytest.raises(AssertionError, match=finds):
        for seed in range(10):
            play("openstack", seed)
