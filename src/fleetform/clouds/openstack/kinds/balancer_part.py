"""The base of pools, listeners, health monitors and members.

A new balancer's parts go into its own request, and their steps then find them made.
"""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from functools import partial
from typing import TypeVar

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.endpoints import MEMBERS
from fleetform.clouds.openstack.kinds.base import OpenStackKind, given
from fleetform.clouds.openstack.kinds.octavia import (
    Named,
    Turns,
    balancer_address,
    balancer_of,
    status_tree,
)
from fleetform.engine.batch import Batcher
from fleetform.engine.kind import Update
from fleetform.engine.run import Run
from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.resource import Observed

P = TypeVar("P", bound=Named)


class SentParts:
    """Finds the parts that came with their balancer, even if the reply to that was lost."""

    def __init__(self, run: Run[Client, Catalog]) -> None:
        self.run = run
        self.names: dict[Address, str] = {}  # Of each part in a balancer's request.
        self._ids: dict[str, dict[tuple[str, str], str]] = {}  # Balancer -> (kind, name) -> id.
        self._reading = Batcher(self._read)

    async def take(self, part: Address) -> str | None:
        """Return a part's id, if it came with its balancer."""
        if part not in self.names:
            return None
        balancer = self.run.id_of(balancer_address(part))
        if balancer not in self._ids:
            await self._reading.submit(balancer)
        return self._ids[balancer].get((part.kind, self.names.pop(part)))

    async def _read(self, balancers: list[str]) -> list[None]:
        for balancer in set(balancers) - self._ids.keys():
            ids = {}
            for listener in await status_tree(self.run.client, balancer):
                ids["listener", listener["name"]] = listener["id"]
                for pool in listener.get("pools") or ():
                    ids["pool", pool["name"]] = pool["id"]
                    if monitor := pool.get("health_monitor"):
                        ids["health_check", monitor["name"]] = monitor["id"]
                    for member in pool.get("members") or ():
                        ids["member", member["name"]] = member["id"]
                        self.run.listing.add(MEMBERS, [member | {"pool_id": pool["id"]}])
            self._ids[balancer] = ids
        return [None] * len(balancers)


class BalancerPart(OpenStackKind[P]):
    """Something on a balancer. Every write waits for that balancer's turn."""

    @abstractmethod
    def body(self, desired: P, mark: Mark) -> Json:
        """Return a new part as Octavia takes it, without its links to other parts."""

    def request(self, desired: P, mark: Mark) -> Json:
        """Return `body`, with the part's tags and without what is unset."""
        return given(self.body(desired, mark) | {"tags": sorted(desired.tags) or None})

    def links(self, desired: P) -> Json:
        """Return what ties a part to the others, when it is made by a request of its own."""
        return {"loadbalancer_id": self.run.id_of(balancer_address(desired.address))}

    def edits(self, update: Update[P]) -> Json:
        """Return the part of a request that carries out the differences."""
        return {}

    async def poll(self, ids: Collection[str] | None) -> Mapping[str, Observed[P]]:
        seen = await super().poll(ids)
        if ids is not None:
            return seen
        # A part of a duplicate balancer must not pass for the one whose reply was lost.
        live = {f.id for address, f in self.run.live.items() if address.kind == "load_balancer"}
        return {
            id_: each
            for id_, each in seen.items()
            if balancer_of(self.run.listing, each.raw) in live
        }

    async def create(self, desired: P, mark: Mark) -> str | Observed[P]:
        if made := await self.run.get(SentParts).take(desired.address):
            return made
        body = {self.endpoint.singular: self.request(desired, mark) | self.links(desired)}
        balancer = self.run.id_of(balancer_address(desired.address))
        send = partial(self.client.octavia.write, "POST", self.path, body)
        reply = await self.run.get(Turns).write(balancer, send)
        return str(reply[self.endpoint.singular]["id"])

    async def update(self, update: Update[P]) -> None:
        """The mark travels with the change, as every write is slow."""
        body = self.marked(update.found, update.mark) | self.edits(update)
        if tags := update.diffs.get("tags"):
            body["tags"] = sorted(tags.new)
        await self.put(update.found.id, body)

    async def put(self, id_: str, body: Json) -> None:
        await self._write(id_, "PUT", {self.endpoint.singular: body})

    async def delete(self, found: Observed[P]) -> None:
        await self._write(found.id, "DELETE")
        await self.gone(found.id)

    async def _write(self, id_: str, method: str, body: Json | None = None) -> None:
        send = partial(self.client.octavia.write, method, f"{self.path}/{id_}", body)
        await self.run.get(Turns).write(balancer_of(self.run.listing, self.listed[id_]), send)
