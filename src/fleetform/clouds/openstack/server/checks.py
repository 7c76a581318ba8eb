"""What Nova would refuse. A replacement deletes first, so the plan must find these."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fleetform.clouds.openstack.catalog import settings_of
from fleetform.clouds.openstack.server import boot
from fleetform.clouds.openstack.server.resource import Server
from fleetform.model.address import Lookup
from fleetform.model.problems import Problem
from fleetform.model.values import item_digest
from fleetform.spec.node import Node

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack


def unsupported(cloud: "OpenStack", server: Server) -> Iterator[Problem]:
    node, newest = cloud.nodes[server.address.node], cloud.nova.newest
    for setting, value, version in (
        ("tags", server.tags, boot.TAGS),
        ("network_mode", server.network_mode, boot.NETWORK_MODE),
        ("hypervisor_hostname", server.hypervisor, boot.HYPERVISOR),
    ):
        if value and newest < version:
            cause = f"It needs Nova 2.{version}, and this is 2.{newest}."
            yield Problem(f"This cloud has no {setting}", cause, "Remove it.", node.locate(setting))
    if server.dns_names:
        yield from cloud.lacking("dns-integration", "dns_name", node.locate("nics"))
    for key, volume in settings_of(node).volumes.items():
        if volume.id:
            yield from _unattachable(cloud, node, key, volume.id)


def unbootable(cloud: "OpenStack", server: Server) -> Iterator[Problem]:
    node, catalog = cloud.nodes[server.address.node], cloud.catalog
    zone, _, host = (server.zone_hints or "").partition(":")
    for setting, name in ("zone", node.zone), ("zone_hints", zone):
        if name:
            yield from filter(None, [catalog.zones.find(name, node, setting).problem])
    for setting, value in ("zone_hints", host), ("hypervisor_hostname", server.hypervisor):
        if value:
            yield from cloud.forbidding(setting, node.locate(setting))
    yield from _unfit(cloud, server, node)
    yield from _unconnected(cloud, server, node)


def _unfit(cloud: "OpenStack", server: Server, node: Node) -> Iterator[Problem]:
    name, catalog = settings_of(node).image, cloud.catalog
    image = catalog.images.raw.get(catalog.images.find(name, node).id) if name else None
    flavor = catalog.flavors.raw.get(server.flavor.id)
    if not (image and flavor):
        return
    root = cloud.live.get(server.boot_volume) if server.boot_volume else None
    if image["status"] != "active" and not (root and root.resource.image == Lookup(image["id"])):
        cause, fix = f"Glance shows it as {image['status']}.", "Wait for it, or choose another."
        yield Problem(f"Image {name} is not active", cause, fix, node.locate("image"))
    # A flavor with no disk takes the image's size.
    disk = flavor["disk"] if server.image and flavor["disk"] else image["min_disk"]
    if flavor["ram"] < image["min_ram"] or disk < image["min_disk"]:
        yield Problem(
            f"Flavor {server.flavor} is too small for image {name}",
            f"The image needs {image['min_ram']} MiB of RAM and {image['min_disk']} GiB of disk.",
            "Choose a larger flavor.",
            node.locate("flavor"),
        )


def _unconnected(cloud: "OpenStack", server: Server, node: Node) -> Iterator[Problem]:
    # Nova knows that a port is meant to have no address only by this extension's field.
    if "ip_allocation" not in cloud.extensions:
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
            for id_, raw in cloud.catalog.networks.raw.items()
            if raw.get("shared")
            or (raw["project_id"] == cloud.project_id and raw["admin_state_up"])
        )
        if len(usable) > 1:
            yield Problem(
                "network_mode: auto has several networks to choose from",
                f"Nova does not choose, and the project has {', '.join(usable[:8])}.",
                "Name one under nics instead.",
                node.locate("network_mode"),
            )


def _unattachable(cloud: "OpenStack", node: Node, key: str, name: str) -> Iterator[Problem]:
    volume, at = cloud.catalog.volumes.find(name, node), node.locate("volumes", key, "id")
    if volume.problem:
        return
    if own := cloud.volumes.ours.get(volume.id):
        cause = f"The fleet made it as {own.address}, and it waits for that node."
        fix = "Bring back that node and volume name, or copy it with source_volume."
        yield Problem(f"Volume {name} is the fleet's own", cause, fix, at)
        return
    raw = cloud.catalog.volumes.raw[volume.id]
    for attachment in () if raw.get("multiattach") else raw["attachments"]:
        holder = cloud.servers.ours.get(attachment["server_id"])
        # One that the fleet attached itself may move from node to node.
        lent = holder and item_digest(volume, cloud.owner.salt) in holder.mark.notes.get(
            "volumes", ""
        )
        if not (lent or (holder and holder.address.node == node.key)):
            cause = f"It is attached to server {attachment['server_id']}."
            yield Problem(f"Volume {name} is in use", cause, "Detach it there first.", at)
