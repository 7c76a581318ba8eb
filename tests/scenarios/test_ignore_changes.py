"""Each name in `ignore_changes` holds back that setting on that node, and nothing else."""

import pytest

from fleetform import FleetError
from fleetform.clouds import PROVIDERS

pytestmark = pytest.mark.direct

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 ada"
NOT_IGNORABLE = {"ignore_changes", "nic_defaults", "protect", "ssh", "verbatim", "was"}
# They say how a server is deleted or resized, or how its image is found,
# so an edit changes nothing that could be held back.
NO_CHANGE = {"force_delete", "stop_before_destroy", "vendor_options", "newest_image"}
# Each needs a node without something that the others need. See the last test.
APART = {"network_mode", "auto_public_ip"}

OWN_EDITS = {
    "openstack": {
        "key_pair": "my_key_pair",
        "security_groups": ["extra"],
        "tags": ["a"],
        "config_drive": True,
        "admin_pass": "hunter22",
        "personalities": [{"file": "/a", "content": "b"}],
        "scheduler_hints": {"target_cell": "one"},
        "hypervisor_hostname": "host",
        "zone_hints": "nova:host",
    },
    "aws": {
        "key_pair": "ops",
        "security_groups": ["extra"],
        "iam_instance_profile": "node",
        "spot": True,
        "imds": {"hop_limit": 3},
        "termination_protection": True,
        "spot_max_price": 0.5,
    },
    "gcp": {
        "tags": ["a"],
        "labels": {"a": "b"},
        "local_ssds": 1,
        "deletion_protection": True,
        "deny_others": True,
        "ip_forward": True,
        "gpus": {"type": "nvidia-tesla-t4"},
        "shielded": {"secure_boot": True},
        "service_account": "default",
        "spot": True,
    },
}


def edits(backend):
    return OWN_EDITS[backend.cloud] | {
        "name": "renamed",
        "flavor": backend.flavors[1],
        "image": backend.images[1],
        "zone": backend.zones[1],
        "nics": list(backend.nics),
        "allow": [{"port": 22, "from": "192.0.2.0/24"}],
        "boot_volume": {"size": 50},
        "volumes": {"data": {"size": 20}, "more": {"size": 10}},
        "floating_ip": backend.floating_ip,
        "server_group": backend.server_group,
        "user_data": "#!/bin/sh\necho new\n",
        "user_data_template": "#!/bin/sh\necho {{ node }}\n",
        "ssh_keys": {"ada": KEY},
        "files": {"/etc/a": {"content": "b"}},
        "metadata": {"a": "b"},
        "power_state": "stopped",
        "generation": 1,
    }


def _updated(change):
    """What is replaced gets all that the file says, whichever field is named as the cause."""
    return (diff.name for diff in change.diffs if change.action == "update")


def planned(site, **nodes):
    """Return what changes, down to the fields, when these nodes of the group have overrides."""
    site.group("app", nodes=nodes)
    try:
        changes = site.plan(delete_data=True).changes
    except FleetError as error:  # An edit that reaches the cloud's checks is not held back.
        return {problem.summary for problem in error.problems}
    return {(str(c.address), str(c.action), *_updated(c)) for c in changes}


def test_each_setting_is_held_back_by_its_own_name_and_by_no_other(sandbox_site):
    site, backend = sandbox_site, sandbox_site.backend
    settings = PROVIDERS[backend.cloud].settings.model_fields.keys()
    changes = edits(backend)
    assert changes.keys() == settings - NOT_IGNORABLE - NO_CHANGE - APART
    if backend.cloud == "gcp":
        del changes["zone"]  # Refused there, since all that a node has is named by its zone.
    site.group("app", count=1, volumes={"data": {"size": 10}}, user_data="#!/bin/sh\n")
    site.converge()

    wrong = {}
    for name, value in changes.items():
        edit = {name: value}
        if name == "user_data_template":  # A node has one of the two.
            edit["user_data"] = None
        if name == "spot_max_price":  # It goes only with that.
            edit["spot"] = True
        free, held, beside = (
            planned(site, **{"1": {**edit, "ignore_changes": ignored}})
            for ignored in ([], list(edit), sorted(changes.keys() - edit.keys()))
        )
        assert free, name
        if (backend.cloud, name) == ("openstack", "server_group"):
            # The group is made, and stays empty until a new or rebuilt node joins it.
            held.remove((f"server_group/app/{backend.server_group}", "create"))
        if held:
            wrong[f"{name} is not held back"] = held
        if beside != free:
            wrong[f"{name} is held back by another name"] = free ^ beside
    assert wrong == {}


@pytest.mark.parametrize("cloud", ["openstack", "aws"])
def test_allow_and_security_groups_share_a_nic_and_are_held_back_apart(site_on, cloud):
    site = site_on(cloud)
    site.group("app", count=1, security_groups=["extra"])
    site.converge()

    rule = {"port": 8022, "from": "192.0.2.0/24"}
    site.group("app", security_groups=["other"], allow=[rule], ignore_changes=["security_groups"])
    site.converge()
    assert 8022 in site.backend.open_ports(site.servers()["app-1"])

    site.group("app", security_groups=["extra"], ignore_changes=[])
    assert site.changes() == {}
    site.group("app", nics=[{**site.backend.nics[0], "security_groups": ["other"]}])
    for ignored, is_held in ("security_groups", False), ("nics", True):
        site.group("app", ignore_changes=[ignored])
        assert (site.changes() == {}) == is_held


def test_a_server_group_from_a_hint_is_held_back_with_the_hints(site_on):
    site = site_on("openstack")
    site.group("app", count=1, scheduler_hints={"group": "theirs"})
    site.converge()

    dropped = {"scheduler_hints": None}
    assert planned(site, **{"1": dropped}) == {("app-1/server", "replace")}
    assert not planned(site, **{"1": {**dropped, "ignore_changes": "scheduler_hints"}})


def test_network_mode_is_held_back(site_on):
    site = site_on("openstack")
    site.group("app", count=1, nics=[], network_mode="none")
    site.converge()

    assert planned(site, **{"1": {"network_mode": "auto", "ignore_changes": ["nics"]}})
    assert not planned(site, **{"1": {"network_mode": "auto", "ignore_changes": ["network_mode"]}})


def test_auto_public_ip_is_held_back_on_a_subnet_that_gives_addresses(site_on):
    site = site_on("aws")
    site.group("app", count=1)
    site.load()
    [subnet] = site.backend.ec2.describe_subnets(
        Filters=[{"Name": "tag:Name", "Values": ["front"]}]
    )["Subnets"]
    site.backend.ec2.modify_subnet_attribute(
        SubnetId=subnet["SubnetId"], MapPublicIpOnLaunch={"Value": True}
    )
    site.group("app", floating_ip="ephemeral")
    site.converge()
    site.group("app", floating_ip=None, ignore_changes=["floating_ip"])

    assert planned(site, **{"1": {"auto_public_ip": False}})
    ignored = ["floating_ip", "auto_public_ip"]
    assert not planned(site, **{"1": {"auto_public_ip": False, "ignore_changes": ignored}})
