"""A changed health check is tried, and put back if it empties its pool."""

from dataclasses import replace

import pytest

from tests.scenarios.test_consent import refused
from tests.scenarios.test_effects import pooled

GOOD = {"http": "/healthz"}


class Killed(BaseException):
    pass


def serve(site, health):
    site.file["load_balancers"]["front"]["services"]["web"]["health"] = health


def start(site, health):
    site.sandbox.settings.failing_checks = {"/helthz", "9999"}
    site.group("app", count=2, allow=[{"port": 22, "from": "10.0.0.0/8"}])
    pooled(site, "app")
    serve(site, health)
    site.converge()


@pytest.mark.parametrize(
    ("old", "slip"),
    [(GOOD, {"http": "/helthz"}), (None, {"http": "/helthz"}), ({"tcp": 9000}, {"tcp": 9999})],
)
def test_a_check_that_empties_its_pool_is_put_back(sandbox_site, old, slip):
    site = sandbox_site
    start(site, old)

    serve(site, slip)
    site.group("app", count=3)
    refused(site, "--max-effect none", max_effect="none")
    [failure] = site.try_apply().failed

    assert "No member of front/web passes" in failure.message and "is back" in failure.message
    serve(site, old)
    site.group("app", count=2)
    assert site.changes() == {}


def test_a_check_that_passes_stays_and_the_rest_follows(sandbox_site):
    site = sandbox_site
    start(site, GOOD)

    serve(site, {"http": "/ready", "port": 9000})
    site.group("app", count=3)
    site.converge(on_replan=None, allow_destroy=False)
    assert len(site.servers()) == 3

    serve(site, {"http": "/helthz"})
    site.converge(skip_gates=True)
    serve(site, GOOD)
    site.converge()


@pytest.mark.parametrize("then", [{"http": "/helthz"}, {"http": "/ready"}, GOOD])
def test_the_next_run_finishes_the_trial_of_a_killed_one(sandbox_site, then):
    site = sandbox_site
    start(site, GOOD)

    def kill(event):
        if str(event).startswith("Watching"):
            raise Killed

    serve(site, {"http": "/helthz"})
    with pytest.raises(Killed):
        site.try_apply(listener=kill)
    assert site.changes() == {"roll/front/web": "delete"}

    serve(site, then)
    outcome = site.try_apply()

    assert outcome.ok == (then != {"http": "/helthz"})
    serve(site, then if outcome.ok else GOOD)
    assert site.changes() == {}


def test_the_monitor_is_given_time_to_notice(site_on):
    class Slow(set):
        looks = 0

        def isdisjoint(self, asked):
            self.looks += "/helthz" in asked
            return self.looks <= 4 or "/helthz" not in asked

    site = site_on("aws")
    start(site, GOOD)
    site.sandbox.settings.failing_checks = Slow()
    site.timing = replace(site.timing, settle=5)

    serve(site, {"http": "/helthz"})

    assert not site.try_apply().ok
