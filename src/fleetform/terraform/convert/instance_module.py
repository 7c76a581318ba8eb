"""The inputs of atlet99/instance-module/openstack 1.0.5, and the settings that they become."""

import json
from contextlib import suppress
from typing import Any

from fleetform.model.problems import Location
from fleetform.spec.limits import MAX_DEPTH
from fleetform.terraform.convert.notes import Notes

# Where two inputs give one setting, maps merge and the later entry wins, as in the module.
_SERVER = {
    "name": "name",
    "flavor_name": "flavor",
    "flavor_id": "flavor",
    "image_name": "image",
    "image_id": "image",
    "key_pair_name": "key_pair",
    "region": "@region",
    "instance_availability_zone": "zone",
    "instance_availability_zone_hints": "zone_hints",
    "hypervisor_hostname": "hypervisor_hostname",
    "config_drive": "config_drive",
    "admin_pass": "admin_pass",
    "user_data": "user_data",
    "personalities": "personalities",
    "metadata": "metadata",
    "instance_metadata": "metadata",
    "tags": "tags",
    "power_state": "power_state",
    "force_delete": "force_delete",
    "stop_before_destroy": "stop_before_destroy",
    "vendor_options": "vendor_options",
    "scheduler_hints": "scheduler_hints",
    "block_device_volume_size": "boot_volume.size",
    "volume_type": "boot_volume.type",
    "availability_zone": "boot_volume.zone",
    "snapshot_id": "boot_volume.snapshot",
    "source_vol_id": "boot_volume.source_volume",
    "backup_id": "boot_volume.backup",
    "block_device_description": "boot_volume.description",
    "block_device_metadata": "boot_volume.metadata",
    "boot_volume_metadata": "boot_volume.metadata",
    "block_device_delete_on_termination": "boot_volume.delete_on_termination",
    "block_device_device_type": "boot_volume.device_type",
    "block_device_disk_bus": "boot_volume.disk_bus",
    "block_device_guest_format": "boot_volume.guest_format",
    "block_device_scheduler_hints": "boot_volume.scheduler_hints",
    "consistency_group_id": "boot_volume.consistency_group",
    "enable_online_resize": "boot_volume.online_resize",
    "volume_retype_policy": "boot_volume.retype_policy",
    "extra_volumes": "volumes",
    "network_mode": "network_mode",
    "ports": "nics",
    "hot_ports": "nics",
    "public_ip_network": "floating_ip.network",
    "floating_ip_port_index": "floating_ip.nic",
    "fip_fixed_ip": "floating_ip.fixed_ip",
    "fip_subnet_ids": "floating_ip.subnets",
    "fip_description": "floating_ip.description",
    "fip_dns_name": "floating_ip.dns_name",
    "fip_dns_domain": "floating_ip.dns_domain",
}


def _same(names: str, **renamed: str) -> dict[str, str]:
    return {name: name for name in names.split()} | renamed


INPUTS = {
    "": _SERVER,
    "nics": {
        "name": "name",
        "network_id": "network",
        "subnet_id": "subnet",
        "mac_address": "mac",
        "security_group_ids": "security_groups",
        "qos_policy_id": "qos_policy",
        **_same("fixed_ips no_fixed_ip no_security_groups port_security admin_state_up"),
        **_same("description dns_name allowed_address_pairs extra_dhcp_options binding"),
        **_same("value_specs tags"),
    },
    "nics.fixed_ips": {"subnet_id": "subnet", "ip_address": "ip"},
    "nics.allowed_address_pairs": {"ip_address": "ip", "mac_address": "mac"},
    "nics.extra_dhcp_options": _same("name value ip_version"),
    "nics.binding": _same("host_id vnic_type profile"),
    "volumes": {"volume_id": "id", "device": "device"},
    "personalities": _same("file content"),
    "vendor_options": _same("ignore_resize_confirmation detach_ports_before_destroy"),
    "scheduler_hints": _same(
        "group different_host same_host query target_cell different_cell build_near_host_ip "
        "additional_properties"
    ),
    "boot_volume.scheduler_hints": _same(
        "different_host same_host query local_to_instance additional_properties"
    ),
}
"""Inputs and their settings, by the setting that they lie within."""

REFUSED = {
    "source_replica": "Cinder no longer has it. To copy a volume, use boot_volume.source_volume.",
    "strict_validations": "fleetform's checks cannot be switched off.",
    "ignore_boot_volume_metadata_changes": "Keys that the cloud adds are always left alone.",
    "server_groups": "The module's README shows it, but the module has no such input. "
    "Use scheduler_hints.group or server_group.",
}

DEFAULTS = {"config_drive": True, "boot_volume.size": 20, "boot_volume.type": "ceph-ssd"}
PORT_DEFAULTS = {"port_security": True}
"""The module's defaults, where a fleet file has others."""


def complete(flat: dict[str, Any], at: Location, notes: Notes) -> dict[str, Any]:
    """Make the settings mean what the inputs meant to the module."""
    if "boot_volume.type" not in flat:
        cause = "That is the module's default, and few clouds have such a volume type."
        notes.add("boot_volume.type is ceph-ssd", cause, "Check it, or remove it.", at)
    flat = flat | {key: value for key, value in DEFAULTS.items() if key not in flat}
    nics = flat["nics"] if isinstance(flat.get("nics"), list) else []
    for nic in nics:
        _complete_port(nic, at, notes)
    if nics and all(nic.get("hotplug") for nic in nics) and not flat.get("network_mode"):
        cause = "With hot_ports alone, Nova added a port on a network of its choice."
        notes.add("The server has no boot NIC", cause, "Add one, or set network_mode.", at)
    if flat.get("floating_ip.network") is None:
        for name, target in _SERVER.items():
            if target.startswith("floating_ip.") and flat.pop(target, None):
                notes.unplaced(name, "Without public_ip_network it has no effect.", at)
    index = flat.pop("floating_ip.nic", 0)
    if index:  # A name still means the same port when the list changes.
        names = [nic.get("name") for nic in nics]
        is_named = all(names) and len(set(map(str, names))) == len(names)
        flat["floating_ip.nic"] = names[index] if is_named and index in range(len(names)) else index
    return flat


def _complete_port(nic: dict[str, Any], at: Location, notes: Notes) -> None:
    nic.update({key: value for key, value in PORT_DEFAULTS.items() if nic.get(key) is None})
    if nic.get("fixed_ips") and nic.pop("subnet", None):
        notes.unplaced("subnet_id", "The module ignores it on a port that has fixed_ips.", at)
    profile = nic["binding"].get("profile") if isinstance(nic.get("binding"), dict) else None
    if isinstance(profile, str) and profile.count("[") + profile.count("{") < MAX_DEPTH:
        with suppress(ValueError):  # What is not JSON stays text, which validation names.
            nic["binding"]["profile"] = json.loads(profile)
