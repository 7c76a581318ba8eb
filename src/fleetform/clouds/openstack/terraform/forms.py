"""Servers and their parts as resources of the OpenStack provider."""

import json
import re
from collections.abc import Iterator
from typing import Any

from fleetform.clouds.openstack.addressing import held_ips
from fleetform.clouds.openstack.catalog import settings_of
from fleetform.clouds.openstack.floating_ip import FloatingIp
from fleetform.clouds.openstack.port.resource import Port
from fleetform.clouds.openstack.security_group import SecurityGroup
from fleetform.clouds.openstack.server.resource import Server, volume_refs
from fleetform.clouds.openstack.server_group import ServerGroup
from fleetform.clouds.openstack.terraform import lookups
from fleetform.clouds.openstack.terraform.lookups import Job, id_of, is_id, sourceless
from fleetform.clouds.openstack.volume.resource import Volume
from fleetform.clouds.terraform import (
    Attr,
    Blocks,
    Body,
    Data,
    ExportedResource,
    Pinned,
    TerraformMapping,
    UserData,
    block,
    keys_of,
)
from fleetform.model.address import Address
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Observed


def _hints(model: Any, **more: Any) -> Blocks:
    given = model.model_dump(mode="json", exclude_defaults=True) if model else {}
    if free := given.get("additional_properties"):
        given["additional_properties"] = _texts(free)
    return block(**given | more)


def _texts(values: Body) -> dict[str, str]:
    """The provider's free-form maps hold only text."""
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in values.items()}


def _with_others(export: Job, resource: Any, name: str) -> list[str] | None:
    """Terraform manages a set as a whole, so it must list what other software added."""
    own = getattr(resource, name)
    others = export.pin(resource.address, name, lambda f: sorted(getattr(f.resource, name) - own))
    return sorted({*own, *(others or ())}) or None


def _foreign_keys(export: Job, found: Observed[Any]) -> list[str]:
    own = export.desired[found.address].metadata
    return keys_of("metadata", found.raw["metadata"].keys() - own.keys())


def _server(export: Job, server: Server) -> Body:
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
        "image_id": image or id_of("image", server.image),
        "key_pair": settings.key_pair,
        "user_data": UserData(node),
        "config_drive": server.config_drive,
        "tags": _with_others(export, server, "tags"),
        "power_state": None if server.running else server.power_state,
        "network": Blocks(
            {"port": Attr(Address(node.key, "port", nic.key))}
            for nic in settings.nics
            if not nic.hotplug
        ),
        "block_device": block(uuid=Attr(server.boot_volume), **root, **server.boot_device)
        if boot and server.boot_volume
        else None,
        "scheduler_hints": _hints(
            settings.scheduler_hints,
            group=Attr(group)
            if isinstance(group, Address)
            else sourceless(export, address, "server group", group),
        ),
        "personality": Blocks({"file": k, "content": v} for k, v in server.personalities.items()),
        "vendor_options": block(**settings.vendor_options.model_dump(exclude_defaults=True)),
    }


def _built_from(found: Observed[Server]) -> str | None:
    return found.resource.image.id if found.resource.image else None


def _server_differs(export: Job, found: Observed[Server]) -> Iterator[str]:
    yield from _foreign_keys(export, found)
    # An import sets these by guessing, or leaves out their defaults.
    yield from ("network", "force_delete", "stop_before_destroy", "timeouts")
    if found.raw.get("os-extended-volumes:volumes_attached"):
        yield "block_device"


def _attachments(export: Job, server: Server) -> Iterator[ExportedResource]:
    cloud, node = export.cloud, export.node(server)
    found, own = cloud.live.get(server.address), {"instance_id": Attr(server.address)}
    for port in sorted(server.ports - server.boot_ports):
        yield ExportedResource(
            "openstack_compute_interface_attach_v2",
            port._replace(kind="plug"),
            own | {"port_id": Attr(port)},
            f"{found.id}/{cloud.id_of(port)}" if found and port in found.resource.ports else "",
            ("fixed_ip",),
        )
    refs = volume_refs(cloud, node).items()
    for key, (volume, device) in zip(settings_of(node).volumes, refs, strict=True):
        there = found and volume in found.resource.volumes
        # Nova takes a device's name as a wish, and then reports its own choice.
        yield ExportedResource(
            "openstack_compute_volume_attach_v2",
            Address(node.key, "attachment", key),
            own | {"volume_id": id_of("volume", volume), "device": device},
            f"{found.id}/{cloud.id_of(volume)}" if found and there else "",
            ("device",) if there and device else (),
        )


def _port(export: Job, port: Port) -> Body:
    nic = next(n for n in settings_of(export.node(port)).nics if n.key == port.address.key)
    asked = [(entry.subnet, entry.ip) for entry in nic.fixed_ips]

    def held(found: Observed[Port]) -> list[Any]:
        answers = port.ips.among(held_ips(found.raw)) if port.ips else []
        return [[each.subnet.id, each.ip] for each in answers if each and each.subnet]

    pinned = export.pin(port.address, "ips", held, [nic.network, asked])
    fixed = pinned or [[lookups.subnet_id(nic.network, *each), each[1]] for each in asked]
    groups = [id_of("security_group", each) for each in sorted(port.security_groups, key=str)]
    profile = nic.binding and nic.binding.profile
    return {
        "network_id": lookups.network_id(nic.network, asked[0][0] if asked else None),
        "mac_address": port.mac,
        "dns_name": nic.dns_name and nic.dns_name.lower(),
        "admin_state_up": not port.disabled,
        "port_security_enabled": nic.port_security,
        "security_group_ids": groups or None,
        "no_security_groups": (not groups and nic.security_groups is not None) or None,
        "no_fixed_ip": nic.no_fixed_ip or None,
        "qos_policy_id": id_of("qos_policy", port.qos_policy),
        "value_specs": _texts(port.value_specs) or None,
        "tags": _with_others(export, port, "tags"),
        "fixed_ip": Blocks({"subnet_id": id_, "ip_address": Pinned(ip)} for id_, ip in fixed),
        "allowed_address_pairs": Blocks(
            {"ip_address": ip, "mac_address": mac}
            for ip, mac in sorted(port.address_pairs, key=str)
        ),
        "extra_dhcp_option": Blocks(
            {"name": name, "value": value, "ip_version": version}
            for (name, version), value in port.dhcp_options.items()
        ),
        "binding": block(
            host_id=nic.binding and nic.binding.host_id,
            vnic_type=port.vnic_type,
            profile=json.dumps(profile) if profile else None,
        ),
    }


def _port_differs(export: Job, found: Observed[Port]) -> Iterator[str]:
    yield "description"
    wanted, held = export.desired[found.address], found.resource
    if held.address_pairs != wanted.address_pairs:
        yield "allowed_address_pairs"
    if held.dhcp_options != wanted.dhcp_options:
        yield "extra_dhcp_option"


def _volume(export: Job, volume: Volume) -> Body:
    node, address = export.node(volume), volume.address
    settings = settings_of(node)
    wanted = settings.volumes[address.key] if address.key else settings.boot_volume
    assert wanted
    source, sort = (
        volume.snapshot or volume.source_volume,
        "snapshot" if volume.snapshot else "volume",
    )
    size = volume.size or export.pin(address, "size", lambda found: found.resource.size)
    size = size or volume.expected_size or id_of(sort, source, "size")
    if not isinstance(size, int | Data):
        cause, fix = "Terraform needs one, even for a copy.", "Give it a size."
        raise FleetError(Problem(f"{address} has no size", cause, fix, node.locate(volume.setting)))
    # A source that has been deleted since must not fail every plan.
    gone = export.pin(address, "gone", lambda _: _deleted_source(volume), [volume.image, source])
    return {
        "name": export.pin(address, "name", lambda found: found.resource.name, volume.name)
        or volume.name,
        "size": size,
        "volume_type": export.pin(
            address, "type", lambda f: wanted.type and str(f.resource.type), wanted.type
        )
        or wanted.type,
        "availability_zone": wanted.zone
        or export.pin(address, "zone", lambda found: found.resource.zone, node.zone)
        or volume.zone,
        "image_id": None if gone else id_of("image", volume.image),
        "snapshot_id": None if gone else id_of("snapshot", volume.snapshot),
        "source_vol_id": None if gone else id_of("volume", volume.source_volume),
        "backup_id": None if gone else sourceless(export, address, "backup", volume.backup),
        "enable_online_resize": volume.online_resize or None,
        "scheduler_hints": _hints(wanted.scheduler_hints),
    }


def _deleted_source(volume: Volume) -> bool:
    sources = (volume.image, volume.snapshot, volume.source_volume, volume.backup)
    return any(source and source.problem for source in sources)


def _volume_differs(export: Job, found: Observed[Volume]) -> Iterator[str]:
    wanted = export.desired[found.address]
    yield "description"
    if wanted.metadata:
        yield from _foreign_keys(export, found)
    for argument, name in (("snapshot_id", "snapshot"), ("source_vol_id", "source_volume")):
        if getattr(found.resource, name) != getattr(wanted, name):
            yield argument


def _floating_ip(export: Job, floating: FloatingIp) -> Body:
    address, port = floating.address, floating.port
    assert isinstance(port, Address)
    export.pin(address, "address", lambda found: found.raw["floating_ip_address"])
    name = str(floating.network or "")
    held = export.pin(address, "pool", lambda found: str(found.resource.network))
    pool: Any = held if is_id(name) or not name else name
    pool = pool or name
    if is_id(pool):  # The provider takes the network by name alone.
        pool = Data("openstack_networking_network_v2", pool, {"network_id": pool}, "name")
    subnets = [id_of("subnet", each) for each in floating.subnets]
    return {
        "pool": pool,
        "port_id": Attr(port, "vip_port_id" if port.kind == "load_balancer" else "id"),
        "subnet_id": subnets[0] if len(subnets) == 1 else None,
        "subnet_ids": subnets if len(subnets) > 1 else None,
    }


def _rules(export: Job, group: SecurityGroup) -> Iterator[ExportedResource]:
    found = export.cloud.live.get(group.address)
    held = export.cloud.security_groups.ingress(found.raw, ours=True) if found else {}
    for rule in sorted(group.rules, key=lambda rule: [str(part) for part in rule]):
        low, _, high = rule.ports.partition("-")
        source, v6_icmp = rule.source, (rule.protocol, rule.family) == ("icmp", "IPv6")
        whence = source if isinstance(source, str) else f"{source}/{rule.family}"
        key = "/".join(filter(None, (group.address.key, rule.protocol, rule.ports, whence)))
        body = {
            "security_group_id": Attr(group.address),
            "description": "fleetform",  # It cannot change without a new rule.
            "direction": "ingress",
            "ethertype": rule.family,
            "protocol": "ipv6-icmp"
            if v6_icmp
            else None
            if rule.protocol == "all"
            else rule.protocol,
            "port_range_min": int(low) if low else None,
            "port_range_max": int(high or low) if low else None,
            "remote_ip_prefix": source if isinstance(source, str) else None,
            "remote_group_id": None if isinstance(source, str) else id_of("security_group", source),
        }
        address = Address(group.address.node, "rule", key)
        yield ExportedResource(
            "openstack_networking_secgroup_rule_v2", address, body, held.get(rule, "")
        )


def _server_group(export: Job, group: ServerGroup) -> Body:
    words = (export.cloud.fleet.name, group.address.node, *re.split("[/@]", group.address.key))
    return {"name": "-".join(filter(None, words)), "policies": [group.policy]}


_VOLUME = TerraformMapping(
    "openstack_blockstorage_volume_v3",
    {
        "description": "description",
        "metadata": "metadata",
        "consistency_group": "consistency_group_id",
        "retype_policy": "volume_retype_policy",
    },
    _volume,
    lost=(
        *("image_id", "backup_id", "consistency_group_id", "scheduler_hints"),
        *("enable_online_resize", "volume_retype_policy"),
    ),
    differs=_volume_differs,
)

FORMS = {
    "server": TerraformMapping(
        "openstack_compute_instance_v2",
        {
            "metadata": "metadata",
            "admin_pass": "admin_pass",
            "zone_hints": "availability_zone_hints",
            "hypervisor": "hypervisor_hostname",
            "network_mode": "network_mode",
            "force_delete": "force_delete",
            "stop_first": "stop_before_destroy",
        },
        _server,
        lost=(
            *("user_data", "config_drive", "admin_pass", "key_pair", "tags", "personality"),
            *("scheduler_hints", "availability_zone_hints", "hypervisor_hostname"),
            *("network_mode", "vendor_options"),
        ),
        differs=_server_differs,
        beside=_attachments,
    ),
    "port": TerraformMapping(
        "openstack_networking_port_v2",
        {"name": "name", "description": "description"},
        _port,
        lost=(
            *("fixed_ip", "no_fixed_ip", "security_group_ids", "no_security_groups"),
            *("value_specs", "tags"),
        ),
        differs=_port_differs,
        beside=lambda export, port: lookups.loans(
            export, port, Attr(port.address), port.borrowed_to
        ),
    ),
    "boot_volume": _VOLUME,
    "volume": _VOLUME,
    "floating_ip": TerraformMapping(
        "openstack_networking_floatingip_v2",
        {name: name for name in ("description", "fixed_ip", "dns_name", "dns_domain")},
        _floating_ip,
        lost=("subnet_id", "subnet_ids"),
        differs=lambda export, found: ["description"],
    ),
    "security_group": TerraformMapping(
        "openstack_networking_secgroup_v2",
        {"name": "name"},
        lambda export, group: {"delete_default_rules": group.egress is False or None},
        lost=("delete_default_rules",),
        beside=_rules,
    ),
    "server_group": TerraformMapping(
        "openstack_compute_servergroup_v2",
        rest=_server_group,
        differs=lambda export, found: ["name"],
        stays="Nova cannot rename a server group, so the names of the fleet's keep the mark. "
        "fleetform leaves such a group alone for as long as other servers are in it.",
        fixed=True,
    ),
}
