"""Tags, keys, snapshots, protection and the other options, read back with boto3."""

import pytest

from fleetform import FleetError
from tests.backends.aws import tags

pytestmark = pytest.mark.direct

KEY = "arn:aws:kms:us-east-1:123456789012:key/1234abcd"


def app(site):
    return site.backend.instances()["demo-app-1"]


def test_metadata_reaches_the_nodes_own_parts_and_follows_changes(site, ec2):
    def teams():
        docs = ec2.describe_volumes()["Volumes"] + ec2.describe_addresses()["Addresses"]
        docs += ec2.describe_network_interfaces()["NetworkInterfaces"]
        return sorted(tags(doc).get("team", "") for doc in docs)

    volumes = {"data": {"size": 5}, "borrowed": {"id": "vol-0123456789abcdef0"}}
    site.group("app", count=1, floating_ip=True, volumes=volumes)
    for team in ("db", "web", ""):
        site.group("app", metadata={"team": team} if team else {})
        site.converge()
        assert teams() == ["", team, team, team, team]


def test_volumes_take_a_key_a_snapshot_and_the_adaptive_types(site, ec2):
    data = {"snapshot": "snap-0123abcd", "kms_key": KEY, "type": "gp3a", "iops": 4000}
    site.group("app", count=1, boot_volume={"kms_key": KEY}, volumes={"data": data})
    site.converge()
    root, made = sorted(ec2.describe_volumes()["Volumes"], key=lambda doc: -doc["Size"])
    assert [(doc["Encrypted"], doc["KmsKeyId"]) for doc in (root, made)] == [(True, KEY)] * 2
    assert (made["SnapshotId"], made["Size"], made["VolumeType"]) == ("snap-0123abcd", 1, "gp3a")

    site.stocks = False
    ec2.delete_snapshot(SnapshotId="snap-0123abcd")
    assert site.changes() == {}
    site.group("app", volumes={"data": data | {"kms_key": f"{KEY}2"}})
    with pytest.raises(FleetError, match="holds data"):
        site.plan()


def test_a_router_with_no_public_address_that_cannot_be_terminated(site, ec2):
    site.group("app", count=1)
    site.load()
    [subnet] = ec2.describe_subnets(Filters=[{"Name": "tag:Name", "Values": ["front"]}])["Subnets"]
    ec2.modify_subnet_attribute(SubnetId=subnet["SubnetId"], MapPublicIpOnLaunch={"Value": True})
    site.converge()
    assert site.servers()["app-1"].floating_ips

    options = {"auto_public_ip": False, "termination_protection": True}
    site.group("app", count=2, nic_defaults={"source_dest_check": False}, **options)
    site.converge()
    for doc in site.backend.instances().values():
        [nic] = doc["NetworkInterfaces"]
        assert not nic["SourceDestCheck"] and "PublicIpAddress" not in doc
        reply = ec2.describe_instance_attribute(
            InstanceId=doc["InstanceId"], Attribute="disableApiTermination"
        )
        assert reply["DisableApiTermination"]["Value"]

    with pytest.raises(FleetError, match="termination_protection: false"):
        site.plan(destroy=True)
    site.group("app", termination_protection=False)
    site.converge()
    site.destroy()


def test_a_spot_price_and_a_deregistration_delay(site, monkeypatch):
    def delay():
        [pool] = site.backend.elb.describe_target_groups()["TargetGroups"]
        reply = site.backend.elb.describe_target_group_attributes(
            TargetGroupArn=pool["TargetGroupArn"]
        )
        return tags({"Tags": reply["Attributes"]})["deregistration_delay.timeout_seconds"]

    bodies, handle = [], site.sandbox.app.handle
    monkeypatch.setattr(site.sandbox.app, "handle", lambda r: bodies.append(r.body) or handle(r))
    site.group("app", count=1, spot=True, spot_max_price=0.05)
    lb = {"subnet": "front", "services": {"web": {"targets": "app", "port": 80}}}
    for given, seconds in (("1m", "60"), (0, "0"), (None, "300")):
        site.file["load_balancers"] = {"lb": lb | {"deregistration_delay": given}}
        site.converge()
        assert delay() == seconds
    assert sum(b"SpotOptions.MaxPrice=0.05&" in body for body in bodies) == 1

    site.group("app", spot_max_price=0.1)
    assert site.changes()["app-1/server"] == "replace"


def test_options_that_cannot_work_are_refused_by_name(site):
    site.stocks = False
    for settings, message in (
        ({"boot_volume": {"kms_key": "alias/db"}}, "describe-key"),
        ({"boot_volume": {"kms_key": KEY, "encrypted": False}}, "encrypted: false"),
        ({"spot_max_price": 0.1}, "needs spot"),
        ({"spot": True, "termination_protection": True}, "cannot be protected"),
        ({"auto_public_ip": False, "floating_ip": "ephemeral"}, "wants and refuses"),
    ):
        site.file["groups"]["app"] = {"count": 1, **settings}
        with pytest.raises(FleetError, match=message):
            site.load()
