"""The fleet's kinds as resources of the AWS provider, which is told to ignore the marks' tags."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from fleetform.clouds.aws.balancer import Balancer
from fleetform.clouds.aws.catalog import settings_of
from fleetform.clouds.aws.elastic_ip import ElasticIp
from fleetform.clouds.aws.instance import Instance, interfaces
from fleetform.clouds.aws.listener import Listener
from fleetform.clouds.aws.member import Target
from fleetform.clouds.aws.nic import Nic
from fleetform.clouds.aws.pool import Pool
from fleetform.clouds.aws.security_group import SecurityGroup
from fleetform.clouds.aws.tags import split
from fleetform.clouds.aws.terraform import lookups
from fleetform.clouds.aws.terraform.lookups import Job, group_id, subnet_id, vpc_id
from fleetform.clouds.aws.volume import Volume
from fleetform.clouds.terraform import (
    Attr,
    Blocks,
    Body,
    ExportedResource,
    Pinned,
    TerraformMapping,
    UserData,
    block,
    keys_of,
)
from fleetform.model.address import Address, Lookup
from fleetform.model.resource import Observed


def _name_tag(export: Job, resource: Any, usual: str) -> dict[str, str] | None:
    held = export.pin(resource.address, "name", lambda f: [split(f.raw)[1].get("Name")], usual)
    name = held[0] if held else usual
    return {"Name": name} if name else None


def _foreign_tags(export: Job, found: Observed[Any]) -> list[str]:
    own = {"Name", *getattr(export.desired[found.address], "metadata", ())}
    return keys_of("tags", (k for k in split(found.raw)[1] if k not in own and k[:4] != "aws:"))


def _groups(export: Job, resource: Nic | Balancer, vpc: str) -> list[Any]:
    """Terraform manages the set as a whole, so it must list what other software added."""
    own = resource.security_groups

    def added(found: Observed[Any]) -> list[str]:
        return sorted(export.cloud.id_of(ref) for ref in found.resource.security_groups - own)

    others = export.pin(resource.address, "security groups", added) or []
    return [*(group_id(export, ref, vpc) for ref in sorted(own, key=str)), *others]


def _nic(export: Job, nic: Nic) -> Body | None:
    if lookups.is_inline(export, nic.address):
        return None
    ip = lookups.fixed_ip(export, nic.address)

    def further(found: Observed[Nic]) -> bool:
        return len(found.raw.get("PrivateIpAddresses", ())) > 1

    several = export.pin(nic.address, "several", further)
    return {
        "subnet_id": subnet_id(export, nic.subnet),
        "private_ips": Pinned([ip]) if ip and not several else None,
        "security_groups": _groups(export, nic, export.cloud.catalog.vpc_of(nic.subnet)),
        "tags": _name_tag(export, nic, nic.name),
    }


def _nic_differs(export: Job, found: Observed[Nic]) -> Iterator[str]:
    yield from _foreign_tags(export, found)
    if found.resource.description != export.desired[found.address].description:
        yield "description"
    if found.raw.get("SourceDestCheck") is False:
        yield "source_dest_check"


def _server(export: Job, server: Instance) -> Body:
    node, address = export.node(server), server.address
    image, first = settings_of(node).image, export.desired[server.nics[0]]
    zone = export.pin(address, "zone", lambda found: found.resource.zone, node.zone)
    # A newer image of the same name must replace nothing.
    ami = export.pin(address, "image", lambda found: found.resource.image.id, server.image.name)
    name = export.pin(address, "name", lambda f: [f.resource.name], server.name) or [server.name]
    group = server.server_group
    network: Body = {"primary_network_interface": block(network_interface_id=Attr(first.address))}
    if server.ephemeral_ip:
        vpc = export.cloud.catalog.vpc_of(first.subnet)
        network = {
            "subnet_id": subnet_id(export, first.subnet),
            "private_ip": Pinned(lookups.fixed_ip(export, first.address)),
            "vpc_security_group_ids": _groups(export, first, vpc),
            "associate_public_ip_address": True,
        }
    return {
        "availability_zone": Pinned(node.zone or zone),
        "instance_type": str(server.flavor),
        "ami": ami or lookups.image_id(image),
        "key_name": str(server.key_pair) or None,
        "placement_group": Attr(group, "name") if isinstance(group, Address) else None,
        "user_data": UserData(node),
        "tags": Pinned(({"Name": name[0]} if name[0] else {}) | dict(server.metadata)),
        **network,
        "root_block_device": block(
            volume_size=server.root_size,
            volume_type=server.root_type,
            iops=server.root_iops,
            throughput=server.root_throughput,
            encrypted=server.root_encrypted,
        ),
        "metadata_options": block(
            http_tokens=server.imds_tokens, http_put_response_hop_limit=server.imds_hop_limit
        ),
        "instance_market_options": block(market_type="spot" if server.spot else None),
    }


def _server_differs(export: Job, found: Observed[Instance]) -> Iterator[str]:
    yield from _foreign_tags(export, found)
    wanted = export.desired[found.address]
    # Its peers may have changed since it booted, or other software launched it.
    adopted = not re.fullmatch("[a-z2-7]{40}", found.raw.get("ClientToken", ""))
    if adopted or export.node(wanted).reads_peers or "user_data" in wanted.ignored:
        yield "user_data"
    if wanted.ephemeral_ip and not found.raw.get("PublicIpAddress"):
        yield "associate_public_ip_address"
    if found.raw.get("SourceDestCheck") is False:
        yield "source_dest_check"


def _attachments(export: Job, server: Instance) -> Iterator[ExportedResource]:
    cloud, node = export.cloud, export.node(server)
    found, own = cloud.live.get(server.address), {"instance_id": Attr(server.address)}
    held = {
        cloud.ref(each["NetworkInterfaceId"]): each["Attachment"]
        for each in (interfaces(found.raw) if found else ())
    }
    nics = [Address(node.key, "nic", nic.key) for nic in node.settings.nics[1:]]
    indexes = {
        nic: export.pin(nic, "index", lambda f: held.get(f.address, {}).get("DeviceIndex"))
        for nic in nics
    }
    free = (index for index in range(1, 2 * len(nics) + 1) if index not in indexes.values())
    for nic in nics:
        export.keep(nic, "index", index := indexes[nic] or next(free))
        yield ExportedResource(
            "aws_network_interface_attachment",
            nic._replace(kind="plug"),
            own | {"network_interface_id": Attr(nic), "device_index": index},
            held.get(nic, {}).get("AttachmentId", ""),
        )
    volumes = settings_of(node).volumes
    attachments = {key: Address(node.key, "attachment", key) for key in volumes}
    devices = {
        key: device if found else volumes[key].device or export.recall(attachments[key], "device")
        for key, device in zip(volumes, server.volumes.values(), strict=True)
    }
    spare = (device for device in server.volumes.values() if device not in devices.values())
    for key, volume in zip(volumes, server.volumes, strict=True):
        export.keep(attachments[key], "device", device := devices[key] or next(spare))
        there = found and found.resource.volumes.get(volume) == device
        volume_id = Attr(volume) if isinstance(volume, Address) else str(volume)
        yield ExportedResource(
            "aws_volume_attachment",
            attachments[key],
            own | {"volume_id": volume_id, "device_name": device},
            f"{device}:{cloud.id_of(volume)}:{found.id}" if found and there else "",
        )
    if not server.running:
        stopped = found.id if found and not found.resource.running else ""
        power = Address(node.key, "power")
        yield ExportedResource(
            "aws_ec2_instance_state", power, own | {"state": "stopped"}, stopped, ["force"]
        )


def _volume(export: Job, volume: Volume) -> Body:
    node = export.node(volume)
    usual = f"{export.cloud.fleet.name}-{node.key}-{volume.address.key}"
    zone = export.pin(volume.address, "zone", lambda found: found.resource.zone, node.zone)
    subnet = export.desired[Address(node.key, "nic", node.settings.nics[0].key)].subnet
    return {
        "availability_zone": node.zone or zone or subnet_id(export, subnet, "availability_zone"),
        "tags": _name_tag(export, volume, usual),
    }


def _elastic_ip(export: Job, ip: ElasticIp) -> Body | None:
    export.pin(ip.address, "address", lambda f: f.resource.allocated and f.raw["PublicIp"])
    if ip.ip and not _is_own(export, ip):
        return None
    usual = f"{export.cloud.fleet.name}-{ip.address.node}"
    return {"domain": "vpc", "tags": _name_tag(export, ip, usual)}


def _is_own(export: Job, ip: ElasticIp) -> bool:
    """A file may write down the address that Terraform already manages for it."""
    if ip.ip and not export.cloud.live and export.recall(ip.address, "address") == str(ip.ip):
        export.keep(ip.address, "address", str(ip.ip))
        return True
    return False


def _association(export: Job, ip: ElasticIp) -> Iterator[ExportedResource]:
    found = export.cloud.live.get(ip.address)
    held = lookups.allocation_id(ip.ip) if ip.ip and not _is_own(export, ip) else Attr(ip.address)
    assert isinstance(ip.nic, Address)
    yield ExportedResource(
        "aws_eip_association",
        ip.address._replace(kind="association"),
        {"allocation_id": held, "network_interface_id": Attr(ip.nic)},
        found.raw.get("AssociationId", "") if found else "",
    )


def _cloud_name(export: Job, resource: Any, field: str, length: int = 255) -> str:
    usual = export.cloud.tagged[resource.address.kind].cloud_name(resource.address, length)
    return str(export.pin(resource.address, field, lambda found: found.raw[field]) or usual)


def _security_group(export: Job, group: SecurityGroup) -> Body:
    vpc, name = group.address.key.rpartition("@")[2], _cloud_name(export, group, "GroupName")
    # An import brings one block for each range of ports.
    rules: dict[tuple[str, str], Body] = defaultdict(lambda: defaultdict(list))
    for protocol, ports, source in sorted(group.rules, key=lambda rule: list(map(str, rule))):
        if isinstance(source, str):
            rules[protocol, ports]["ipv6_cidr_blocks" if ":" in source else "cidr_blocks"].append(
                source
            )
        else:
            rules[protocol, ports]["security_groups"].append(group_id(export, source, vpc))
    return {
        "name": name,
        "description": f"Part of the fleet {export.cloud.fleet.name}",
        "vpc_id": vpc_id(export, vpc),
        "tags": _name_tag(export, group, name),
        "ingress": Blocks(_span(*key) | sources for key, sources in rules.items()),
        "egress": block(**_span("all", ""), cidr_blocks=["0.0.0.0/0"]),
    }


def _span(protocol: str, ports: str) -> Body:
    numbers = (
        [int(part) for part in ports.split("-")] if ports else [0 if protocol == "all" else -1]
    )
    protocol = "-1" if protocol == "all" else protocol
    return {"protocol": protocol, "from_port": numbers[0], "to_port": numbers[-1]}


def _group_differs(export: Job, found: Observed[SecurityGroup]) -> Iterator[str]:
    yield from _foreign_tags(export, found)
    if found.resource.rules != export.desired[found.address].rules:
        yield "ingress"
    egress = found.raw.get("IpPermissionsEgress", [])
    if len(egress) != 1 or egress[0].get("Ipv6Ranges") or egress[0]["IpProtocol"] != "-1":
        yield "egress"


def _balancer(export: Job, balancer: Balancer) -> Body:
    ids = [subnet_id(export, each) for each in sorted(balancer.subnets, key=lambda each: each.id)]
    ids = [each for index, each in enumerate(ids) if each not in ids[:index]]
    held = lookups.allocation_id(balancer.ip) if isinstance(balancer.ip, Lookup) else None
    return {
        "name": _cloud_name(export, balancer, "LoadBalancerName", 32),
        "load_balancer_type": "network",
        "internal": not balancer.public,
        "subnets": None if held else ids,
        "security_groups": _groups(export, balancer, balancer.vpc),
        "subnet_mapping": block(subnet_id=ids[0], allocation_id=held) if held else None,
    }


def _balancer_differs(export: Job, found: Observed[Balancer]) -> Iterator[str]:
    yield from _foreign_tags(export, found)
    # An endpoint that does not show it, such as moto, leaves the provider to assume a change.
    if all(each["Key"] != "dns_record.client_routing_policy" for each in found.raw["Attributes"]):
        yield from ("dns_record_client_routing_policy", "enable_zonal_shift")


def _thresholds(found: Observed[Pool]) -> list[int]:
    return [found.raw[f"{word}ThresholdCount"] for word in ("Healthy", "Unhealthy")]


def _pool(export: Job, pool: Pool) -> Body:
    # The provider's defaults are not those of AWS.
    well, ill = export.pin(pool.address, "thresholds", _thresholds) or (5, 2)
    return {
        "name": _cloud_name(export, pool, "TargetGroupName", 32),
        "protocol": pool.protocol.upper(),
        # Each target has a port of its own, and a new default would make a new group.
        "port": export.pin(pool.address, "port", lambda f: f.raw["Port"]) or pool.target_port,
        "target_type": "ip",
        "vpc_id": vpc_id(export, pool.guard.key.rpartition("@")[2]),
        "health_check": block(
            protocol="HTTP" if pool.health_path else "TCP",
            path=pool.health_path or None,
            port=str(pool.health_port or "traffic-port"),
            healthy_threshold=well,
            unhealthy_threshold=ill,
        ),
    }


def _listener(export: Job, listener: Listener) -> Body:
    assert isinstance(listener.pool, Address)
    return {
        "port": Pinned(listener.port),
        "protocol": listener.protocol.upper(),
        "default_action": block(type="forward", target_group_arn=Attr(listener.pool)),
    }


def _member(export: Job, member: Target) -> Body:
    return {"target_id": lookups.private_ip(export, member.nic)}


FORMS = {
    "server": TerraformMapping(
        "aws_instance",
        {"instance_profile": "iam_instance_profile"},
        _server,
        lost=("instance_market_options",),  # Read from the spot request, which does not last.
        differs=_server_differs,
        beside=_attachments,
    ),
    "nic": TerraformMapping(
        "aws_network_interface", {"description": "description"}, _nic, differs=_nic_differs
    ),
    "volume": TerraformMapping(
        "aws_ebs_volume",
        {name: name for name in ("size", "type", "iops", "throughput", "encrypted")},
        _volume,
        differs=_foreign_tags,
    ),
    "floating_ip": TerraformMapping(
        "aws_eip", rest=_elastic_ip, differs=_foreign_tags, beside=_association
    ),
    "security_group": TerraformMapping(
        "aws_security_group", rest=_security_group, differs=_group_differs
    ),
    "server_group": TerraformMapping(
        "aws_placement_group",
        {"policy": "strategy"},
        lambda export, group: {"name": _cloud_name(export, group, "GroupName")},
        differs=_foreign_tags,
        import_id=lambda export, found: found.raw["GroupName"],
    ),
    "load_balancer": TerraformMapping(
        "aws_lb",
        {"cross_zone": "enable_cross_zone_load_balancing"},
        _balancer,
        differs=_balancer_differs,
    ),
    "pool": TerraformMapping("aws_lb_target_group", rest=_pool, differs=_foreign_tags),
    "listener": TerraformMapping(
        "aws_lb_listener",
        {"balancer": "load_balancer_arn", "idle_timeout": "tcp_idle_timeout_seconds"},
        _listener,
        differs=_foreign_tags,
    ),
    "member": TerraformMapping(
        "aws_lb_target_group_attachment",
        {"pool": "target_group_arn", "port": "port"},
        _member,
        import_id=lambda export, found: found.id.replace(" ", ","),
    ),
}
