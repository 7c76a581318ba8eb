"""What a balancer and its parts share: states, the status tree, and taking turns to write."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.octavia import NotNowError
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.endpoints import (
    HEALTH_CHECKS,
    LISTENERS,
    LOAD_BALANCERS,
    MEMBERS,
    POOLS,
)
from fleetform.clouds.openstack.kinds.base import Documents
from fleetform.clouds.openstack.kinds.tags import Tagged
from fleetform.engine.calls import CloudError
from fleetform.engine.kind import R
from fleetform.engine.listing import Listing, MutableListing
from fleetform.engine.run import Run
from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.resource import BalancerResource, Observed, State

T = TypeVar("T")
_STATES = {
    "ACTIVE": State.READY,
    "ERROR": State.FAILED,
    "PENDING_DELETE": State.GOING,
    "DELETED": State.GOING,
}


@dataclass(frozen=True, kw_only=True)
class Named(BalancerResource, Tagged):
    # Given at creation and never compared, so that an adopted balancer keeps its names.
    name: str = ""


def balancer_address(part: Address) -> Address:
    return Address("", "load_balancer", part.key.partition("/")[0])


def state_of(raw: Json) -> State:
    return _STATES.get(raw["provisioning_status"], State.BUSY)


def observed(
    resource: R, raw: Json, mark: Mark, *, container: str = "", attached: bool = False
) -> Observed[R]:
    return Observed(
        resource=resource,
        id=raw["id"],
        mark=mark,
        state=state_of(raw),
        status=raw["provisioning_status"],
        created=raw.get("created_at") or "",
        attached=attached,
        container=container,
        raw=raw,
    )


def pool_of(raw: Json) -> str:
    """Return the id of a member's or a health monitor's pool."""
    return str(raw.get("pool_id") or next((pool["id"] for pool in raw["pools"]), ""))


def balancer_of(listing: Listing, raw: Json) -> str:
    """Return the id of any part's balancer."""
    if "loadbalancers" not in raw:
        raw = listing.docs("pool").get(pool_of(raw), {})
    return next((str(each["id"]) for each in raw.get("loadbalancers", ())), "")


def foreign_on(listing: Listing, kind: str, balancer_id: str) -> list[Json]:
    return [raw for raw in listing.theirs(kind) if balancer_of(listing, raw) == balancer_id]


def forget_parts(listing: MutableListing, balancer_id: str, *, ours_only: bool = False) -> None:
    # What is in a pool finds its balancer through it, so pools go last.
    for endpoint in MEMBERS, HEALTH_CHECKS, LISTENERS, POOLS:
        docs = listing.docs(endpoint.name)
        for id_ in list(listing.marks(endpoint.name) if ours_only else docs):
            if balancer_of(listing, docs[id_]) == balancer_id:
                listing.remove(endpoint, id_)


async def status_tree(client: Client, balancer_id: str) -> list[Json]:
    """Return each listener with its pools, and those with their members."""
    tree = await client.octavia.find(f"/lbaas/loadbalancers/{balancer_id}/statuses", "statuses")
    return list(tree["loadbalancer"].get("listeners") or ()) if tree else []


class Turns:
    """Octavia refuses a write to any part of a balancer while another is pending."""

    def __init__(self, run: Run[Client, Catalog]) -> None:
        self.run, self.timing, self.docs = run, run.timing, run.get(Documents)
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._stuck: dict[str, CloudError] = {}

    async def write(self, id_: str, write: Callable[[], Awaitable[T]]) -> T:
        """Run `write` while the balancer is idle, and return once that has taken effect."""
        async with self._locks[id_]:
            result = await self._when_idle(id_, write, self._usable)
            await self._usable(id_)
            return result

    async def delete(self, id_: str, delete: Callable[[], Awaitable[None]]) -> None:
        """Run `delete` while the balancer is idle, be it in ERROR."""
        async with self._locks[id_]:
            await self._when_idle(id_, delete, self._idle)

    async def _when_idle(
        self, id_: str, write: Callable[[], Awaitable[T]], wait: Callable[[str], Awaitable[object]]
    ) -> T:
        deadline = time.monotonic() + self.timing.wait
        known = self.run.listing.docs("load_balancer").get(id_)
        idle = known is not None and state_of(known) is State.READY
        while True:
            if not idle:
                await wait(id_)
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
            raise CloudError(in_error(id_))

    async def _idle(self, id_: str) -> Json | None:
        # Those queued behind a write that waited in vain do not each wait as long again.
        if id_ in self._stuck and not _is_idle(await self.docs.fetch_one(LOAD_BALANCERS, id_)):
            raise self._stuck[id_]
        self._stuck.pop(id_, None)
        try:
            return await self.docs.watch(LOAD_BALANCERS, id_, _is_idle, "leave its PENDING state")
        except CloudError as error:
            self._stuck[id_] = error
            raise


def _is_idle(raw: Json | None) -> bool:
    return raw is None or state_of(raw) is not State.BUSY


def in_error(id_: str) -> str:
    return (
        f"balancer {id_} is in ERROR, and Octavia gives no reason. The next apply replaces it, "
        "unless the cloud's operator repairs it first with a failover"
    )
