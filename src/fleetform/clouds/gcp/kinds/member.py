"""Network endpoints: the instances behind a balancer."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from fleetform.clouds.gcp import data_sources
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.client.compute import Client
from fleetform.clouds.gcp.data_sources import Job
from fleetform.clouds.gcp.documents import link_of
from fleetform.clouds.gcp.kinds.base import GoogleKind
from fleetform.clouds.gcp.kinds.endpoint_group import EndpointGroups
from fleetform.clouds.gcp.names import name_of
from fleetform.clouds.gcp.relations import ip_in_use, path_to
from fleetform.clouds.shared import together
from fleetform.clouds.terraform import Attr, Body, TerraformMapping
from fleetform.engine.calls import CloudError, ignore_missing
from fleetform.engine.listing import Doc, Listing
from fleetform.engine.observation import View
from fleetform.engine.poller import Poller
from fleetform.engine.run import Run
from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.resource import BalancerResource, Observed, ServingMember, replaces


@dataclass(frozen=True, kw_only=True)
class Member(BalancerResource):
    """An instance in an endpoint group. It has no mark: it is ours when both of those are."""

    group: Address = replaces()
    server: Address = replaces()
    instance: str = replaces()

    def service(self) -> str:
        return "/".join(self.group.key.split("/")[:2])


@dataclass(frozen=True, kw_only=True)
class PoolMember(Member, ServingMember):
    """A node in the group behind a service."""


def _arguments(export: Job, member: Member) -> Body:
    group = export.desired[member.group]
    return {
        "network_endpoint_group": Attr(member.group, "name"),
        "zone": group.zone,
        "instance": Attr(member.server, "name"),
        "ip_address": data_sources.private_ip(export, member.address.node, group.subnet),
        "port": group.port,
    }


def _import_id(export: Job, found: Observed[Member]) -> str:
    group = export.desired[found.resource.group]
    ip = ip_in_use(export.view, found.address.node, group.subnet)
    return f"{link_of(found.raw)}/{found.resource.instance}/{ip}/{group.port or 0}"


async def list_members(
    client: Client, listing: Listing, groups: Iterable[tuple[Doc, Mark]]
) -> list[Doc]:
    """Return a document for each member that joins one of our servers to one of these groups."""
    servers = [(doc, mark.address.node) for doc, mark in listing.ours("server")]
    by_node = {node: doc for doc, node in servers}
    by_name = {(doc["zone"], doc["name"]): (doc, node) for doc, node in servers}
    members, unread = [], []
    for group, mark in groups:
        # Endpoints have no bulk list, but the size of a node's own group says enough.
        server = by_node.get(mark.address.node)
        if server and group.get("size") == 1 and server["zone"] == group["zone"]:
            members.append(_document(group, mark, server, mark.address.node))
        elif group.get("size"):
            unread.append((group, mark))
    read = await together(
        {
            group["id"]: client.pages(f"{link_of(group)}/listNetworkEndpoints", {})
            for group, _ in unread
        }
    )
    for group, mark in unread:
        for name in sorted(set(map(_instance, read[group["id"]]))):
            if held := by_name.get((group["zone"], name)):
                members.append(_document(group, mark, *held))
    return members


def _document(group: Doc, mark: Mark, server: Doc, node: str) -> Doc:
    return {
        "id": f"{group['id']}/{server['id']}",
        "mark": Mark(mark.fleet, mark.id, Address(node, "member", mark.address.key)),
        "selfLink": group["selfLink"],
        "group": mark.address,
        "instance": server["name"],
    }


def _instance(item: Doc) -> str:
    return name_of(item["networkEndpoint"].get("instance", ""))


class Members(GoogleKind[Member]):
    name, resource, mark_is_fixed = "member", Member, True
    terraform = TerraformMapping(
        "google_compute_network_endpoint", arguments=_arguments, import_id=_import_id
    )

    @classmethod
    def mark_of(cls, doc: Doc) -> Mark | None:
        return doc.get("mark")

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: View[Catalog]) -> Observed[Member]:
        group, server = doc["group"], Address(mark.address.node, "server")
        sort = Member if group.node else PoolMember
        member = sort(address=mark.address, group=group, server=server, instance=doc["instance"])
        return Observed(resource=member, id=doc["id"], mark=mark, raw=doc)

    def __init__(self, run: Run[Client, Catalog]) -> None:
        super().__init__(run)
        self._endpoints = Poller(self._listed_in, run.timing)
        self._health = Poller(self._healthy_in, run.timing)

    async def fetch(self, ids: Collection[str] | None) -> Iterable[Doc]:
        groups = (await self.run.get(EndpointGroups).poll(None)).values()
        return await list_members(self.client, self.run.listing, ((g.raw, g.mark) for g in groups))

    async def create(self, desired: Member, mark: Mark) -> Observed[Member]:
        path, node = path_to(self.run, desired.group), desired.address.node
        group, server = self.run.live[desired.group], self.run.live[desired.server]
        endpoint = {
            "instance": server.raw["name"],
            "ipAddress": ip_in_use(self.run, node, group.resource.subnet),
            **({"port": group.resource.port} if group.resource.port else {}),
        }
        body = {"networkEndpoints": [endpoint]}
        await self.client.write("POST", f"{path}/attachNetworkEndpoints", body)
        return self.read([_document(group.raw, group.mark, server.raw, node)])[0]

    async def wait_healthy(self, found: Observed[Member], seconds: float) -> None:
        """Every backend service checks its endpoints, and sends nothing to one until it passes."""
        name = found.resource.instance
        if key := self._health_key(found):
            what = f"find {name} healthy"
            await self._health.wait(key, lambda healthy: name in (healthy or ()), what, seconds)

    async def is_healthy(self, found: Observed[Member]) -> bool | None:
        if not (key := self._health_key(found)):
            return None
        healthy = await self._health.wait(key, lambda _: True, "be read")
        return found.resource.instance in (healthy or ())

    def _health_key(self, found: Observed[Member]) -> str:
        """Empty while a later apply has yet to lead traffic to the member's group."""
        group = found.resource.group
        backend = Address(group.node, "backend", found.resource.service())
        if backend not in self.run.live or group not in self.run.live[backend].resource.groups:
            return ""
        return f"{path_to(self.run, backend)} {link_of(found.raw)}"

    async def _healthy_in(self, keys: Collection[str]) -> dict[str, set[str]]:
        async def healthy(backend: str, group: str) -> set[str]:
            reply = await self.client.ask(f"{backend}/getHealth", {"group": group})
            states = reply.get("healthStatus", ())
            return {
                name_of(s.get("instance", "")) for s in states if s.get("healthState") == "HEALTHY"
            }

        return await together({key: healthy(*key.split()) for key in keys})

    async def delete(self, found: Observed[Member]) -> None:
        """Detach the endpoint, and wait while its connections drain."""
        group, name = link_of(found.raw), found.resource.instance
        if endpoints := await self._attached(found):
            try:
                body = {"networkEndpoints": endpoints}
                await self.client.write("POST", f"{group}/detachNetworkEndpoints", body)
            except CloudError:
                # An endpoint also goes with its instance.
                if await self._attached(found):
                    raise
        if found.resource.serves:
            await self._endpoints.wait(
                group, lambda listed: name not in (listed or ()), f"drain {name}"
            )

    async def _attached(self, found: Observed[Member]) -> list[Doc]:
        """A group is only read whole, so the members that leave together share one reading."""
        listed = await self._endpoints.wait(link_of(found.raw), lambda _: True, "be read")
        return [
            item["networkEndpoint"]
            for item in (listed or {}).get(found.resource.instance, ())
            if all(each.get("healthState") != "DRAINING" for each in item.get("healths", ()))
        ]

    async def _listed_in(self, groups: Collection[str]) -> dict[str, dict[str, list[Doc]]]:
        return await together({group: self._by_instance(group) for group in groups})

    async def _by_instance(self, group: str) -> dict[str, list[Doc]]:
        items: dict[str, list[Doc]] = {}
        with ignore_missing():
            path = f"{group}/listNetworkEndpoints"
            for item in await self.client.pages(path, {"healthStatus": "SHOW"}):
                items.setdefault(_instance(item), []).append(item)
        return items

    async def write_mark(self, found: Observed[Member], mark: Mark | None) -> None:
        """An endpoint has nowhere to hold one."""
