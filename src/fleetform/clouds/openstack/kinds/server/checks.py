"""What Nova would refuse. A replacement deletes first, so the plan must find these."""

from collections.abc import Iterator
from dataclasses import replace

from fleetform.clouds.openstack.catalog import IF_ALLOWED, Catalog, image_gigabytes
from fleetform.clouds.openstack.kinds.base import misnamed_hints
from fleetform.clouds.openstack.kinds.server.boot import HYPERVISOR, NETWORK_MODE, TAGS
from fleetform.clouds.openstack.kinds.server.resource import Server
from fleetform.clouds.openstack.kinds.server_group import build_server_group, joined_by
from fleetform.clouds.openstack.settings import settings_of
from fleetform.engine.observation import View
from fleetform.model import marks
from fleetform.model.address import Address, Lookup
from fleetform.model.plan import Change
from fleetform.model.problems import Problem
from fleetform.model.values import item_digest
from fleetform.spec.node import Node


def unsupported(view: View[Catalog], server: Server) -> Iterator[Problem]:
    node, newest = view.nodes[server.address.node], view.catalog.nova_version
    for setting, value, version in (
        ("tags", server.tags, TAGS),
        ("network_mode", server.network_mode or not server.boot_ports, NETWORK_MODE),
        ("hypervisor_hostname", server.hypervisor, HYPERVISOR),
    ):
        if value and newest < version:
            cause = f"It needs Nova 2.{version}, and this is 2.{newest}."
            yield Problem(f"This cloud has no {setting}", cause, "Remove it.", node.locate(setting))
    if server.dns_names:
        yield from view.catalog.lacking("dns-integration", "dns_name", node.locate("nics"))
    for key, volume in settings_of(node).volumes.items():
        if volume.id:
            yield from _unattachable(view, node, key, volume.id)


def unbootable(view: View[Catalog], server: Server) -> Iterator[Problem]:
    node, catalog = view.nodes[server.address.node], view.catalog
    zone, _, host = (server.zone_hints or "").partition(":")
    for setting, name in ("zone", node.zone), ("zone_hints", zone):
        if name:
            yield from filter(None, [catalog.zones.find(name, node, setting).problem])
    for setting, value in ("zone_hints", host), ("hypervisor_hostname", server.hypervisor):
        if value:
            yield from view.catalog.forbidding(setting, node.locate(setting))
    yield from misnamed_hints(server.hints, "server", node, "scheduler_hints")
    files, at = server.personalities.values(), node.locate("personalities")
    yield from catalog.exceeding("maxPersonality", len(files), "personalities", at)
    for size in (len(text.encode()) for text in files):
        yield from catalog.exceeding("maxPersonalitySize", size, "bytes in a personality", at)
    yield from _unfit(view, server, node)
    yield from _out_of_reach(view, node)
    yield from _unconnected(view, server, node)


def _out_of_reach(view: View[Catalog], node: Node) -> Iterator[Problem]:
    """Under hard affinity a group shares one host, and so one zone."""
    group = build_server_group(node)
    if not (group and group.policy == "affinity" and node.zone) or group.address.node:
        return
    for other in (each for each in view.nodes.values() if each.group == node.group):
        found = view.live.get(Address(other.key, "server"))
        zones = {other.zone} if build_server_group(other) == group else set()
        if found and not found.unused and group.address in joined_by(found.mark):
            zones.add(found.resource.zone)
        if other is not node and (elsewhere := zones - {node.zone, None}):
            yield Problem(
                f"{node.key} cannot share a host with {other.key}",
                f"It is to be in {node.zone}, and {other.key} in {elsewhere.pop()}.",
                "Keep the group in one zone, or use soft-affinity.",
                node.locate("server_group"),
            )
            return


def too_much_metadata(view: View[Catalog], server: Server, change: Change) -> Iterator[Problem]:
    kept = (diff.new for diff in change.diffs if diff.name == "metadata" and not change.removes)
    if metadata := next(kept, server.metadata):
        # A password's digest is slow to make, and only the number of keys matters here.
        mark = view.owner.mark(replace(server, admin_pass=None))
        count = len(metadata) + len(marks.to_tags(mark)) + bool(server.admin_pass)
        at = view.nodes[server.address.node].locate("metadata")
        yield from view.catalog.exceeding(
            "maxServerMeta", count, "metadata items, with the mark's", at
        )


def unchangeable(view: View[Catalog], server: Server, change: Change) -> Iterator[Problem]:
    assert change.found
    node, raw = view.nodes[server.address.node], change.found.raw
    if raw.get("locked"):
        fix = f"Run `openstack server unlock {change.found.id}`, or undo the change."
        yield Problem(
            f"{server.address} is locked",
            "Nova refuses changes to a locked server.",
            fix,
            node.locate(),
        )
    old = view.catalog.flavors.raw.get(raw["flavor"].get("id"), raw["flavor"])
    new = view.catalog.flavors.raw.get(server.flavor.id)
    resizes = any(diff.name == "flavor" for diff in change.diffs)
    if resizes and new and raw["image"] and new["disk"] < old.get("disk", 0):
        yield Problem(
            f"Flavor {server.flavor} has a smaller disk",
            f"{node.key} has {old['disk']} GiB, and a resize cannot shrink that to {new['disk']}.",
            f"Choose another flavor, or rebuild the node with `--replace {node.key}`.",
            node.locate("flavor"),
        )


def _unfit(view: View[Catalog], server: Server, node: Node) -> Iterator[Problem]:
    name, catalog = settings_of(node).image, view.catalog
    image = catalog.images.raw.get(catalog.image_of(node).id) if name else None
    flavor = catalog.flavors.raw.get(server.flavor.id)
    if not (image and flavor):
        return
    root = view.live.get(server.boot_volume) if server.boot_volume else None
    if image["status"] != "active" and not (root and root.resource.image == Lookup(image["id"])):
        cause, fix = f"Glance shows it as {image['status']}.", "Wait for it, or choose another."
        yield Problem(f"Image {name} is not active", cause, fix, node.locate("image"))
    if server.image and not flavor["disk"] and catalog.is_ordinary:
        cause = "Nova lets members use such a flavor only with a volume to boot from."
        fix = f"Add boot_volume, or choose another flavor. {IF_ALLOWED}"
        yield Problem(f"Flavor {server.flavor} has no disk", cause, fix, node.locate("flavor"))
    least = image_gigabytes(image)
    disk = flavor["disk"] if server.image and flavor["disk"] else least
    if flavor["ram"] < image["min_ram"] or disk < least:
        yield Problem(
            f"Flavor {server.flavor} is too small for image {name}",
            f"The image needs {image['min_ram']} MiB of RAM and {least} GiB of disk.",
            "Choose a larger flavor.",
            node.locate("flavor"),
        )


def _unconnected(view: View[Catalog], server: Server, node: Node) -> Iterator[Problem]:
    # Nova knows that a port is meant to have no address only by this extension's field.
    if "ip_allocation" not in view.catalog.extensions:
        for index, nic in enumerate(settings_of(node).nics):
            if nic.no_fixed_ip and not nic.hotplug:
                yield Problem(
                    "This cloud cannot boot with a no_fixed_ip NIC",
                    "Nova refuses that where Neutron lacks the extension ip_allocation.",
                    "Add hotplug: true to the NIC.",
                    node.locate("nics", index, "no_fixed_ip"),
                )
    if server.network_mode == "auto":
        usable = sorted(
            raw["name"] or id_
            for id_, raw in view.catalog.networks.raw.items()
            if raw.get("shared")
            or (raw["project_id"] == view.catalog.project_id and raw["admin_state_up"])
        )
        if len(usable) > 1:
            yield Problem(
                "network_mode: auto has several networks to choose from",
                f"Nova does not choose, and the project has {', '.join(usable[:8])}.",
                "Name one under nics instead.",
                node.locate("network_mode"),
            )


def _unattachable(view: View[Catalog], node: Node, key: str, name: str) -> Iterator[Problem]:
    volume, at = view.catalog.volumes.find(name, node), node.locate("volumes", key, "id")
    if volume.problem:
        return
    if own := view.listing.address(volume.id):
        cause = f"The fleet made it as {own}, and it waits for that node."
        fix = "Bring back that node and volume name, or copy it with source_volume."
        yield Problem(f"Volume {name} is the fleet's own", cause, fix, at)
        return
    raw = view.catalog.volumes.raw[volume.id]
    for attachment in () if raw.get("multiattach") else raw["attachments"]:
        holder = view.listing.marks("server").get(attachment["server_id"])
        # One that the fleet attached itself may move from node to node.
        lent = holder and item_digest(volume, view.owner.salt) in holder.notes.get("volumes", "")
        if not (lent or (holder and holder.address.node == node.key)):
            cause = f"It is attached to server {attachment['server_id']}."
            yield Problem(f"Volume {name} is in use", cause, "Detach it there first.", at)
