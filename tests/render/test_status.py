from fleetform.render.status import status_lines
from tests.render.documents import NASTY, node, status, text


def test_the_table_has_state_zone_addresses_ports_and_drift():
    nodes = {
        "app-1": node("app-1", private_ips=["10.0.0.5", "10.1.0.5"], lb_ports={"gw/ssh": 2200}),
        "app-2": node("app-2", "update", state="stopped", floating_ips=["203.0.113.7"]),
    }

    assert text(status_lines(status(nodes))).splitlines()[3:] == [
        "NODE   STATE    ZONE  ADDRESS   PUBLIC       PORTS     DRIFT",
        "app-1  running  nova  10.0.0.5               ssh 2200  -",
        "                      10.1.0.5",
        "app-2  stopped  nova  10.0.0.5  203.0.113.7            to update",
        "",
        "Drift of app-2: server (why)",
        "2 nodes: 1 running, 1 stopped. `fleetform plan` shows what would change.",
    ]


def test_a_roll_is_unfinished_only_if_no_living_run_holds_the_lease():
    lease = {"holder": "ada@desk:7", "seconds_left": 90}

    living = text(status_lines(status({}, rolling=["app-2"], lease=lease | {"stale": False})))
    dead = text(status_lines(status({}, rolling=["app-2"], lease=lease | {"stale": True})))

    assert "Rolling: app-2\nLease: held by ada@desk:7" in living
    assert "Unfinished roll: it stopped at app-2" in dead and "ada@desk:7 has stopped" in dead


def test_the_clouds_text_cannot_drive_the_terminal():
    nodes = {"a": node("a", state="failed", fault=NASTY, zone=NASTY)}

    assert all(line.plain.isprintable() for line in status_lines(status(nodes, problems=[NASTY])))
