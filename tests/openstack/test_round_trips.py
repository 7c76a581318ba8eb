"""Fleets go to Terraform and back on real OpenStack. Run these with each new provider release."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.openstack.project import Project
from tests.support.tofu import OTHER_OPENSTACK
from tests.terraform.support import Desk, planned

pytestmark = [pytest.mark.live, pytest.mark.live_long]

FILES = sorted(Path(__file__).parents[2].glob("examples/*.yaml"))
EXAMPLES = [path for path in FILES if yaml.safe_load(path.read_text())["cloud"] == "openstack"]


@pytest.fixture
def desk(site_on, monkeypatch, capsys):
    return Desk(site_on("lab"), monkeypatch, capsys)


@pytest.fixture
def project(desk):
    project = Project(desk.site, [])
    yield project
    project.clean_up()


def imported(desk):
    """Export, see that Terraform would change nothing, and let it import."""
    desk.export()
    tofu = desk.tofu()
    print(tofu.run("init").stdout)
    imports, others = planned(tofu)
    assert imports and others == ""
    tofu.run("apply", "tofu.plan")
    return tofu


def taken_back(desk):
    """Mark the fleet again from Terraform's state."""
    desk.run("adopt", "out/terraform.tfstate", "--yes")
    assert desk.site.changes() == {}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_is_exported_imported_and_adopted_with_no_change(desk, example):
    if example.stem in ("etcd", "postgres") and not OTHER_OPENSTACK:
        pytest.skip("the installed provider has no port for a member's check")
    site, text = desk.site, example.read_text().replace("debian-12", "ubuntu-22.04")
    site.file = yaml.safe_load(text) | {"fleet": site.name, "profile": "lab"}
    for group in site.file.get("groups", {}).values():
        if "ssh" in group:  # Its files, checks and hooks need guests, and the lab has none.
            del group["files"]
            group["rollout"] = {"ready": {"cloud_init": True}}
    site.converge()
    before = {key: node["instance_id"] for key, node in site.outputs()["nodes"].items()}

    tofu = imported(desk)
    desk.run("release", "--yes")
    try:
        assert planned(tofu) == (set(), "")
    finally:
        taken_back(desk)

    assert {key: node["instance_id"] for key, node in site.outputs()["nodes"].items()} == before
    theirs = json.loads(tofu.run("output", "-json", "nodes").stdout)
    assert {key: node["instance_id"] for key, node in theirs.items()} == before
    site.destroy()
    assert not site.resource_counts()


def test_what_an_import_reads_differently_is_not_rebuilt(desk, project):
    """A deleted image, a bootable data volume and a dual-stack network."""
    site = desk.site
    image = project.make_image("image")
    bootable = project.make_volume("bootable", image_id=image)
    project.make_network("dual", "2001:db8::/64", "203.0.114.0/24")
    site.file["project"] = "demo"
    project.node("backed", image=project.named("image"), boot_volume={"size": 1}, force_delete=True)
    project.node(
        "local",
        nics=[{"network": project.named("dual")}],
        volumes={"copy": {"source_volume": bootable.id, "size": 1}},
    )
    site.converge()
    project.sdk.image.delete_image(image)
    servers = site.servers()

    tofu = imported(desk)

    nodes = json.loads(tofu.run("output", "-json", "nodes").stdout)
    assert nodes["local"]["private_ips"][0].startswith("203.0.114.")
    main = tofu.folder / "main.tf"
    text = main.read_text()
    main.write_text(text.replace('lower("demo")', 'lower("another")'))
    assert "for another project" in tofu.run("plan", check=False).stderr
    grown, edits = re.subn(r'("volume_copy" {.*?size +=) 1\b', r"\1 2", text, count=1, flags=re.S)
    assert edits == 1
    main.write_text(grown)
    tofu.apply()
    assert project.volume("local-copy").size == 2
    assert site.servers() == servers


def test_a_retired_flavor_is_imported_with_no_change_by_a_provider_that_can_read_it(desk, project):
    site, compute = desk.site, project.admin.compute
    flavor = compute.create_flavor(name=project.named("retired"), ram=512, vcpus=1, disk=5)
    project.later(compute.delete_flavor, flavor)
    project.node("old", flavor=flavor.name)
    site.converge()
    compute.delete_flavor(flavor)
    servers = site.servers()

    if OTHER_OPENSTACK:
        imported(desk).apply()
    else:  # The installed one is too old, and is turned away before it can fail on the server.
        desk.export()
        assert "1.48" in desk.tofu().run("init", check=False).stderr
    assert site.servers() == servers
