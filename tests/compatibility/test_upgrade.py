"""A release makes a fleet or leaves a job half done, and the current code carries on."""

import json
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hcl2
import pytest

import fleetform
from fleetform.sandbox import Sandbox, Settings
from tests.compatibility import foreign
from tests.compatibility.versions import assert_keeps
from tests.terraform.support import SWITCHES

RICH = Path(__file__).parents[1] / "golden" / "fleets"
APPLY = ("apply", "--yes", "--allow-destroy")
ALL_SCOPES = {"email": "default", "scopes": ["cloud-platform"]}
HEADS = {"aws": {"region": "us-east-1"}}
DEFAULTS = {
    "openstack": {"flavor": "m1.small", "image": "ubuntu-22.04", "nics": [{"network": "private"}]},
    "aws": {"flavor": "t3.small", "image": "ami-0aaaaaaa", "nics": [{"subnet": "front"}]},
    "gcp": {
        "flavor": "n1-standard-2",
        "image": "debian-cloud/debian-12",
        "zone": "us-east1-b",
        "nics": [{"network": "front"}],
    },
}


def write_fleet(cloud, **settings):
    """Write a file with one group, of three nodes unless the settings say otherwise."""
    head = {"fleet": "shop", "id": "3f9a", "cloud": cloud, **HEADS.get(cloud, {})}
    app = {"count": 3, "volumes": {"data": {"size": 10}}, **DEFAULTS[cloud], **settings}
    Path("fleet.yaml").write_text(json.dumps(head | {"groups": {"app": app}}))


def overlay(**settings):
    """Return the options that lay these settings over the fleet file."""
    Path("overlay.yaml").write_text(json.dumps(settings))
    return "-f", "fleet.yaml", "-f", "overlay.yaml"


def replaced(old, new):
    return sorted(node for node in old if new[node] != old[node])


def server_ids(outputs):
    return {key: node["instance_id"] for key, node in outputs["nodes"].items()}


def assert_settled(version, *options):
    assert version.json("plan", *options)["changes"] == []


def views(version):
    return {command: version.json(command) for command in ("plan", "output", "status")}


def assert_same_views(current, expected):
    actual = views(current)
    assert_keeps(actual, expected)
    assert actual["output"]["nodes"].keys() == expected["output"]["nodes"].keys()


def assert_same_export(actual, expected, release):
    def read(folder):
        return {file.name: file.read_text(encoding="utf-8") for file in Path(folder).iterdir()}

    new, old = read(actual), read(expected)
    pins, old_pins = (json.loads(files.pop("fleetform-pins.json")) for files in (new, old))
    if (pins["cloud"], release.version) == ("openstack", "0.1.0"):
        correct(old, old_pins)
        new, old = ({name: unwrapped(text) for name, text in each.items()} for each in (new, old))
        assert pins["ignored"] == old_pins["ignored"]
    if pins["cloud"] == "aws":  # Its arguments are in another order, which means nothing.
        new, old = ({name: hcl2.loads(text) for name, text in each.items()} for each in (new, old))
        assert pins.pop("files").keys() == old_pins.pop("files").keys()
    assert_keeps(pins, old_pins)
    assert new == old


def correct(files, pins):
    """Make the corrections that the changelog lists in 0.1.0's OpenStack export."""

    def corrected(resource, arguments):
        image = ["image_id"] if resource.startswith("openstack_blockstorage_volume") else []
        return sorted({*arguments, *image} - SWITCHES)

    def ignoring(found):
        arguments = [each.strip() for each in found[3].split(",") if each.strip()]
        return f"{found[1]}{', '.join(corrected(found[2], arguments))}]\n"

    pins["ignored"] = {name: corrected(name, each) for name, each in pins["ignored"].items()}
    lists = r'^(resource "(\w+)"(?:(?!^}).)*?ignore_changes = \[)(.*?)\]\n'
    first = r'concat([for ip in \1 : ip if !strcontains(ip, ":")], \1)[0]'
    for name, text in list(files.items()):
        files[name] = re.sub(lists, ignoring, text, flags=re.S | re.M)
        files[name] = re.sub(
            r"(openstack_networking_port_v2\S+?\.all_fixed_ips)\[0\]", first, files[name]
        )
        if files[name] != text:
            del pins["files"][name]


def unwrapped(text):
    """Leave out the layout, which follows from the length of lines."""
    return re.sub(r",(?=[]}])", "", re.sub(r"\s+", "", text))


@pytest.fixture
def served(cloud, monkeypatch):
    """One running sandbox for both versions and for other clients."""
    write_fleet(cloud)
    with Sandbox(cloud, settings=Settings(boot_time=0, transition_time=0)) as sandbox:
        sandbox.stock(fleetform.load(["fleet.yaml"]))
        monkeypatch.setenv("FLEETFORM_SANDBOX_URL", sandbox.url)
        yield sandbox


def test_the_examples_of_a_release_run_on_unchanged(release, current, cloud, monkeypatch):
    files = sorted((release.folder / "examples").glob("*.yaml"))
    examples = [file for file in files if fleetform.load([file]).cloud == cloud]
    assert examples
    for example in examples:
        monkeypatch.setenv("FLEETFORM_SANDBOX_DIR", example.stem)
        shutil.copy(example, "fleet.yaml")
        release(*APPLY)
        outputs = release.json("output")

        assert_settled(current)
        assert_keeps(current.json("output"), outputs)


def test_a_rich_fleet_and_its_export_are_carried_on(release, current, cloud):
    shutil.copy(RICH / f"rich-{cloud}.yaml", "fleet.yaml")
    release(*APPLY)
    before = views(release)
    release("export", "live")
    for copy in "live-again", "offline", "offline-again":
        shutil.copytree("live", copy)
    grown = overlay(groups={"app": {"count": 3}})
    release("export", "offline", "--offline", *grown)

    assert before["plan"]["changes"] == []
    assert_same_views(current, before)

    current("export", "live-again")
    assert_same_export("live-again", "live", release)
    current("export", "offline-again", "--offline", *grown)
    assert_same_export("offline-again", "offline", release)

    changed = ("-f", "fleet.yaml", "-f", RICH / "change.yaml")
    current(*APPLY, *changed)
    assert_settled(current, *changed)
    old, new = before["output"]["nodes"], current.json("output", *changed)["nodes"]
    for key, node in old.items():
        assert (new[key]["instance_id"] == node["instance_id"]) == (key == "db")
        for kept in "zone", "private_ips", "floating_ips", "lb_ports":
            assert new[key][kept] == node[kept]

    current("destroy", "--yes", "--delete-data", *changed)
    assert current.json("plan")["new_fleet"]


def test_secrets_and_ignored_user_data_change_nothing(release, current, cloud, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter-one")
    ignored = "user_data" if release.version == "0.1.0" else "user_data_template"
    given = {"count": 1, "metadata": {"token": {"env": "TOKEN"}}, "ignore_changes": [ignored]}
    write_fleet(cloud, **given, user_data_template="#!/bin/sh\n")
    release(*APPLY)
    write_fleet(cloud, **given, user_data_template="#!/bin/sh\necho edited\n")

    assert_settled(current)

    monkeypatch.setenv("TOKEN", "hunter-two")
    assert "hunter" not in json.dumps([current.json("plan"), current.json("output")])


def test_a_saved_plan_creates_a_rich_fleet(release, current, cloud):
    shutil.copy(RICH / f"rich-{cloud}.yaml", "fleet.yaml")
    options = ()
    if cloud == "gcp":
        # 0.1.0 sums a new server's firewall rules in an order that differs between processes,
        # so it refuses its own saved plan unless each server has at most one.
        options = overlay(
            groups={"app": {"allow": []}},
            # The default scopes are fewer now, so a plan that leaves them out is planned again.
            nodes={"db": {"allow": [], "service_account": ALL_SCOPES}},
            load_balancers={"gate": {"services": None}},
        )
    if cloud == "aws":
        # A new node with `allow` no longer joins the `default` group, unless the file names that.
        release("plan", "--out", "plan.json")
        [error] = current.json("apply", "--plan", "plan.json", status=1)["errors"]
        assert "app-1/nic/front" in error["cause"] and "Plan again" in error["fix"]
        options = overlay(defaults={"security_groups": ["default"]})
    release("plan", "--out", "plan.json", *options)

    current("apply", "--plan", "plan.json", *options)

    assert_settled(current, *options)


def test_a_saved_plan_updates_replaces_and_deletes(release, current, cloud):
    write_fleet(cloud)
    release(*APPLY)
    old = server_ids(release.json("output"))
    edits = {"metadata": {"tier": "web"}, "volumes": {"data": {"size": 20}}}
    write_fleet(cloud, count=2, **edits, rollout={"ready": "true"})
    saved = release.json("plan", "--out", "plan.json", "--replace", "app-2", "--delete-data")
    assert {change["action"] for change in saved["changes"]} == {"update", "replace", "delete"}

    paced = {"rolls": [{"group": "app", "batches": [["app-2"], ["app-3"]]}]}  # The removal too.
    assert_keeps(current.json("apply", "--plan", "plan.json", "--allow-destroy"), saved | paced)

    new = server_ids(current.json("output"))
    assert (list(new), replaced(new, old)) == (["app-1", "app-2"], ["app-2"])
    assert_settled(current, "--delete-data")


def test_a_pending_replacement_is_finished_without_the_flag(release, current, cloud):
    write_fleet(cloud, rollout={"before": "test -e drained", "ready": "true"})
    release(*APPLY)
    release(*APPLY, "--replace", "app-1", "--replace", "app-3", status=1)
    before = views(release)
    old = server_ids(before["output"])
    assert before["plan"]["summary"]["replace"] == 2

    assert_same_views(current, before)
    Path("drained").touch()
    current(*APPLY)

    assert replaced(old, server_ids(current.json("output"))) == ["app-1", "app-3"]
    assert_settled(current)


def test_a_stopped_roll_goes_on_once_its_node_is_ready(release, current, cloud):
    write_fleet(cloud)
    release(*APPLY)
    old = server_ids(release.json("output"))
    write_fleet(cloud, generation=1, rollout={"ready": "false", "timeout": "0.1s"})
    release(*APPLY, status=1)
    before = views(release)
    halfway = server_ids(before["output"])
    assert replaced(old, halfway) == before["status"]["rolling"] == ["app-1"]

    assert_same_views(current, before)
    current(*APPLY, status=1)
    assert server_ids(current.json("output")) == halfway

    write_fleet(
        cloud, generation=1, rollout={"healthy": "none", "ready": "echo $FLEETFORM_NODE >> checked"}
    )
    current(*APPLY)
    assert Path("checked").read_text().split() == ["app-1", "app-2", "app-3"]
    assert replaced(halfway, server_ids(current.json("output"))) == ["app-2", "app-3"]
    status = current.json("status")
    assert status["rolling"] == []
    assert [node["drift"] for node in status["nodes"].values()] == [[], [], []]


def test_an_adopted_node_is_kept_updated_and_rebuilt(release, current, served):
    Path("fleet.yaml").unlink()
    foreign.create_server(served, "terraform.tfstate")
    release("adopt", "terraform.tfstate", "--name", "shop", "--yes")
    before = views(release)
    old = server_ids(before["output"])
    assert (list(old), before["plan"]["changes"]) == ([foreign.NAME], [])

    assert_same_views(current, before)

    options = overlay(nodes={foreign.NAME: {"metadata": {"team": "web"}}})
    assert current.json("apply", "--yes", *options)["summary"]["update"] == 1
    assert server_ids(current.json("output")) == old
    current(*APPLY, "--replace", foreign.NAME, *options)
    assert replaced(old, server_ids(current.json("output"))) == [foreign.NAME]
    assert_settled(current, *options)


def test_each_version_is_refused_while_the_other_holds_the_lease(release, current, served):
    gate = "touch holding; until test -e done; do sleep 0.1; done"
    write_fleet(served.cloud, count=1, rollout={"before": gate})
    release(*APPLY)
    holding, done = Path("holding"), Path("done")

    for holder, rival in (release, current), (current, release):
        with ThreadPoolExecutor() as pool:
            run = pool.submit(holder, *APPLY, "--replace", "app-1")
            try:
                while not (holding.exists() or run.done()):
                    time.sleep(0.05)
                [error] = rival.json("destroy", "--yes", status=1)["errors"]
            finally:
                done.touch()
            run.result()
        assert error["summary"] == "Another run is changing fleet shop"
        holding.unlink()
        done.unlink()

    status = current.json("status")
    assert (status["lease"], status["nodes"]["app-1"]["drift"]) == (None, [])
