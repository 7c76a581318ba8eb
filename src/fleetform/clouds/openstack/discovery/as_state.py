"""Describes servers that no Terraform state holds as if one did."""

from collections.abc import Iterator
from dataclasses import replace

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.kinds.attachments import attached_volumes
from fleetform.clouds.openstack.kinds.floating_ip import FloatingIps
from fleetform.clouds.openstack.kinds.listener import Listeners
from fleetform.clouds.openstack.kinds.load_balancer import LoadBalancers
from fleetform.clouds.openstack.kinds.member import Members, list_members
from fleetform.clouds.openstack.kinds.octavia import balancer_of
from fleetform.clouds.openstack.kinds.port.kind import Ports
from fleetform.clouds.openstack.kinds.server.kind import Servers
from fleetform.clouds.openstack.kinds.volume.kind import Volumes
from fleetform.clouds.openstack.listing import list_parts
from fleetform.clouds.shared import own_keys
from fleetform.clouds.terraform import Chosen, StateEntry, entry_of
from fleetform.engine.observation import View
from fleetform.model import marks
from fleetform.model.marks import Mark
from fleetform.model.values import digest


def as_state(view: View[Catalog], chosen: Chosen) -> Iterator[StateEntry]:
    ports: dict[str, list[Json]] = {}
    for port in view.listing.docs("port").values():
        ports.setdefault(port["device_id"], []).append(port)
    floating = {raw["port_id"]: raw for raw in view.listing.docs("floating_ip").values()}
    for id_, raw in view.listing.docs("server").items():
        if not chosen(raw["name"], mark := Servers.mark_of(raw)):
            continue
        own = [
            port for port in _in_order(raw, ports.get(id_, [])) if not mark or Ports.mark_of(port)
        ]
        yield _server(view, raw, mark, own)
        for port in own:
            pairs = port.get("allowed_address_pairs")
            options = [
                {"name": o["opt_name"], "value": o["opt_value"]}
                for o in port.get("extra_dhcp_opts") or ()
            ]
            yield entry_of(
                Ports.terraform,
                "",
                port["id"],
                allowed_address_pairs=pairs,
                extra_dhcp_option=options,
                tags=port.get("tags"),
            )
            if (address := floating.get(port["id"])) and (not mark or FloatingIps.mark_of(address)):
                yield entry_of(FloatingIps.terraform, "", address["id"])
        for volume in filter(None, map(view.listing.docs("volume").get, attached_volumes(raw))):
            if its := Volumes.mark_of(volume):
                yield entry_of(Volumes.terraform, its.address.key, volume["id"])
            elif not mark:
                name = (volume["name"] or "").removeprefix(raw["name"]).strip("-_") or "data"
                yield entry_of(Volumes.terraform, name, volume["id"])
    for kind in LoadBalancers, Listeners, Members, FloatingIps:
        for id_, mark in view.listing.marks(kind.name).items():
            node, _, key = mark.address
            if kind is not FloatingIps or not node:
                values = {
                    "id": id_,
                    "monitor_port": view.listing.docs(kind.name)[id_].get("monitor_port"),
                }
                yield StateEntry(
                    (), kind.terraform.type, key.rpartition("/")[2], node or None, values
                )


async def leading_to(
    client: Client, view: View[Catalog], entries: list[StateEntry]
) -> list[StateEntry]:
    """Return the balancers that forward to any unmarked port among these entries."""
    listing, ids = view.listing.copy(), {entry.id for entry in entries}
    ports = (raw for raw in listing.theirs("port") if raw["id"] in ids)
    ips = {each["ip_address"] for raw in ports for each in raw["fixed_ips"]}
    if not (ips and listing.docs("load_balancer")):
        return []
    await list_parts(client, listing)
    members = await list_members(client, listing, listing.docs("pool").values())
    own = {balancer_of(listing, raw) for raw in members if raw["address"] in ips}
    found = []
    for raw in (raw for id_, raw in listing.docs("load_balancer").items() if id_ in own):
        found.append(entry_of(LoadBalancers.terraform, raw["name"], raw["id"]))
        # Any listener may be a node's own port.
        found += (
            replace(entry_of(Listeners.terraform, "", each["id"]), index=0)
            for each in raw["listeners"]
        )
        public = listing.docs("floating_ip").values()
        held = (each for each in public if each["port_id"] == raw["vip_port_id"])
        found += (entry_of(FloatingIps.terraform, "", each["id"]) for each in held)
    return found


def _server(view: View[Catalog], raw: Json, mark: Mark | None, ports: list[Json]) -> StateEntry:
    notes, at_boot = mark.notes if mark else {}, len(ports)
    # The mark has a digest of the ports that it was built with. The others were plugged in later.
    addresses = [view.listing.address(port["id"]) for port in ports]
    for count in range(1, len(ports)):
        if digest(frozenset(addresses[:count]), view.owner.salt) == notes.get("boot_ports"):
            at_boot = count
    return entry_of(
        Servers.terraform,
        raw["name"],
        raw["id"],
        network=[{"port": port["id"]} for port in ports[:at_boot]],
        metadata=own_keys(view, mark, "metadata", marks.from_tags(raw["metadata"])[1]),
        tags=own_keys(view, mark, "tags", raw.get("tags") or ()),
        config_drive=notes.get("config_drive") if mark else raw.get("config_drive"),
        force_delete="force_delete" in notes,
        stop_before_destroy="stop_first" in notes,
        # Nova shows user data to administrators only, so an unmarked server may have some.
        user_data="user_data" in notes or not mark,
        admin_pass="admin_pass" in notes,
        personality="personalities" in notes,
    )


def _in_order(server: Json, ports: list[Json]) -> list[Json]:
    """Nova lists a server's addresses in the order of its interfaces."""
    macs = [
        each.get("OS-EXT-IPS-MAC:mac_addr") for ips in server["addresses"].values() for each in ips
    ]
    return sorted(ports, key=lambda port: [*macs, port["mac_address"]].index(port["mac_address"]))
