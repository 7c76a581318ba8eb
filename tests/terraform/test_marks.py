"""`adopt` and `release` with no OpenTofu: the state is written here, for a released fleet."""

import asyncio
import itertools
import json
import re
import subprocess
import sys
from contextlib import suppress

import pytest
from ruamel.yaml import YAML

from fleetform import FleetError
from fleetform.adoption import adopt, from_state
from fleetform.clouds import PROVIDERS
from fleetform.terraform import release, state
from tests.support.crash import crashing
from tests.terraform.fleets import rich, with_balancer

pytestmark = pytest.mark.direct

CLOUDS = ["openstack", "aws", "gcp"]


def resource(type_, name, instances, **more):
    listed = [
        {"attributes": attributes} | ({} if key is None else {"index_key": key})
        for key, attributes in instances.items()
    ]
    return {"mode": "managed", "type": type_, "name": name, "instances": listed, **more}


def write_state(desk, *resources):
    path = desk.folder / "terraform.tfstate"
    path.write_text(json.dumps({"version": 4, "resources": resources}))
    return path


def handed_over(desk):
    """Release the site's fleet, and return a state that holds all of it."""
    site, forms = desk.site, PROVIDERS[desk.backend.cloud].terraform.mappings
    site.converge()
    found, blocks = site.plan().live, {}
    for address, each in found.items():
        values = {"id": each.id}
        if site.backend.cloud == "gcp":
            values = {"id": each.raw["selfLink"].partition("/v1/")[2], "instance_id": each.id}
        elif address.kind == "server":
            values["network"] = [{"port": f.id} for a, f in found.items() if a.kind == "port"]
        name = re.sub(r"\W", "_", address.key.rpartition("/")[2])
        block = blocks.setdefault((forms[address.kind].type, name), {})
        block[address.node or None] = values
    desk.run("release", "--yes")
    return write_state(
        desk, *(resource(t, key or "node", each) for (t, key), each in blocks.items())
    )


def small(desk):
    desk.site.group("app", count=2, volumes={"data": {"size": 1}})
    desk.site.defaults["floating_ip"] = desk.backend.floating_ip
    return desk


def shape(site):
    servers = {name: vars(server) | {"metadata": None} for name, server in site.servers().items()}
    return servers, site.resource_counts(), site.backend.forwards(site.name)


@pytest.mark.parametrize("cloud", CLOUDS)
def test_release_takes_the_marks_off_and_changes_nothing_else(desk_on, cloud):
    desk = desk_on(cloud)
    site = desk.site
    rich(site)
    site.converge()
    before = shape(site)

    assert "Add --yes" in desk.run("release", status=1).said
    assert site.plan().is_empty
    desk.run("release", "--yes")

    assert shape(site) == before
    for server in site.servers().values():
        assert not [key for key in server.metadata if key.startswith("fleetform")]
    assert "No resource has this fleet's marks" in desk.run("release").out
    desk.run("destroy", "--yes", "--delete-data")
    assert shape(site) == before
    assert "is not part of this fleet" in desk.run("apply", "--yes", status=1).said


def test_a_server_group_keeps_its_mark_and_is_not_deleted_while_others_are_in_it(desk_on):
    desk = desk_on("openstack")
    site, compute = desk.site, desk.backend.sdk.compute
    site.group("app", count=2, server_group="anti-affinity")
    site.converge()
    # As after a release that was killed half-way.
    compute.delete(f"/servers/{site.servers()['app-1'].id}/metadata/fleetform:format")

    assert "Nova cannot rename a server group" in desk.run("release", status=1).said
    site.try_apply(destroy=True)

    assert [len(group.member_ids) for group in compute.server_groups()] == [1]


@pytest.mark.parametrize("cloud", CLOUDS)
def test_adopt_asks_first_and_writes_nothing_until_then(desk_on, cloud):
    desk = small(desk_on(cloud))
    path = handed_over(desk)
    desk.site.path.unlink()

    ran = desk.run("adopt", path, "--name", "demo", status=1)

    assert "server app-1..2" in ran.said
    assert "The next plan will be empty" in ran.said
    assert [each.name for each in desk.folder.iterdir()] == [path.name]
    assert desk.site.plan(destroy=True).is_new


def test_adopt_into_a_file_of_ones_own_shows_what_the_next_plan_would_do(desk_on):
    desk = small(desk_on("openstack"))
    with_balancer(desk.site)
    desk.site.group("app", user_data="what the cloud cannot show")
    path = handed_over(desk)
    desk.site.group("app", flavor=desk.backend.flavors[1])
    desk.site.load()
    before, text = shape(desk.site), desk.site.path.read_text()

    ran = desk.run("adopt", path, "--yes")

    assert "The next plan will not be empty" in ran.said
    assert desk.site.changes() == {f"app-{n}/server": "update" for n in (1, 2)}
    assert (shape(desk.site), desk.site.path.read_text()) == (before, text)


def test_a_second_adopt_takes_in_a_secret_but_hides_no_other_change(desk_on):
    desk = small(desk_on("openstack"))
    path = handed_over(desk)
    desk.run("adopt", path, "--yes")
    desk.site.group("app", user_data="added since", nodes={"2": {"generation": 1}})
    desk.site.load()

    desk.run("adopt", path, "--yes")

    assert desk.site.changes() == {"app-2/server": "replace"}


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_killed_adopt_leaves_nothing_for_apply_to_harm_and_a_rerun_finishes(desk_on, cloud):
    desk = desk_on(cloud)
    site = desk.site
    site.group("app", count=1, volumes={"data": {"size": 1}}, floating_ip=desk.backend.floating_ip)
    if cloud == "openstack":
        with_balancer(site)
        del site.file["load_balancers"]["gate"]["services"]
    held = from_state.select(state.read(handed_over(desk)), cloud)
    before = shape(site)

    def adopting():
        with site.connect() as connection:
            adopt.carry_out(connection, held, adopt.prepare(connection, held), 0, print)

    for write in itertools.count(1, 2):
        with crashing(write, "after", lease=False) as crash, suppress(asyncio.CancelledError):
            adopting()
        with suppress(FleetError):  # A refusal does no harm either.
            assert site.plan().is_empty
        adopting()
        assert site.plan().is_empty
        if not crash.happened:
            break
        with (
            crashing(write, "after", lease=False),
            suppress(asyncio.CancelledError),
            site.connect() as connection,
        ):
            release.release(connection, 0, print)
        with site.connect() as connection:
            release.release(connection, 0, print)
        assert site.plan(destroy=True).is_new
    assert (write > 3, shape(site)) == (True, before)


def test_what_another_fleet_owns_is_not_adopted(desk_on):
    desk = desk_on("openstack")
    desk.site.group("app", count=1)
    desk.site.converge()
    server = {"id": desk.site.servers()["app-1"].id}
    path = write_state(desk, resource("openstack_compute_instance_v2", "app", {0: server}))

    ran = desk.run("adopt", path, "-f", "other.yaml", "--name", "other", "--yes", status=1)

    assert "is app-1/server of fleet demo" in ran.said
    assert desk.site.plan().is_empty


def test_a_resource_that_is_adopted_in_part_gets_commands_and_no_removed_block(desk_on):
    desk = desk_on("openstack")
    desk.site.group("app", count=2)
    path = handed_over(desk)
    desk.site.group("app", count=1)
    desk.site.load()

    desk.run("adopt", path, "--yes")

    text = (desk.folder / "removed.tf").read_text()
    assert "removed {" not in text
    assert """terraform state rm 'openstack_compute_instance_v2.node["app-1"]'""" in text
    assert "app-2" not in text


def test_aws_options_are_exported_and_adopted(desk_on):
    desk, key = desk_on("aws"), "arn:aws:kms:us-east-1:123456789012:key/1234abcd"
    site = desk.site
    data = {"snapshot": "snap-0123abcd", "kms_key": key}
    options = {"termination_protection": True, "nic_defaults": {"source_dest_check": False}}
    site.group("app", count=1, volumes={"data": data}, metadata={"team": "db"}, **options)
    site.group("cheap", count=1, spot=True, spot_max_price=0.05, auto_public_ip=False)
    desk.export("--offline")
    exported = " ".join(desk.exported().split())
    assert exported.count('team = "db"') == 4  # The instance, its two volumes and its interface.
    for text in (
        f'kms_key_id = "{key}"',
        'snapshot_id = "snap-0123abcd"',
        "disable_api_termination = true",
        "source_dest_check = false",
        "associate_public_ip_address = false",
        'max_price = "0.05"',
    ):
        assert text in exported

    site.converge()
    ec2, spot = site.backend.ec2, site.backend.instances()["demo-cheap-1"]
    ec2.modify_subnet_attribute(SubnetId=spot["SubnetId"], MapPublicIpOnLaunch={"Value": True})
    path = handed_over(desk)
    state = json.loads(path.read_text())
    for each in (i["attributes"] for r in state["resources"] for i in r["instances"]):
        if each["id"] == spot["InstanceId"]:
            each["instance_market_options"] = [{"spot_options": [{"max_price": "0.050000"}]}]
        elif each["id"].startswith("i-"):
            each["disable_api_termination"] = True
    path.write_text(json.dumps(state))
    site.path.unlink()

    assert "The next plan will be empty" in desk.run("adopt", path, "--yes").out
    for text in (
        key,
        "snapshot: snap-0123abcd",
        "termination_protection: true",
        "source_dest_check: false",
        "auto_public_ip: false",
        "spot_max_price: 0.05",
    ):
        assert text in site.path.read_text()


def test_instances_that_share_a_name_keep_it(desk_on):
    desk = desk_on("aws")
    desk.site.group("app", count=1)
    desk.site.load()  # Stocks the sandbox.
    desk.site.path.unlink()
    ids = [desk.backend.create_foreign_server("twin") for _ in range(2)]
    instances = {number: {"id": id_} for number, id_ in zip((0, 2), ids, strict=True)}
    path = write_state(desk, resource("aws_instance", "web", instances))

    assert "The next plan will be empty" in desk.run("adopt", path, "--yes").out
    assert "count: 2\n    first_number: 0\n    retired: [1]" in desk.site.path.read_text()


@pytest.mark.parametrize("name", ["terraform.tfstate", "fleet.yaml", "main.tf"])
def test_the_removed_blocks_overwrite_nothing(desk_on, name):
    desk = desk_on("openstack")
    path = write_state(desk, resource("openstack_compute_instance_v2", "a", {0: {"id": "x"}}))
    (desk.folder / "main.tf").write_text("# mine")

    assert "would be overwritten" in desk.run("adopt", path, "--removed", name, status=1).said


SERVER = resource("openstack_compute_instance_v2", "a", {0: {"id": "x", "admin_pass": "hunter2"}})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "The state is not JSON"),
        (json.dumps({"version": 4, "resources": [SERVER]})[:-9], "It may be cut off"),
        ("[" * 100_000, "The state is not JSON"),
        ([], "Not a Terraform state"),
        ({"version": 3, "modules": []}, "The state is too old"),
        ({"version": 99}, "Terraform 0.12 or later"),
        ({"version": 3, "backend": {}}, "remote backend"),
        ({"encrypted_data": "x"}, "The state is encrypted"),
        ({"format_version": "1.2", "planned_values": {}}, "This is a plan"),
        ({"format_version": "1.0"}, "The state has no servers"),
        ({"version": 4, "resources": [{"instances": [7]}]}, "The state is damaged"),
        ({"version": 4, "resources": [SERVER | {"name": "a\n}"}]}, "The state is damaged"),
        ({"version": 4, "resources": [SERVER | {"mode": "data"}]}, "The state has no servers"),
        ({"version": 4, "resources": [SERVER, SERVER | {"type": "aws_instance"}]}, "--cloud"),
        ({"version": 4, "resources": [SERVER]}, "None of the state's servers is in the cloud"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_state_is_refused_with_its_cause(desk_on, content, message):
    desk = desk_on("openstack")
    path = desk.folder / "state.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))

    ran = desk.run("adopt", path, "--yes", status=1)

    assert message in ran.said
    assert "hunter2" not in ran.said
    assert list(desk.folder.iterdir()) == [path]


def test_a_balancer_with_a_service_is_written_into_the_new_file(desk_on):
    desk = desk_on("openstack")
    desk.site.group("app", count=2)
    with_balancer(desk.site)
    path = handed_over(desk)
    desk.site.path.unlink()

    assert "The next plan will be empty" in desk.run("adopt", path, "--yes").out
    [written] = YAML(typ="safe").load(desk.site.path)["load_balancers"].values()
    given = desk.site.file["load_balancers"]["gate"]
    assert written == given | {"services": {"http": given["services"]["web"]}}


def test_a_balancer_that_also_leads_elsewhere_is_left_to_terraform(desk_on):
    desk = desk_on("openstack")
    desk.site.group("app", count=2)
    with_balancer(desk.site)
    path = handed_over(desk)
    desk.site.group("app", count=1)
    del desk.site.file["load_balancers"]
    desk.site.load()

    ran = desk.run("adopt", path, "--yes")

    assert "is not adopted: the members behind port" in ran.said
    assert desk.site.plan().is_empty
    assert not any(each.description for each in desk.backend.sdk.load_balancer.listeners())


def test_a_plan_loads_nothing_of_the_bridge(desk_on):
    site = desk_on("openstack").site
    site.group("app", count=1)
    site.load()
    code = "import sys, fleetform.cli; fleetform.cli.main(['plan']); print(*sys.modules)"

    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout

    assert "fleetform.clouds.openstack.driver" in loaded
    # The kinds hold their own mappings, and so load the words for them from clouds/terraform.py.
    assert (
        re.findall(r"fleetform\.(?:clouds\.\w+\.)?(?:terraform|discovery|adoption)\S*", loaded)
        == []
    )


def test_a_rebuild_is_refused_while_it_lacks_the_user_data_that_adopt_could_not_copy(desk_on):
    desk = desk_on("openstack")
    site = desk.site
    site.group("app", count=1, user_data="#!/bin/sh\necho what Nova does not show")
    path = handed_over(desk)
    recorded = json.loads(path.read_text())
    [server] = (each for each in recorded["resources"] if "instance" in each["type"])
    server["instances"][0]["attributes"]["user_data"] = "0" * 40  # The provider keeps a digest.
    path.write_text(json.dumps(recorded))
    site.path.unlink()
    desk.run("adopt", path, "--name", "demo", "--yes")
    assert "could not copy" not in desk.run("plan").said

    desk.unprotect()
    old, new = site.backend.images
    site.path.write_text(site.path.read_text().replace(old, new))

    said = " ".join(desk.run("plan", status=1).said.split())
    assert "`adopt` could not copy all of user_data" in said
