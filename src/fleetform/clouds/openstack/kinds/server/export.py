"""A server in Terraform, with its attachments."""

from collections.abc import Iterator

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.data_sources import (
    foreign_keys,
    hints_block,
    id_of,
    image_id,
    is_id,
    sourceless,
    with_others,
)
from fleetform.clouds.openstack.kinds.server.resource import Server
from fleetform.clouds.openstack.settings import settings_of
from fleetform.clouds.terraform import (
    Attr,
    Blocks,
    Body,
    Export,
    ExportedResource,
    Pinned,
    TerraformMapping,
    UserData,
    block,
)
from fleetform.model.address import Address
from fleetform.model.resource import Observed


def _server(export: Export[Catalog], server: Server) -> Body:
    node, address = export.node(server), server.address
    settings, boot = settings_of(node), settings_of(node).boot_volume
    flavor = "flavor_id" if is_id(settings.flavor) or settings.flavor.isdigit() else "flavor_name"
    # An image that is republished or deleted must replace nothing.
    image = export.pin(address, "image", _built_from, settings.image) if server.image else None
    group = server.server_group
    zone = export.pin(address, "zone", lambda found: found.resource.zone, server.zone)
    root = {"source_type": "volume", "destination_type": "volume", "boot_index": 0}
    return {
        "name": Pinned(server.name),
        "availability_zone": None if server.zone_hints else Pinned(server.zone or zone),
        flavor: settings.flavor,
        "image_id": image or image_id(export, node, server.image),
        "key_pair": settings.key_pair,
        "user_data": UserData(node),
        "config_drive": _config_drive(export, server),
        "tags": with_others(export, server, "tags"),
        "power_state": None if server.running else server.power_state,
        "network": Blocks(
            {"port": Attr(Address(node.key, "port", nic.key))}
            for nic in settings.nics
            if not nic.hotplug
        ),
        "block_device": block(uuid=Attr(server.boot_volume), **root, **server.boot_device)
        if boot and server.boot_volume
        else None,
        "scheduler_hints": hints_block(
            settings.scheduler_hints,
            group=Attr(group)
            if isinstance(group, Address)
            else sourceless(export, address, "server group", group),
        ),
        "personality": Blocks({"file": k, "content": v} for k, v in server.personalities.items()),
        "vendor_options": block(**settings.vendor_options.model_dump(exclude_defaults=True)),
    }


def _config_drive(export: Export[Catalog], server: Server) -> bool | None:
    """With no cloud, a borrowed subnet shows nothing, so the last export's choice is kept."""
    if export.keeps_early_defaults or server.config_drive is not None:
        return server.config_drive
    return export.pin(server.address, "drive", lambda _: server.drive, server.nics) or server.drive


def _built_from(found: Observed[Server]) -> str | None:
    return found.resource.image.id if found.resource.image else None


def _server_differs(export: Export[Catalog], found: Observed[Server]) -> Iterator[str]:
    yield from foreign_keys(export, found)
    # An import sets these by guessing, or leaves out their defaults.
    yield from ("network", "timeouts")
    catalog, attached = export.view.catalog, found.raw.get("os-extended-volumes:volumes_attached")
    if attached:
        yield "block_device"
    # An import takes any bootable volume for the root disk, and then reads no image.
    volumes = (catalog.volumes.raw.get(each["id"], {}) for each in attached or ())
    if found.raw["image"] and any(volume.get("bootable") != "false" for volume in volumes):
        yield "image_id"
    if has_retired_flavor(catalog, found):
        yield from ("flavor_id", "flavor_name")


def has_retired_flavor(catalog: Catalog, found: Observed[Server]) -> bool:
    """Provider 3 reads such a flavor as empty, and would replace the server."""
    held, offered = found.raw["flavor"], catalog.flavors.raw.get(found.resource.flavor.id)
    # Where Nova shows no id, a successor of the same name is told by its sizes.
    sizes = held.keys() & {"vcpus", "ram", "disk"}
    return offered is None or any(held[size] != offered[size] for size in sizes)


def _attachments(export: Export[Catalog], server: Server) -> Iterator[ExportedResource]:
    view, node = export.view, export.node(server)
    found, own = view.live.get(server.address), {"instance_id": Attr(server.address)}
    for port in sorted(server.ports - server.boot_ports):
        yield ExportedResource(
            "openstack_compute_interface_attach_v2",
            port._replace(kind="plug"),
            own | {"port_id": Attr(port)},
            f"{found.id}/{view.live[port].id}" if found and port in found.resource.ports else "",
            ("fixed_ip",),
        )
    refs = server.devices.items()
    for key, (volume, device) in zip(settings_of(node).volumes, refs, strict=True):
        there = found and volume in found.resource.volumes
        held = view.live.get(volume) if isinstance(volume, Address) else volume
        # Nova takes a device's name as a wish, and then reports its own choice.
        yield ExportedResource(
            "openstack_compute_volume_attach_v2",
            Address(node.key, "attachment", key),
            own | {"volume_id": id_of("volume", volume), "device": device},
            f"{found.id}/{held.id}" if found and held and there else "",
            ("device",) if there and device else (),
        )


SERVER_MAPPING = TerraformMapping(
    "openstack_compute_instance_v2",
    {"force_delete": "force_delete", "stop_first": "stop_before_destroy"},
    _server,
    unread_on_import=(
        *("user_data", "config_drive", "admin_pass", "key_pair", "tags", "personality"),
        *("scheduler_hints", "availability_zone_hints", "hypervisor_hostname"),
        "network_mode",
    ),
    ignored_after_import=_server_differs,
    companions=_attachments,
)
