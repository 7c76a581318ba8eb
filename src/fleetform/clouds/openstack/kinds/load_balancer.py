"""Load balancers, each made with its parts in one request and deleted with them in another."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fleetform.clouds.networks import own_or
from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.data_sources import (
    kept_name,
    loans,
    marked_in,
    network_id,
    sourceless,
    subnet_id,
)
from fleetform.clouds.openstack.endpoints import LISTENERS, LOAD_BALANCERS, POOLS
from fleetform.clouds.openstack.kinds import port_reservation
from fleetform.clouds.openstack.kinds.balancer_part import BalancerPart, SentParts
from fleetform.clouds.openstack.kinds.base import OpenStackKind, given, tags_of
from fleetform.clouds.openstack.kinds.health_check import HealthCheck, HealthChecks
from fleetform.clouds.openstack.kinds.listener import Listener, Listeners
from fleetform.clouds.openstack.kinds.loans import Associations, lent_to
from fleetform.clouds.openstack.kinds.member import Member, Members
from fleetform.clouds.openstack.kinds.octavia import (
    Named,
    Turns,
    balancer_address,
    foreign_on,
    forget_parts,
    in_error,
    observed,
    state_of,
)
from fleetform.clouds.openstack.kinds.pool import Pools
from fleetform.clouds.openstack.kinds.tags import with_tags
from fleetform.clouds.shared import together
from fleetform.clouds.terraform import Attr, Body, Export, TerraformMapping
from fleetform.engine.calls import CloudError
from fleetform.engine.kind import Update
from fleetform.engine.listing import Listing
from fleetform.engine.observation import Observation, View
from fleetform.engine.run import Run
from fleetform.model import marks
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.effects import LOSES, if_dropped
from fleetform.model.marks import Mark
from fleetform.model.plan import Change
from fleetform.model.problems import Problem, some_of
from fleetform.model.resource import Observed, Protectable, State, replaces, updates

_FOREIGN_FIX = "Delete those, or the whole balancer, yourself; or keep the balancer as it is."
_PART_KINDS: dict[str, type[BalancerPart[Any]]] = {
    kind.name: kind for kind in (Pools, Listeners, HealthChecks, Members)
}


@dataclass(frozen=True, kw_only=True)
class Balancer(Named, Protectable):
    """Its address is Address("", "load_balancer", NAME), and its parts' keys are NAME/ENTRY."""

    removal = LOSES

    network: Lookup = replaces()
    subnet: Lookup | None = replaces(None)
    provider: str | None = replaces(None, terraform="loadbalancer_provider")
    flavor: Lookup | None = replaces(None)
    # Floating IPs that the user holds: we point them here, and never release them.
    borrowed_ips: frozenset[Lookup] = updates(frozenset(), effect=if_dropped, shared=True)
    # What a new balancer is made with.
    parts: tuple[Named, ...] = field(default=(), repr=False, compare=False)

    def loss(self) -> str:
        return "its private address"

    def claims(self) -> tuple[str, ...]:
        # A VIP takes one floating IP, so our own must go before a borrowed one comes.
        place = (f"the public address of {self.address}",) if self.borrowed_ips else ()
        return place + tuple(f"the floating IP {address}" for address in self.borrowed_ips)

    def shown_to_peers(self) -> bool:
        return True

    def usage(self) -> dict[str, int]:
        return {"load balancers": 1}


def _arguments(export: Export[Catalog], balancer: Balancer) -> Body:
    wanted = export.view.fleet.load_balancers[balancer.address.key]
    place = [wanted.network, wanted.subnet]
    return kept_name(export, balancer) | {
        "vip_network_id": None if wanted.subnet else network_id(export, *place),
        "vip_subnet_id": wanted.subnet and subnet_id(export, wanted.network, wanted.subnet),
        "vip_address": export.pin(balancer.address, "ip", lambda f: f.raw["vip_address"], place),
        "flavor_id": sourceless(export, balancer.address, "balancer flavor", balancer.flavor),
    }


class LoadBalancers(OpenStackKind[Balancer]):
    name, resource, endpoint = "load_balancer", Balancer, LOAD_BALANCERS
    terraform = with_tags(
        TerraformMapping(
            "openstack_lb_loadbalancer_v2",
            arguments=_arguments,
            ignored_after_import=marked_in("description"),
            companions=lambda export, each: loans(export, each, Attr(each.address, "vip_port_id")),
        )
    )

    @classmethod
    def parse(cls, raw: Json, mark: Mark, view: View[Catalog]) -> Observed[Balancer]:
        catalog, port = view.catalog, raw["vip_port_id"]
        balancer = Balancer(
            address=mark.address,
            name=raw["name"],
            network=own_or(view.listing, catalog.networks.by_id(raw["vip_network_id"])),
            subnet=catalog.subnets.by_id(raw["vip_subnet_id"]),
            provider=raw.get("provider"),
            flavor=catalog.balancer_flavors.by_id(id_) if (id_ := raw.get("flavor_id")) else None,
            borrowed_ips=lent_to(view, port),
            tags=tags_of(raw),
        )
        return observed(balancer, raw, mark, attached=bool(port) and port in catalog.public_ports)

    @classmethod
    def check_removal(cls, change: Change, view: Observation[Catalog]) -> Iterator[Problem]:
        assert change.found
        if theirs := _foreign_parts(view.listing, change.found.id):
            yield Problem(
                f"{change.address} has parts that are not this fleet's",
                f"The plan would {change.action} it ({change.reason}), and with it {theirs}.",
                _FOREIGN_FIX,
            )

    def __init__(self, run: Run[Client, Catalog]) -> None:
        super().__init__(run)
        self._freed: dict[Address, Json] = {}

    def explain(self, desired: Balancer, found: Observed[Balancer]) -> str:
        return in_error(found.id)

    async def create(self, desired: Balancer, mark: Mark) -> str:
        body = {
            "name": desired.name,
            "description": marks.to_text(mark),
            "vip_network_id": self.run.id_of(desired.network),
            "vip_subnet_id": desired.subnet and desired.subnet.id,
            "provider": desired.provider,
            "flavor_id": desired.flavor and desired.flavor.id,
            "tags": sorted(desired.tags) or None,
            "listeners": self._listeners(desired),
        }
        # A balancer that is made again where it was keeps its address.
        old = self._freed.get(desired.address, {})
        same_subnet = body["vip_subnet_id"] in (None, old.get("vip_subnet_id"))
        if old.get("vip_network_id") == body["vip_network_id"] and same_subnet:
            body |= {key: old[key] for key in ("vip_subnet_id", "vip_address")}
        try:
            return await self._post(body)
        except CloudError as error:
            if error.code == 501 and not desired.provider:
                error.fix = "If the cloud's default provider is OVN, set the balancer's provider."
            if error.code != 400 or not any(
                isinstance(p, Listener) and p.allow for p in desired.parts
            ):
                raise
        # Octavia before 12.0.1, 13.0.1 and 14.0.1 takes allowed_cidrs only on a listener by itself.
        for part in desired.parts:
            self.run.get(SentParts).names.pop(part.address, None)
        return await self._post(body | {"listeners": None})

    async def _post(self, body: Json) -> str:
        reply = await self.service.post(self.path, {"loadbalancer": given(body)})
        return str(reply["loadbalancer"]["id"])

    async def change(self, update: Update[Balancer]) -> None:
        if tags := update.diffs.get("tags"):
            await self.put(update.found.id, {"tags": sorted(tags.new)})
        if diff := update.diffs.get("borrowed_ips"):
            port, held = update.found.raw["vip_port_id"], update.found.resource.borrowed_ips
            wanted = update.desired.borrowed_ips
            await self.run.get(Associations).lend(port, held - diff.new, wanted, None)

    async def put(self, id_: str, body: Json) -> None:
        send = partial(
            self.client.octavia.write, "PUT", f"{self.path}/{id_}", {"loadbalancer": body}
        )
        await self.run.get(Turns).write(id_, send)

    async def delete(self, found: Observed[Balancer]) -> None:
        await self.run.get(Turns).delete(found.id, partial(self._cascade, found.id))

    async def _cascade(self, id_: str) -> None:
        raw = await self.fetch_one(id_)
        if raw and state_of(raw) is not State.GOING:
            await self._refresh_parts(raw)
            if theirs := _foreign_parts(self.run.listing, id_):
                raise CloudError(f"deleting the balancer would take {theirs}. {_FOREIGN_FIX}")
            await self._reserve_ports(id_)
            await self.client.octavia.write("DELETE", f"{self.path}/{id_}", cascade="true")
        left = raw and await self.docs.watch(LOAD_BALANCERS, id_, _is_over, "go")
        if left and state_of(left) is State.FAILED:
            raise CloudError(f"deleting balancer {id_} ended in ERROR; ask the cloud's operator")
        if (change := self.run.deletions.get(id_)) and change.desired:
            self._freed[change.address] = self.listed[id_]
        forget_parts(self.run.listing, id_)

    async def _reserve_ports(self, id_: str) -> None:
        if not (whole := self.run.deletions.get(id_)) or not whole.desired:
            return
        jobs = {
            key: port_reservation.reserve(self.run, change.address, change.desired.port)
            for key, change in self.run.deletions.items()
            if isinstance(change.desired, Listener)
            and change.address.node
            and balancer_address(change.address) == whole.address
        }
        await together(jobs)

    async def _refresh_parts(self, balancer: Json) -> None:
        """Learn of the listeners and pools that a balancer has gained or lost since the plan."""
        listing = self.run.listing
        for endpoint in LISTENERS, POOLS:
            named = {part["id"] for part in balancer[f"{endpoint.singular}s"]}
            new = named - listing.docs(endpoint.name).keys()
            listing.add(endpoint, await endpoint.fetch_each(self.client, new))
            for raw in foreign_on(listing, endpoint.name, balancer["id"]):
                if raw["id"] not in named:
                    listing.remove(endpoint, raw["id"])

    def _listeners(self, balancer: Balancer) -> list[Json]:
        """Return the `listeners` of the request that makes a balancer."""
        run = self.run
        parts = [p for p in balancer.parts if not isinstance(p, Member) or self._can_join(p)]
        bodies = {
            part.address: run.get(_PART_KINDS[part.address.kind]).request(
                part, run.owner.mark(part)
            )
            for part in parts
        }
        run.get(SentParts).names |= {address: body["name"] for address, body in bodies.items()}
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

    def _can_join(self, member: Member) -> bool:
        """The others join by themselves: once they have a port, or once their node is back."""
        run = self.run
        server = run.live.get(Address(member.address.node, "server"))
        port = run.live.get(member.nic) if member.nic else None
        if member.serves and server and server.id in run.deletions:
            return False
        return port is not None and port.id not in run.deletions and bool(port.raw["fixed_ips"])


def _foreign_parts(listing: Listing, id_: str) -> str:
    listeners = foreign_on(listing, "listener", id_)
    names = [f"listener {each['id']} on port {each['protocol_port']}" for each in listeners]
    return some_of(names + [f"pool {each['id']}" for each in foreign_on(listing, "pool", id_)], 5)


def _is_over(raw: Json | None) -> bool:
    return raw is None or raw["provisioning_status"] in ("DELETED", "ERROR")
