"""A state's servers as settings and parts. The state says which they are; the cloud says what."""

from collections.abc import Iterator
from typing import Any

from fleetform.clouds import passthrough
from fleetform.clouds.openstack.catalog import Catalog, DocumentIndex
from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.endpoints import (
    BOOT_VOLUMES,
    FLOATING_IPS,
    PORTS,
    SERVERS,
    VOLUMES,
    Endpoint,
)
from fleetform.clouds.openstack.kinds.addressing import held_ips
from fleetform.clouds.openstack.kinds.attachments import attached_volumes
from fleetform.clouds.openstack.kinds.floating_ip import FloatingIps
from fleetform.clouds.openstack.kinds.port.kind import Ports
from fleetform.clouds.openstack.kinds.port.resource import Port
from fleetform.clouds.openstack.kinds.server.kind import Servers
from fleetform.clouds.openstack.kinds.server.resource import Server
from fleetform.clouds.openstack.kinds.volume.kind import Volumes
from fleetform.clouds.openstack.kinds.volume.resource import Volume
from fleetform.clouds.shared import Index
from fleetform.clouds.terraform import (
    Body,
    Candidate,
    DiscoveredServer,
    Discovery,
    StateEntry,
    TerraformState,
    unique,
    word,
)
from fleetform.engine.observation import View
from fleetform.model import marks
from fleetform.model.address import Lookup

_POWER = ("shutoff", "paused", "shelved_offloaded")
_SECRET = {"user_data": "user_data", "admin_pass": "admin_pass", "personality": "personalities"}


def name_in(index: Index, id_: str) -> str:
    """Return the name, if it means this one thing alone, and else the id."""
    name = str(index.by_id(id_))
    return name if index.is_unique(name) else id_


def candidate(endpoint: Endpoint, key: str, raw: Json, **traits: Any) -> Candidate:
    return Candidate(endpoint.name, key, raw["id"], endpoint.mark_of(raw), **traits)


def own_text(raw: Json) -> str | None:
    return marks.from_text(raw.get("description"))[1] or None


async def discover_servers(client: Client, view: View[Catalog], state: TerraformState) -> Discovery:
    images = DocumentIndex("image", await client.glance.list("/images", "images"))
    reader, listed = _Reader(view, state, images), view.listing.docs("server")
    entries = state.of(Servers.terraform.type)
    servers = [reader.server(entry) for id_, entry in entries.items() if id_ in listed]
    return Discovery(servers, reader.notes)


class _Reader:
    def __init__(self, view: View[Catalog], state: TerraformState, images: DocumentIndex) -> None:
        self.listing, self.catalog, self.state, self.images = (
            view.listing,
            view.catalog,
            state,
            images,
        )
        self.notes: list[str] = []
        self._groups = {
            member: id_
            for id_, raw in view.listing.docs("server_group").items()
            for member in raw["members"]
        }
        self._ports: dict[str, list[Json]] = {}
        for raw in sorted(
            view.listing.docs("port").values(), key=lambda raw: raw.get("created_at", "")
        ):
            self._ports.setdefault(raw["device_id"], []).append(raw)
        self._floating = {raw["port_id"]: raw for raw in view.listing.docs("floating_ip").values()}
        self._port_entries = state.of(Ports.terraform.type)
        self._volume_entries = state.of(Volumes.terraform.type)
        plugs = state.of("openstack_compute_interface_attach_v2").values()
        self._plugged = [entry.values.get("port_id") for entry in plugs]

    def server(self, entry: StateEntry) -> DiscoveredServer:
        raw, given = self.listing.docs("server")[entry.id], entry.values
        flavor = raw["flavor"].get("original_name") or raw["flavor"]["id"]
        hints = _set(_first(given, "scheduler_hints"))
        if group := self._groups.get(entry.id):
            named = not marks.from_text(self.listing.docs("server_group")[group]["name"])[0]
            hints["group"] = name_in(self.catalog.server_groups, group) if named else group
        zone_hints = given.get("availability_zone_hints") or None
        settings = {
            "name": raw["name"],
            "flavor": flavor
            if "original_name" in raw["flavor"]
            else name_in(self.catalog.flavors, flavor),
            "image": name_in(self.images, raw["image"]["id"]) if raw["image"] else None,
            "zone": None if zone_hints else raw.get("OS-EXT-AZ:availability_zone") or None,
            "zone_hints": zone_hints,
            "key_pair": raw.get("key_name"),
            "config_drive": bool(given.get("config_drive")) or None,
            "power_state": raw["status"].lower() if raw["status"].lower() in _POWER else None,
            # Keys that the state does not list are other software's.
            "metadata": {
                key: text
                for key, text in marks.from_tags(raw["metadata"])[1].items()
                if key in (given.get("metadata") or {})
            }
            or None,
            "tags": sorted(set(raw.get("tags") or ()) & set(given.get("tags") or ())) or None,
            "scheduler_hints": hints or None,
            "force_delete": given.get("force_delete") or None,
            "stop_before_destroy": given.get("stop_before_destroy") or None,
            "vendor_options": _set(_first(given, "vendor_options")) or None,
            **passthrough.to_settings(Server, raw),
        }
        server = DiscoveredServer(entry, candidate(SERVERS, "", raw), settings)
        server.withheld = [setting for name, setting in _SECRET.items() if given.get(name)]
        self._nics(server)
        self._volumes(server, raw)
        if server.own.mark and "home" not in server.own.mark.notes:
            settings["zone"] = None  # Its fleet left the zone to Nova.
        return server

    def _nics(self, server: DiscoveredServer) -> None:
        networks = server.entry.values.get("network") or ()
        at_boot = [each.get("port") or each.get("mac") for each in networks]
        nics: list[Body] = []
        keys: list[str] = []
        ranked = []
        for raw in self._ports.get(server.entry.id, ()):
            names = (raw["id"], raw["mac_address"])
            if raw["id"] in self._plugged:
                ranked.append((1, self._plugged.index(raw["id"]), raw))
            elif places := [index for index, name in enumerate(at_boot) if name in names]:
                ranked.append((0, places[0], raw))
            elif raw["id"] in self._port_entries:
                ranked.append((1, len(self._plugged), raw))
            else:
                self.notes.append(f"Port {raw['id']} is not in the state, and is left alone.")
        for hot, _, raw in sorted(ranked, key=lambda row: row[:2]):
            nic: Body = self._nic(raw) | {"hotplug": bool(hot) or None}
            keys.append(key := unique(nic["network"], keys))
            nics.append({"key": key if key != nic["network"] else None} | nic)
            needs = {"network": Lookup(raw["network_id"])}
            hints = {"ips": held_ips(raw), "mac": raw["mac_address"], "name": raw["name"]}
            server.parts.append(candidate(PORTS, key, raw, needs=needs, hints=hints))
            if (floating := self._floating.get(raw["id"])) and "floating_ip" not in server.settings:
                self._floating_ip(server, floating, key if len(keys) > 1 else None)
        server.settings["nics"] = nics or None
        if all(nic["hotplug"] for nic in nics):
            server.settings["network_mode"] = server.entry.values.get("network_mode") or "none"

    def _nic(self, raw: Json) -> Body:
        catalog, entry = self.catalog, self._port_entries.get(raw["id"])
        given = entry.values if entry else {}
        subnets = catalog.subnets_of.get(raw["network_id"]) or DocumentIndex("subnet", ())
        several = len(subnets.raw) > 1
        ips = [
            {"subnet": name_in(subnets, subnet.id) if several and subnet else None, "ip": ip}
            for subnet, ip in held_ips(raw).entries
        ]
        # A port keeps what Neutron gave it. Writing that down would stop its group growing.
        if len(ips) == 1 and not any(
            each.get("ip_address") for each in given.get("fixed_ip") or ()
        ):
            ips[0]["ip"] = None
        # Nova puts the server's hostname here.
        hostname = self.listing.docs("server")[raw["device_id"]]["name"].lower()
        chosen = _letters(raw.get("dns_name") or "") not in _letters(hostname)
        groups = sorted(name_in(catalog.security_groups, id_) for id_ in raw["security_groups"])
        secured = raw.get("port_security_enabled")
        usual = catalog.networks.raw.get(raw["network_id"], {}).get("port_security_enabled")
        vnic_type = raw.get("binding:vnic_type")
        return {
            "network": name_in(catalog.networks, raw["network_id"]),
            "name": raw["name"],
            **(ips[0] if len(ips) == 1 else {"fixed_ips": ips or None}),
            "no_fixed_ip": not ips or None,
            **passthrough.to_settings(Port, raw, "nics"),
            # The state cannot tell a chosen MAC from one that Neutron gave, except by its prefix.
            "mac": None
            if raw["mac_address"].startswith("fa:16:3e:") and not _is_typed(raw)
            else raw["mac_address"],
            "security_groups": groups if groups and groups != ["default"] and ips else None,
            "no_security_groups": (bool(secured and ips) and not groups) or None,
            "port_security": None if secured == usual else secured,
            "admin_state_up": None if raw["admin_state_up"] else False,
            "description": own_text(raw),
            "dns_name": raw["dns_name"] if chosen else None,
            "qos_policy": raw.get("qos_policy_id"),
            "allowed_address_pairs": [
                {"ip": pair["ip_address"], "mac": pair.get("mac_address") or None}
                for pair in given.get("allowed_address_pairs") or ()
            ]
            or None,
            "extra_dhcp_options": [_set(each) for each in given.get("extra_dhcp_option") or ()]
            or None,
            "binding": {"vnic_type": vnic_type} if vnic_type not in (None, "normal") else None,
            "tags": sorted(set(raw.get("tags") or ()) & set(given.get("tags") or ())) or None,
        }

    def _floating_ip(self, server: DiscoveredServer, raw: Json, nic: str | None) -> None:
        wanted: Body = {"address": raw["floating_ip_address"]}
        if raw["id"] in self.state.of(FloatingIps.terraform.type):
            server.parts.append(candidate(FLOATING_IPS, "", raw))
            network = name_in(self.catalog.networks, raw["floating_network_id"])
            wanted = {"network": network, "description": own_text(raw)}
            wanted |= {name: raw.get(name) for name in ("dns_name", "dns_domain")}
        wanted = _set(wanted | {"nic": nic})
        server.settings["floating_ip"] = wanted["network"] if [*wanted] == ["network"] else wanted

    def _volumes(self, server: DiscoveredServer, raw: Json) -> None:
        volumes: Body = {}
        for index, (disk, goes_with_server) in enumerate(self._disks(server, raw)):
            entry = self._volume_entries.get(disk["id"])
            given = {
                "size": disk["size"],
                "type": disk.get("volume_type")
                if disk.get("volume_type") != "__DEFAULT__"
                else None,
                "zone": None
                if disk["availability_zone"] == server.settings["zone"]
                else disk["availability_zone"],
                "description": own_text(disk),
                **passthrough.to_settings(Volume, disk, "volumes"),
            }
            hints = {"size": disk["size"], "name": disk["name"]}
            if index == 0 and not raw["image"]:
                device = _set(_first(server.entry.values, "block_device"))
                given |= {
                    name: device.get(name) for name in ("device_type", "disk_bus", "guest_format")
                }
                given["delete_on_termination"] = None if goes_with_server else False
                server.settings["boot_volume"] = given | self._source(server, disk, entry)
                server.parts.append(candidate(BOOT_VOLUMES, "", disk))
                continue
            stem = (disk["name"] or "").removeprefix(raw["name"])
            key = unique(word(entry.name if entry else stem or "data"), volumes)
            # One that Nova made for the server is in no resource of the state.
            volumes[key] = given if entry or goes_with_server else {"id": disk["id"]}
            if entry or goes_with_server:
                server.parts.append(candidate(VOLUMES, key, disk, hints=hints))
        server.settings["volumes"] = volumes or None

    def _disks(self, server: DiscoveredServer, raw: Json) -> Iterator[tuple[Json, bool]]:
        """Yield the volumes, the one to boot from first, and whether each dies with the server."""
        known, attached = self.listing.docs("volume"), attached_volumes(raw)
        devices = server.entry.values.get("block_device") or ()
        first = [each.get("uuid") for each in devices if not each.get("boot_index")]

        def place(id_: str) -> tuple[bool, str]:
            own = (each for each in known[id_]["attachments"] if each["server_id"] == raw["id"])
            return id_ not in first, next((each["device"] or "" for each in own), "")

        for id_ in sorted(attached.keys() & known.keys(), key=place):
            yield known[id_], bool(attached[id_].get("delete_on_termination"))

    def _source(self, server: DiscoveredServer, disk: Json, entry: StateEntry | None) -> Body:
        for setting, name in (("snapshot", "snapshot_id"), ("source_volume", "source_volid")):
            if disk.get(name):
                return {setting: disk[name]}
        if entry and entry.values.get("backup_id"):
            return {"backup": entry.values["backup_id"]}
        if image := (disk.get("volume_image_metadata") or {}).get("image_id"):
            server.settings["image"] = name_in(self.images, image)
        else:
            server.settings["image"] = "unknown"
            self.notes.append(f"Volume {disk['id']} names no source. Set image before a rebuild.")
        return {}


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name))


def _is_typed(port: Json) -> bool:
    """People number their MACs from zero, which Neutron's random ones all but never do."""
    return str(port["mac_address"]).startswith("fa:16:3e:00:00")


def _first(values: Any, name: str) -> Body:
    return dict(next(iter(values.get(name) or ()), None) or {})


def _set(values: Body) -> Body:
    return {name: value for name, value in values.items() if value}
