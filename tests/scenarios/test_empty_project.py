"""From an empty project to a cluster and back, with no other tool."""

import json
import os
import secrets
from contextlib import contextmanager
from pathlib import Path

import openstack
import pytest
import yaml

import fleetform
from fleetform.clouds.aws.survey import IMAGES
from fleetform.sandbox.openstack.seed import PUBLIC_KEY
from tests.terraform.support import Desk, planned

CLUSTER = """\
groups:
  worker: {count: 3}
nodes:
  controller:
    volumes: {data: {size: 1}}
    allow: [{port: 22, from: login}, {port: 6817, from: worker}]
"""


@pytest.mark.parametrize(
    "cloud",
    [
        "openstack",
        pytest.param("lab", marks=pytest.mark.live),
        *(pytest.param(cloud, marks=pytest.mark.peers) for cloud in ("aws", "gcp")),
    ],
)
def test_from_init_to_a_cluster_and_back(cloud, site_on, request, monkeypatch, capsys):
    site = site_on(cloud)
    backend, folder = site.backend, site.path.parent
    backend.skip_if_lacking(f"{CLUSTER}floating_ip:")  # `init` gives the login node one.
    desk = Desk(site, monkeypatch, capsys)
    (folder / "key.pub").write_text(f"{PUBLIC_KEY} me@laptop\n")
    (folder / "cluster.yaml").write_text(CLUSTER)
    both = ("-f", "fleet.yaml", "-f", "cluster.yaml")

    with empty_project(site, monkeypatch):
        desk.run(
            *("init", site.name, "--cloud", backend.cloud, "--from-cloud"),
            *("--ssh-from", "198.51.100.0/24", "--public-key", "key.pub"),
        )
        try:
            desk.run("apply", "--yes", *both)

            servers, (network,) = site.servers(), backend.own_networks(site.name)
            assert sorted(servers) == ["controller", "login-1", "worker-1", "worker-2", "worker-3"]
            assert all(
                each.running and each.ips[0].startswith("10.20.") for each in servers.values()
            )
            assert [node for node, each in servers.items() if each.floating_ips] == ["login-1"]
            assert [node for node, each in servers.items() if each.volumes] == ["controller"]
            assert network.routed and backend.open_ports(servers["login-1"]) == {22}
            assert json.loads(desk.run("plan", "--json", *both).out)["changes"] == []
            node = fleetform.load(site.path).nodes()["login-1"]
            assert node.rollout.ready and PUBLIC_KEY in str(node.settings.ssh_keys)
            if request.node.get_closest_marker("peers"):
                assert_imports_unchanged(desk, *both)

            for path in "fleet.yaml", "cluster.yaml":
                (folder / path).unlink()
            both = ()
            head = (f"--{key}={value}" for key, value in backend.head.items())
            desk.run(
                *("adopt", "--from-cloud", "--cloud", backend.cloud, *head),
                *("--name", site.name, "--yes"),
            )
            assert json.loads(desk.run("plan", "--json").out)["changes"] == []
            assert site.servers().keys() == servers.keys()
            assert all(site.servers()[node].id == each.id for node, each in servers.items())
        finally:
            desk.run("destroy", "--delete-data", "--yes", *both)

        assert not site.resource_counts() and not backend.own_networks(site.name)


def assert_imports_unchanged(desk, *files):
    desk.run("export", "out", *files)
    tofu = desk.tofu()
    tofu.init()
    imports, others = planned(tofu)
    assert others == "" and len(imports) > 10


@contextmanager
def empty_project(site, monkeypatch):
    """Leave the user a project with no network."""
    backend = site.backend
    if not site.sandbox:
        with new_lab_project(site, monkeypatch):
            yield
        return
    if backend.cloud == "openstack":
        for network in list(backend.sdk.network.networks(is_router_external=False)):
            backend.sdk.network.delete_network(network)
    elif backend.cloud == "aws":
        site.group("stock", count=1, image=IMAGES[0])
        site.load()
        site.path.unlink()
        for subnet in backend.ec2.describe_subnets()["Subnets"]:
            backend.ec2.delete_subnet(SubnetId=subnet["SubnetId"])
    else:
        site.load()
        site.path.unlink()
        backend.google.call("networks.delete", network="default")
    yield


@contextmanager
def new_lab_project(site, monkeypatch):
    keystone = openstack.connect("lab-admin").identity
    password = secrets.token_hex(8)
    project = keystone.create_project(name=site.name, domain_id="default")
    user = keystone.create_user(name=site.name, password=password, domain_id="default")
    try:
        keystone.assign_project_role_to_user(project, user, keystone.find_role("member"))
        clouds = yaml.safe_load(Path(os.environ["OS_CLIENT_CONFIG_FILE"]).read_text())
        auth = {"username": site.name, "password": password, "project_name": site.name}
        clouds["clouds"]["lab"]["auth"] |= auth
        (path := site.path.with_name("clouds.yaml")).write_text(yaml.safe_dump(clouds))
        with monkeypatch.context() as patch:
            patch.setenv("OS_CLIENT_CONFIG_FILE", str(path))
            neutron = site.backend.sdk.network
            assert not list(neutron.networks(project_id=project.id))
            yield
            for listing in neutron.networks, neutron.subnets, neutron.routers, neutron.ports:
                assert not list(listing(project_id=project.id))
    finally:
        keystone.delete_user(user)
        keystone.delete_project(project)
