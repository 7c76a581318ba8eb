"""Each setting of an instance, read back with boto3. `converge` also sees an empty plan."""

import base64
from pathlib import Path

import pytest

import fleetform
from fleetform import FleetError
from fleetform.sandbox import Fault
from tests.backends.aws import tags
from tests.support.crash import crashing

EXAMPLE = Path(__file__).parents[2] / "examples" / "kubernetes.yaml"


def app(site, number=1):
    return site.backend.instances()[f"demo-app-{number}"]


def volume_at(site, device):
    disks = {each["DeviceName"]: each["Ebs"] for each in app(site)["BlockDeviceMappings"]}
    return site.backend.ec2.describe_volumes(VolumeIds=[disks[device]["VolumeId"]])["Volumes"][0]


def test_the_kubernetes_example_runs_as_it_is(site):
    fleet = fleetform.load([EXAMPLE])
    site.sandbox.stock(fleet)
    with fleetform.Connection(fleet, sandbox=site.sandbox.url, timing=site.timing) as connection:
        assert connection.apply(connection.plan()).ok
        assert connection.plan().is_empty
        outputs = connection.outputs()["nodes"]

    instances = site.backend.instances()
    assert sorted(instances) == ["k8s-control-plane-1", *(f"k8s-worker-{n}" for n in (1, 2, 3))]
    doc = instances["k8s-worker-2"]
    [image] = site.backend.ec2.describe_images(ImageIds=[doc["ImageId"]])["Images"]
    assert (doc["InstanceType"], image["OwnerId"]) == ("t3.large", "099720109477")
    assert (doc["KeyName"], doc["MetadataOptions"]["HttpPutResponseHopLimit"]) == ("k8s-admin", 2)
    assert doc["IamInstanceProfile"]["Arn"].endswith("instance-profile/k8s-node")
    assert tags(doc)["Type"] == "worker"
    assert outputs["worker-2"]["private_ips"] == [doc["PrivateIpAddress"]]
    assert outputs["worker-2"]["root_volume_id"] == doc["BlockDeviceMappings"][0]["Ebs"]["VolumeId"]


def test_an_image_by_name_is_the_newest_and_a_newer_one_replaces_nothing(site, ec2):
    site.group("app", count=1, image={"name": "base-*", "owner": "self"})
    site.converge()
    first = app(site)
    newer = ec2.create_image(InstanceId=first["InstanceId"], Name="base-2")["ImageId"]

    plan = site.plan()
    assert plan.is_empty and "Nothing is replaced" in plan.notes[0]

    site.group("app", count=2)
    site.converge()
    assert (app(site)["ImageId"], app(site, 2)["ImageId"]) == (first["ImageId"], newer)


def test_a_deleted_image_stops_only_what_would_boot_from_it(site, ec2):
    site.group("app", count=1)
    site.converge()
    ec2.deregister_image(ImageId=site.backend.images[0])
    assert site.changes() == {}

    site.group("app", count=2)
    with pytest.raises(FleetError, match="Unknown image ami-0aaaaaaa"):
        site.plan()
    site.destroy()
    assert not site.resource_counts()


def test_only_imds_v2_answers_unless_the_file_says_otherwise(site):
    site.group("app", count=1)
    site.converge()
    before = app(site)
    assert before["MetadataOptions"]["HttpTokens"] == "required"

    site.group("app", imds={"tokens": "optional", "hop_limit": 2})
    site.converge()
    options = app(site)["MetadataOptions"]
    assert (options["HttpTokens"], options["HttpPutResponseHopLimit"]) == ("optional", 2)
    assert app(site)["InstanceId"] == before["InstanceId"]


def test_the_instance_profile_changes_in_place_and_a_key_pair_does_not(site):
    site.group("app", count=1, key_pair="ops")
    site.converge()
    id_ = app(site)["InstanceId"]
    for profile in ("one", "arn:aws:iam::123456789012:instance-profile/team/two", None):
        site.group("app", iam_instance_profile=profile)
        site.converge()
        arn = app(site).get("IamInstanceProfile", {}).get("Arn")
        assert arn.endswith(profile) if profile else arn is None
    assert (app(site)["InstanceId"], app(site)["KeyName"]) == (id_, "ops")

    site.group("app", key_pair=None)
    assert site.changes() == {"app-1/server": "replace"}


def test_a_spot_instance_cannot_stop_so_a_new_size_replaces_it(site):
    site.group("app", count=1, spot=True, volumes={"data": {"size": 5}})
    site.converge()
    assert app(site)["InstanceLifecycle"] == "spot"

    site.group("app", flavor=site.backend.flavors[1])
    assert site.changes() == {"app-1/server": "replace"}
    site.converge()
    assert app(site)["InstanceType"] == site.backend.flavors[1]


def test_a_node_can_start_stopped_and_be_resized_without_waking(site):
    site.group("app", count=1, power_state="stopped")
    site.converge()
    site.group("app", flavor=site.backend.flavors[1])
    site.converge()
    assert (app(site)["State"]["Name"], app(site)["InstanceType"]) == ("stopped", "t3.xlarge")

    site.group("app", power_state="running")
    site.converge()
    assert app(site)["State"]["Name"] == "running"


def test_the_root_volume_grows_in_place_and_never_shrinks(site):
    root = {"size": 20, "type": "gp3", "iops": 4000, "throughput": 200, "encrypted": True}
    site.group("app", count=1, boot_volume=root)
    site.converge()
    keys = ("Size", "VolumeType", "Iops", "Throughput", "Encrypted")
    before = volume_at(site, "/dev/sda1")
    assert [before[key] for key in keys] == list(root.values())

    site.group("app", boot_volume=root | {"size": 30, "iops": 5000})
    site.converge()
    after = volume_at(site, "/dev/sda1")
    assert (after["VolumeId"], after["Size"], after["Iops"]) == (before["VolumeId"], 30, 5000)

    site.group("app", boot_volume=root)
    with pytest.raises(FleetError, match="cannot shrink"):
        site.plan()


def test_a_data_volume_is_tuned_in_place_and_keeps_its_device(site):
    logs = {"size": 10, "type": "gp3", "throughput": 150, "encrypted": True}
    site.group("app", count=1, volumes={"first": {"size": 5}, "logs": logs})
    site.converge()
    before = volume_at(site, "/dev/sdg")
    assert (before["Throughput"], before["Encrypted"]) == (150, True)

    tuned = {"size": 12, "type": "io2", "iops": 500, "encrypted": True}
    site.group(
        "app", generation=1, volumes={"logs": tuned, "own": {"size": 1, "device": "/dev/sdp"}}
    )
    site.converge()
    after = volume_at(site, "/dev/sdg")
    assert after["VolumeId"] == before["VolumeId"]
    assert (after["Size"], after["VolumeType"], after["Iops"]) == (12, "io2", 500)
    assert volume_at(site, "/dev/sdp")["Size"] == 1


def test_no_volume_is_pulled_from_a_running_guest_by_a_replacement(site, sent):
    site.group("app", count=1, volumes={"data": {"size": 5}})
    site.converge()
    data = site.servers()["app-1"].volumes
    site.apply(replace=["app-1"])
    assert site.servers()["app-1"].volumes == data
    assert "DetachVolume" not in sent


def test_a_borrowed_volume_is_attached_and_never_changed_or_deleted(site, ec2):
    id_ = "vol-0123456789abcdef0"
    site.group("app", count=1, volumes={"old": {"id": id_}})
    site.converge()
    assert site.servers()["app-1"].volumes == {id_}

    site.destroy()
    [volume] = ec2.describe_volumes()["Volumes"]
    assert (volume["VolumeId"], volume["State"], tags(volume)) == (id_, "available", {})


def test_a_group_is_spread_and_an_eighth_node_in_a_zone_is_refused(site):
    site.group("app", count=2, server_group="spread")
    site.converge()
    [group] = site.backend.placement_groups()
    assert group["Strategy"] == "spread"
    assert {app(site, n)["Placement"]["GroupName"] for n in (1, 2)} == {group["GroupName"]}

    site.group("app", count=8)
    with pytest.raises(FleetError, match="Too many nodes to spread in us-east-1a"):
        site.plan()

    site.group("app", count=2, server_group=None, ignore_changes=["server_group"])
    assert site.changes() == {}

    site.group("app", count=1, ignore_changes=[])
    site.converge()
    assert site.backend.placement_groups() == []


def test_user_data_has_the_addresses_of_peers_that_boot_beside_it(site, ec2):
    template = "{% for n in groups.app %}{{ n.ip }} {% endfor %}{{ load_balancers.lb.address }}"
    site.group("app", count=2, user_data_template=template)
    service = {"port": 80, "targets": "app"}
    site.file["load_balancers"] = {"lb": site.backend.balancer | {"services": {"web": service}}}
    site.converge()

    reply = ec2.describe_instance_attribute(
        InstanceId=app(site)["InstanceId"], Attribute="userData"
    )
    [balancer] = site.backend.elb.describe_load_balancers()["LoadBalancers"]
    ips = [app(site, n)["PrivateIpAddress"] for n in (1, 2)]
    assert base64.b64decode(reply["UserData"]["Value"]).decode().split() == [
        *ips,
        balancer["DNSName"],
    ]


def test_a_launch_repeated_after_a_crash_has_the_same_token_and_makes_nothing(site, monkeypatch):
    site.group("app", count=1)
    with crashing(2, "after", lease=False):
        site.try_apply()
    first = app(site)
    site.backend.await_state(first["InstanceId"], "running")

    # The next run's listings show no sign of the instance, as EC2's may not for a while.
    async def nothing(*_):
        return []

    async def by_id_only(cls, client, listing, ids=None):
        return await cls.by_id(client, ids or ())

    monkeypatch.setattr("fleetform.clouds.aws.listing._unlisted", nothing)
    monkeypatch.setattr("fleetform.clouds.aws.kinds.Servers.describe", classmethod(by_id_only))
    assert site.changes() == {"app-1/server": "create"}
    site.apply()
    assert app(site)["InstanceId"] == first["InstanceId"]


def test_each_deliberate_replacement_has_a_new_token(site):
    site.group("app", count=1)
    site.converge()
    tokens = {app(site)["ClientToken"]}
    for _ in range(2):
        site.apply(replace=["app-1"])
        tokens.add(app(site)["ClientToken"])
    assert len(tokens) == 3


def test_a_launch_that_fails_is_reported_in_ec2s_own_words(site):
    site.group("app", count=1)
    site.sandbox.settings.failing_boots.add("demo-app-1")
    [failure] = site.try_apply().failed
    assert "Server.InternalError" in failure.message


def test_a_short_quota_is_seen_before_any_write_and_a_closed_one_is_a_warning(site):
    site.group("app", count=3, floating_ip=True)
    site.load()
    site.backend.create_foreign_server("other")
    site.sandbox.settings.quotas = {"vcpus": 6, "elastic ips": 2}
    with pytest.raises(FleetError, match=r"needs \d") as error:
        site.try_apply()
    assert "vcpus: needs 6, 4 free" in str(error.value)
    assert "elastic ips: needs 3, 2 free" in str(error.value)
    assert list(site.servers()) == ["other"]

    site.sandbox.inject(Fault("error", status=403, body="QuotaCode", times=None))
    assert "The quota of vcpus was not checked" in site.plan().notes[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"flavor": "t3.smal"}, "Did you mean t3.small"),
        ({"key_pair": "opz"}, "Did you mean ops"),
        ({"nics": [{"subnet": "frnt"}]}, "Did you mean front"),
        ({"security_groups": ["defualt"]}, "Did you mean default"),
        ({"zone": "us-east-1c"}, "The subnet front is not in us-east-1c"),
        ({"nics": [{"subnet": "front", "ip": "10.0.0.1"}]}, "Choose one from 10.0.0.4"),
        ({"nics": [{"subnet": "front", "key": k} for k in "abcd"]}, "t3.small takes 3"),
        ({"boot_volume": {"size": 2}}, "needs 8 GiB"),
        ({"floating_ip": {"address": "192.0.2.1"}}, "holds no such Elastic IP"),
        ({"volumes": {"d": {"id": "vol-00000000"}}}, "Unknown volume"),
        ({"volumes": {"d": {"size": 5, "iops": 100}}}, "iops needs a type"),
        ({"volumes": {"d": {"size": 5, "type": "gp9"}}}, "Unknown volume type"),
        ({"spot": True, "power_state": "stopped"}, "cannot be stopped"),
        ({"metadata": {"fleetform:node": "x"}}, "Reserved tag"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_aws_would_refuse_is_refused_before_any_write(site, settings, message):
    site.group("app", count=1, key_pair="ops")
    site.load()
    site.stocks = False
    site.group("app", **settings)
    with pytest.raises(FleetError, match=message) as error:
        site.plan()
    assert "fleet.yaml:" in str(error.value)


def test_a_refused_resize_leaves_the_node_running(site):
    site.group("app", count=1)
    site.converge()
    site.group("app", flavor=site.backend.flavors[1])
    site.sandbox.inject(Fault("error", status=400, body="Action=ModifyInstanceAttribute"))

    assert not site.try_apply().ok
    assert (app(site)["State"]["Name"], app(site)["InstanceType"]) == ("running", "t3.small")


def test_the_plan_says_when_an_instance_store_is_erased(site):
    site.group("app", count=1, flavor="m5d.large")
    site.converge()
    assert site.plan().notes == ()
    [change] = site.document(replace=["app-1"])["changes"]
    assert change["loses"] == "its root disk and its instance store"

    for settings in ({"power_state": "stopped"}, {"power_state": None, "flavor": "m5d.xlarge"}):
        site.group("app", **settings)
        assert "erases the instance store of app-1" in site.plan().notes[0]


def test_a_borrowed_volume_that_is_tied_to_its_instance_outlives_a_dropped_node(site, ec2):
    id_ = "vol-0123456789abcdef0"
    site.group("app", count=1, volumes={"old": {"id": id_}})
    site.converge()
    tied = [{"DeviceName": "/dev/sdf", "Ebs": {"DeleteOnTermination": True}}]
    ec2.modify_instance_attribute(InstanceId=app(site)["InstanceId"], BlockDeviceMappings=tied)

    site.group("app", count=0)
    site.converge()
    assert [volume["VolumeId"] for volume in ec2.describe_volumes()["Volumes"]] == [id_]
