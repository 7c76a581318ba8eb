"""An instance in Terraform, with its attachments and its power state."""

import re
from collections.abc import Iterator

from fleetform.clouds.aws.catalog import ref
from fleetform.clouds.aws.data_sources import (
    AwsExport,
    fixed_ip,
    foreign_tags,
    group_ids,
    id_of,
    image_id,
    is_inline,
    is_new,
    metadata_on,
    subnet_id,
)
from fleetform.clouds.aws.kinds.server.instance import Instance, interfaces
from fleetform.clouds.aws.kinds.volume import USUAL_TYPE
from fleetform.clouds.aws.settings import settings_of
from fleetform.clouds.terraform import (
    Attr,
    Body,
    ExportedResource,
    Pinned,
    TerraformMapping,
    UserData,
    block,
)
from fleetform.model.address import Address
from fleetform.model.resource import Observed


def _arguments(export: AwsExport, server: Instance) -> Body:
    node, address = export.node(server), server.address
    image, first = settings_of(node).image, export.desired[server.nics[0]]
    zone = export.pin(address, "zone", lambda found: found.resource.zone, node.zone)
    # A newer image of the same name must replace nothing.
    ami = export.pin(address, "image", lambda found: found.resource.image.id, server.image.name)
    name = export.pin(address, "name", lambda f: [f.resource.name], server.name) or [server.name]
    group = server.server_group
    network: Body = {"primary_network_interface": block(network_interface_id=Attr(first.address))}
    if is_inline(export, first.address):
        vpc = export.view.catalog.vpc_of(first.subnet)
        network = {
            "subnet_id": subnet_id(export, first.subnet),
            "private_ip": Pinned(fixed_ip(export, first.address)),
            "vpc_security_group_ids": group_ids(export, first, vpc),
            "associate_public_ip_address": server.ephemeral_ip,
            "source_dest_check": first.source_dest_check,
        }
    found = export.view.live.get(address)
    root_tags = metadata_on(
        export,
        address,
        {**server.default_tags, **server.metadata},
        found.raw.get("RootVolume", {}) if found else None,
    )
    price = server.spot_max_price and block(max_price=server.spot_max_price)
    return {
        "availability_zone": Pinned(node.zone or zone),
        "instance_type": str(server.flavor),
        "ami": ami or image_id(image),
        "key_name": str(server.key_pair) or None,
        "placement_group": Attr(group, "name") if isinstance(group, Address) else None,
        "user_data": UserData(node),
        "tags": Pinned(({"Name": name[0]} if name[0] else {}) | dict(server.metadata)),
        **network,
        "root_block_device": block(
            volume_size=server.root_size,
            volume_type=server.root_type or (USUAL_TYPE if is_new(export, address) else None),
            iops=server.root_iops,
            throughput=server.root_throughput,
            encrypted=server.root_encrypted or _encrypts_by_default(export, server) or None,
            kms_key_id=server.root_kms_key,
            tags=root_tags or None,
        ),
        "instance_market_options": block(
            market_type="spot" if server.spot else None, spot_options=price or None
        ),
    }


def _encrypts_by_default(export: AwsExport, server: Instance) -> bool:
    return server.encrypts and not (server.root_encrypted or export.keeps_early_defaults)


def _differs(export: AwsExport, found: Observed[Instance]) -> Iterator[str]:
    yield from foreign_tags(export, found)
    wanted = export.desired[found.address]
    if _encrypts_by_default(export, wanted):  # It may be older than that default.
        yield "root_block_device[0].encrypted"
        if "RootVolume" not in found.raw and (wanted.metadata or wanted.default_tags):
            yield "root_block_device[0].tags"  # They were not read.
    # What it was told at boot may have changed since, or other software launched it.
    adopted = not re.fullmatch("[a-z2-7]{40}", found.raw.get("ClientToken", ""))
    if adopted or export.node(wanted).user_data_varies or wanted.ignores_user_data:
        yield "user_data"
    if wanted.ephemeral_ip and not found.raw.get("PublicIpAddress"):
        yield "associate_public_ip_address"
    if found.raw.get("SourceDestCheck") is False:
        yield "source_dest_check"


def _attachments(export: AwsExport, server: Instance) -> Iterator[ExportedResource]:
    view, node = export.view, export.node(server)
    found, own = view.live.get(server.address), {"instance_id": Attr(server.address)}
    held = {
        ref(view, each["NetworkInterfaceId"]): each["Attachment"]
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
            f"{device}:{id_of(export, volume)}:{found.id}" if found and there else "",
        )
    if not server.running:
        stopped = found.id if found and not found.resource.running else ""
        power = Address(node.key, "power")
        yield ExportedResource(
            "aws_ec2_instance_state", power, own | {"state": "stopped"}, stopped, ["force"]
        )


MAPPING = TerraformMapping(
    "aws_instance",
    arguments=_arguments,
    unread_on_import=(
        "instance_market_options",
    ),  # Read from the spot request, which does not last.
    ignored_after_import=_differs,
    companions=_attachments,
)
