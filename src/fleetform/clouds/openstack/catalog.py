"""What the fleet uses but does not own: flavors, images, networks and the like."""

import re
from collections import defaultdict
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from fleetform.clouds.openstack.service import Json, Service
from fleetform.clouds.openstack.settings import Settings
from fleetform.clouds.shared import Index, together
from fleetform.engine.calls import CloudError
from fleetform.spec.node import Node

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def settings_of(node: Node) -> Settings:
    return cast(Settings, node.settings)


class DocumentIndex(Index):
    """An index that also keeps the cloud's documents."""

    def __init__(
        self, sort: str, raws: Iterable[Json], id_: str = "id", name: str = "name"
    ) -> None:
        self.raw = {raw[id_]: raw for raw in raws}
        super().__init__(sort, ((key, raw.get(name) or "") for key, raw in self.raw.items()))


@dataclass(frozen=True)
class Catalog:
    flavors: DocumentIndex
    images: DocumentIndex
    key_pairs: DocumentIndex
    zones: DocumentIndex
    networks: DocumentIndex
    subnets: DocumentIndex
    subnets_of: dict[str, DocumentIndex]
    security_groups: DocumentIndex
    qos_policies: DocumentIndex
    server_groups: DocumentIndex
    volumes: DocumentIndex
    volume_types: DocumentIndex
    volume_zones: DocumentIndex
    snapshots: DocumentIndex
    backups: DocumentIndex


def listings(cloud: "OpenStack") -> dict[str, Awaitable[list[Json]]]:
    """Return the requests for what the file needs. What is rarely used is not asked for."""
    nova, neutron, cinder = cloud.nova, cloud.neutron, cloud.cinder
    nodes = [settings_of(node) for node in cloud.fleet.nodes().values()]
    disks = [disk for s in nodes for disk in (s.boot_volume, *s.volumes.values()) if disk]
    jobs: dict[str, Awaitable[list[Json]]] = {
        "flavors": nova.list("/flavors/detail", "flavors"),
        "networks": neutron.list("/networks", "networks"),
        "subnets": neutron.list("/subnets", "subnets"),
    }
    if images := {s.image for s in nodes if s.image}:
        jobs["images"] = _images(cloud.glance, images)
    if any(s.key_pair for s in nodes):
        jobs["key_pairs"] = nova.list("/os-keypairs", "keypairs")
    if any(s.zone or s.zone_hints for s in nodes):
        jobs["zones"] = nova.list("/os-availability-zone", "availabilityZoneInfo")
    if any(nic.qos_policy for s in nodes for nic in s.nics):
        jobs["qos_policies"] = _optional(neutron.list("/qos/policies", "policies"))
    if disks:
        jobs["volume_types"] = cinder.list("/types", "volume_types")
        jobs["volume_zones"] = cinder.list("/os-availability-zone", "availabilityZoneInfo")
    if any(disk.snapshot for disk in disks):
        jobs["snapshots"] = cinder.list("/snapshots/detail", "snapshots")
    if any(disk.backup for disk in disks):
        jobs["backups"] = _optional(cinder.list("/backups/detail", "backups"))
    return jobs


def make_catalog(lists: dict[str, list[Json]]) -> Catalog:
    def shelf(name: str, sort: str, **keys: str) -> DocumentIndex:
        return DocumentIndex(sort, lists.get(name, ()), **keys)

    by_network = defaultdict(list)
    for subnet in lists["subnets"]:
        by_network[subnet["network_id"]].append(subnet)
    keys = (each["keypair"] for each in lists.get("key_pairs", ()))
    return Catalog(
        flavors=shelf("flavors", "flavor"),
        images=shelf("images", "image"),
        key_pairs=DocumentIndex("key pair", keys, id_="name"),
        zones=shelf("zones", "zone", id_="zoneName"),
        networks=shelf("networks", "network"),
        subnets=shelf("subnets", "subnet"),
        subnets_of={
            n["id"]: DocumentIndex("subnet", by_network[n["id"]]) for n in lists["networks"]
        },
        security_groups=shelf("security_group", "security group"),
        qos_policies=shelf("qos_policies", "QoS policy"),
        server_groups=shelf("server_group", "server group"),
        volumes=shelf("volume", "volume"),
        volume_types=shelf("volume_types", "volume type"),
        volume_zones=shelf("volume_zones", "storage zone", id_="zoneName"),
        snapshots=shelf("snapshots", "snapshot"),
        backups=shelf("backups", "backup"),
    )


async def _images(glance: Service, wanted: set[str]) -> list[Json]:
    images = await glance.list("/images", "images", limit=1000)
    known = {image.get(key) for image in images for key in ("id", "name")}
    # Hidden and community images are not in the plain list.
    extra: dict[str, Awaitable[Any]] = {
        text: _optional(_image(glance, text)) for text in wanted - known
    }
    return images + [image for found in (await together(extra)).values() for image in found]


async def _image(glance: Service, text: str) -> list[Json]:
    if _UUID.fullmatch(text):
        return [await glance.get(f"/images/{text}")]
    return await glance.list("/images", "images", name=text, visibility="community")


async def _optional(listing: Awaitable[list[Json]]) -> list[Json]:
    """A cloud without the feature has none of these, and the plan then names the setting."""
    try:
        return await listing
    except CloudError as error:
        if error.code not in (400, 404):
            raise
        return []
