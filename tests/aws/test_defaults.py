"""New nodes are closed and encrypted. What an earlier release made is left as it is."""

import pytest

from tests.aws.test_instances import app, volume_at
from tests.aws.test_network import admitted, nics
from tests.scenarios.test_snapshots import run

pytestmark = pytest.mark.direct

ALLOW = [{"port": 5432, "from": "10.0.0.0/8"}]


def in_default(site):
    return {
        name.removeprefix("demo-")
        for name, doc in site.backend.instances().items()
        if any(group["GroupName"] == "default" for group in doc["SecurityGroups"])
    }


def disks(site):
    devices = sorted(each["DeviceName"] for each in app(site)["BlockDeviceMappings"])
    return [(doc["VolumeType"], doc["Encrypted"]) for doc in (volume_at(site, d) for d in devices)]


def test_a_node_with_allow_is_not_in_the_default_group_unless_the_file_names_it(site):
    site.group("plain", count=1)
    site.group("app", count=1, allow=ALLOW)
    site.group("both", count=1, allow=ALLOW, security_groups=["default"])
    site.converge()
    assert in_default(site) == {"plain-1", "both-1"}

    site.group("plain", allow=ALLOW)
    assert str(site.plan().effect) == "interrupts"
    site.converge()
    assert in_default(site) == {"both-1"}


def test_a_node_that_is_in_default_beside_its_rules_stays_until_the_file_says_otherwise(site):
    site.group("app", count=1, allow=ALLOW, security_groups=["default"])
    site.converge()
    site.group("app", security_groups=None)  # Now it is as an earlier release made it.
    assert site.changes() == {}

    site.group("app", rollout={"surge": 1}, generation=1)
    surging = [c.desired for c in site.plan().changes if c.desired and c.address.kind == "nic"]
    assert surging and all("default" in map(str, nic.security_groups) for nic in surging)
    site.converge()
    site.group("app", count=2)
    site.converge()
    assert in_default(site) == {"app-1"}

    site.group("app", security_groups=[])
    site.converge()
    assert in_default(site) == set()


def test_a_protocol_is_opened_by_its_number(site):
    site.group("app", count=1, allow=[{"protocol": 112, "from": ["app", "2001:db8::/32"]}])
    site.converge()
    sources = ("demo-app-1", "2001:db8::/32")
    assert admitted(site, "demo-app-1") == {("112", 0, 0, each) for each in sources}

    site.group("app", allow=[{"protocol": 4, "from": "10.0.0.0/8"}])
    site.converge()
    assert admitted(site, "demo-app-1") == {("4", 0, 0, "10.0.0.0/8")}
    assert len(nics(site)[0]["Groups"]) == 1


def test_new_volumes_are_encrypted_gp3_also_those_of_an_image(site, ec2):
    site.group("app", count=1, volumes={"data": {"size": 1}})
    site.converge()
    assert disks(site) == [("gp3", True)] * 2

    image = ec2.create_image(InstanceId=app(site)["InstanceId"], Name="clone")["ImageId"]
    site.destroy()
    site.group("app", image=image, volumes={})
    site.converge()
    assert disks(site) == [("gp3", True)] * 2


def test_volumes_that_exist_are_left_as_they_are(site):
    plain = {"type": "gp2", "encrypted": False}
    site.group("app", count=1, boot_volume=plain, volumes={"data": {"size": 1} | plain})
    site.converge()
    assert disks(site) == [("gp2", False)] * 2

    site.group("app", boot_volume=None, volumes={"data": {"size": 1}})
    assert site.changes() == {}

    site.apply(replace=["app-1"])
    assert disks(site) == [("gp3", True), ("gp2", False)]
    run(site, "snapshot", "app", name="one")
    run(site, "restore", "app", "one")
    assert disks(site) == [("gp3", True), ("gp2", True)]
