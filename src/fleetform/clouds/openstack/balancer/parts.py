"""Pools, listeners and health monitors."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from fleetform.clouds.batch import Batcher
from fleetform.clouds.openstack.balancer import parking
from fleetform.clouds.openstack.balancer.octavia import Octavia, found
from fleetform.clouds.openstack.balancer.resources import (
    HealthCheck,
    Listener,
    Named,
    Pool,
    balancer_address,
    port_claim,
)
from fleetform.clouds.openstack.kind import ApiKind, given
from fleetform.clouds.openstack.service import Json
from fleetform.engine.cloud import Update
from fleetform.model import marks
from fleetform.model.marks import Mark
from fleetform.model.resource import Observed

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack

P = TypeVar("P", bound=Named)


class Part(ApiKind[P]):
    """Something on a balancer. Every write waits for that balancer's turn."""

    service: Octavia

    def __init__(self, cloud: "OpenStack", service: Octavia) -> None:
        super().__init__(cloud, service)
        self._deletions: dict[str, Batcher[None, None]] = {}

    @abstractmethod
    def body(self, desired: P, mark: Mark) -> Json:
        """Return a new part as Octavia takes it, without its links to other parts."""

    def links(self, desired: P) -> Json:
        """Return what ties a part to the others, when it is made by a request of its own."""
        return {"loadbalancer_id": self.cloud.id_of(balancer_address(desired.address))}

    def edits(self, update: Update[P]) -> Json:
        """Return the part of a request that carries out the differences."""
        return {}

    def balancer_of(self, raw: Json) -> str:
        return str(raw["loadbalancers"][0]["id"]) if raw["loadbalancers"] else ""

    def foreign_on(self, balancer_id: str) -> list[Json]:
        others = (raw for id_, raw in self.raw.items() if id_ not in self.ours)
        return [raw for raw in others if self.balancer_of(raw) == balancer_id]

    async def poll(self, ids: Collection[str] | None) -> Mapping[str, Observed[P]]:
        seen = await super().poll(ids)
        if ids is not None:
            return seen
        # A part of a duplicate balancer must not pass for the one whose reply was lost.
        live = {f.id for address, f in self.cloud.live.items() if address.kind == "load_balancer"}
        return {id_: each for id_, each in seen.items() if self.balancer_of(each.raw) in live}

    async def create(self, desired: P, mark: Mark) -> str | Observed[P]:
        if made := await self.cloud.balancing.tree.made(desired.address):
            return made
        body = {self.singular: given(self.body(desired, mark) | self.links(desired))}
        balancer = self.cloud.id_of(balancer_address(desired.address))
        send = partial(self.service.write, "POST", self.path, body)
        reply = await self.cloud.balancing.balancers.in_turn(balancer, send)
        return str(reply[self.singular]["id"])

    async def update(self, update: Update[P]) -> None:
        """The mark travels with the change, as every write is slow."""
        rest = marks.from_text(update.found.raw.get(self.marked_field))[1]
        text = marks.to_text(update.mark, rest)
        await self.put(update.found.id, {self.marked_field: text, **self.edits(update)})

    async def put(self, id_: str, body: Json) -> None:
        await self._write(id_, "PUT", {self.singular: body})

    async def delete(self, found: Observed[P]) -> None:
        if (balancer := self.balancer_of(found.raw)) in self.cloud.removals:
            await self.cloud.balancing.balancers.cascade(balancer)
        elif found.id in self.raw:
            await self.delete_alone(found)

    async def delete_alone(self, found: Observed[P]) -> None:
        """Delete a part of a balancer that stays."""
        await self.remove(found.id)

    async def remove(self, id_: str) -> None:
        """Send one request, however many ask."""

        async def once(callers: list[None]) -> list[None]:
            if id_ in self.raw:
                await self._write(id_, "DELETE")
                await self.gone(id_)
                self.forget(id_)
            return callers

        await self._deletions.setdefault(id_, Batcher(once)).submit(None)

    async def _write(self, id_: str, method: str, body: Json | None = None) -> None:
        send = partial(self.service.write, method, f"{self.path}/{id_}", body)
        await self.cloud.balancing.balancers.in_turn(self.balancer_of(self.raw[id_]), send)


class Pools(Part[Pool]):
    kinds, path, singular = ("pool",), "/lbaas/pools", "pool"

    def read(self, raw: Json, mark: Mark) -> Observed[Pool]:
        balancer = self.cloud.balancing.balancers.ref(self.balancer_of(raw))
        pool = Pool(
            address=mark.address, name=raw["name"], balancer=balancer, protocol=raw["protocol"]
        )
        return found(pool, raw, mark, attached=bool(raw["listeners"] or raw["members"]))

    def body(self, desired: Pool, mark: Mark) -> Json:
        return {
            "name": desired.name,
            "description": marks.to_text(mark),
            "protocol": desired.protocol,
            "lb_algorithm": "ROUND_ROBIN",
        }


class Listeners(Part[Listener]):
    kinds, path, singular = ("listener",), "/lbaas/listeners", "listener"

    def read(self, raw: Json, mark: Mark) -> Observed[Listener]:
        parts, pool = self.cloud.balancing, raw["default_pool_id"]
        idle = min(raw.get(f"timeout_{side}_data") or 0 for side in ("client", "member"))
        listener = Listener(
            address=mark.address,
            name=raw["name"],
            balancer=parts.balancers.ref(self.balancer_of(raw)),
            protocol=raw["protocol"],
            port=raw["protocol_port"],
            pool=parts.pools.ref(pool) if pool else None,
            allow=frozenset(raw.get("allowed_cidrs") or ()),
            idle_timeout=idle // 1000,
        )
        return found(listener, raw, mark)

    def foreign_claims(self, raw: Json) -> Iterable[str]:
        balancer = self.cloud.balancing.balancers.ref(self.balancer_of(raw))
        return [port_claim(balancer, raw["protocol"], raw["protocol_port"])]

    def body(self, desired: Listener, mark: Mark) -> Json:
        return {
            "name": desired.name,
            "description": marks.to_text(mark),
            "protocol": desired.protocol,
            "protocol_port": desired.port,
            "allowed_cidrs": sorted(desired.allow) or None,
            **_timeouts(desired.idle_timeout),
        }

    def links(self, desired: Listener) -> Json:
        assert desired.pool
        return super().links(desired) | {"default_pool_id": self.cloud.id_of(desired.pool)}

    def edits(self, update: Update[Listener]) -> Json:
        desired = update.desired
        body: Json = {}
        if "idle_timeout" in update.diffs:
            body |= _timeouts(desired.idle_timeout)
        if "allow" in update.diffs:
            body["allowed_cidrs"] = sorted(desired.allow) or None
        if "pool" in update.diffs and desired.pool:
            body["default_pool_id"] = self.cloud.id_of(desired.pool)
        return body

    async def create(self, desired: Listener, mark: Mark) -> str | Observed[Listener]:
        made = await super().create(desired, mark)
        await parking.clear(self.cloud, desired.address)
        return made

    async def delete_alone(self, found: Observed[Listener]) -> None:
        change = self.cloud.removals.get(found.id)
        if change and isinstance(change.desired, Listener) and found.address.node:
            await parking.park(self.cloud, found.address, change.desired.port)
        await super().delete_alone(found)


def _timeouts(seconds: int | None) -> dict[str, Any]:
    """Null restores the cloud's default."""
    sides = ("timeout_client_data", "timeout_member_data")
    return dict.fromkeys(sides, seconds and seconds * 1000)


class PoolPart(Part[P]):
    """What lives in a pool, and goes with it. Having no description, it is marked by name."""

    marked_field = "name"

    @abstractmethod
    def pool_of(self, raw: Json) -> str:
        """Return the pool's id."""

    def balancer_of(self, raw: Json) -> str:
        pools = self.cloud.balancing.pools
        pool = pools.raw.get(self.pool_of(raw))
        return pools.balancer_of(pool) if pool else ""

    async def delete(self, found: Observed[P]) -> None:
        pools, pool = self.cloud.balancing.pools, self.pool_of(found.raw)
        if pool not in pools.raw:
            self.forget(found.id)
        elif pool in self.cloud.removals and pool in pools.ours:
            await pools.delete(pools.ours[pool])
            self.forget(found.id)
        else:
            await super().delete(found)


class HealthChecks(PoolPart[HealthCheck]):
    kinds, path, singular = ("health_check",), "/lbaas/healthmonitors", "healthmonitor"

    def pool_of(self, raw: Json) -> str:
        return str(raw["pools"][0]["id"]) if raw["pools"] else ""

    def read(self, raw: Json, mark: Mark) -> Observed[HealthCheck]:
        check = HealthCheck(
            address=mark.address,
            pool=self.cloud.balancing.pools.ref(self.pool_of(raw)),
            protocol=raw["type"],
            path=raw.get("url_path"),
        )
        return found(check, raw, mark)

    def body(self, desired: HealthCheck, mark: Mark) -> Json:
        return {
            "name": marks.to_text(mark),
            "type": desired.protocol,
            "delay": 5,
            "timeout": 4,
            "max_retries": 2,
            "max_retries_down": 3,
            "url_path": desired.path,
            "expected_codes": "200-299" if desired.path else None,
        }

    def links(self, desired: HealthCheck) -> Json:
        return {"pool_id": self.cloud.id_of(desired.pool)}

    def edits(self, update: Update[HealthCheck]) -> Json:
        return {"url_path": update.desired.path} if "path" in update.diffs else {}
