"""Operations keep each node's place in a pool, with edits pending or after a crash."""

import pytest

from fleetform import FleetError
from tests.backends.openstack import until
from tests.scenarios.test_effects import pooled
from tests.scenarios.test_operations import carry_out, done
from tests.scenarios.test_rolls import replaced
from tests.support.crash import crashing
from tests.support.events import assert_in_order

pytestmark = [pytest.mark.direct, pytest.mark.live_long]


class Pool:
    """Two nodes in one pool and one zone, as witnesses of each other. A restart cures them."""

    def __init__(self, site, folder):
        self.site, self.folder = site, folder
        flag = f"{folder}/$FLEETFORM_NODE"
        gates = {"healthy": f"test ! -e {flag}", "ready": f"rm -f {flag}", "timeout": "2s"}
        site.group("web", count=2, zone=site.backend.zones[0], rollout=gates)
        pooled(site, "web")
        site.converge()
        self.whole = self.members()

    def members(self):
        return self.site.backend.forwards(self.site.name)[80]

    def write_port(self, port):
        self.site.file["load_balancers"]["front"]["services"]["web"]["target_port"] = port

    def restart(self, command):
        (self.folder / "web-1").touch()
        return carry_out(self.site, command, *([["web-1"]] if command == "reboot" else []))

    def crash_with_a_node_out(self, command):
        for _ in range(9):
            with crashing(1, "after", lease=False):
                self.restart(command)
            self.site.backend.await_balancers(self.site.name)
            if self.members() != self.whole:
                return
        raise AssertionError("no node ever left its pool")


@pytest.fixture
def pool(site, tmp_path):
    return Pool(site, tmp_path)


@pytest.mark.parametrize("command", ["reboot", "heal"])
def test_a_restarted_node_returns_on_its_old_port(site, pool, command):
    pool.write_port(9090)

    assert pool.restart(command)[1].ok

    assert done(site, "restart") == ["web-1"] and pool.members() == pool.whole


def test_a_crashed_reboot_waits_for_the_file_to_name_the_pool_as_it_is(site, pool):
    pool.crash_with_a_node_out("reboot")

    pool.write_port(9090)
    with pytest.raises(FleetError, match="web-1 cannot return to the pool of front/web"):
        carry_out(site, "reboot", ["web"])

    pool.write_port(8080)
    assert carry_out(site, "reboot")[1].ok
    assert pool.members() == pool.whole and site.changes() == {}


def test_a_crashed_heal_returns_its_node_to_the_pool(site, pool):
    pool.crash_with_a_node_out("heal")

    assert carry_out(site, "heal")[1].ok

    assert pool.members() == pool.whole and site.changes() == {}


def test_a_crashed_heal_says_that_an_edit_keeps_its_node_out_of_the_pool(site, pool):
    pool.crash_with_a_node_out("heal")
    pool.write_port(9090)

    plan, outcome = carry_out(site, "heal")

    assert outcome.ok and "web-1 stays out of the pool of front/web" in " ".join(plan.notes)
    assert pool.members() < pool.whole


def test_heal_starts_a_stopped_node_that_the_next_apply_is_to_replace(site, pool):
    old = site.servers()
    site.backend.stop_server(old["web-2"])
    site.group("web", generation=1)

    assert carry_out(site, "heal")[1].ok

    assert site.servers()["web-2"].running and not replaced(old, site.servers())
    assert pool.members() == pool.whole


def test_a_roll_that_crashed_as_it_started_a_node_still_waits_for_its_pool(site, pool):
    del site.file["groups"]["web"]["rollout"]
    old = site.servers()
    site.backend.stop_server(old["web-1"])
    site.group("web", nodes={2: {"generation": 1}})
    with crashing(1, "after", lease=False):
        site.try_apply()
    until(lambda: site.servers()["web-1"].running)

    site.events.clear()
    site.converge()

    assert_in_order(site.events, "rejoin web-1/roll", "begin web-2/roll")
    assert replaced(old, site.servers()) == ["web-2"] and pool.members() == pool.whole
