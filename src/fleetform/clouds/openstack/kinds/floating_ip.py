"""The floating IPs that the fleet allocates. Those that it borrows are in loans.py."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.data_sources import id_of, is_id, marked_in
from fleetform.clouds.openstack.endpoints import FLOATING_IPS
from fleetform.clouds.openstack.kinds.base import OpenStackKind, given, ref_to, tags_of
from fleetform.clouds.openstack.kinds.loans import (
    Associations,
    external_network,
    floating_claim,
    was_allocated,
)
from fleetform.clouds.openstack.kinds.port.resource import Port
from fleetform.clouds.openstack.kinds.tags import Tagged, with_tags
from fleetform.clouds.openstack.settings import settings_of
from fleetform.clouds.shared import basics
from fleetform.clouds.terraform import Attr, Body, Data, Export, TerraformMapping
from fleetform.engine.calls import CloudError
from fleetform.engine.kind import Update
from fleetform.engine.observation import Observation, View
from fleetform.model import marks
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.effects import NONE, if_dropped
from fleetform.model.marks import Mark
from fleetform.model.plan import Action, Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Observed, PublicAddress, noted, replaces, updates
from fleetform.spec.node import Node


@dataclass(frozen=True, kw_only=True)
class FloatingIp(PublicAddress, Tagged):
    setting: ClassVar[str] = "floating_ip"

    network: Lookup | None = replaces(setting="floating_ip")
    port: Ref | None = updates(effect=if_dropped, setting="floating_ip")
    fixed_ip: str | None = updates(
        None, effect=if_dropped, setting="floating_ip", terraform="fixed_ip"
    )
    description: str = updates("", effect=NONE, setting="floating_ip", terraform="description")
    dns_name: str | None = replaces(
        None, remembered="digest", setting="floating_ip", terraform="dns_name"
    )
    dns_domain: str | None = replaces(
        None, remembered="digest", setting="floating_ip", terraform="dns_domain"
    )
    # The file names the address that we allocated, which makes it the user's to keep.
    held: bool = noted(False, "floating_ip")
    subnets: tuple[Lookup, ...] = ()  # To try in turn. They matter only at allocation.

    pinned: tuple[str, ...] = ()  # The addresses that the file gives its port.

    def loss(self) -> str:
        return "" if self.held else super().loss()

    def shown_to_peers(self) -> bool:
        return not self.address.node

    def claims(self) -> tuple[str, ...]:
        return (floating_claim(self.port),) if isinstance(self.port, Address) else ()

    def usage(self) -> dict[str, int]:
        return {"floating IPs": 1}


def build_floating_ip(view: View[Catalog], node: Node, ports: Iterable[Port]) -> FloatingIp | None:
    settings, address = settings_of(node), Address(node.key, "floating_ip")
    wanted = settings.floating_ip
    if wanted is None or (wanted.address and not was_allocated(view, address, wanted.address)):
        return None
    network = (
        external_network(view, wanted.network, node, "floating_ip") if wanted.network else None
    )
    port = next(each for each in ports if each.address.key == wanted.nic)
    return FloatingIp(
        address=address,
        network=network,
        port=port.address,
        fixed_ip=wanted.fixed_ip,
        description=wanted.description or "",
        dns_name=wanted.dns_name,
        dns_domain=wanted.dns_domain,
        held=bool(wanted.address),
        subnets=tuple(_subnet(view.catalog, name, network, node) for name in wanted.subnets),
        # On a routed network, the port has no address to lead to before that.
        after=port.awaits_address(view.catalog),
        pinned=tuple(port.pinned),
        **basics(view.fleet, node),
    )


def _subnet(catalog: Catalog, name: str, network: Lookup | None, node: Node) -> Lookup:
    known = catalog.subnets_of.get(network.id if network else "")
    if not (known and known.raw):
        return Lookup(name)  # Members often cannot list an external network's subnets.
    return known.find(name, node, "floating_ip", "subnets")


def dropped_names(view: View[Catalog]) -> Iterator[str]:
    """Without an external DNS service, Neutron accepts these fields and keeps nothing."""
    named = (pair for pair in view.listing.ours("floating_ip") if "dns_name" in pair[1].notes)
    if nodes := sorted(mark.address.node for raw, mark in named if not raw.get("dns_name")):
        yield (
            f"Neutron did not keep the DNS name of the floating IP of {', '.join(nodes)}: "
            "this cloud has no external DNS service."
        )


def _arguments(export: Export[Catalog], floating: FloatingIp) -> Body:
    address, port = floating.address, floating.port
    assert isinstance(port, Address)
    export.pin(address, "address", lambda found: found.raw["floating_ip_address"])
    name = str(floating.network or "")
    held = export.pin(address, "pool", lambda found: str(found.resource.network))
    pool: Any = held if is_id(name) or not name else name
    pool = pool or name
    if is_id(pool):  # The provider takes the network by name alone.
        pool = Data("openstack_networking_network_v2", pool, {"network_id": pool}, "name")
    subnets = [id_of("subnet", each) for each in floating.subnets]
    return {
        "pool": pool,
        "port_id": Attr(port, "vip_port_id" if port.kind == "load_balancer" else "id"),
        "subnet_id": subnets[0] if len(subnets) == 1 else None,
        "subnet_ids": subnets if len(subnets) > 1 else None,
    }


class FloatingIps(OpenStackKind[FloatingIp]):
    name, resource, endpoint = "floating_ip", FloatingIp, FLOATING_IPS
    terraform = with_tags(
        TerraformMapping(
            "openstack_networking_floatingip_v2",
            arguments=_arguments,
            unread_on_import=("subnet_id", "subnet_ids"),
            ignored_after_import=marked_in("description"),
        )
    )

    @classmethod
    def parse(cls, raw: Json, mark: Mark, view: View[Catalog]) -> Observed[FloatingIp]:
        resource = FloatingIp(
            address=mark.address,
            network=view.catalog.networks.by_id(raw["floating_network_id"]),
            port=ref_to(view, raw["port_id"]) if raw["port_id"] else None,
            fixed_ip=raw["fixed_ip_address"],
            description=marks.from_text(raw["description"])[1],
            dns_name=raw.get("dns_name") or None,
            dns_domain=raw.get("dns_domain") or None,
            held="held" in mark.notes,
            tags=tags_of(raw),
        )
        return Observed(
            resource=resource,
            id=raw["id"],
            mark=mark,
            created=raw.get("created_at", ""),
            attached=bool(raw["port_id"]),
            ips=(raw["floating_ip_address"],),
            raw=raw,
        )

    @classmethod
    def foreign_claims(cls, raw: Json, view: View[Catalog]) -> Iterable[str]:
        elsewhere = raw["port_id"] and not view.listing.address(raw["port_id"])
        return [f"the floating IP {raw['floating_ip_address']}"] if elsewhere else []

    @classmethod
    def check(cls, change: Change, view: Observation[Catalog]) -> Iterator[Problem]:
        yield from super().check(change, view)
        desired = change.desired
        assert isinstance(desired, FloatingIp)
        node = view.nodes.get(change.address.node)
        if node is None or change.action is Action.UPDATE:
            return
        at = node.locate("floating_ip")
        yield from (subnet.problem for subnet in desired.subnets if subnet.problem)
        if desired.held:
            cause = f"The file names its address, and a new one would differ ({change.reason})."
            fix = "Undo the change, or remove address to get a new one."
            yield Problem(f"{change.address} cannot be replaced", cause, fix, at)
        if desired.dns_name or desired.dns_domain:
            yield from view.catalog.lacking("dns-integration", "dns_name on floating IPs", at)
        if bool(desired.dns_name) != bool(desired.dns_domain):
            cause = "Neutron makes the DNS record from both."
            yield Problem("dns_name and dns_domain go together", cause, "Set both or neither.", at)

    async def create(self, desired: FloatingIp, mark: Mark) -> Observed[FloatingIp]:
        assert desired.network
        port_id, fixed_ip = self._destination(desired)
        body = {
            "floating_network_id": desired.network.id,
            "port_id": port_id,
            "fixed_ip_address": fixed_ip,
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
            await self.run.get(Associations).point(id_, *self._destination(desired))
        await self.change_tags(update)

    async def detach(self, found: Observed[FloatingIp]) -> None:
        await self.put(found.id, {"port_id": None})

    async def delete(self, found: Observed[FloatingIp]) -> None:
        if "held" not in found.mark.notes:
            await super().delete(found)
        elif await self.fetch_one(found.id):
            await self.put(found.id, {"description": found.resource.description, "port_id": None})

    async def write_mark(self, found: Observed[FloatingIp], mark: Mark | None) -> None:
        await self.put(found.id, self.marked(found, mark) | _association(found.raw))

    def _destination(self, desired: FloatingIp) -> tuple[str, str | None]:
        """Return the id of the port that it leads to, and the address there."""
        assert desired.port
        id_ = self.run.id_of(desired.port)
        if balancer := self.run.listing.docs("load_balancer").get(id_):
            return balancer["vip_port_id"], None
        return id_, desired.fixed_ip or self.run.get(Associations).first_address(
            id_, desired.pinned
        )


def _association(raw: Json) -> Json:
    return given({"port_id": raw["port_id"], "fixed_ip_address": raw["fixed_ip_address"]})
