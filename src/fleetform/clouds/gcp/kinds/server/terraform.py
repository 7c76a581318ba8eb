"""An instance as a `google_compute_instance`."""

from collections.abc import Iterator
from typing import Any

from fleetform.clouds.gcp import data_sources
from fleetform.clouds.gcp.data_sources import Job
from fleetform.clouds.gcp.documents import data_disks, metadata_of
from fleetform.clouds.gcp.kinds.server.document import SSH_KEYS, USER_DATA
from fleetform.clouds.gcp.kinds.server.resource import USUAL_SHIELDING, DefaultAccount, Server
from fleetform.clouds.gcp.names import closes_node
from fleetform.clouds.gcp.series import WITH_GPUS, series_of
from fleetform.clouds.gcp.settings import ALL_SCOPES, settings_of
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

_SPOT = {
    "provisioning_model": "SPOT",
    "preemptible": True,
    "automatic_restart": False,
    "instance_termination_action": "STOP",
}


def _metadata(export: Job, server: Server) -> Body:
    own: Body = dict(server.metadata)
    if server.ssh_keys:
        own[SSH_KEYS] = "\n".join(sorted(server.ssh_keys))
    if server.user_data:
        own[USER_DATA] = UserData(export.node(server))
    return own


def _arguments(export: Job, server: Server) -> Body:
    node, address, public = export.node(server), server.address, server.floating_ip
    settings, account = settings_of(node), server.service_account
    data_sources.keep_places(export, node)
    is_closed = any(map(closes_node, server.firewalls))
    export.keep(address, "deny_others", is_closed if settings.allow else "no rules")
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
    group, gpus = server.server_group, server.gpus
    has_gpus = gpus or series_of(settings.flavor) in WITH_GPUS
    return {
        "name": Pinned(server.name),
        "zone": Pinned(server.zone),
        "machine_type": settings.flavor,
        "tags": sorted({*tags, *others}) or None,
        "metadata": _metadata(export, server) or None,
        "desired_status": None if server.running else "TERMINATED",
        "resource_policies": [Attr(group, "self_link")] if isinstance(group, Address) else None,
        "boot_disk": block(source=Attr(server.boot_disk[0], "self_link"), auto_delete=False)
        if server.boot_disk
        else block(
            initialize_params=block(
                image=image or settings.image,
                size=server.boot_size,
                type=server.boot_type and str(server.boot_type),
                labels=server.boot_labels or None,
            )
        ),
        "scratch_disk": Blocks([{"interface": "NVME"}] * settings.local_ssds),
        "attached_disk": Blocks(
            {
                "source": Attr(disk, "self_link") if isinstance(disk, Address) else str(disk),
                "device_name": device,
            }
            for disk, device in disks
        ),
        "network_interface": Blocks(
            {
                "subnetwork": data_sources.subnet(export, nic.subnet),
                "network_ip": data_sources.private_ip(export, node.key, nic.subnet),
                "access_config": Blocks(
                    [{"nat_ip": data_sources.public_ip(public.address)}]
                    if public and public.nic == f"nic{index}"
                    else []
                ),
            }
            for index, nic in enumerate(server.nics)
        ),
        "service_account": block(email=email, scopes=account and _scopes(export, server)),
        "scheduling": block(
            **(_SPOT if server.spot else {}), on_host_maintenance="TERMINATE" if has_gpus else None
        ),
        "guest_accelerator": gpus and block(type=str(gpus.type), count=gpus.cards),
        "shielded_instance_config": block(
            enable_secure_boot=server.secure_boot,
            enable_vtpm=server.vtpm,
            enable_integrity_monitoring=server.integrity_monitoring,
        ),
    }


def _scopes(export: Job, server: Server) -> list[str]:
    """An instance with all scopes keeps them. So does one from an export that has no such pin."""
    account, address = server.service_account, server.address
    assert account
    if not isinstance(account, DefaultAccount):
        return sorted(account.scopes)
    if found := export.view.live.get(address):
        held = found.resource.service_account
        scopes = sorted((held if account.matches(held) else account).scopes)
    else:
        usual = [ALL_SCOPES] if export.recall(address, "image") else sorted(account.scopes)
        scopes = export.recall(address, "scopes") or usual
    export.keep(address, "scopes", scopes)
    return scopes


def _devices(export: Job, server: Server) -> dict[Any, str]:
    """An adopted disk has kept the device that it had."""
    volumes = settings_of(export.node(server)).volumes
    return {
        disk: export.pin(server.address, f"device {key}", lambda _, own=device: own, volume.device)  # type: ignore[misc]
        or device
        for (key, volume), (disk, device) in zip(
            volumes.items(), server.volumes.items(), strict=True
        )
    }


def _differs(export: Job, found: Observed[Server]) -> Iterator[str]:
    wanted = export.desired[found.address]
    own, held = _metadata(export, wanted), metadata_of(found.raw)
    if USER_DATA in own and not (node := export.node(wanted)).user_data_varies:
        own[USER_DATA] = node.user_data(dict)
    yield from keys_of("metadata", (key for key, text in held.items() if own.get(key) != text))
    if found.resource.volumes.keys() - wanted.volumes.keys():
        yield "attached_disk"
    if found.resource.service_account and not wanted.service_account:
        yield "service_account"
    # What the file leaves to the cloud, and Terraform would put back to its default.
    seen = found.resource
    left = {
        # The provider would replace the instance for these.
        "boot_disk[0].initialize_params[0].labels": wanted.boot_labels,
        "scratch_disk": wanted.bundled_ssds,
        "guest_accelerator": seen.gpus and not wanted.gpus,
        "can_ip_forward": seen.ip_forward and wanted.ip_forward is None,
        "deletion_protection": seen.deletion_protection and wanted.deletion_protection is None,
        "shielded_instance_config": any(
            getattr(wanted, name) is None and getattr(seen, name) not in (None, usual)
            for name, usual in USUAL_SHIELDING.items()
        ),
    }
    yield from (argument for argument, is_left in left.items() if is_left)
    if found.raw.get("description"):
        yield "description"


MAPPING = TerraformMapping(
    "google_compute_instance",
    arguments=_arguments,
    unread_on_import=("labels", "desired_status"),
    ignored_after_import=_differs,
    import_id=data_sources.import_id,
)
