"""Fleets that OpenTofu built come in with nothing rebuilt."""

import json
import random
import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.terraform.support import planned

pytestmark = pytest.mark.peers

FIXTURES = Path(__file__).with_name("fixtures")
OPENSTACK = ["openstack", pytest.param("lab", marks=pytest.mark.live)]


@pytest.fixture
def built(desk_on):
    """Apply a fixture with OpenTofu. On the lab, destroy whatever is left of it afterwards."""
    desks = []

    def build(cloud, fixture):
        desk = desk_on(cloud)
        desk.site.group("app", count=1)
        if cloud == "aws":
            desk.site.defaults["iam_instance_profile"] = "node"
        desk.site.load()  # Stocks a sandbox.
        desk.site.path.unlink()
        shutil.copytree(FIXTURES / fixture, desk.folder / "tf")
        tofu = desk.tofu("tf", prefix=desk.site.name, host=str(random.randint(20, 120)))
        desks.append((desk, tofu))
        tofu.init()
        tofu.apply()
        return desk, tofu

    yield build
    for desk, tofu in desks:
        if not desk.site.sandbox:
            tofu.destroy()


def adopted(desk, state="tf/terraform.tfstate"):
    """Adopt, see that only marks have changed, and return the file that was written."""
    site, path = desk.site, desk.folder / state
    before = (
        path.read_bytes(),
        _shape(site),
        site.resource_counts(),
        desk.backend.forwards(site.name),
    )

    ran = desk.run("adopt", state, "--name", site.name, "--yes")

    assert "The next plan will be empty" in ran.out
    assert "No changes" in desk.run("plan", "--detailed-exitcode").out
    assert before == (
        path.read_bytes(),
        _shape(site),
        site.resource_counts(),
        desk.backend.forwards(site.name),
    )
    assert "hunter2" not in ran.said + site.path.read_text()
    return YAML(typ="safe").load(site.path), ran


def _shape(site):
    return {name: vars(server) | {"metadata": None} for name, server in site.servers().items()}


@pytest.mark.live
def test_a_map_of_servers_with_several_networks(built):
    desk, tofu = built("lab", "nics")

    file, ran = adopted(desk)

    assert file["groups"]["host"]["names"] == ["alpha", "beta"]
    nics = file["groups"]["host"]["nodes"]["beta"]["nics"]
    assert [(nic["network"], nic.get("hotplug")) for nic in nics] == [("mgmt", None), ("be", True)]
    assert all(nic["ip"] and nic["mac"].startswith("02:00:00") for nic in nics)
    left = ran.out.partition("Left to Terraform:")[2].partition("\n\n")[0].split()
    group = "openstack_compute_servergroup_v2.apart"
    assert left == [f'module.host["alpha"].{group}', f'module.host["beta"].{group}']
    # Terraform lets go of exactly what was adopted.
    rest = desk.tofu("rest", prefix=desk.site.name, host=tofu.env["TF_VAR_host"])
    own = shutil.ignore_patterns(".other-provider")
    shutil.copytree(tofu.folder, rest.folder, symlinks=True, ignore=own, dirs_exist_ok=True)
    module = rest.folder / "machine" / "main.tf"
    module.write_text(module.read_text().partition('resource "openstack_networking_port_v2"')[0])
    shutil.copy(desk.folder / "removed.tf", rest.folder)
    assert list(rest.changes().values()) == [["forget"]] * 6


@pytest.mark.parametrize("cloud", OPENSTACK)
def test_counted_nodes_keep_their_numbers_and_balancer_ports(built, cloud):
    desk, _ = built(cloud, "gateway")

    file, ran = adopted(desk)

    assert {name: (g["count"], g["first_number"]) for name, g in file["groups"].items()} == {
        "front": (2, 0),
        "back": (1, 0),
    }
    nodes = json.loads(desk.run("output", "--json").out)["nodes"]
    assert {key: node["lb_ports"]["gate/ssh"] for key, node in nodes.items()} == {
        "front-0": 2200,
        "front-1": 2201,
        "back-0": 2202,
    }
    assert "user_data of front-0, front-1 may be secret" in ran.said
    # What Terraform could not do: take out one node, and move no other's port.
    forwards = desk.backend.forwards(desk.site.name)
    desk.unprotect()
    desk.run("remove", "front-0")
    desk.run("apply", "--yes", "--allow-destroy")
    assert desk.backend.forwards(desk.site.name) == {port: forwards[port] for port in (2201, 2202)}


@pytest.mark.live
def test_a_volume_booted_two_port_grouped_server_comes_in_and_goes_back_out(built):
    desk, _ = built("lab", "volume")

    file, _ = adopted(desk)
    desk.run("export", "out")
    desk.run("release", "--yes")

    assert file["nodes"]["db"]["scheduler_hints"] == {"group": desk.site.name}
    tofu = desk.tofu()
    tofu.init()
    imports, others = planned(tofu)
    assert (len(imports), others) == (7, "")


def test_a_list_of_zones_on_google_cloud(built):
    desk, tofu = built("gcp", "zones")
    (desk.folder / "state.json").write_text(tofu.run("show", "-json").stdout)

    file, _ = adopted(desk, "state.json")

    assert (file["groups"]["ring"]["count"], file["groups"]["ring"]["first_number"]) == (3, 0)
    before = desk.site.servers()["ring-0-us-east1-b"]
    (desk.folder / "meant.yaml").write_text("defaults: {verbatim: [omissions]}")
    files = "-f", "fleet.yaml", "-f", "meant.yaml"
    desk.run("apply", "--yes", "--allow-destroy", "--replace", "ring-0", *files)
    after = desk.site.servers()["ring-0-us-east1-b"]
    assert (after.id != before.id, after.ips, after.volumes) == (True, before.ips, before.volumes)


def test_a_flattened_map_of_groups_on_aws(built):
    desk, _ = built("aws", "cluster")

    file, _ = adopted(desk)

    assert {name: group["count"] for name, group in file["groups"].items()} == {
        "control": 1,
        "worker": 2,
    }
    assert (desk.folder / "removed.tf").read_text().count("removed {") == 4
