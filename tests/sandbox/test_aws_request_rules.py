"""The sandbox refuses what botocore's description of the API rules out."""

import re

import pytest

from fleetform import FleetError
from fleetform.sandbox import Request, Sandbox
from fleetform.sandbox.aws import variants

ELB = "elasticloadbalancing"
TAGGING = "Action=AddTags&ResourceArns.member.1=a&Tags.member.1."


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox("aws") as sandbox:
        yield sandbox


@pytest.mark.parametrize(
    ("service", "form", "refusal"),
    [
        ("ec2", "Action=DescribeRouteTables&MaxResults=101", "InvalidParameterValue.*most 100"),
        ("ec2", "Action=DescribeRouteTables&MaxResults=4", "InvalidParameterValue.*least 5"),
        ("ec2", "Action=DescribeRouteTables&MaxResults=many", "InvalidParameterValue.*integer"),
        ("ec2", "Action=DescribeVpcs&DryRun=perhaps", "InvalidParameterValue.*true or false"),
        ("ec2", "Action=DescribeVpcs&Filter.1.Values.1=a", "UnknownParameter.*Filter.1.Values"),
        ("ec2", "Action=CreateVolume&VolumeType=gp9", "InvalidParameterValue.*gp2"),
        ("ec2", "Action=DeleteVpc", "MissingParameter.*VpcId"),
        (ELB, f"{TAGGING}Value=v", "ValidationError.*Tags.1.Key"),
        (ELB, f"{TAGGING}Key=a%3Bb", "ValidationError.*a match for"),
        (ELB, f"{TAGGING}Key={'k' * 129}", "ValidationError.*length of at most 128"),
        ("sts", "Action=GetCallerIdentity&Who=me", "ValidationError.*Who"),
    ],
)
def test_a_request_outside_the_description_is_refused(sandbox, service, form, refusal):
    headers = {"authorization": f"Credential=test/1/us-east-1/{service}/"}
    reply = sandbox._respond(Request("POST", "/", headers, form.encode()))
    assert reply.status == 400
    assert re.search(refusal, reply.body.decode())


@pytest.mark.parametrize("is_direct", [False, True])
def test_fleetform_is_held_to_the_description_and_the_policy(site_on, monkeypatch, is_direct):
    site = site_on("aws")
    if is_direct:
        site.backend.connect_directly()
    site.group("app", count=1)
    with monkeypatch.context() as patch:
        patch.setattr("fleetform.clouds.aws.client.PAGE_SIZES", {"ec2:DescribeSubnets": 1001})
        with pytest.raises(FleetError, match="DescribeSubnets: InvalidParameterValue"):
            site.plan()
    monkeypatch.setitem(variants.PERMITTED, "sts", "")
    with pytest.raises(FleetError, match="not authorized to perform sts:GetCallerIdentity"):
        site.plan()
