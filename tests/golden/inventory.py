"""List what a sandbox holds through clients of its own, and name its random values.

Ids and allocated addresses differ from run to run. Each is replaced by the name of the resource
that has it, so a golden file still shows which port, volume or peer a request refers to.
"""

import json
import re
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from urllib.parse import unquote

import boto3
import openstack
import requests

# Random values that belong to no listed resource.
ANONYMOUS = {
    r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b": "<uuid>",
    r"\b(eni-attach|eipassoc|sgr)-[0-9a-f]{8,17}\b": r"<\1>",
    r"\b\d{4}-\d\d-\d\dT[\d:.]+Z?": "<time>",
    r"-boot-[0-9a-f]{8}\b": "-boot-<random>",
    r"127\.0\.0\.1:\d+": "<sandbox>",
}
GCP_COLLECTIONS = (
    # Addresses come after instances, so that a reserved one is named after its own resource.
    "aggregated/instances",
    "aggregated/disks",
    "aggregated/addresses",
    "aggregated/resourcePolicies",
    "aggregated/networkEndpointGroups",
    "global/firewalls",
    "global/healthChecks",
    "global/backendServices",
    "global/targetTcpProxies",
    "global/forwardingRules",
)


@dataclass
class Listed:
    """One resource as the cloud shows it."""

    sort: str
    name: str
    values: dict[str, str | None]  # Its random values, by what they are: "id", "ip" and so on.
    mark: object = None


class Names:
    """Replaces random values in text. Those that the fleet file gives stay as they are."""

    def __init__(self, fleet_text):
        self._given, self._names = set(re.findall(r"[\w.-]+", fleet_text)), {}

    def learn(self, resources):
        for each in resources:
            for what, value in each.values.items():
                if value and value not in self._given:
                    self._names[value] = f"<{each.name}{'' if what == 'id' else f':{what}'}>"
            if each.sort == "volumes":  # A guest sees only this much of the id.
                self._names[each.values["id"][:20]] = f"<{each.name}:serial>"

    def in_text(self, text):
        if self._names:
            known = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
            text = re.sub(rf"(?<![0-9a-f])({known})(?![0-9a-f])", lambda m: self._names[m[0]], text)
        for pattern, name in ANONYMOUS.items():
            text = re.sub(pattern, name, text)
        return text

    def in_data(self, data):
        return json.loads(self.in_text(json.dumps(data)))


def inventory(sandbox, project):
    if sandbox.cloud == "gcp":
        return list(_gcp(f"{sandbox.url}/compute/v1/projects/{project}"))
    if sandbox.cloud == "aws":
        place = {"endpoint_url": sandbox.url, "region_name": sandbox.environment()["AWS_REGION"]}
        ec2, elb = (_aws_session().client(service, **place) for service in ("ec2", "elbv2"))
        with closing(ec2), closing(elb):
            return list(_aws(ec2, elb))
    options = {key.removeprefix("OS_").lower(): v for key, v in sandbox.environment().items()}
    with openstack.connect(load_yaml_config=False, load_envvars=False, **options) as sdk:
        return list(_openstack(sdk))


def _text_mark(*texts):
    return next((text for text in texts if "[fleetform:" in (text or "")), None)


def _address(mark):
    """Return NODE/ROLE from a mark in its text or tag spelling."""
    if isinstance(mark, str):
        pairs = {key: unquote(value) for key, value in re.findall(r"(\w+)=([^ \]]+)", mark)}
    else:
        pairs = {key.removeprefix("fleetform:"): value for key, value in mark.items()}
    role = pairs.get("role", "").partition("@")[0]  # Without the id of its VPC.
    return "/".join(filter(None, [pairs.get("node"), role]))


def _with_prefix(pairs, prefix):
    return {key: value for key, value in pairs.items() if key.startswith(prefix)}


def _openstack(sdk):
    docs = {}
    for service, paths in [
        (sdk.compute, ["servers/detail", "os-server-groups", "flavors"]),
        (sdk.image, ["images"]),
        (sdk.network, ["networks", "subnets", "ports", "floatingips", "security-groups"]),
        (sdk.block_storage, ["volumes/detail", "types"]),
        (sdk.load_balancer, ["lbaas/loadbalancers", "lbaas/listeners", "lbaas/pools"]),
        (sdk.load_balancer, ["lbaas/healthmonitors"]),
    ]:
        for path in paths:
            page = service.get(f"/{path}").json()
            [sort] = [key for key in page if isinstance(page[key], list) and "_links" not in key]
            docs[sort] = page[sort]
    docs["members"] = [
        member
        for pool in docs["pools"]
        for member in sdk.load_balancer.get(f"/lbaas/pools/{pool['id']}/members").json()["members"]
    ]
    vips = {doc["vip_port_id"]: f"{doc['name']} vip" for doc in docs["loadbalancers"]}
    for sort, each in docs.items():
        for doc in each:
            mark = _text_mark(doc.get("description"), doc.get("name"))
            mark = mark or _with_prefix(doc.get("metadata") or {}, "fleetform:")
            name = _address(mark) if mark else f"{sort[:-1]} {vips.get(doc['id'], doc.get('name'))}"
            values = {"id": doc["id"], "mac": doc.get("mac_address")}
            values["ip"] = doc.get("floating_ip_address")
            if doc.get("device_owner") != "network:floatingip":
                for number, fixed in enumerate(doc.get("fixed_ips", ())):
                    values[f"ip{number or ''}"] = fixed["ip_address"]
            yield Listed(sort, name, values, mark)
            for rule in doc.get("security_group_rules", ()):
                keys = ("direction", "ethertype", "protocol", "port_range_min", "remote_ip_prefix")
                words = " ".join(str(rule[key]) for key in keys if rule[key])
                yield Listed("rules", f"{name} {words}", {"id": rule["id"]})


@cache
def _aws_session():
    return boto3.Session("test", "test")


def _aws(ec2, elb):
    def listed(client, operation, path, **arguments):
        return list(client.get_paginator(operation).paginate(**arguments).search(path))

    def tags(doc):
        return {tag["Key"]: tag["Value"] for tag in doc.get("Tags") or doc.get("TagSet") or ()}

    instances = listed(ec2, "describe_instances", "Reservations[].Instances[]")
    instances = [doc for doc in instances if doc["State"]["Name"] != "terminated"]
    balancers = listed(elb, "describe_load_balancers", "LoadBalancers[]")
    roots = {
        disk["Ebs"]["VolumeId"]: f"{_address(tags(doc))} root"
        for doc in instances
        for disk in doc["BlockDeviceMappings"]
        if disk["DeviceName"] == doc["RootDeviceName"]
    }
    for key, docs in {
        "InstanceId": instances,
        "NetworkInterfaceId": listed(ec2, "describe_network_interfaces", "NetworkInterfaces[]"),
        "VolumeId": listed(ec2, "describe_volumes", "Volumes[]"),
        "AllocationId": ec2.describe_addresses()["Addresses"],
        "GroupId": listed(ec2, "describe_security_groups", "SecurityGroups[]")
        + ec2.describe_placement_groups()["PlacementGroups"],
        "SubnetId": listed(ec2, "describe_subnets", "Subnets[]"),
        "VpcId": listed(ec2, "describe_vpcs", "Vpcs[]"),
        "LoadBalancerArn": balancers,
        "TargetGroupArn": listed(elb, "describe_target_groups", "TargetGroups[]"),
        "ListenerArn": [
            each
            for doc in balancers
            for each in listed(
                elb, "describe_listeners", "Listeners[]", LoadBalancerArn=doc["LoadBalancerArn"]
            )
        ],
    }.items():
        for doc in docs:
            if key.endswith("Arn"):
                [described] = elb.describe_tags(ResourceArns=[doc[key]])["TagDescriptions"]
                doc |= described
            sort, mark = re.sub("(Id|Arn)$", "", key), _with_prefix(tags(doc), "fleetform:")
            words = sort, tags(doc).get("Name", doc.get("GroupName")), doc.get("AvailabilityZone")
            name = roots.get(doc[key]) or _address(mark) or " ".join(filter(None, words))
            values = {"id": doc[key]}
            if sort == "NetworkInterface":
                values["ip"] = doc["PrivateIpAddress"]
            elif sort == "Instance":
                values["dns"] = doc.get("PrivateDnsName")
            elif sort == "Allocation":
                values["ip"] = doc["PublicIp"]
            yield Listed(sort, name, values, mark)


def _gcp(project_url):
    for path in GCP_COLLECTIONS:
        sort = path.partition("/")[2]
        reply = requests.get(f"{project_url}/{path}", headers={"Authorization": "Bearer sandbox"})
        reply.raise_for_status()
        docs = reply.json().get("items", [])
        if isinstance(docs, dict):
            docs = [doc for scope in docs.values() for doc in scope.get(sort, ())]
        for doc in docs:
            values = {"id": doc["id"], "ip": doc.get("address")}
            mark = {
                "description": _text_mark(doc.get("description")),
                "labels": _with_prefix(doc.get("labels", {}), "fleetform"),
            }
            if sort == "instances":
                metadata = {item["key"]: item["value"] for item in doc["metadata"].get("items", ())}
                mark["metadata"] = _with_prefix(metadata, "fleetform")
                for nic in doc["networkInterfaces"]:
                    values[nic["network"].rpartition("/")[2]] = nic["networkIP"]
                    for access in nic.get("accessConfigs", ()):
                        values["nat"] = access.get("natIP")
            mark = {place: value for place, value in mark.items() if value}
            yield Listed(sort, doc["name"], values, mark)
