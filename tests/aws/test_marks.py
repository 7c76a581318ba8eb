"""Instances that other software made can be marked, and unmarked, with no rebuild."""

import pytest

from fleetform import FleetError
from fleetform.model.address import Address
from tests.backends.aws import tags
from tests.support.marks import put_on, release


def mark(site, ids):
    """`ids` has each resource's address, with the server last."""
    with site.connect() as connection:
        plan = connection.plan()
        owner, desired = plan.seen.owner, plan.desired
        put_on(connection, {id_: owner.mark(desired[address]) for address, id_ in ids.items()})


def test_a_plain_instance_is_taken_over_and_then_keeps_its_parts_through_a_rebuild(site, ec2):
    site.group("app", count=1, imds="optional", volumes={"data": {"size": 5}})
    site.load()
    [subnet] = ec2.describe_subnets(Filters=[{"Name": "tag:Name", "Values": ["front"]}])["Subnets"]
    data = {"DeviceName": "/dev/sdf", "Ebs": {"VolumeSize": 5, "DeleteOnTermination": True}}
    id_ = site.backend.create_foreign_server(
        "old", SubnetId=subnet["SubnetId"], BlockDeviceMappings=[data]
    )
    [nic] = site.backend.instances()["old"]["NetworkInterfaces"]
    assert nic["Attachment"]["DeleteOnTermination"]
    before = site.servers()["old"]

    mark(
        site,
        {
            Address("app-1", "nic", "front"): nic["NetworkInterfaceId"],
            Address("app-1", "volume", "data"): next(iter(before.volumes)),
            Address("app-1", "server"): id_,
        },
    )
    assert site.changes() == {"app-1/server": "update"}  # Its name.
    site.converge()
    assert site.servers()["app-1"].id == id_

    site.converge(replace=["app-1"])
    after = site.servers()["app-1"]
    assert after.id != id_ and (after.ips, after.volumes) == (before.ips, before.volumes)


def test_marks_come_off_every_kind_and_nothing_else_changes(site, ec2):
    allow = [{"port": 22, "from": "10.0.0.0/8"}]
    more = {"floating_ip": True, "server_group": "spread", "metadata": {"team": "db"}}
    site.group("app", count=1, allow=allow, volumes={"data": {"size": 5}}, **more)
    service = {"port": 80, "targets": "app"}
    site.file["load_balancers"] = {"lb": site.backend.balancer | {"services": {"web": service}}}
    site.converge()
    resource_counts = site.resource_counts()

    release(site)

    assert site.resource_counts() == resource_counts
    assert tags(site.backend.instances()["demo-app-1"]) == {"Name": "demo-app-1", "team": "db"}
    assert not [tag for tag in ec2.describe_tags()["Tags"] if tag["Key"].startswith("fleetform")]
    assert site.plan(destroy=True).is_new


def test_a_volume_restored_with_its_tags_is_never_cleaned_up_as_a_duplicate(site, ec2):
    site.group("app", count=1, volumes={"data": {"size": 5}})
    site.converge()
    [own] = ec2.describe_volumes(VolumeIds=[*site.servers()["app-1"].volumes])["Volumes"]
    copy = ec2.create_volume(
        SnapshotId=ec2.create_snapshot(VolumeId=own["VolumeId"])["SnapshotId"],
        AvailabilityZone=own["AvailabilityZone"],
        TagSpecifications=[{"ResourceType": "volume", "Tags": own["Tags"]}],
    )["VolumeId"]

    with pytest.raises(FleetError, match=f"(?s)app-1/volume/data has been copied.*{copy}"):
        site.plan()
    ec2.delete_tags(Resources=[copy], Tags=own["Tags"])
    assert site.changes() == {}


def test_two_restores_of_a_deleted_volume_are_not_taken_for_a_lost_reply(site, ec2):
    site.group("app", count=1, volumes={"data": {"size": 5}})
    site.converge()
    [own] = ec2.describe_volumes(VolumeIds=[*site.servers()["app-1"].volumes])["Volumes"]
    backup = ec2.create_snapshot(VolumeId=own["VolumeId"])["SnapshotId"]
    site.destroy()
    for _ in range(2):
        ec2.create_volume(
            SnapshotId=backup,
            AvailabilityZone=own["AvailabilityZone"],
            TagSpecifications=[{"ResourceType": "volume", "Tags": own["Tags"]}],
        )

    with pytest.raises(FleetError, match="app-1/volume/data has been copied"):
        site.plan()


def test_a_volume_that_was_made_twice_from_one_snapshot_is_a_duplicate(site, ec2):
    source = ec2.create_volume(Size=5, AvailabilityZone="us-east-1a")["VolumeId"]
    snapshot = ec2.create_snapshot(VolumeId=source)["SnapshotId"]
    site.group("app", count=1, volumes={"data": {"size": 5, "snapshot": snapshot}})
    site.converge()
    [own] = ec2.describe_volumes(VolumeIds=[*site.servers()["app-1"].volumes])["Volumes"]
    twin = ec2.create_volume(
        SnapshotId=snapshot,
        AvailabilityZone=own["AvailabilityZone"],
        TagSpecifications=[{"ResourceType": "volume", "Tags": own["Tags"]}],
    )["VolumeId"]

    [change] = site.plan().changes

    assert (change.found.id, change.reason) == (twin, "a duplicate")


def test_an_instance_launched_with_a_nodes_tags_is_never_terminated(site, ec2):
    site.group("app", count=1)
    site.converge()
    marks = [t for t in site.backend.instances()["demo-app-1"]["Tags"] if t["Key"] != "Name"]
    copy = site.backend.create_foreign_server("copy")
    ec2.create_tags(Resources=[copy], Tags=marks)

    for destroy in (False, True):
        with pytest.raises(FleetError, match=f"(?s)app-1/server has been copied.*{copy}"):
            site.plan(destroy=destroy)


def test_parts_that_the_listings_by_tag_miss_are_found_through_their_instance(site, monkeypatch):
    site.group("app", count=1, volumes={"data": {"size": 5}})
    site.converge()

    async def nothing(*_):
        return []

    monkeypatch.setattr("fleetform.clouds.aws.kinds.Nics.describe", nothing)
    monkeypatch.setattr("fleetform.clouds.aws.kinds.Volumes.describe", nothing)
    assert site.changes() == {}

    monkeypatch.setattr("fleetform.clouds.aws.kinds.Nics.where", nothing)
    with pytest.raises(FleetError, match="Try again in a minute"):
        site.plan()
