"""What other people did by hand is named in the plan, before anything is written."""

import pytest

from fleetform import FleetError

pytestmark = pytest.mark.direct

SSH = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22}


@pytest.mark.parametrize("use", ["ingress", "egress", "interface", "own group"])
def test_what_others_hang_on_a_security_group_keeps_it_and_its_nodes(site, ec2, use):
    site.group("app", count=1, allow=[{"port": 22, "from": "10.0.0.0/8"}])
    site.group("db", count=1, allow=[{"port": 22, "from": "10.0.0.0/8"}])
    site.converge()
    app, db = (site.backend.instances()[f"demo-{name}-1"] for name in ("app", "db"))
    ours, staying = (
        next(each["GroupId"] for each in doc["SecurityGroups"] if each["GroupName"] != "default")
        for doc in (app, db)
    )
    rule = [SSH | {"UserIdGroupPairs": [{"GroupId": ours}]}]
    if use == "interface":
        made = ec2.create_network_interface(SubnetId=app["SubnetId"], Groups=[ours])
        user = made["NetworkInterface"]["NetworkInterfaceId"]
    elif use == "own group":
        ec2.authorize_security_group_ingress(GroupId=(user := staying), IpPermissions=rule)
    else:
        place = {"VpcId": app["VpcId"], "GroupName": "theirs", "Description": "Stocked"}
        user = ec2.create_security_group(**place)["GroupId"]
        getattr(ec2, f"authorize_security_group_{use}")(GroupId=user, IpPermissions=rule)
    assert site.changes() == {}

    del site.file["groups"]["app"]
    with pytest.raises(FleetError, match=rf"(?s)allow/app.*cannot be deleted.*{user}"):
        site.try_apply()
    assert len(site.servers()) == 2

    if use == "interface":
        ec2.delete_network_interface(NetworkInterfaceId=user)
    elif use != "own group":  # That rule goes with the fleet.
        with pytest.raises(FleetError, match=rf"theirs \({user}\)"):
            site.plan(destroy=True)
        ec2.delete_security_group(GroupId=user)
    site.destroy()
    assert not site.resource_counts()


@pytest.mark.parametrize("choice", ["ours", "both", "the copy"])
def test_a_volume_that_was_swapped_by_hand_stops_the_node_until_one_is_chosen(site, ec2, choice):
    site.group("db", count=1, volumes={"data": {"size": 1}})
    site.converge()
    server = site.servers()["db-1"]
    [ours] = server.volumes
    snapshot = ec2.create_snapshot(VolumeId=ours)["SnapshotId"]
    copy = ec2.create_volume(AvailabilityZone=server.zone, SnapshotId=snapshot)["VolumeId"]
    ec2.detach_volume(VolumeId=ours)
    ec2.attach_volume(VolumeId=copy, InstanceId=server.id, Device="/dev/xvdf")

    for intent in {}, {"replace": ["db-1"]}:
        with pytest.raises(FleetError, match=rf"(?s)swapped.*db-1.*{ours}.*{copy}"):
            site.plan(**intent)

    if choice == "ours":
        ec2.detach_volume(VolumeId=copy)
    elif choice == "both":
        ec2.attach_volume(VolumeId=ours, InstanceId=server.id, Device="/dev/sdg")
        site.group("db", volumes={"data": {"size": 1, "device": "/dev/sdg"}})
    else:
        site.group("db", volumes={"data": {"id": copy}})
    site.converge()
    expected = {"ours": {ours}, "both": {ours, copy}, "the copy": {copy}}
    assert site.servers()["db-1"].volumes == expected[choice]
    assert ec2.describe_volumes(VolumeIds=[ours])["Volumes"]
