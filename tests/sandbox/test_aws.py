"""Where the sandbox is stricter than moto, and how it keeps its data."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from botocore.exceptions import ClientError

import fleetform
from fleetform.sandbox import Sandbox, Settings
from tests.backends.aws import client, listed, tags

FLEET = Path(__file__).with_name("aws.yaml")
LAUNCH = {"ImageId": "ami-12c6146b", "InstanceType": "t2.large", "MinCount": 1, "MaxCount": 1}


def opened(data=None):
    sandbox = Sandbox("aws", data, Settings(boot_time=0, transition_time=0))
    sandbox.stock(fleetform.load([FLEET]))
    return sandbox


@pytest.fixture
def sandbox():
    with opened() as running:
        yield running


@pytest.fixture
def ec2(sandbox):
    return client("ec2", sandbox.url)


def subnet(ec2):
    [doc] = ec2.describe_subnets(Filters=[{"Name": "tag:Name", "Values": ["k8s-private"]}])[
        "Subnets"
    ]
    return doc["SubnetId"]


def launch(ec2, **more):
    return ec2.run_instances(**LAUNCH | more)["Instances"][0]["InstanceId"]


def instances(ec2):
    docs = listed(ec2, "describe_instances", "Reservations[].Instances[]")
    return {doc["InstanceId"]: doc for doc in docs}


def refusal(call, *args, **params):
    with pytest.raises(ClientError) as error:
        call(*args, **params)
    return error.value.response["Error"]["Code"]


def test_a_client_token_makes_one_instance_and_is_spent_when_that_ends(ec2):
    id_ = launch(ec2, ClientToken="t")
    assert launch(ec2, ClientToken="t") == id_
    by_token = ec2.describe_instances(Filters=[{"Name": "client-token", "Values": ["t"]}])
    assert len(by_token["Reservations"]) == 1
    changed = refusal(launch, ec2, ClientToken="t", InstanceType="t2.micro")
    assert changed == "IdempotentParameterMismatch"
    ec2.terminate_instances(InstanceIds=[id_])
    assert refusal(launch, ec2, ClientToken="t") == "IdempotentInstanceTerminated"


def test_it_refuses_what_ec2_refuses(ec2):
    here = subnet(ec2)
    id_ = launch(ec2, SubnetId=here, PrivateIpAddress="10.0.0.9")
    away = ec2.describe_subnets(Filters=[{"Name": "availability-zone", "Values": ["us-east-1b"]}])
    nic = ec2.create_network_interface(SubnetId=away["Subnets"][0]["SubnetId"])["NetworkInterface"]
    volume = ec2.create_volume(Size=1, AvailabilityZone="us-east-1b")["VolumeId"]
    primary = instances(ec2)[id_]["NetworkInterfaces"][0]["NetworkInterfaceId"]
    plug = {"InstanceId": id_, "NetworkInterfaceId": nic["NetworkInterfaceId"], "DeviceIndex": 1}
    assert [
        refusal(launch, ec2, ImageId="ami-00000000"),
        refusal(launch, ec2, InstanceType="t2.vast"),
        refusal(launch, ec2, KeyName="nobody"),
        refusal(launch, ec2, Placement={"GroupName": "none"}),
        refusal(ec2.create_network_interface, SubnetId=here, PrivateIpAddress="10.0.0.9"),
        refusal(ec2.attach_network_interface, **plug),
        refusal(ec2.delete_network_interface, NetworkInterfaceId=primary),
        refusal(ec2.attach_volume, InstanceId=id_, VolumeId=volume, Device="/dev/sdf"),
        refusal(ec2.modify_instance_attribute, InstanceId=id_, InstanceType={"Value": "t2.micro"}),
        refusal(ec2.describe_local_gateways),
    ] == [
        "InvalidAMIID.NotFound",
        "InvalidParameterValue",
        "InvalidKeyPair.NotFound",
        "InvalidPlacementGroup.Unknown",
        "InvalidIPAddress.InUse",
        "InvalidParameterCombination",
        "InvalidParameterValue",
        "InvalidVolume.ZoneMismatch",
        "IncorrectInstanceState",
        "InvalidAction",
    ]
    assert list(instances(ec2)) == [id_]


def test_a_listener_port_is_taken_once(sandbox, ec2):
    elb, here = client("elbv2", sandbox.url), subnet(ec2)
    [balancer] = elb.create_load_balancer(Name="a", Type="network", Subnets=[here])["LoadBalancers"]
    made = elb.create_target_group(Name="a", Protocol="TCP", Port=1, VpcId=balancer["VpcId"])
    forward = [{"Type": "forward", "TargetGroupArn": made["TargetGroups"][0]["TargetGroupArn"]}]
    listener = {"LoadBalancerArn": balancer["LoadBalancerArn"], "Protocol": "TCP", "Port": 80}
    elb.create_listener(**listener, DefaultActions=forward)
    assert refusal(elb.create_listener, **listener, DefaultActions=forward) == "DuplicateListener"


def test_a_launch_tags_its_interface_and_termination_lets_go_of_the_rest(ec2):
    tagged = [{"ResourceType": "network-interface", "Tags": [{"Key": "a", "Value": "b"}]}]
    id_ = launch(ec2, SubnetId=subnet(ec2), TagSpecifications=tagged)
    assert [tags(nic) for nic in ec2.describe_network_interfaces()["NetworkInterfaces"]] == [
        {"a": "b"}
    ]
    hot = ec2.create_network_interface(SubnetId=subnet(ec2))["NetworkInterface"][
        "NetworkInterfaceId"
    ]
    ec2.attach_network_interface(InstanceId=id_, NetworkInterfaceId=hot, DeviceIndex=1)
    ec2.associate_address(AllocationId=ec2.allocate_address()["AllocationId"], InstanceId=id_)

    ec2.terminate_instances(InstanceIds=[id_])

    [left] = ec2.describe_network_interfaces()["NetworkInterfaces"]
    assert (left["NetworkInterfaceId"], left["Status"]) == (hot, "available")
    assert not ec2.describe_addresses()["Addresses"][0].get("AssociationId")
    assert ec2.describe_volumes()["Volumes"] == []


def test_states_take_time_and_new_things_may_be_missing_from_listings(sandbox, ec2):
    sandbox.settings.boot_time = sandbox.settings.listing_lag = 600
    id_ = launch(ec2)
    [reservation] = ec2.describe_instances(InstanceIds=[id_])["Reservations"]
    assert reservation["Instances"][0]["State"]["Name"] == "pending"
    assert instances(ec2) == {}


def test_a_deletion_between_pages_hides_nothing(sandbox, ec2):
    ids = [ec2.create_volume(Size=1, AvailabilityZone="us-east-1a")["VolumeId"] for _ in range(3)]
    sandbox.settings.page_size = 1
    first = ec2.describe_volumes()
    ec2.delete_volume(VolumeId=ids[0])
    assert ec2.describe_volumes(NextToken=first["NextToken"])["Volumes"][0]["VolumeId"] == ids[1]


def test_quotas_are_enforced(sandbox, ec2):
    sandbox.settings.quotas = {"vcpus": 3, "elastic ips": 0}
    launch(ec2)
    assert refusal(launch, ec2) == "VcpuLimitExceeded"
    assert refusal(ec2.allocate_address) == "AddressLimitExceeded"


def test_each_sandbox_is_a_cloud_of_its_own(ec2):
    id_ = launch(ec2)
    with opened() as other:
        assert instances(client("ec2", other.url)) == {}
    assert list(instances(ec2)) == [id_]


SERVE = """
import pathlib, sys
from fleetform.sandbox import Sandbox, Settings
with Sandbox("aws", pathlib.Path(sys.argv[1]), Settings(boot_time=0, transition_time=0)) as sandbox:
    print(sandbox.url, flush=True)
    sys.stdin.read()
"""


def test_two_processes_share_a_folder_and_a_kill_loses_nothing(tmp_path, monkeypatch):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with monkeypatch.context() as patch:
        patch.setenv("AWS_PROFILE", "not-there")  # moto would look for it as it loads.
        child = subprocess.Popen([sys.executable, "-c", SERVE, tmp_path], **pipes)
    with child, opened(tmp_path) as sandbox:
        here, there = client("ec2", sandbox.url), client("ec2", child.stdout.readline().strip())
        first = launch(here, SubnetId=subnet(here))
        launch(there, SubnetId=subnet(there))
        launch(there)
        there.stop_instances(InstanceIds=[first])
        seen = instances(there)
        child.send_signal(signal.SIGKILL)
        assert len(seen) == 3 and seen[first]["State"]["Name"] == "stopped"
        assert instances(here) == seen

    with opened(tmp_path) as sandbox:
        assert instances(client("ec2", sandbox.url)) == seen
