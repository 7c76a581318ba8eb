"""Protocols by number, `mtu` and `default_tags`, which each cloud takes or refuses by name."""

import pytest

from fleetform.clouds.openstack.settings import Network, Settings
from fleetform.spec.settings.common import NodeSettings, Rule


def allowing(rule):
    return f"nodes: {{web: {{allow: [{{{rule}, from: 10.0.0.0/8}}]}}}}"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("112", "112"), (4, "4"), ("050", "50"), ("1", "icmp"), ("ANY", "all"), ("254", "254")],
)
def test_a_protocol_has_one_spelling(typed, meant):
    assert Rule.model_validate({"protocol": typed, "from": "db"}).protocol == meant


@pytest.mark.parametrize(("number", "name"), [(6, "tcp"), (17, "udp")])
def test_tcp_and_udp_by_number_have_ports(files, number, name):
    (rule,) = files.load(allowing(f"protocol: {number}, port: 53")).nodes()["web"].settings.allow
    assert (rule.protocol, rule.port) == (name, (53, 53))


@pytest.mark.parametrize("typed", ["0", "255", "-1", "1.5", "vrrp", "58", "9" * 5000, "[4]", "²"])
def test_other_protocols_are_refused(files, typed):
    assert files.problem(allowing(f"protocol: {typed}")).summary == "Invalid protocol"


def test_a_protocol_by_number_has_no_ports(files):
    assert files.problem(allowing("protocol: 112, port: 80")).summary == "Unexpected port"


def test_a_cloud_refuses_by_name_what_it_does_not_declare(files, monkeypatch):
    monkeypatch.setattr(
        Settings, "default_tags_problems", vars(NodeSettings)["default_tags_problems"]
    )
    monkeypatch.setattr(Network, "mtus", range(0))
    more = "\ndefault_tags: {team: data}\nnetworks: {own: {cidr: 10.0.0.0/24, mtu: 1400}}"

    problems = files.problems(files.fleet(allowing("protocol: 112") + more))

    assert [(each.summary, each.at.line) for each in problems] == [
        ("OpenStack has no default_tags", 5),
        ("mtu is not supported", 6),
    ]


def test_default_tags_are_text_and_take_vars(files, monkeypatch):
    monkeypatch.setattr(Settings, "default_tags_problems", lambda tags: ())
    body = "vars: {team: data}\ndefault_tags: {team: '{{ vars.team }}', tier: 1.10}\nnodes: {}"
    assert files.load(body).default_tags == {"team": "data", "tier": "1.10"}
