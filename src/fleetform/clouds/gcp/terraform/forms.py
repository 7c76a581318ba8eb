"""Instances and their parts as resources of the Google provider."""

from collections.abc import Iterator
from typing import Any, cast

from fleetform.clouds.gcp.instance import SSH_KEYS, USER_DATA, data_disks, metadata_of
from fleetform.clouds.gcp.parts import AVAILABILITY_DOMAINS
from fleetform.clouds.gcp.resources import Firewall, PrivateIp, Server, Volume
from fleetform.clouds.gcp.settings import Settings
from fleetform.clouds.gcp.terraform import lookups
from fleetform.clouds.gcp.terraform.lookups import Job
from fleetform.clouds.terraform import (
    Attr,
    Blocks,
    Body,
    Pinned,
    TerraformMapping,
    UserData,
    block,
    keys_of,
)
from fleetform.model.address import Address
from fleetform.model.resource import Observed

STAYS = (
    "Google Cloud cannot edit the description of an address, a forwarding rule, a proxy, an "
    "endpoint group or a placement policy. The mark stays there as text, and no longer counts."
)
_SPOT = {
    "provisioning_model": "SPOT",
    "preemptible": True,
    "automatic_restart": False,
    "instance_termination_action": "STOP",
}


def form(type_: str, same: dict[str, str], rest: Any, **more: Any) -> TerraformMapping:
    """Most kinds have a name that we made up, and their mark in their description."""

    def named(export: Job, resource: Any) -> Body | None:
        body = rest(export, resource)
        return None if body is None else {"name": lookups.name(export, resource), **body}

    def differs(export: Job, found: Observed[Any]) -> list[str]:
        return ["description"] if found.raw.get("description") else []

    return TerraformMapping(
        f"google_compute_{type_}", same, named, differs=differs, import_id=lookups.path, **more
    )


def _metadata(export: Job, server: Server) -> Body:
    own: Body = dict(server.metadata)
    if server.ssh_keys:
        own[SSH_KEYS] = "\n".join(sorted(server.ssh_keys))
    if server.user_data:
        own[USER_DATA] = UserData(export.node(server))
    return own


def _server(export: Job, server: Server) -> Body:
    node, address, public = export.node(server), server.address, server.floating_ip
    settings, account = cast(Settings, node.settings), server.service_account
    lookups.keep_places(export, node)
    # A family's next image must replace nothing.
    image = export.pin(
        address, "image", lambda f: f.resource.image and f.resource.image.id, settings.image
    )
    tags = server.tags | server.firewall_tags
    others = export.pin(address, "tags", lambda found: sorted(found.resource.tags - tags)) or ()
    email = account and (account.email if account.email != "default" else None)
    order = (
        export.pin(address, "disks", lambda f: [d["deviceName"] for d in data_disks(f.raw)]) or []
    )
    devices = _devices(export, server)
    disks = sorted(
        devices.items(), key=lambda d: order.index(d[1]) if d[1] in order else len(order)
    )
    group = server.server_group
    return {
        "name": Pinned(server.name),
        "zone": Pinned(server.zone),
        "machine_type": settings.flavor,
        "tags": sorted({*tags, *others}) or None,
        "metadata": _metadata(export, server) or None,
        "desired_status": None if server.running else "TERMINATED",
        "resource_policies": [Attr(group, "self_link")] if isinstance(group, Address) else None,
        "boot_disk": block(
            initialize_params=block(
                image=image or settings.image,
                size=server.boot_size,
                type=server.boot_type and str(server.boot_type),
            )
        ),
        "scratch_disk": Blocks([{"interface": "NVME"}] * server.local_ssds),
        "attached_disk": Blocks(
            {
                "source": Attr(disk, "self_link") if isinstance(disk, Address) else str(disk),
                "device_name": device,
            }
            for disk, device in disks
        ),
        "network_interface": Blocks(
            {
                "subnetwork": lookups.subnet(export, nic.subnet),
                "network_ip": lookups.private_ip(export, node.key, nic.subnet),
                "access_config": Blocks(
                    [{"nat_ip": lookups.public_ip(public.address)}]
                    if public and public.nic == f"nic{index}"
                    else []
                ),
            }
            for index, nic in enumerate(server.nics)
        ),
        "service_account": block(email=email, scopes=account and sorted(account.scopes)),
        "scheduling": block(**_SPOT) if server.spot else None,
    }


def _devices(export: Job, server: Server) -> dict[Any, str]:
    """An adopted disk has kept the device that it had."""
    volumes = cast(Settings, export.node(server).settings).volumes
    return {
        disk: export.pin(server.address, f"device {key}", lambda _, own=device: own, volume.device)  # type: ignore[misc]
        or device
        for (key, volume), (disk, device) in zip(
            volumes.items(), server.volumes.items(), strict=True
        )
    }


def _server_differs(export: Job, found: Observed[Server]) -> Iterator[str]:
    wanted = export.desired[found.address]
    own, held = _metadata(export, wanted), metadata_of(found.raw)
    if USER_DATA in own and not (node := export.node(wanted)).reads_peers:
        own[USER_DATA] = node.user_data(dict)
    yield from keys_of("metadata", (key for key, text in held.items() if own.get(key) != text))
    if found.resource.volumes.keys() - wanted.volumes.keys():
        yield "attached_disk"
    if found.resource.service_account and not wanted.service_account:
        yield "service_account"
    if found.raw.get("description"):
        yield "description"


def _private_ip(export: Job, ip: PrivateIp) -> Body | None:
    if lookups.loose_ip(export, ip.address.node, ip.subnet):
        return None
    return {
        "address_type": "INTERNAL",
        "subnetwork": lookups.subnet(export, ip.subnet),
        "address": Pinned(ip.ip or export.pin(ip.address, "ip", lambda found: found.resource.ip)),
    }


def reserved(export: Job, resource: Any) -> Body:
    export.pin(resource.address, "address", lambda found: found.raw["address"])
    return {}


def _volume(export: Job, volume: Volume) -> Body:
    type_ = export.pin(volume.address, "type", lambda found: str(found.resource.type))
    return {"type": str(volume.type) if volume.type else type_}


def _firewall(export: Job, rule: Firewall) -> Body:
    protocol, _, ports = rule.allowed.partition(":")
    return {
        "network": lookups.network(export, rule.network),
        "source_tags": sorted(tag.id for tag in rule.source_tags) or None,
        "allow": block(protocol=protocol, ports=[ports] if ports else None),
    }


_REGION = {"region": "region"}

FORMS = {
    "server": TerraformMapping(
        "google_compute_instance",
        {"labels": "labels"},
        _server,
        lost=("labels", "desired_status"),
        differs=_server_differs,
        import_id=lookups.path,
    ),
    "private_ip": form("address", _REGION, _private_ip, stays=STAYS),
    "floating_ip": form("address", _REGION, reserved, stays=STAYS),
    "volume": form("disk", {"zone": "zone", "size": "size"}, _volume),
    "firewall": form(
        "firewall", {"ranges": "source_ranges", "target_tags": "target_tags"}, _firewall
    ),
    "server_group": form(
        "resource_policy",
        _REGION,
        lambda export, group: {
            "group_placement_policy": block(availability_domain_count=AVAILABILITY_DOMAINS)
        },
        stays=STAYS,
    ),
}
