"""Routed networks, on which a port gets its address from the segment of its server's host."""

import base64
from ipaddress import ip_address, ip_network

import pytest

from fleetform import FleetError

RANGES = {"nova": "10.77.1.0/24", "az2": "10.77.2.0/24"}


@pytest.fixture
def network(project):
    """Return the name of a routed network. The lab's has a segment for each zone."""
    if project.sandbox:
        project.sandbox.settings.variant = "routed"
        return "private"
    neutron, name = project.admin.network, project.named("routed")
    network = neutron.create_network(name=name, project_id=project.sdk.current_project_id)
    project.later(neutron.delete_network, network)
    neutron.delete_segment(next(neutron.segments(network_id=network.id)))
    router = project.sdk.network.find_router("router")
    services = list(project.admin.compute.services(binary="nova-compute"))
    for zone, cidr in RANGES.items():
        hosts = " ".join(each.host for each in services if each.availability_zone == zone)
        wiring = {"network_type": "flat", "physical_network": f"{name}-{zone}"}
        segment = neutron.create_segment(network_id=network.id, description=hosts, **wiring)
        subnet = neutron.create_subnet(
            name=f"{name}-{zone}",
            network_id=network.id,
            project_id=network.project_id,
            segment_id=segment.id,
            cidr=cidr,
            ip_version=4,
            is_dhcp_enabled=False,
        )
        neutron.add_interface_to_router(router, subnet.id)
        project.later(neutron.remove_interface_from_router, router, subnet.id)
    return name


def test_nodes_get_their_addresses_at_boot_and_keep_them(project, network):
    site = project.site
    site.defaults["nics"] = [{"network": network}]
    site.group("db", count=2, zones=list(RANGES), floating_ip="floating")
    template = "#!/bin/sh\njoin {{ groups.db | map(attribute='ips') | map('join') | join(' ') }}"
    site.group("app", count=1, zone="nova", user_data_template=template)
    service = {"port": 80, "targets": ["db"]}
    site.file["load_balancers"] = {"front": {"network": "be", "services": {"web": service}}}

    (problem,) = project.refusal().values()
    assert problem.summary == "The user data of app-1 needs an address that is not known yet"
    site.apply(targets=["db"])
    site.converge()

    before = site.servers()
    ips = [ip for node in ("db-1", "db-2") for ip in before[node].ips]
    assert f"join {' '.join(ips)}" in base64.b64decode(project.user_data("app-1")).decode()
    assert site.backend.forwards(site.name) == {80: {(ip, 80) for ip in ips}}
    assert before["db-1"].floating_ips and before["db-2"].floating_ips
    for server in () if project.sandbox else before.values():
        assert ip_address(server.ips[0]) in ip_network(RANGES[server.zone])

    site.converge(replace=["db-2"])
    old, new = before["db-2"], site.servers()["db-2"]
    assert new.id != old.id and (new.ips, new.floating_ips) == (old.ips, old.floating_ips)


def test_a_template_that_fails_with_another_address_is_refused_with_its_place(site_on):
    site = site_on("openstack", "routed")
    site.group("db", count=1)
    site.group("app", count=1, user_data_template="{{ {'10.0.0.1': 'x'}[groups.db[0].ip] }}")

    with pytest.raises(FleetError, match=r"fleet.yaml:\d+.*needs an address that is not known yet"):
        site.plan()
