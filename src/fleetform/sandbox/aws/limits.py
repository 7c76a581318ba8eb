"""Quotas. `Settings.quotas` may name each of those in REFUSALS and USUAL.

"capacity TYPE": 0 makes EC2 run out of an instance type.
"""

from typing import Any

from moto.ec2.models.instance_types import INSTANCE_TYPES

from fleetform.sandbox import HttpError, Request, Response, Settings
from fleetform.sandbox.aws.account import Account
from fleetform.sandbox.aws.layer import refusal

UNLIMITED = 1_000_000
REFUSALS = {
    "vcpus": "VcpuLimitExceeded",
    "spot vcpus": "MaxSpotInstanceCountExceeded",
    "elastic ips": "AddressLimitExceeded",
    "load balancers": "TooManyLoadBalancers",
    "target groups": "TooManyTargetGroups",
    "rules per group": "RulesPerSecurityGroupLimitExceeded",
}
USUAL = {"rules per group": 60, "groups per interface": 5}
QUOTA_CODES = {
    "L-1216C47A": "vcpus",
    "L-34B43A08": "spot vcpus",
    "L-0EA8095F": "rules per group",
    "L-F678F1CE": "vpcs",
    "L-FE5A380F": "nat gateways per zone",
    "L-2AFB9258": "groups per interface",
}


def of(settings: Settings, name: str) -> int:
    return settings.quotas.get(name, USUAL.get(name, UNLIMITED))


def check(account: Account, name: str, needed: int) -> None:
    if needed > (limit := account.write["quotas"].get(name, USUAL.get(name, UNLIMITED))):
        raise refusal(REFUSALS[name], f"You have reached your limit of {limit} {name}.")


def check_vcpus(account: Account, ec2: Any, flavor: str, count: int, spot: bool) -> None:
    name = "spot vcpus" if spot else "vcpus"
    if name in account.write["quotas"]:
        flavors = [flavor] * count + [
            each.instance_type
            for each in ec2.instances.values()
            if each.state in ("pending", "running") and bool(each.lifecycle) == spot
        ]
        check(account, name, sum(INSTANCE_TYPES[f]["VCpuInfo"]["DefaultVCpus"] for f in flavors))


def check_interfaces(flavor: str, count: int) -> None:
    if count > (most := INSTANCE_TYPES[flavor]["NetworkInfo"]["MaximumNetworkInterfaces"]):
        message = f"Interface count {count} exceeds the limit of {most} for {flavor}"
        raise refusal("AttachmentLimitExceeded", message)


def service_quota(settings: Settings, request: Request) -> Response:
    """The one call of Service Quotas that matters here; moto knows no EC2 quota."""
    code = request.json().get("QuotaCode")
    asked = request.headers.get("x-amz-target", "").endswith(".GetServiceQuota")
    if not asked or code not in QUOTA_CODES:
        raise HttpError(400, "The sandbox has no such quota.", "NoSuchResourceException")
    value = float(of(settings, QUOTA_CODES[code]))
    return Response(200, {"Quota": {"ServiceCode": "ec2", "QuotaCode": code, "Value": value}})
