"""Make a server without fleetform, and write the state that Terraform would have for it."""

import json
from contextlib import closing
from pathlib import Path

import boto3
import openstack
import requests

NAME = "legacy"


def create_server(sandbox, state):
    make = {"openstack": _openstack, "aws": _aws, "gcp": _gcp}[sandbox.cloud]
    type_, attributes = make(sandbox)
    resource = {"mode": "managed", "type": type_, "name": NAME}
    resource["instances"] = [{"attributes": attributes}]
    Path(state).write_text(json.dumps({"version": 4, "resources": [resource]}))


def _openstack(sandbox):
    options = {key.removeprefix("OS_").lower(): v for key, v in sandbox.environment().items()}
    with openstack.connect(load_yaml_config=False, load_envvars=False, **options) as sdk:
        network = {"uuid": sdk.network.find_network("private").id}
        server = sdk.compute.create_server(
            name=NAME,
            flavor_id=sdk.compute.find_flavor("m1.small").id,
            image_id=sdk.image.find_image("ubuntu-22.04").id,
            networks=[network],
            metadata={"team": "data"},
        )
    attributes = {"id": server.id, "network": [network], "metadata": {"team": "data"}}
    return "openstack_compute_instance_v2", attributes


def _aws(sandbox):
    region, tags = sandbox.environment()["AWS_REGION"], {"Name": NAME, "team": "data"}
    session = boto3.Session("test", "test", region_name=region)
    with closing(session.client("ec2", endpoint_url=sandbox.url)) as ec2:
        subnets = ec2.describe_subnets(Filters=[{"Name": "tag:Name", "Values": ["front"]}])
        pairs = [{"Key": key, "Value": value} for key, value in tags.items()]
        [instance] = ec2.run_instances(
            ImageId="ami-0aaaaaaa",
            InstanceType="t3.small",
            SubnetId=subnets["Subnets"][0]["SubnetId"],
            TagSpecifications=[{"ResourceType": "instance", "Tags": pairs}],
            MinCount=1,
            MaxCount=1,
        )["Instances"]
    return "aws_instance", {"id": instance["InstanceId"], "region": region, "tags": tags}


def _gcp(sandbox):
    zone, image = "zones/us-east1-b", "projects/debian-cloud/global/images/family/debian-12"
    path = f"projects/sandbox/{zone}/instances"
    reply = requests.post(
        f"{sandbox.url}/compute/v1/{path}",
        headers={"Authorization": "Bearer sandbox"},
        json={
            "name": NAME,
            "machineType": f"{zone}/machineTypes/n1-standard-2",
            "disks": [
                {"boot": True, "autoDelete": True, "initializeParams": {"sourceImage": image}}
            ],
            "networkInterfaces": [{"network": "global/networks/front"}],
            "metadata": {"items": [{"key": "team", "value": "data"}]},
        },
    )
    reply.raise_for_status()
    return "google_compute_instance", {
        "id": f"{path}/{NAME}",
        "instance_id": reply.json()["targetId"],
        "project": "sandbox",
        "metadata": {"team": "data"},
    }
