"""What the fleet borrows: by id as it is, and by name through a data source."""

import re
from typing import Any

from fleetform.clouds.aws.cloud import Aws
from fleetform.clouds.terraform import Attr, Blocks, Data, Export
from fleetform.model.address import Address, Lookup, Ref

Job = Export[Aws]

# Begins a zone or a VPC that an offline export had to make up.
UNKNOWN = "?"


def is_id(prefix: str, text: str) -> bool:
    return bool(re.fullmatch(rf"{prefix}-[0-9a-f]{{8,17}}", text))


def subnets_key(text: str) -> Address:
    return Address("", "subnet", text)


def subnet_id(export: Job, subnet: Lookup, attribute: str = "id") -> Any:
    catalog, name = export.cloud.catalog, subnet.name
    doc = catalog.subnets.get(subnet.id, {})
    fields = ("SubnetId", "VpcId", "AvailabilityZone", "CidrBlock")
    kin = (each for each in catalog.subnets_called(name, None) if each["VpcId"] == doc["VpcId"])
    if known := [{k: each[k] for k in fields} for each in kin if is_id("subnet", each["SubnetId"])]:
        export.keep(subnets_key(name), "docs", known)
    if is_id("subnet", name):
        return name if attribute == "id" else Data("aws_subnet", name, {"id": name}, attribute)
    zone = doc.get("AvailabilityZone", UNKNOWN)
    zone = None if zone.startswith(UNKNOWN) or doc.get("ZoneIsGuessed") else zone
    vpc = doc["VpcId"] if is_id("vpc", doc.get("VpcId", "")) else None
    where = {"vpc_id": vpc, "availability_zone": zone, "tags": {"Name": name}}
    return Data("aws_subnet", "_".join(filter(None, (name, zone))), where, attribute)


def vpc_id(export: Job, vpc: str) -> Any:
    if is_id("vpc", vpc):
        return vpc
    doc = next(each for each in export.cloud.catalog.subnets.values() if each["VpcId"] == vpc)
    return subnet_id(export, Lookup(doc["SubnetId"], doc["Called"]), "vpc_id")


def group_id(export: Job, ref: Ref, vpc: str) -> Any:
    if isinstance(ref, Address):
        return Attr(ref)
    if is_id("sg", name := str(ref)):
        return name
    return Data("aws_security_group", name, {"name": name, "vpc_id": vpc_id(export, vpc)})


def image_id(image: Any) -> Any:
    if image.id:
        return image.id
    named = Blocks([{"name": "name", "values": [image.name]}])
    where = {"most_recent": True, "owners": [image.owner], "filter": named}
    return Data("aws_ami", image.name, where)


def allocation_id(ip: Lookup) -> Data:
    return Data("aws_eip", str(ip), {"public_ip": str(ip)})


def is_inline(export: Job, nic: Address) -> bool:
    """EC2 gives an ephemeral public address only to an interface that the launch itself makes."""
    return bool(export.desired[Address(nic.node, "server")].ephemeral_ip)


def fixed_ip(export: Job, nic: Address) -> Any:
    wanted = export.desired[nic]
    return wanted.ip or export.pin(nic, "ip", lambda found: found.resource.ip, wanted.subnet.name)


def private_ip(export: Job, nic: Address) -> Any:
    if is_inline(export, nic):
        return fixed_ip(export, nic) or Attr(Address(nic.node, "server"), "private_ip")
    return Attr(nic, "private_ip")
