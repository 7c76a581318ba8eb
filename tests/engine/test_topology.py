"""What a file means on any cloud."""

import pytest

from fleetform.model.address import Address
from fleetform.topology.topology import Topology
from tests.engine.values import fleet_of, group

SSH, WEB = ([{"port": port, "from": "10.0.0.0/8"}] for port in (22, 80))


def owners(fleet, **more):
    sets = Topology(fleet, fleet.nodes(), **more).firewall.rule_sets
    return {node: str(each.address("rules")) for node, each in sets.items()}


@pytest.mark.parametrize("spelling", ["1", "01", "db-1", "db-01"])
def test_a_node_that_overrides_allow_has_rules_of_its_own(spelling):
    fleet = group(allow=WEB, nodes={spelling: {"allow": SSH}})

    assert owners(fleet) == {"db-1": "db-1/rules", "db-2": "rules/db", "db-3": "rules/db"}


def test_only_a_node_that_exists_can_ignore_changes_to_allow():
    fleet = group(allow=WEB, ignore_changes=["allow"])

    assert owners(fleet, existing=frozenset({"db-1", "db-2"})) == {"db-3": "rules/db"}


def test_an_empty_group_keeps_its_sources():
    groups = {"db": {"count": 0, "allow": [{"port": 22, "from": ["web"]}]}, "web": {"count": 1}}
    fleet = fleet_of(groups=groups)

    assert Topology(fleet, fleet.nodes()).firewall.sources == {"web"}


def test_a_nodes_port_is_the_one_it_holds_or_has_reserved_or_else_the_lowest_free():
    entry = {"targets": ["db"], "first_port": 2200, "target_port": 22}
    balancers = {"lb": {"network": "net", "per_node": {"ssh": entry}}}
    fleet = fleet_of(groups={"db": {"count": 3}}, load_balancers=balancers)
    topology = Topology(
        fleet,
        fleet.nodes(),
        held_ports={Address("db-3", "listener", "lb/ssh"): 2200},
        reserved_ports={Address("db-2", "listener", "lb/ssh"): 2205},
        foreign_ports={"lb": {2201}},
    )

    ports = {each.node: each.port for each in topology.frontends("lb")}

    assert ports == {"db-1": 2202, "db-2": 2205, "db-3": 2200}
