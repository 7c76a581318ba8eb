"""The documented policy is just what one fleet's whole life asks for.

The sandbox refuses fleetform any call outside that policy, in every test.
"""

import pytest

from fleetform.sandbox.aws import variants
from tests.scenarios.test_snapshots import run

pytestmark = pytest.mark.direct

# AWS checks these on the way through other calls.
IMPLIED = {"PassRole", "CreateServiceLinkedRole", "GetSecurityGroupsForVpc"}


def test_each_permitted_action_is_used(site, sent):
    backend, (here, there) = site.backend, site.backend.zones
    site.file["networks"] = {"cluster": {"cidr": "10.20.0.0/16", "gateway": True}}
    site.defaults.update({"nics": [{"network": "cluster"}], "zone": here})
    site.group("login", count=1, floating_ip=True, metadata={"a": "1"}, iam_instance_profile="one")
    site.group("edge", count=1, floating_ip="ephemeral")
    site.group("db", count=1, server_group="spread", volumes={"data": {"size": 1}})
    site.group("db", allow=[{"port": 22, "from": "login"}])
    service = {"targets": "db", "port": 5432, "idle_timeout": 100}
    balancer = {"network": "cluster", "deregistration_delay": 10, "services": {"sql": service}}
    site.file["load_balancers"] = {"lb": balancer}
    site.converge()
    run(site, "snapshot", "db", name="one")
    run(site, "restore", "db", "one")
    run(site, "reboot", "edge")

    [nat] = backend.nat_gateways()
    site.sandbox.settings.transition_time = 0
    own = len(sent)
    backend.ec2.delete_nat_gateway(NatGatewayId=nat["NatGatewayId"])
    del sent[own:]
    plugged = [{"network": "cluster"}, {"network": "cluster", "key": "more", "hotplug": True}]
    site.group("login", metadata={}, iam_instance_profile="two", imds={"hop_limit": 2})
    site.group("login", nics=plugged)
    site.group("edge", zone=there, iam_instance_profile="one")
    site.group("db", flavor=backend.flavors[1], volumes={"data": {"size": 2}})
    site.group("db", allow=[{"port": 23, "from": "login"}], iam_instance_profile="one")
    service |= {"health": {"http": "/"}, "idle_timeout": None}
    site.converge(skip_gates=True)

    site.group("login", iam_instance_profile=None, nics=plugged[:1])
    site.group("lone", count=1, nics=[backend.nics[0]])
    site.file["load_balancers"]["other"] = other = {"subnet": "front", "security_groups": ["a"]}
    other["services"] = {"web": {"targets": "lone", "port": 80}}
    site.converge(skip_gates=True)
    other["security_groups"] = ["b"]
    site.converge(skip_gates=True)
    site.destroy()

    permitted = {name for names in variants.PERMITTED.values() for name in names.split()}
    assert set(sent) - {"DryRun"} == permitted - IMPLIED
