"""What 0.2.0 was the first release to store: snapshots, requests, renames and own networks."""

import json
from pathlib import Path

import pytest

from tests.compatibility.test_upgrade import (
    APPLY,
    assert_same_views,
    assert_settled,
    replaced,
    server_ids,
    views,
    write_fleet,
)
from tests.compatibility.versions import RELEASES, assert_keeps
from tests.simulation.values import BALANCERS

pytestmark = pytest.mark.parametrize("release", RELEASES[1:], indirect=True)


def edit(**sections):
    file = Path("fleet.yaml")
    file.write_text(json.dumps(json.loads(file.read_text()) | sections))


def test_a_snapshot_and_a_stopped_restore_are_carried_on(release, current, cloud):
    gate = "test $FLEETFORM_NODE = app-1 -o -e drained"
    write_fleet(cloud, count=2, rollout={"before": gate, "ready": "true"})
    release(*APPLY)
    release("snapshot", "app", "--name", "monday", "--yes")
    release("restore", "app", "--to", "monday", "--yes", status=1)
    release("plan", "--out", "plan.json")
    old, listed = server_ids(release.json("output")), release.json("snapshot", "--list")

    for each in listed["snapshots"] if cloud == "aws" else ():
        del each["created"]  # The emulator gives the time of each listing.
    assert_keeps(current.json("snapshot", "--list"), listed)
    Path("drained").touch()
    done = current.json("apply", "--plan", "plan.json")["done"]

    assert [step["address"] for step in done if step["step"] == "swap"] == ["app-2/volume/data"]
    assert server_ids(current.json("output")) == old
    plan = current.json("plan")
    assert (plan["changes"], len(plan["retained"])) == ([], 2)


def test_a_renamed_group_on_its_own_network_stays_as_it_is(release, current, cloud):
    given = {"count": 1, "name": "shop-{{ number }}", "nics": [{"network": "own"}]}
    write_fleet(cloud, **given, **({"zone": "us-east-1a"} if cloud == "aws" else {}))
    edit(networks={"own": {"cidr": "10.20.0.0/22"}})
    release(*APPLY)
    edit(
        groups={"web": json.loads(Path("fleet.yaml").read_text())["groups"]["app"] | {"was": "app"}}
    )
    release(*APPLY)
    before = views(release)

    assert (list(before["output"]["nodes"]), before["plan"]["changes"]) == (["web-1"], [])
    assert_same_views(current, before)
    current("destroy", "--yes", "--delete-data")
    assert current.json("plan")["new_fleet"]


def test_a_saved_plan_finishes_a_reboot_and_rolls_the_members_of_a_pool(release, current, cloud):
    def write(**settings):
        write_fleet(cloud, count=2, volumes={}, rollout={"before": "test -e drained"}, **settings)
        service = {"targets": ["app"], "port": 80}
        edit(load_balancers={"gate": BALANCERS[cloud] | {"services": {"web": service}}})

    write()
    release(*APPLY)
    old = server_ids(release.json("output"))
    release("reboot", "app-1", "--yes", status=1)
    write(nodes={"2": {"generation": 1}})
    release("plan", "--out", "plan.json")
    Path("drained").touch()

    done = current.json("apply", "--plan", "plan.json", "--allow-destroy")["done"]

    assert [step["node"] for step in done if step["step"] == "restart"] == ["app-1"]
    assert replaced(old, server_ids(current.json("output"))) == ["app-2"]
    assert_settled(current)
