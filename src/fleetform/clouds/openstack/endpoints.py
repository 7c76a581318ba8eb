"""The REST collections that hold the fleet's resources: how each is read, and where its mark is.

They are apart from the kinds because kinds read each other's: a server waits on its volumes, and
a volume on its server.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, cast

from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.service import Json, Service
from fleetform.clouds.shared import together
from fleetform.engine.calls import CloudError
from fleetform.engine.listing import MutableListing
from fleetform.model import marks
from fleetform.model.marks import Mark


@dataclass(frozen=True)
class Endpoint:
    name: str  # The kind whose documents it holds.
    service_name: str
    path: str
    singular: str
    marked_field: str = "description"
    detail: str = ""  # What follows the path in a list with details.
    version: int = 0

    def id_of(self, doc: Json) -> str:
        return str(doc["id"])

    def aliases(self, doc: Json) -> Iterable[str]:
        """A floating IP knows a balancer by its port."""
        return [doc["vip_port_id"]] if doc.get("vip_port_id") else []

    def mark_of(self, doc: Json) -> Mark | None:
        return marks.from_text(doc.get(self.marked_field))[0]

    def store(self, listing: MutableListing, docs: Collection[Json]) -> None:
        listing.add(self, docs)

    def service(self, client: Client) -> Service:
        return cast(Service, getattr(client, self.service_name))

    async def query(self, client: Client, **query: Any) -> list[Json]:
        path, key = self.path + self.detail, f"{self.singular}s"
        return await self.service(client).list(path, key, version=self.version, **query)

    async def list_all(self, client: Client) -> list[Json]:
        """Return all that the project has."""
        return await self.query(client, project_id=client.project_id)

    async def fetch_one(self, client: Client, id_: str) -> Json | None:
        path = f"{self.path}/{id_}"
        return await self.service(client).find(path, self.singular, version=self.version)

    async def fetch_each(self, client: Client, ids: Iterable[str]) -> list[Json]:
        """Return those that exist, with a request for each."""
        docs = await together({id_: self.fetch_one(client, id_) for id_ in ids})
        return [doc for doc in docs.values() if doc]


class _Servers(Endpoint):
    def mark_of(self, doc: Json) -> Mark | None:
        return marks.from_tags(doc["metadata"])[0]

    async def list_all(self, client: Client, **query: str) -> list[Json]:
        listed = map(_require_whole, await self.query(client, **query))
        return [raw for raw in listed if raw["status"] != "SOFT_DELETED"]

    async def fetch_one(self, client: Client, id_: str) -> Json | None:
        raw = await super().fetch_one(client, id_)
        return _require_whole(raw) if raw and raw["status"] != "SOFT_DELETED" else None


def _require_whole(raw: Json) -> Json:
    if "metadata" not in raw:
        raise CloudError(
            f"Nova cannot reach the cell of server {raw['id']}, so its listing is incomplete",
            fix="Try again when the cloud's operators have brought it back.",
        )
    return raw


class _ServerGroups(Endpoint):
    async def list_all(self, client: Client, urgent: bool = False) -> list[Json]:
        """This list has no `next` links, and operators choose the size of its pages."""
        groups: dict[str, Json] = {}
        while True:
            page = await self.query(client, urgent=urgent, offset=len(groups))
            if all(raw["id"] in groups for raw in page):
                return list(groups.values())
            groups |= {raw["id"]: raw for raw in page}


class _Volumes(Endpoint):
    def store(self, listing: MutableListing, docs: Collection[Json]) -> None:
        """Boot and data volumes are two kinds in one collection."""
        listing.add(VOLUMES, docs)
        listing.add(BOOT_VOLUMES, docs)

    async def list_all(self, client: Client) -> list[Json]:
        await client.cinder.open(microversions=True)
        return await self.query(client) if client.cinder.present else []


SOFT_POLICIES = 15

# From 2.69 on, a plain list shows stubs for the servers of a cell that is down.
SERVERS = _Servers("server", "nova", "/servers", "server", "metadata", "/detail", 69)
SERVER_GROUPS = _ServerGroups(
    "server_group", "nova", "/os-server-groups", "server_group", "name", version=SOFT_POLICIES
)
# The mark is in the description, since a restored backup overwrites metadata.
VOLUMES = _Volumes("volume", "cinder", "/volumes", "volume", detail="/detail")
BOOT_VOLUMES = replace(VOLUMES, name="boot_volume")
SNAPSHOTS = Endpoint("snapshot", "cinder", "/snapshots", "snapshot", detail="/detail")
NETWORKS = Endpoint("network", "neutron", "/networks", "network")
SUBNETS = Endpoint("subnet", "neutron", "/subnets", "subnet")
ROUTERS = Endpoint("router", "neutron", "/routers", "router")
PORTS = Endpoint("port", "neutron", "/ports", "port")
SECURITY_GROUPS = Endpoint("security_group", "neutron", "/security-groups", "security_group")
FLOATING_IPS = Endpoint("floating_ip", "neutron", "/floatingips", "floatingip")
LOAD_BALANCERS = Endpoint("load_balancer", "octavia", "/lbaas/loadbalancers", "loadbalancer")
POOLS = Endpoint("pool", "octavia", "/lbaas/pools", "pool")
LISTENERS = Endpoint("listener", "octavia", "/lbaas/listeners", "listener")
# These have no description. Members are read by way of their pools, in kinds/member.py.
HEALTH_CHECKS = Endpoint(
    "health_check", "octavia", "/lbaas/healthmonitors", "healthmonitor", "name"
)
MEMBERS = Endpoint("member", "octavia", "", "member", "name")

# Documents of our own making, which a listing keeps beside the cloud's.
# By port, the `addresses` that lead to it and belong to no fleet.
LOANS = Endpoint("loan", "", "", "")
# By kind, a `note` on why it could not be listed, or none if the cloud has no such thing.
UNLISTED = Endpoint("unlisted", "", "", "")
