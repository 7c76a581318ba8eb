"""A balancer's listeners."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.data_sources import kept_name, marked_in
from fleetform.clouds.openstack.endpoints import LISTENERS
from fleetform.clouds.openstack.kinds import port_reservation
from fleetform.clouds.openstack.kinds.balancer_part import BalancerPart
from fleetform.clouds.openstack.kinds.base import ref_to, tags_of
from fleetform.clouds.openstack.kinds.octavia import Named, balancer_of, observed
from fleetform.clouds.openstack.kinds.tags import with_tags
from fleetform.clouds.terraform import Body, Export, Pinned, TerraformMapping
from fleetform.engine.kind import Update
from fleetform.engine.observation import View
from fleetform.model import marks
from fleetform.model.address import Ref
from fleetform.model.effects import NONE, if_dropped, if_narrowed
from fleetform.model.marks import Mark
from fleetform.model.resource import Observed, replaces, updates

# Octavia's own 50 seconds would cut a quiet SSH session.
SESSION_SECONDS = 3600


@dataclass(frozen=True, kw_only=True)
class Listener(Named):
    balancer: Ref = replaces(terraform="loadbalancer_id")
    protocol: str = replaces(terraform="protocol")
    port: int = replaces()
    pool: Ref | None = updates(effect=if_dropped)
    allow: frozenset[str] = updates(frozenset(), effect=if_narrowed)
    # Seconds. None is the cloud's default.
    idle_timeout: int | None = updates(None, effect=NONE, shared=True)

    connection_limit: int | None = None  # Given at creation. None is the cloud's default.

    def claims(self) -> tuple[str, ...]:
        return (port_claim(self.balancer, self.protocol, self.port),)

    def usage(self) -> dict[str, int]:
        return {"listeners": 1}


def port_claim(balancer: Ref, protocol: str, port: int) -> str:
    return f"{protocol if protocol in ('UDP', 'SCTP') else 'TCP'} port {port} of {balancer}"


def _arguments(export: Export[Catalog], listener: Listener) -> Body:
    idle = listener.idle_timeout and listener.idle_timeout * 1000
    order = export.pin(listener.address, "allow", lambda f: f.raw["allowed_cidrs"], listener.allow)
    limit = listener.connection_limit
    if limit:
        limit = export.pin(listener.address, "limit", lambda f: f.raw["connection_limit"]) or limit
    return kept_name(export, listener) | {
        "protocol_port": Pinned(listener.port),
        "allowed_cidrs": order or sorted(listener.allow) or None,
        "connection_limit": limit if limit != -1 else None,
        "timeout_client_data": idle,
        "timeout_member_data": idle,
    }


class Listeners(BalancerPart[Listener]):
    name, resource, endpoint = "listener", Listener, LISTENERS
    terraform = with_tags(
        TerraformMapping(
            "openstack_lb_listener_v2",
            arguments=_arguments,
            ignored_after_import=marked_in("description"),
        )
    )

    @classmethod
    def parse(cls, raw: Json, mark: Mark, view: View[Catalog]) -> Observed[Listener]:
        balancer, pool = balancer_of(view.listing, raw), raw["default_pool_id"]
        idle = min(raw.get(f"timeout_{side}_data") or 0 for side in ("client", "member"))
        listener = Listener(
            address=mark.address,
            name=raw["name"],
            balancer=ref_to(view, balancer),
            protocol=raw["protocol"],
            port=raw["protocol_port"],
            pool=ref_to(view, pool) if pool else None,
            allow=frozenset(raw.get("allowed_cidrs") or ()),
            idle_timeout=idle // 1000,
            tags=tags_of(raw),
        )
        return observed(listener, raw, mark, container=balancer)

    @classmethod
    def foreign_claims(cls, raw: Json, view: View[Catalog]) -> Iterable[str]:
        balancer = ref_to(view, balancer_of(view.listing, raw))
        return [port_claim(balancer, raw["protocol"], raw["protocol_port"])]

    def body(self, desired: Listener, mark: Mark) -> Json:
        return {
            "name": desired.name,
            "description": marks.to_text(mark),
            "protocol": desired.protocol,
            "protocol_port": desired.port,
            "allowed_cidrs": sorted(desired.allow) or None,
            "connection_limit": desired.connection_limit,
            **_timeouts(desired.idle_timeout),
        }

    def links(self, desired: Listener) -> Json:
        assert desired.pool
        return super().links(desired) | {"default_pool_id": self.run.id_of(desired.pool)}

    def edits(self, update: Update[Listener]) -> Json:
        desired = update.desired
        body: Json = {}
        if "idle_timeout" in update.diffs:
            body |= _timeouts(desired.idle_timeout)
        if "allow" in update.diffs:
            body["allowed_cidrs"] = sorted(desired.allow) or None
        if "pool" in update.diffs and desired.pool:
            body["default_pool_id"] = self.run.id_of(desired.pool)
        return body

    async def create(self, desired: Listener, mark: Mark) -> str | Observed[Listener]:
        made = await super().create(desired, mark)
        await port_reservation.clear(self.run, desired.address)
        return made

    async def delete(self, found: Observed[Listener]) -> None:
        change = self.run.deletions.get(found.id)
        if change and isinstance(change.desired, Listener) and found.address.node:
            await port_reservation.reserve(self.run, found.address, change.desired.port)
        await super().delete(found)


def _timeouts(seconds: int | None) -> dict[str, Any]:
    """Null restores the cloud's default."""
    sides = ("timeout_client_data", "timeout_member_data")
    return dict.fromkeys(sides, seconds and seconds * 1000)
