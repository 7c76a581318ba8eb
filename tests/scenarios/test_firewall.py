"""`allow` means the same on every cloud."""

import pytest

pytestmark = pytest.mark.direct
SSH, WEB, TLS = ([{"port": port, "from": "192.0.2.0/24"}] for port in (22, 80, 443))


def open_ports(site):
    servers = sorted(site.servers().items())
    return [site.backend.open_ports(server) & {22, 80, 443} for _, server in servers]


def test_one_nodes_override_changes_that_node_alone(site):
    site.group("app", count=2, allow=WEB)
    site.converge()

    site.group("app", nodes={"01": {"allow": SSH}})
    assert {change.address.node for change in site.plan().changes} <= {"app-1", ""}
    site.converge()

    assert open_ports(site) == [{22}, {80}]


@pytest.mark.live_long
def test_a_node_that_ignores_allow_keeps_its_rules_while_its_group_follows_the_file(site):
    site.group("app", count=2, allow=WEB)
    site.converge()
    site.group("app", nodes={"1": {"ignore_changes": ["allow"]}})
    assert site.changes() == {}

    site.group("app", allow=TLS)
    site.converge()
    assert open_ports(site) == [{80}, {443}]

    site.group("app", nodes={})
    site.converge()
    assert open_ports(site) == [{443}, {443}]
    site.destroy()
    assert not site.resource_counts()
