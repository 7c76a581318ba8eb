"""A quick sample of the long run, which is `python -m tests.simulation 2000`."""

import pytest

from tests.simulation.story import play


@pytest.mark.parametrize("seed", range(30))
def test_the_promises_hold_through_edits_faults_kills_and_other_software(seed, tmp_path):
    assert play(seed, tmp_path)["runs"] == 9
