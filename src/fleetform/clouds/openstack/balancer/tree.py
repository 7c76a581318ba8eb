"""A new balancer's parts go into its own request. Their steps then find them made."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

from fleetform.clouds.batch import Batcher
from fleetform.clouds.openstack.balancer.resources import (
    Balancer,
    HealthCheck,
    Listener,
    Member,
    balancer_address,
)
from fleetform.clouds.openstack.kind import given
from fleetform.clouds.openstack.service import Json
from fleetform.model.address import Address, Ref

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack


class Tree:
    def __init__(self, cloud: "OpenStack") -> None:
        self._cloud = cloud
        self._sent: dict[Address, str] = {}  # The name of each part in a balancer's request.
        self._ids: dict[str, dict[tuple[str, str], str]] = {}  # Balancer -> (kind, name) -> id.
        self._reading = Batcher(self._read)

    def plant(self, balancer: Balancer) -> list[Json]:
        """Return the `listeners` of the request that makes a balancer."""
        cloud = self._cloud
        kinds: Any = cloud.kinds
        parts = [p for p in balancer.parts if not isinstance(p, Member) or self._can_join(p)]
        bodies = {
            part.address: given(kinds[part.address.kind].body(part, cloud.owner.mark(part)))
            for part in parts
        }
        self._sent |= {address: body["name"] for address, body in bodies.items()}
        contents: dict[Ref | None, Json] = defaultdict(lambda: {"members": []})
        for part in parts:
            if isinstance(part, Member):
                contents[part.pool]["members"].append(bodies[part.address])
            elif isinstance(part, HealthCheck):
                contents[part.pool]["healthmonitor"] = bodies[part.address]
        return [
            bodies[part.address] | {"default_pool": bodies[part.pool] | contents[part.pool]}
            for part in parts
            if isinstance(part, Listener) and isinstance(part.pool, Address)
        ]

    async def made(self, part: Address) -> str | None:
        """Return a part's id, if it came with its balancer."""
        if part not in self._sent:
            return None
        balancer = self._cloud.id_of(balancer_address(part))
        if balancer not in self._ids:
            await self._reading.submit(balancer)
        return self._ids[balancer].get((part.kind, self._sent.pop(part)))

    async def listeners(self, balancer_id: str) -> list[Json]:
        """Return the status tree: each listener with its pools, and those with their members."""
        path = f"/lbaas/loadbalancers/{balancer_id}/statuses"
        tree = await self._cloud.octavia.find(path, "statuses")
        return list(tree["loadbalancer"].get("listeners") or ()) if tree else []

    def _can_join(self, member: Member) -> bool:
        """The others join by themselves: once they have a port, or once their node is back."""
        cloud = self._cloud
        server = cloud.live.get(Address(member.address.node, "server"))
        port = cloud.live.get(member.nic) if member.nic else None
        if member.serves and server and server.id in cloud.removals:
            return False
        return port is not None and port.id not in cloud.removals and bool(port.raw["fixed_ips"])

    async def _read(self, balancers: list[str]) -> list[None]:
        for balancer in set(balancers) - self._ids.keys():
            ids = {}
            for listener in await self.listeners(balancer):
                ids["listener", listener["name"]] = listener["id"]
                for pool in listener.get("pools") or ():
                    ids["pool", pool["name"]] = pool["id"]
                    if monitor := pool.get("health_monitor"):
                        ids["health_check", monitor["name"]] = monitor["id"]
                    for member in pool.get("members") or ():
                        ids["member", member["name"]] = member["id"]
                        self._cloud.balancing.members.absorb([member | {"pool_id": pool["id"]}])
            self._ids[balancer] = ids
        return [None] * len(balancers)
