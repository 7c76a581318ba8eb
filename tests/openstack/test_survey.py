"""What `init --from-cloud` writes for an OpenStack project."""

import yaml

from fleetform.clouds.openstack.survey import choose_dns
from fleetform.sandbox.openstack.seed import PUBLIC_KEY
from tests.terraform.support import Desk


def subnet(cidr, *servers, external=False):
    return {"cidr": cidr, "dns_nameservers": list(servers), "router:external": external}


def test_name_servers_are_the_usual_ones_that_a_new_network_can_reach():
    usual = ("198.51.100.53", "198.51.100.54")
    subnets = [
        *(subnet(f"10.0.{n}.0/24", "10.0.0.2", "2001:db8::53") for n in range(3)),
        subnet("10.1.0.0/24", "192.0.2.53"),
        subnet("10.2.0.0/24", *usual),
        subnet("198.51.100.0/24", *usual, external=True),
    ]
    assert choose_dns(subnets) == list(usual)
    assert choose_dns(subnets[:3]) == []


def test_the_file_pins_the_project_and_gives_its_network_name_servers(project, monkeypatch, capsys):
    desk = Desk(project.site, monkeypatch, capsys)
    (desk.folder / "key.pub").write_text(PUBLIC_KEY)
    options = (
        "--from-cloud",
        "--own-network",
        "--ssh-from",
        "192.0.2.7",
        "--public-key",
        "key.pub",
    )
    assert "add dns under networks.cluster" in desk.run("init", *options).said
    desk.site.path.unlink()
    (id_,) = project.sdk.network.get_network(project.make_network("x", "10.21.0.0/24")).subnet_ids
    project.sdk.network.update_subnet(id_, dns_nameservers=["198.51.100.53"])

    desk.run("init", *options)

    file = yaml.safe_load(desk.site.path.read_text())
    access = project.sdk.session.auth.get_access(project.sdk.session)
    assert (file["project"], file["region"]) == (access.project_name, "RegionOne")
    assert file["networks"]["cluster"]["dns"] == ["198.51.100.53"]
    assert [name for name, each in file["groups"].items() if "floating_ip" in each] == ["login"]
    desk.run("plan")
