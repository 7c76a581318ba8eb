"""How a pool learns that a node is well, and how a node leaves it."""

import pytest

from fleetform.clouds.openstack.build import balancers
from fleetform.clouds.openstack.kinds import member
from tests.openstack.octavia import Octavia, declare
from tests.scenarios.test_crashes import limp
from tests.support.crash import crashing


def declare_web(project, **settings):
    project.site.group("web", count=2)
    services = {"web": {"targets": ["web"], "port": 80}}
    return declare(project.site, services=services, **settings), Octavia(project.site)


def monitor_id(octavia, port):
    return octavia.api.get_pool(octavia.listener(port).default_pool_id).health_monitor_id


@pytest.mark.live_long
def test_a_new_tcp_service_gets_a_monitor(project):
    balancer, octavia = declare_web(project)
    balancer["services"]["dns"] = {"targets": ["web"], "port": 53, "protocol": "udp"}
    balancer["per_node"] = {"ssh": {"targets": ["web"], "first_port": 2200, "target_port": 22}}
    project.site.converge()

    assert octavia.monitor(octavia.listener(80)).type == "TCP"
    assert not monitor_id(octavia, 53) and not monitor_id(octavia, 2200)


@pytest.mark.direct
def test_an_older_pool_stays_unchecked_and_no_crash_leaves_a_new_one_so(emulated, monkeypatch):
    balancer, octavia = declare_web(emulated)
    with monkeypatch.context() as release:
        release.setattr(balancers._Layout, "_gets_default_monitor", lambda *_: False)
        emulated.site.apply()
    assert emulated.site.changes() == {}

    balancer["services"]["api"] = {"targets": ["web"], "port": 81}
    limp(emulated.site)

    assert monitor_id(octavia, 81) and not monitor_id(octavia, 80)


def carry_traffic(project, octavia):
    """Have the listener report connections, as a balancer in use does."""
    id_ = octavia.listener(80).id
    if project.sandbox:
        with project.sandbox.app.stocking() as cloud:
            cloud.save("listener", cloud.need("listener", id_) | {"_connections": 7})


@pytest.fixture
def pauses(monkeypatch):
    """In place of each wait, notes its length and what `look` sees then."""

    class Pauses(list):
        look = staticmethod(lambda: None)

    async def pause(run, seconds):
        noted.append((seconds, noted.look()))

    noted = Pauses()
    monkeypatch.setattr(member, "pause", pause)
    return noted


def weights(octavia):
    return sorted(each.weight for each in octavia.members(octavia.listener(80)))


def running(site):
    return {server.id for server in site.servers().values() if server.running}


@pytest.mark.live_long
def test_a_node_drains_while_it_still_runs(project, pauses, monkeypatch):
    site = project.site
    _, octavia = declare_web(project, deregistration_delay="2m")
    site.converge()
    site.converge(replace=["web-2"])
    assert pauses == [], "nobody has ever connected"

    carry_traffic(project, octavia)
    if not project.sandbox:  # The lab moves no packets.

        async def in_use(run, found):
            return 120

        monkeypatch.setattr(member, "drain_seconds", in_use)
    before = running(site)
    pauses.look = lambda: (weights(octavia), running(site))
    site.converge(replace=["web-1"])

    assert pauses == [(120, ([0, 1], before))]
    assert weights(octavia) == [1, 1]


def test_a_member_that_a_killed_run_left_draining_returns_to_service(emulated, pauses):
    site = emulated.site
    _, octavia = declare_web(emulated)
    site.converge()
    carry_traffic(emulated, octavia)
    site.group("web", count=1)
    while weights(octavia) == [1, 1]:
        with crashing(1, "after", lease=False):
            site.try_apply()
    site.backend.await_balancers(site.name)
    assert weights(octavia) == [0, 1]

    site.group("web", count=2)
    site.converge()

    assert weights(octavia) == [1, 1]


def test_on_ovn_the_wait_follows_the_members_removal(emulated, pauses):
    _, octavia = declare_web(emulated, provider="ovn")
    emulated.site.converge()
    before = emulated.site.servers()
    pauses.look = lambda: (weights(octavia), emulated.site.servers())

    emulated.site.group("web", count=1)
    emulated.site.converge()

    assert pauses[-1] == (30, ([1], before))


def test_on_ovn_a_dead_service_stops_the_roll_although_it_is_online_at_first(emulated, monkeypatch):
    site = emulated.site
    _, octavia = declare_web(emulated, provider="ovn", deregistration_delay=0)
    site.group("web", rollout={"timeout": "0.3s"})
    site.converge()
    monitor = octavia.monitor(octavia.listener(80))
    octavia.api.update_health_monitor(monitor, delay=1, timeout=0, max_retries_down=1)
    site.backend.await_balancers(site.name)
    before, members = site.servers(), {each.id for each in octavia.members(octavia.listener(80))}
    monkeypatch.setattr(
        emulated.sandbox.app.cloud.backend, "is_healthy", lambda m: m["id"] in members
    )
    emulated.use_profile(monkeypatch)

    outcome = site.try_apply(replace=["web"])

    assert "health check" in str(outcome.failed)
    assert [key for key, server in site.servers().items() if server.id != before[key].id] == [
        "web-1"
    ]
