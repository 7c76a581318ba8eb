"""Turns a server resource's arguments, and what is attached to it, into a node's keys."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace

from fleetform.model.problems import Location
from fleetform.spec.tree import Item
from fleetform.terraform.convert.items import Field, fields_of, made, map_of
from fleetform.terraform.convert.module import ResourceId

SERVERS = (
    "openstack_compute_instance_v2",
    "aws_instance",
    "aws_spot_instance_request",
    "google_compute_instance",
)
DISKS = re.compile(r"openstack_blockstorage_volume_v.|aws_ebs_volume|google_compute_(region_)?disk")
# Each has the argument that names the server or its port, and the one that names what it gets.
DISK_ATTACHMENTS = {
    "openstack_compute_volume_attach_v2": ("instance_id", "volume_id"),
    "aws_volume_attachment": ("instance_id", "volume_id"),
    "google_compute_attached_disk": ("instance", "disk"),
}
ADDRESS_ATTACHMENTS = {
    "openstack_compute_floatingip_associate_v2": ("instance_id", "floating_ip"),
    "openstack_networking_floatingip_associate_v2": ("port_id", "floating_ip"),
    "openstack_networking_floatingip_v2": ("port_id", ""),
    "aws_eip": ("instance", ""),
    "aws_eip_association": ("instance_id", "allocation_id"),
}
_DISK_KEYS = ("size", "type", "volume_type", "iops", "throughput", "snapshot_id")
_PORT_KEYS = (
    "network_id",
    "subnet_id",
    "fixed_ip",
    "mac_address",
    "security_group_ids",
    "security_groups",
    "port_security_enabled",
    "allowed_address_pairs",
)
_BLOCK_DEVICE_KEYS = ("uuid", "source_type", "destination_type", "boot_index")


def target(item: Item) -> Item | None:
    """Return the arguments of the resource whose id this is."""
    return item.arguments if isinstance(item, ResourceId) else None


@dataclass
class Attachments:
    """What other resources add to servers and ports. Each is known by its arguments."""

    disks: dict[Item, list[Item]] = field(default_factory=lambda: defaultdict(list))
    addresses: dict[Item, Item] = field(default_factory=dict)
    placed: set[Item] = field(default_factory=set)
    """The resources that became part of a node."""

    def add(self, kind: str, arguments: Item) -> None:
        owner_key, key = (DISK_ATTACHMENTS | ADDRESS_ATTACHMENTS)[kind]
        if not (owner := target(arguments.get(owner_key))):
            return
        self.placed.add(arguments)
        if kind in DISK_ATTACHMENTS:
            self.disks[owner].append(arguments.get(key))
            return
        address = target(arguments.get(key)) or arguments
        self.placed.add(address)
        given = address.map.get("pool") or address.map.get("floating_ip")
        self.addresses[owner] = given if given and not given.origin else made(True, arguments.at)

    def fields(self, server: Item, at: Location) -> list[Field]:
        """Return a server's arguments under keys that `spellings` knows."""
        own = {each.name: each for each in fields_of(server) if each.item.value not in (None, [])}
        more: dict[str, object] = {}

        def take(name: str) -> list[Item]:
            return own.pop(name).item.items if name in own else []

        if name := own.pop("name", None):
            own.setdefault("hostname", name._replace(name="hostname"))
        devices = take("block_device")
        boots = [each for each in devices if each.get("boot_index").text == "0"] or [
            each for each in devices[:1] if each.get("source_type").text not in (None, "blank")
        ]
        for boot in boots[:1]:
            more |= self._boot_device(boot)
        for boot in take("boot_disk"):
            first = next(iter(boot.get("initialize_params").items), None)
            more["boot_disk"] = first or self._disk(boot.get("source"), "image").without("name")
        disks = [self._data_device(each) for each in devices if each not in boots[:1]]
        disks += [self._disk(each.map.get("source", each)) for each in take("attached_disk")]
        disks += [*take("ebs_block_device"), *map(self._disk, self.disks[server])]
        nics = [*take("network"), *take("network_interface")]
        ports = [target(nic.get("port")) or target(nic.get("network_interface_id")) for nic in nics]
        more["networks"] = [self._nic(nic, port) for nic, port in zip(nics, ports, strict=True)]
        more["volumes"] = disks
        for owner in (server, *ports):
            if owner and owner in self.addresses:
                more["floating_ip"] = self.addresses[owner]
        if any(nic.get("access_config").items for nic in nics):
            more["public_ip"] = True
        added = fields_of(made({key: value for key, value in more.items() if value}, at))
        return list((own | {each.name: each for each in added}).values())

    def _boot_device(self, device: Item) -> dict[str, object]:
        source, volume = device.get("source_type").text, device.without(*_BLOCK_DEVICE_KEYS)
        if source == "image":
            is_local = device.get("destination_type").text == "local"
            uuid = device.get("uuid")
            image = {"image_id": uuid} if uuid.value is not None else {}
            return {**image, "boot_volume": None if is_local else volume}
        if source == "snapshot":
            return {"boot_volume": _with(volume, "snapshot", device.get("uuid"))}
        return {"boot_volume": self._disk(device.get("uuid"), "image_id").without("name")}

    def _data_device(self, device: Item) -> Item:
        if device.get("source_type").text == "volume":
            return self._disk(device.get("uuid"))
        return device.without(*_BLOCK_DEVICE_KEYS) if device.map else device

    def _disk(self, identity: Item, *more_keys: str) -> Item:
        if not (disk := target(identity)):
            return made({"id": identity}, identity.at)
        self.placed.add(disk)
        # Its name in Terraform is the same on each node of a group, unlike its name in the cloud.
        label = made((identity.text or "").rpartition(".")[2], identity.at)
        return _with(replace(disk.only((*_DISK_KEYS, *more_keys)), at=identity.at), "name", label)

    def _nic(self, nic: Item, port: Item | None) -> Item:
        if not port:
            return nic.without("access_config", "access_network") if nic.map else nic
        self.placed.add(port)
        fields = fields_of(port.only(_PORT_KEYS))
        spelled = (f._replace(name="fixed_ips") if f.name == "fixed_ip" else f for f in fields)
        return map_of(spelled, nic.at)


def _with(item: Item, key: str, value: Item) -> Item:
    return map_of([*fields_of(item), Field(key, value, value.at)], item.at)
