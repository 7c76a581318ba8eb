"""The fleet's own networks on their way to Terraform and back."""

import pytest

from tests.terraform.support import planned

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("cloud", ["openstack", "aws", "gcp"])
def test_terraform_imports_a_network_and_adopt_takes_it_back(desk_on, cloud):
    desk = desk_on(cloud)
    site, backend = desk.site, desk.backend
    site.file["networks"] = {"cluster": {"cidr": "10.20.0.0/24", "gateway": backend.gateway}}
    site.defaults["nics"] = [{"network": "cluster"}]
    site.group("app", count=1, floating_ip=backend.floating_ip, allow=[{"port": 22, "from": "app"}])
    front = {"network": "cluster", "floating_ip": backend.floating_ip}
    service = {"targets": ["app"], "port": 80}
    site.file["load_balancers"] = {"front": front | {"services": {"web": service}}}
    site.converge()
    servers, networks = site.servers(), backend.own_networks(site.name)

    desk.export()
    tofu = desk.tofu()
    tofu.init()
    imports, others = planned(tofu)
    assert others == ""
    assert len([each for each in imports if ".cluster" in each]) >= 4
    tofu.run("apply", "tofu.plan")
    desk.run("release", "--yes")
    desk.export("--offline")
    assert planned(tofu) == (set(), "")

    assert "Left to Terraform" not in desk.run("adopt", "out/terraform.tfstate", "--yes").said
    plan, parts = site.plan(), ("network", "subnet", "router", "gateway")
    assert len([address for address in plan.live if address.kind in parts]) == 3
    assert site.changes() == {}
    assert (site.servers(), backend.own_networks(site.name)) == (servers, networks)
    site.destroy()
    assert not site.resource_counts() and not backend.own_networks(site.name)
