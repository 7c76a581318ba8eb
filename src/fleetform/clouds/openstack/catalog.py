"""What the fleet uses but does not own, such as flavors and networks, and what the cloud offers."""

import re
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.service import Json, Service
from fleetform.clouds.shared import Index, together
from fleetform.engine.calls import CloudError
from fleetform.engine.listing import Listing
from fleetform.model.address import Lookup
from fleetform.model.problems import Location, Problem
from fleetform.model.reference import Reference
from fleetform.topology.references import SOURCE

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# Roles that OpenStack's own policies never take for an administrator's.
_ORDINARY = re.compile(r"_?member_?|manager|reader|creator|load-balancer_.*|heat_.*|swiftoperator")


class DocumentIndex(Index):
    """An index that also keeps the cloud's documents."""

    def __init__(
        self, sort: str, raws: Iterable[Json], id_: str = "id", name: str = "name"
    ) -> None:
        self.raw = {raw[id_]: raw for raw in raws}
        super().__init__(sort, ((key, raw.get(name) or "") for key, raw in self.raw.items()))


@dataclass(frozen=True, kw_only=True)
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
    default_groups: frozenset[Lookup]  # The project's own `default` security group.
    groups_in_use: frozenset[str]
    public_ports: frozenset[str]  # Those that a floating IP leads to.
    extensions: frozenset[str]  # Neutron's.
    project_id: str = ""
    roles: tuple[str, ...] = ()
    # The newest microversions, without their major part.
    nova_version: int = 0
    cinder_version: int = 0
    has_octavia: bool = True

    def lacking(self, extension: str, setting: str, at: Location) -> Iterator[Problem]:
        """Refuse a setting that needs an extension which this Neutron does not have."""
        if extension not in self.extensions:
            cause = f"Its Neutron lacks the extension {extension}."
            yield Problem(f"This cloud has no {setting}", cause, "Remove the setting.", at)

    def forbidding(self, setting: str, at: Location) -> Iterator[Problem]:
        """Refuse an administrator's setting. A role that we do not know may have been given it."""
        if self.roles and all(_ORDINARY.fullmatch(role.lower()) for role in self.roles):
            cause = f"These credentials have only the roles {', '.join(sorted(self.roles))}."
            fix = "Remove the setting, or use an administrator's credentials."
            yield Problem(f"{setting} is for administrators", cause, fix, at)


async def resolve(client: Client, references: Sequence[Reference], listing: Listing) -> Catalog:
    """Look up what the file names. What it has no use for is not asked for."""
    nova, neutron, cinder = client.nova, client.neutron, client.cinder
    sorts = {each.sort for each in references}
    jobs: dict[str, Awaitable[list[Json]]] = {
        "flavor": nova.list("/flavors/detail", "flavors"),
        "network": neutron.list("/networks", "networks"),
        "subnet": neutron.list("/subnets", "subnets"),
        "extension": neutron.list("/extensions", "extensions"),
    }
    if images := {each.name for each in references if each.sort == "image"}:
        jobs["image"] = _images(client.glance, images)
    if "key_pair" in sorts:
        jobs["key_pair"] = nova.list("/os-keypairs", "keypairs")
    if "zone" in sorts:
        jobs["zone"] = nova.list("/os-availability-zone", "availabilityZoneInfo")
    if "qos_policy" in sorts:
        jobs["qos_policy"] = _optional(neutron.list("/qos/policies", "policies"))
    if Reference("service", cinder.type) in references:
        jobs["volume_type"] = cinder.list("/types", "volume_types")
        jobs["volume_zone"] = cinder.list("/os-availability-zone", "availabilityZoneInfo")
    if "snapshot" in sorts:
        jobs["snapshot"] = cinder.list("/snapshots/detail", "snapshots")
    if "backup" in sorts:
        jobs["backup"] = _optional(cinder.list("/backups/detail", "backups"))
    kinds = ("security_group", "server_group", "volume", "port", "floating_ip")
    listed = {kind: list(listing.docs(kind).values()) for kind in kinds}
    return replace(
        _catalog(listed | await together(jobs), client.project_id),
        roles=client.roles,
        nova_version=nova.newest,
        cinder_version=cinder.newest,
        has_octavia=client.octavia.present,
    )


def offline_catalog(references: Sequence[Reference]) -> Catalog:
    """Return a catalog in which all that the file names exists, with its name for its id."""
    docs: dict[str, dict[str, Json]] = defaultdict(dict)

    def add(sort: str, name: str, **more: Any) -> None:
        docs[sort].setdefault(more.get("id", name), {"id": name, "name": name}).update(more)

    def add_place(network: str, subnet: str, ip: str) -> None:
        add("network", network)
        for version, cidr in ((4, "0.0.0.0/0"), (6, "::/0")):
            name = subnet if subnet and (":" in ip) == (version == 6) else str(version)
            more = {"network_id": network, "cidr": cidr, "ip_version": version}
            if name != subnet or f"{network}/{name}" not in docs["subnet"] or ip:
                add("subnet", name, id=f"{network}/{name}", **more)

    for sort, name, _, parent, ip in references:
        if sort == "network":
            add_place(name, "", ip)
        elif sort == "subnet":
            add_place(parent, name, ip)
        elif sort == "external_network":
            add("network", name, **{"router:external": True})
        elif sort == "key_pair":
            add(sort, name, keypair={"name": name})
        elif sort not in ("zone", "volume_zone", "floating_ip"):
            add("security_group" if sort == SOURCE else sort, name)
    add("security_group", "default", project_id="")
    lists = {sort: list(each.values()) for sort, each in docs.items()}
    alone = (each for each in lists.get("subnet", ()) if each["network_id"].startswith("/"))
    return replace(_catalog(lists, ""), subnets=DocumentIndex("subnet", alone))


def _catalog(by_sort: Mapping[str, list[Json]], project_id: str) -> Catalog:
    lists = defaultdict(list, by_sort)
    by_network = defaultdict(list)
    for subnet in lists["subnet"]:
        by_network[subnet["network_id"]].append(subnet)
    return Catalog(
        flavors=DocumentIndex("flavor", lists["flavor"]),
        images=DocumentIndex("image", lists["image"]),
        key_pairs=DocumentIndex("key pair", (k["keypair"] for k in lists["key_pair"]), "name"),
        zones=DocumentIndex("zone", lists["zone"], "zoneName"),
        networks=DocumentIndex("network", lists["network"]),
        subnets=DocumentIndex("subnet", lists["subnet"]),
        subnets_of={
            n["id"]: DocumentIndex("subnet", by_network[n["id"]]) for n in lists["network"]
        },
        security_groups=DocumentIndex("security group", lists["security_group"]),
        qos_policies=DocumentIndex("QoS policy", lists["qos_policy"]),
        server_groups=DocumentIndex("server group", lists["server_group"]),
        volumes=DocumentIndex("volume", lists["volume"]),
        volume_types=DocumentIndex("volume type", lists["volume_type"]),
        volume_zones=DocumentIndex("storage zone", lists["volume_zone"], "zoneName"),
        snapshots=DocumentIndex("snapshot", lists["snapshot"]),
        backups=DocumentIndex("backup", lists["backup"]),
        default_groups=frozenset(
            Lookup(raw["id"], "default")
            for raw in lists["security_group"]
            if raw["name"] == "default" and raw["project_id"] == project_id
        ),
        groups_in_use=frozenset(i for p in lists["port"] for i in p.get("security_groups") or ()),
        public_ports=frozenset(raw["port_id"] for raw in lists["floating_ip"]),
        extensions=frozenset(each["alias"] for each in lists["extension"]),
        project_id=project_id,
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
