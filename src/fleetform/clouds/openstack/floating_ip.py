"""Floating IPs: those that the fleet allocates, and those that it borrows."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from fleetform.clouds.openstack.catalog import settings_of
from fleetform.clouds.openstack.kind import ApiKind, given
from fleetform.clouds.openstack.outputs import addresses
from fleetform.clouds.openstack.port.resource import floating_claim
from fleetform.clouds.openstack.service import Json
from fleetform.clouds.shared import Index, basics
from fleetform.engine.calls import CloudError
from fleetform.engine.cloud import Update
from fleetform.model import marks
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.marks import Mark
from fleetform.model.plan import Action, Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Observed, Resource, noted, replaces, updates
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node


@dataclass(frozen=True, kw_only=True)
class FloatingIp(Resource):
    setting: ClassVar[str] = "floating_ip"

    network: Lookup | None = replaces(setting="floating_ip")
    port: Ref | None = updates(setting="floating_ip")
    fixed_ip: str | None = updates(None, setting="floating_ip")
    description: str = updates("", setting="floating_ip")
    dns_name: str | None = replaces(None, remembered="digest", setting="floating_ip")
    dns_domain: str | None = replaces(None, remembered="digest", setting="floating_ip")
    # The file names the address that we allocated, which makes it the user's to keep.
    held: bool = noted(False, "floating_ip")
    subnets: tuple[Lookup, ...] = ()  # To try in turn. They matter only at allocation.

    def claims(self) -> tuple[str, ...]:
        return (floating_claim(self.port),) if isinstance(self.port, Address) else ()

    def usage(self) -> dict[str, int]:
        return {"floating IPs": 1}


class FloatingIps(ApiKind[FloatingIp]):
    kinds, path, singular = ("floating_ip",), "/floatingips", "floatingip"
    _lent: dict[str, dict[str, str]]  # Port -> id -> address.

    @cached_property
    def lending(self) -> asyncio.Lock:
        """Held to point a borrowed address, which may be moving between two things of ours."""
        return asyncio.Lock()

    def desire(self, node: Node) -> FloatingIp | None:
        wanted = settings_of(node).floating_ip
        if wanted is None or (wanted.address and not self._owns(node, wanted.address)):
            return None
        network = self.external(wanted.network, node, "floating_ip") if wanted.network else None
        return FloatingIp(
            address=Address(node.key, "floating_ip"),
            network=network,
            port=Address(node.key, "port", wanted.nic),
            fixed_ip=wanted.fixed_ip,
            description=wanted.description or "",
            dns_name=wanted.dns_name,
            dns_domain=wanted.dns_domain,
            held=bool(wanted.address),
            subnets=tuple(self._subnet(name, network, node) for name in wanted.subnets),
            **basics(self.cloud.fleet, node),
        )

    def external(self, name: str, source: Node | Fleet, *path: str) -> Lookup:
        networks = self.cloud.catalog.networks.raw.values()
        external = ((each["id"], each["name"]) for each in networks if each.get("router:external"))
        return Index("external network", external).find(name, source, *path)

    def borrowed(self, node: Node, nic: str) -> dict[str, Any]:
        """Return the fields of a Port for the address that its node borrows."""
        wanted = settings_of(node).floating_ip
        if not (wanted and wanted.address and wanted.nic == nic) or self._owns(
            node, wanted.address
        ):
            return {}
        address = self.held(wanted.address, node, "floating_ip", "address")
        if wanted.network and not address.problem:
            home = self.cloud.catalog.networks.by_id(self.raw[address.id]["floating_network_id"])
            if wanted.network not in (home.id, home.name):
                summary, at = f"{address} is not on {wanted.network}", node.locate("floating_ip")
                problem = Problem(summary, f"It is on {home}.", "Remove network.", at)
                address = Lookup("", wanted.address, problem)
        return {"borrowed_ips": frozenset({address}), "borrowed_to": wanted.fixed_ip}

    def held(self, address: str, source: Node | Fleet, *path: str) -> Lookup:
        """Resolve an address that the project holds and no fleet owns."""
        for raw in self.raw.values():
            if raw["floating_ip_address"] == address and (mark := self.mark_of(raw)):
                cause = f"Fleet {mark.fleet} allocated it for {mark.address}."
                fix = "To free it, name it in `address` there and apply, then remove it there."
                problem = Problem(f"Cannot borrow {address}", cause, fix, source.locate(*path))
                return Lookup("", address, problem)
        free = (raw for raw in self.raw.values() if not self.mark_of(raw))
        index = Index("floating IP to borrow", ((r["id"], r["floating_ip_address"]) for r in free))
        return index.find(address, source, *path)

    def lent_to(self, port_id: str) -> frozenset[Lookup]:
        """Return the addresses, not ours, that lead to a port."""
        return frozenset(Lookup(*pair) for pair in self._lent.get(port_id, {}).items())

    async def leading_to(self, port_id: str) -> list[Json]:
        return await self._list(port_id=port_id)

    def dropped_names(self) -> Iterator[str]:
        """Without an external DNS service, Neutron accepts these fields and keeps nothing."""
        named = (each for each in self.ours.values() if "dns_name" in each.mark.notes)
        if nodes := sorted(each.address.node for each in named if not each.raw.get("dns_name")):
            yield (
                f"Neutron did not keep the DNS name of the floating IP of {', '.join(nodes)}: "
                "this cloud has no external DNS service."
            )

    def take_stock(self, raws: Iterable[Json]) -> None:
        """Learn of the borrowed addresses, which ports need before floating IPs can be read."""
        self._lent = defaultdict(dict)
        for raw in raws:
            self._note_loan(raw)

    def _note_loan(self, raw: Json) -> None:
        if not self.mark_of(raw):
            self._lent[raw["port_id"]][raw["id"]] = raw["floating_ip_address"]

    def read(self, raw: Json, mark: Mark) -> Observed[FloatingIp]:
        resource = FloatingIp(
            address=mark.address,
            network=self.cloud.catalog.networks.by_id(raw["floating_network_id"]),
            port=self.cloud.port_ref(raw["port_id"]) if raw["port_id"] else None,
            fixed_ip=raw["fixed_ip_address"],
            description=marks.from_text(raw["description"])[1],
            dns_name=raw.get("dns_name") or None,
            dns_domain=raw.get("dns_domain") or None,
        )
        return Observed(
            resource=resource,
            id=raw["id"],
            mark=mark,
            created=raw.get("created_at", ""),
            attached=bool(raw["port_id"]),
            raw=raw,
        )

    def foreign_claims(self, raw: Json) -> Iterable[str]:
        elsewhere = raw["port_id"] and isinstance(self.cloud.port_ref(raw["port_id"]), Lookup)
        return [f"the floating IP {raw['floating_ip_address']}"] if elsewhere else []

    async def create(self, desired: FloatingIp, mark: Mark) -> Observed[FloatingIp]:
        assert desired.network and desired.port
        port_id = self.cloud.port_id(desired.port)
        body = {
            "floating_network_id": desired.network.id,
            "port_id": port_id,
            "fixed_ip_address": desired.fixed_ip or self._first_address(port_id),
            "description": marks.to_text(mark, desired.description),
            "dns_name": desired.dns_name,
            "dns_domain": desired.dns_domain,
        }
        subnets = [subnet.id for subnet in desired.subnets]
        for subnet in subnets[:-1]:
            try:
                return await self.post(given(body | {"subnet_id": subnet}))
            except CloudError as error:
                if error.code not in (400, 409):  # As a full subnet answers.
                    raise
        return await self.post(given(body | {"subnet_id": next(reversed(subnets), None)}))

    async def change(self, update: Update[FloatingIp]) -> None:
        desired, id_ = update.desired, update.found.id
        if "description" in update.diffs:
            text = marks.to_text(update.interim_mark, desired.description)
            # Older Neutron takes a missing port_id as a wish to disassociate.
            await self.put(id_, {"description": text, **_association(update.found.raw)})
        if desired.port and update.diffs.keys() & {"port", "fixed_ip"}:
            await self.point(id_, self.cloud.port_id(desired.port), desired.fixed_ip)

    async def delete(self, found: Observed[FloatingIp]) -> None:
        if "held" not in found.mark.notes:
            return await super().delete(found)
        if await self.fetch_one(found.id):
            await self.put(found.id, {"description": found.resource.description, "port_id": None})
        return self.forget(found.id)

    async def write_mark(self, found: Observed[FloatingIp], mark: Mark | None) -> None:
        text = marks.to_text(mark, marks.from_text(found.raw["description"])[1])
        await self.put(found.id, {"description": text, **_association(found.raw)})

    async def point(self, id_: str, port_id: str | None, fixed_ip: str | None = None) -> None:
        fixed_ip = fixed_ip or self._first_address(port_id)
        body = {"floatingip": {"port_id": port_id, **given({"fixed_ip_address": fixed_ip})}}
        raw = (await self.service.put(f"{self.path}/{id_}", body))["floatingip"]
        for loans in self._lent.values():
            loans.pop(id_, None)
        self._note_loan(raw)
        self.absorb([raw])

    async def withdraw(self, id_: str, port_id: str) -> None:
        """Take a borrowed address off a port, unless it has moved on already."""
        if (raw := await self.fetch_one(id_)) and raw["port_id"] == port_id:
            await self.point(id_, None)

    def check(self, change: Change) -> Iterator[Problem]:
        yield from super().check(change)
        desired = change.desired
        assert isinstance(desired, FloatingIp)
        node = self.cloud.nodes.get(change.address.node)
        if node is None or change.action is Action.UPDATE:
            return
        at = node.locate("floating_ip")
        yield from (subnet.problem for subnet in desired.subnets if subnet.problem)
        if desired.held:
            cause = f"The file names its address, and a new one would differ ({change.reason})."
            fix = "Undo the change, or remove address to get a new one."
            yield Problem(f"{change.address} cannot be replaced", cause, fix, at)
        if desired.dns_name or desired.dns_domain:
            yield from self.cloud.lacking("dns-integration", "dns_name on floating IPs", at)
        if bool(desired.dns_name) != bool(desired.dns_domain):
            cause = "Neutron makes the DNS record from both."
            yield Problem("dns_name and dns_domain go together", cause, "Set both or neither.", at)

    def _first_address(self, port_id: str | None) -> str | None:
        """Neutron does not choose among a port's several IPv4 addresses."""
        port = self.cloud.ports.ours.get(port_id or "")
        node = port and self.cloud.nodes.get(port.address.node)
        if not (port and node) or len(port.raw["fixed_ips"]) < 2:
            return None
        nics = (nic for nic in settings_of(node).nics if nic.key == port.address.key)
        return next((ip for nic in nics for ip in addresses(nic, port.raw) if ":" not in ip), None)

    def _owns(self, node: Node, address: str) -> bool:
        """A file may write down the address that its node was given."""
        ours = self.by_node[node.key].values()
        return any(found.raw["floating_ip_address"] == address for found in ours)

    def _subnet(self, name: str, network: Lookup | None, node: Node) -> Lookup:
        shelf = self.cloud.catalog.subnets_of.get(network.id if network else "")
        if not (shelf and shelf.raw):
            return Lookup(name)  # Members often cannot list an external network's subnets.
        return shelf.find(name, node, "floating_ip", "subnets")


def _association(raw: Json) -> Json:
    return given({"port_id": raw["port_id"], "fixed_ip_address": raw["fixed_ip_address"]})
