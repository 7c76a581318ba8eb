"""Instances that other software made can be marked, and unmarked, with no rebuild."""

from fleetform.model.address import Address
from tests.worlds.aws import tags


def mark(site, ids):
    """`ids` has each resource's address, with the server last."""
    with site.connect() as connection:
        cloud, desired = connection.cloud, connection.plan().desired

        async def work():
            for address, id_ in ids.items():
                wanted = cloud.owner.mark(desired[address])
                found = await cloud.unmarked(id_, wanted)
                await cloud.kinds[address.kind].write_mark(found, wanted)

        connection.run(work())


def test_a_plain_instance_is_taken_over_and_then_keeps_its_parts_through_a_rebuild(site, ec2):
    site.group("app", count=1, imds="optional", volumes={"data": {"size": 5}})
    site.load()
    [subnet] = ec2.describe_subnets(Filters=[{"Name": "tag:Name", "Values": ["front"]}])["Subnets"]
    data = {"DeviceName": "/dev/sdf", "Ebs": {"VolumeSize": 5, "DeleteOnTermination": True}}
    id_ = site.world.create_foreign_server(
        "old", SubnetId=subnet["SubnetId"], BlockDeviceMappings=[data]
    )
    [nic] = site.world.instances()["old"]["NetworkInterfaces"]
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
    site.file["load_balancers"] = {"lb": site.world.balancer | {"services": {"web": service}}}
    site.converge()
    census = site.census()

    with site.connect() as connection:
        for found in connection.plan().observation.found:
            connection.run(connection.cloud.kinds[found.address.kind].write_mark(found, None))

    assert site.census() == census
    assert tags(site.world.instances()["demo-app-1"]) == {"Name": "demo-app-1", "team": "db"}
    assert not [tag for tag in ec2.describe_tags()["Tags"] if tag["Key"].startswith("fleetform")]
    assert site.plan(destroy=True).is_new
