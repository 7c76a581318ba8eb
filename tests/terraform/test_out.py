"""From fleetform to Terraform, as OpenTofu judges it."""

import json

import pytest

from tests.terraform.fleets import rich
from tests.terraform.support import planned

pytestmark = pytest.mark.peers


@pytest.mark.parametrize(
    "cloud", ["aws", "gcp", "openstack", pytest.param("lab", marks=pytest.mark.live)]
)
def test_terraform_imports_a_running_fleet_and_changes_nothing(desk_on, cloud, monkeypatch):
    desk = desk_on(cloud)
    site = desk.site
    rich(site)
    monkeypatch.setenv("TOKEN", "hunter2")
    if cloud in ("gcp", "openstack"):
        site.file["nodes"]["db"]["metadata"] = {"token": {"env": "TOKEN"}}
    site.converge()
    servers, outputs = site.servers(), site.outputs()["nodes"]

    desk.export()
    tofu = desk.tofu(TOKEN="hunter2")
    tofu.run("fmt", "-check", "-diff")
    tofu.init()
    imports, others = planned(tofu)

    assert others == ""
    assert len(imports) >= site.resource_counts()["servers"] + 10
    tofu.run("apply", "tofu.plan")
    assert site.servers() == servers
    for key, node in json.loads(tofu.run("output", "-json", "nodes").stdout).items():
        for name in ("private_ips", "floating_ips", "lb_ports"):
            assert node[name] == outputs[key][name]

    if site.sandbox:
        desk.run("release", "--yes")
        desk.export("--offline")
        assert planned(tofu) == (set(), "")
