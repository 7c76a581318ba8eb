"""The operations that `reboot`, `heal` and `restore` choose, with plain values."""

from dataclasses import replace

import pytest

from fleetform.model.address import Address, Lookup
from fleetform.model.resource import Observed, State
from fleetform.model.snapshots import VolumeSnapshot
from tests.engine.values import (
    OWNER,
    actions,
    altered,
    batches,
    fleet_of,
    group,
    observed,
    plan,
    steps,
)

DATA = {"volumes": {"data": {"size": 5}}}
POOL = {"lb": {"network": "net", "services": {"web": {"port": 80, "targets": ["db"]}}}}


def operations(made):
    return {node: str(turn.operation) for node, turn in made.turns.items()}


def heal(fleet, have, **chosen):
    nodes = {name: frozenset(each) for name, each in chosen.items()}
    targets = frozenset().union(*nodes.values())
    return plan(fleet, have, command="heal", **nodes | {"targets": targets})


def with_snapshots(have):
    for address in [each.address for each in have.values() if each.address.kind == "volume"]:
        at = Address(address.node, "snapshot", "data/a")
        taken = VolumeSnapshot(address=at, source=f"id-{address}")
        have[str(at)] = Observed(resource=taken, id=f"id-{at}", mark=OWNER.mark(taken))
    return have


def test_a_reboot_restarts_its_targets_and_leaves_the_files_edits_out():
    def fleet(image):
        return fleet_of(groups={"db": {"count": 3, "image": image}}, load_balancers=POOL)

    made = plan(fleet("two"), observed(fleet("one")), command="reboot", reboot={"db-1", "db-3"})

    assert actions(made) == {"db-1/server": "restart", "db-3/server": "restart"}
    assert (batches(made), str(made.effect)) == ([["db-1"], ["db-3"]], "interrupts")
    assert [str(each.address) for each in made.turns["db-1"].places] == ["db-1/member"]
    assert [mark.notes["reboot"] for _, mark in made.reminders] == ["yes", "yes"]
    assert made.notes == ()


def test_a_reboot_first_checks_a_node_that_a_roll_left():
    made = plan(group(), observed(group()), ["db-3"], command="reboot", reboot={"db-1"})

    assert operations(made) == {"db-3": "recheck", "db-1": "restart"}
    assert batches(made) == [["db-3"], ["db-1"]]


def test_heal_brings_back_what_is_down_at_once_and_restarts_running_nodes_in_batches():
    fleet = group(count=5, flavor="large", rollout={"healthy": "check", "before": "drain"})
    have = observed(group(count=5))
    del have["db-1/server"]
    have["db-2/server"] = altered(have["db-2/server"], running=False)

    made = heal(fleet, have, targets=["db-1"], reboot=["db-2", "db-4", "db-5"])

    assert operations(made) == {"db-1": "replace"} | {f"db-{n}": "restart" for n in (2, 4, 5)}
    assert batches(made) == [["db-1", "db-2"], ["db-4"], ["db-5"]]
    assert "db-3/server" not in actions(made) and made.reminders == ()
    gates = made.turns["db-4"].gates
    assert (gates.before, gates.healthy, gates.ready) == (None, None, "check")


def test_heal_spares_a_protected_node_and_repairs_the_others():
    fleet = fleet_of(groups={"db": {"count": 1, "protect": True}, "web": {"count": 1}})
    have = observed(fleet)
    for name in "db-1/server", "web-1/server":
        have[name] = replace(have[name], state=State.FAILED, status="ERROR")

    made = heal(fleet, have, targets=["db-1", "web-1"])

    assert (made.spared, actions(made)) == (
        {"db-1": "it is protected"},
        {"web-1/server": "replace"},
    )


def test_a_restore_stops_each_server_and_swaps_a_volume_that_it_made_before():
    have = with_snapshots(observed(group(**DATA)))

    made = plan(group(**DATA), have, command="restore", restore="a", targets={"db-1", "db-2"})

    assert operations(made) == {"db-1": "restore", "db-2": "restore"}
    assert batches(made) == [["db-1", "db-2"]]
    turn = made.turns["db-1"]
    assert steps(turn.prepare.held) == ["create db-1/volume/data"]
    assert turn.stops and "swap db-1/volume/data" in steps(turn.work.held)
    assert turn.record.restore == "a" and not turn.clean_up.held
    server, volume = made.changes[:2]
    assert [diff.name for diff in server.diffs] == ["volumes"] and str(
        server.effect
    ) == "interrupts"
    assert volume.desired.origin == Lookup("id-db-1/snapshot/data/a") and volume.keeps_old


@pytest.mark.parametrize("command", ["apply", "reboot", "heal"])
def test_only_apply_carries_on_a_restore(command):
    have = with_snapshots(observed(group(count=1, **DATA)))
    volume = have["db-1/volume/data"]
    have["db-1/volume/data"] = replace(volume, mark=volume.mark.noting(restore="a"))

    made = plan(group(count=1, **DATA), have, command=command)

    assert operations(made) == ({"db-1": "restore"} if command == "apply" else {})
