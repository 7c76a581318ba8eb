"""One story on every variant of each sandbox. `pytest --variant NAME` runs any test on one."""

import pytest

from fleetform.sandbox import Sandbox, Settings, variants_of

CASES = [(cloud, name) for cloud in ("openstack", "aws", "gcp") for name in variants_of(cloud)]


@pytest.mark.parametrize(("cloud", "variant"), CASES)
def test_a_fleet_is_built_rolled_and_destroyed(site_on, cloud, variant):
    site = site_on(cloud, variant)
    backend = site.backend

    def offered(**settings):
        return {key: value for key, value in settings.items() if key not in backend.lacks}

    site.group("app", count=2, **offered(floating_ip=backend.floating_ip))
    site.group("app", **offered(volumes={"data": {"size": 10}}))
    site.group("app", **offered(allow=[{"port": 22, "from": "192.0.2.0/24"}]))
    services = {"web": {"port": 80, "targets": ["app"]}}
    balancer = offered(**backend.balancer) | {"services": services}
    site.file |= offered(load_balancers={"front": balancer})
    site.converge()
    before = site.servers()

    site.group("app", image=backend.images[1])
    site.converge()

    after = site.servers()
    assert sorted(after) == ["app-1", "app-2"]
    for node, server in after.items():
        assert server.running and server.id != before[node].id
        kept = (before[node].floating_ips, before[node].volumes)
        assert (server.floating_ips, server.volumes) == kept
    if "load_balancers" in site.file:
        assert backend.forwards(site.name) == {80: {(each.ips[0], 80) for each in after.values()}}

    site.destroy()
    assert site.resource_counts() == {}


def test_an_unknown_variant_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"Unknown variant routd(.|\n)*routed: "):
        Sandbox("openstack", settings=Settings(variant="routd"))
