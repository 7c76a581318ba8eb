"""Reads what is left of the account's quotas."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from fleetform.clouds.aws.catalog import AwsView, read_flavors
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.kinds.nat import NAT_QUOTA, Nats
from fleetform.clouds.aws.kinds.server import Servers
from fleetform.clouds.aws.kinds.server.instance import is_spot, quota_of
from fleetform.engine.calls import CloudError

VCPU_CODES = {"vcpus": "L-1216C47A", "spot vcpus": "L-34B43A08"}
ELB_LIMITS = {"load balancers": "network-load-balancers", "target groups": "target-groups"}


async def free_quota(
    client: Client, view: AwsView, names: Collection[str]
) -> tuple[Mapping[str, int], list[str]]:
    free, warnings = {}, []
    for name in sorted(names):
        try:
            if name in VCPU_CODES:
                free[name] = await _vcpus(client, view, name)
            elif name in ELB_LIMITS:
                free[name] = await _elb(client, view, name)
            elif name == "VPCs":
                free[name] = await _vpcs(client)
            elif name.startswith(NAT_QUOTA):
                free[name] = await _nats(client, view, name.removeprefix(NAT_QUOTA))
            elif name != "snapshots":  # A region holds 100,000.
                free[name] = await _elastic_ips(client, view)
        except (CloudError, KeyError) as error:
            warnings.append(f"The quota of {name} was not checked ({error}).")
    return free, warnings


async def _vcpus(client: Client, view: AwsView, name: str) -> int:
    action = "servicequotas:GetServiceQuota"
    reply = await client.read(action, ServiceCode="ec2", QuotaCode=VCPU_CODES[name])
    running = await Servers.where(client, "instance-state-name", ["pending", "running"])
    flavors = [
        d["InstanceType"] for d in running if quota_of(d["InstanceType"], is_spot(d)) == name
    ]
    others = await read_flavors(client, set(flavors) - view.catalog.flavors.keys())
    catalog = replace(
        view.catalog,
        flavors={**view.catalog.flavors, **{doc["InstanceType"]: doc for doc in others}},
    )
    return int(reply["Quota"]["Value"]) - sum(map(catalog.vcpus, flavors))


async def _vpcs(client: Client) -> int:
    action = "servicequotas:GetServiceQuota"
    reply = await client.read(action, ServiceCode="vpc", QuotaCode="L-F678F1CE")
    return int(reply["Quota"]["Value"]) - len(await client.pages("ec2:DescribeVpcs", "Vpcs"))


async def _nats(client: Client, view: AwsView, zone: str) -> int:
    action, subnets = "servicequotas:GetServiceQuota", view.listing.docs("subnet")
    reply = await client.read(action, ServiceCode="vpc", QuotaCode="L-FE5A380F")
    alive = await Nats.where(client, "state", ["pending", "available", "deleting"])
    zones = [subnets.get(doc.get("SubnetId", ""), {}).get("AvailabilityZone") for doc in alive]
    return int(reply["Quota"]["Value"]) - zones.count(zone)


async def _elb(client: Client, view: AwsView, name: str) -> int:
    limits = await client.pages("elb:DescribeAccountLimits", "Limits")
    held = view.listing.docs("load_balancer" if name == "load balancers" else "pool")
    return int({each["Name"]: each["Max"] for each in limits}[ELB_LIMITS[name]]) - len(held)


async def _elastic_ips(client: Client, view: AwsView) -> int:
    reply = await client.read("ec2:DescribeAccountAttributes")
    values = {each["AttributeName"]: each["AttributeValues"] for each in reply["AccountAttributes"]}
    # Addresses from the account's own ranges, and those that a service manages, do not count.
    held = sum(
        doc.get("PublicIpv4Pool", "amazon") == "amazon" and not doc.get("ServiceManaged")
        for doc in view.catalog.elastic_ips.values()
    )
    return int(values["vpc-max-elastic-ips"][0]["AttributeValue"]) - held
