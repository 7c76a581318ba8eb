"""Balancers: made whole in one request, written to in turns, and deleted whole in one request."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from fleetform.clouds.batch import Batcher
from fleetform.clouds.openstack.balancer import parking
from fleetform.clouds.openstack.balancer.octavia import NotNowError, Octavia, found, state_of
from fleetform.clouds.openstack.balancer.resources import Balancer, Listener, balancer_address
from fleetform.clouds.openstack.kind import ApiKind, given
from fleetform.clouds.openstack.service import Json
from fleetform.clouds.shared import together
from fleetform.engine.calls import CloudError
from fleetform.engine.cloud import Update
from fleetform.model import marks
from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.plan import Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Observed, State

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack

T = TypeVar("T")
_FOREIGN_FIX = "Delete those, or the whole balancer, yourself; or keep the balancer as it is."


class Balancers(ApiKind[Balancer]):
    kinds, path, singular = ("load_balancer",), "/lbaas/loadbalancers", "loadbalancer"
    service: Octavia

    def __init__(self, cloud: "OpenStack", service: Octavia) -> None:
        super().__init__(cloud, service)
        self.public_ports: set[str] = set()  # Those that a floating IP leads to.
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._stuck: dict[str, CloudError] = {}
        self._cascades: dict[str, Batcher[None, None]] = {}
        self._freed: dict[Address, Json] = {}

    def read(self, raw: Json, mark: Mark) -> Observed[Balancer]:
        catalog, port = self.cloud.catalog, raw["vip_port_id"]
        balancer = Balancer(
            address=mark.address,
            name=raw["name"],
            network=catalog.networks.by_id(raw["vip_network_id"]),
            subnet=catalog.subnets.by_id(raw["vip_subnet_id"]),
            borrowed_ips=self.cloud.floating_ips.lent_to(port) if port else frozenset(),
        )
        return found(balancer, raw, mark, attached=bool(port) and port in self.public_ports)

    def at_port(self, port_id: str) -> Address | None:
        return next(
            (f.address for f in self.ours.values() if f.raw["vip_port_id"] == port_id), None
        )

    def explain(self, desired: Balancer, found: Observed[Balancer]) -> str:
        return _in_error(found.id)

    async def create(self, desired: Balancer, mark: Mark) -> str:
        body = {
            "name": desired.name,
            "description": marks.to_text(mark),
            "vip_network_id": desired.network.id,
            "vip_subnet_id": desired.subnet and desired.subnet.id,
            "listeners": self.cloud.balancing.tree.plant(desired),
        }
        # A balancer that is made again where it was keeps its address.
        old = self._freed.get(desired.address, {})
        same_subnet = body["vip_subnet_id"] in (None, old.get("vip_subnet_id"))
        if old.get("vip_network_id") == desired.network.id and same_subnet:
            body |= {key: old[key] for key in ("vip_subnet_id", "vip_address")}
        reply = await self.service.post(self.path, {self.singular: given(body)})
        return str(reply[self.singular]["id"])

    async def change(self, update: Update[Balancer]) -> None:
        if diff := update.diffs.get("borrowed_ips"):
            floating, port = self.cloud.floating_ips, update.found.raw["vip_port_id"]
            async with floating.lending:
                for address in update.found.resource.borrowed_ips - diff.new:
                    await floating.withdraw(address.id, port)
                for address in update.desired.borrowed_ips:
                    await floating.point(address.id, port)

    async def put(self, id_: str, body: Json) -> None:
        send = partial(self.service.write, "PUT", f"{self.path}/{id_}", {self.singular: body})
        await self.in_turn(id_, send)

    async def in_turn(self, id_: str, write: Callable[[], Awaitable[T]]) -> T:
        """Run `write` while the balancer is idle, and return once that has taken effect.

        Octavia refuses a write to any part of a balancer while another is pending.
        """
        async with self._turns[id_]:
            result = await self._when_idle(id_, write)
            await self._usable(id_)
            return result

    async def delete(self, found: Observed[Balancer]) -> None:
        await self.cascade(found.id)

    async def cascade(self, id_: str) -> None:
        """Delete a balancer with its parts. Each of those may ask; one request answers all."""

        async def once(callers: list[None]) -> list[None]:
            if id_ in self.raw:
                async with self._turns[id_]:
                    await self._when_idle(id_, partial(self._cascade, id_), deleting=True)
            return callers

        await self._cascades.setdefault(id_, Batcher(once)).submit(None)

    def check_removal(self, change: Change) -> Iterator[Problem]:
        assert change.found
        if theirs := self._foreign_parts(change.found.raw):
            yield Problem(
                f"{change.address} has parts that are not this fleet's",
                f"The plan would {change.action} it ({change.reason}), and with it {theirs}.",
                _FOREIGN_FIX,
            )

    async def _cascade(self, id_: str) -> None:
        raw = await self.fetch_one(id_)
        if raw and state_of(raw) is not State.GOING:
            await self.cloud.balancing.complete(raw)
            if theirs := self._foreign_parts(raw):
                raise CloudError(f"deleting the balancer would take {theirs}. {_FOREIGN_FIX}")
            await self._park_ports(id_)
            await self.service.write("DELETE", f"{self.path}/{id_}", cascade="true")
        if raw and (left := await self.watch(id_, _is_over, "go")) and not _is_deleted(left):
            raise CloudError(f"deleting balancer {id_} ended in ERROR; ask the cloud's operator")
        if (change := self.cloud.removals.get(id_)) and change.desired:
            self._freed[change.address] = self.raw[id_]
        self.cloud.balancing.forget(id_)

    async def _park_ports(self, id_: str) -> None:
        if not (whole := self.cloud.removals.get(id_)) or not whole.desired:
            return
        jobs = {
            key: parking.park(self.cloud, change.address, change.desired.port)
            for key, change in self.cloud.removals.items()
            if isinstance(change.desired, Listener)
            and change.address.node
            and balancer_address(change.address) == whole.address
        }
        await together(jobs)

    def _foreign_parts(self, raw: Json) -> str:
        parts = self.cloud.balancing
        names = [
            f"listener {each['id']} on port {each['protocol_port']}"
            for each in parts.listeners.foreign_on(raw["id"])
        ]
        names += [f"pool {each['id']}" for each in parts.pools.foreign_on(raw["id"])]
        return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")

    async def _when_idle(
        self, id_: str, write: Callable[[], Awaitable[T]], *, deleting: bool = False
    ) -> T:
        deadline = time.monotonic() + self.timing.wait
        idle = id_ in self.raw and state_of(self.raw[id_]) is State.READY
        while True:
            if not idle:
                await (self._idle if deleting else self._usable)(id_)
            try:
                return await write()
            except NotNowError as error:
                if time.monotonic() > deadline:
                    waited = f"gave up after {self.timing.wait:g} s of waiting for a turn"
                    raise CloudError(f"{waited}: {error}") from None
                idle = False

    async def _usable(self, id_: str) -> None:
        raw = await self._idle(id_)
        if raw is None or state_of(raw) is State.GOING:
            raise CloudError(f"balancer {id_} was deleted meanwhile")
        if state_of(raw) is State.FAILED:
            raise CloudError(_in_error(id_))

    async def _idle(self, id_: str) -> Json | None:
        # Those queued behind a write that waited in vain do not each wait as long again.
        if id_ in self._stuck and not _is_idle(await self.fetch_one(id_)):
            raise self._stuck[id_]
        self._stuck.pop(id_, None)
        try:
            return await self.watch(id_, _is_idle, "leave its PENDING state")
        except CloudError as error:
            self._stuck[id_] = error
            raise


def _is_idle(raw: Json | None) -> bool:
    return raw is None or state_of(raw) is not State.BUSY


def _is_deleted(raw: Json) -> bool:
    return bool(raw["provisioning_status"] == "DELETED")


def _is_over(raw: Json | None) -> bool:
    return raw is None or _is_deleted(raw) or state_of(raw) is State.FAILED


def _in_error(id_: str) -> str:
    return (
        f"balancer {id_} is in ERROR, and Octavia gives no reason. The next apply replaces it, "
        "unless the cloud's operator repairs it first with a failover"
    )
