"""What is left of the account's limits."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from fleetform.clouds.aws.instance import is_spot, quota_of
from fleetform.engine.calls import CloudError

if TYPE_CHECKING:
    from fleetform.clouds.aws.cloud import Aws

VCPU_CODES = {"vcpus": "L-1216C47A", "spot vcpus": "L-34B43A08"}
ELB_LIMITS = {"load balancers": "network-load-balancers", "target groups": "target-groups"}


async def free_quota(cloud: "Aws", names: Collection[str]) -> tuple[Mapping[str, int], list[str]]:
    free, warnings = {}, []
    for name in sorted(names):
        try:
            if name in VCPU_CODES:
                free[name] = await _vcpus(cloud, name)
            elif name in ELB_LIMITS:
                free[name] = await _elb(cloud, name)
            else:
                free[name] = await _elastic_ips(cloud)
        except (CloudError, KeyError) as error:
            warnings.append(f"The quota of {name} was not checked ({error}).")
    return free, warnings


async def _vcpus(cloud: "Aws", name: str) -> int:
    action = "servicequotas:GetServiceQuota"
    reply = await cloud.api.read(action, ServiceCode="ec2", QuotaCode=VCPU_CODES[name])
    running = await cloud.servers.where("instance-state-name", ["pending", "running"])
    flavors = [
        d["InstanceType"] for d in running if quota_of(d["InstanceType"], is_spot(d)) == name
    ]
    await cloud.catalog.learn_flavors(flavors)
    return int(reply["Quota"]["Value"]) - sum(map(cloud.catalog.vcpus, flavors))


async def _elb(cloud: "Aws", name: str) -> int:
    limits = await cloud.api.pages("elb:DescribeAccountLimits", "Limits")
    kind = cloud.balancers if name == "load balancers" else cloud.pools
    return int({each["Name"]: each["Max"] for each in limits}[ELB_LIMITS[name]]) - kind.in_region


async def _elastic_ips(cloud: "Aws") -> int:
    reply = await cloud.api.read("ec2:DescribeAccountAttributes")
    values = {each["AttributeName"]: each["AttributeValues"] for each in reply["AccountAttributes"]}
    # Addresses from the account's own ranges, and those that a service manages, do not count.
    held = sum(
        doc.get("PublicIpv4Pool", "amazon") == "amazon" and not doc.get("ServiceManaged")
        for doc in cloud.catalog.elastic_ips.values()
    )
    return int(values["vpc-max-elastic-ips"][0]["AttributeValue"]) - held
