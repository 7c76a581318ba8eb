"""Points floating IPs at ports, and keeps track of those that the fleet only borrows."""

import asyncio
from collections.abc import Iterable

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.endpoints import FLOATING_IPS, LOANS
from fleetform.clouds.openstack.kinds.addressing import addresses
from fleetform.clouds.openstack.kinds.base import Documents, given, node_docs
from fleetform.clouds.shared import Index, failed
from fleetform.engine.listing import Listing, MutableListing
from fleetform.engine.observation import View
from fleetform.engine.run import Run
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.marks import Mark
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node


def floating_claim(port: Ref) -> str:
    """A floating IP that is being released would be in the way of its port's changes."""
    return f"the public address of {port}"


def external_network(view: View[Catalog], name: str, source: Node | Fleet, *path: str) -> Lookup:
    if "floating_ip" in view.catalog.absent:
        cause, fix = "Its Neutron has no routers.", "Remove floating_ip."
        return failed(name, "This cloud has no floating IPs", cause, fix, source.locate(*path))
    networks = view.catalog.networks.raw.values()
    external = ((each["id"], each["name"]) for each in networks if each.get("router:external"))
    return Index("external network", external).find(name, source, *path)


def was_allocated(view: View[Catalog], owner: Address, address: str) -> bool:
    """Whether the file has written down the address that the fleet was given for `owner`."""
    docs = node_docs(view, "floating_ip", owner.node)
    return any(each == owner and raw["floating_ip_address"] == address for each, raw in docs)


def to_borrow(view: View[Catalog], address: str, source: Node | Fleet, *path: str) -> Lookup:
    """Resolve an address that the project holds and no fleet owns."""
    docs = view.listing.docs("floating_ip").values()
    for raw in (raw for raw in docs if raw["floating_ip_address"] == address):
        if not (mark := _mark(view.listing, raw)):
            return Lookup(raw["id"], address)
        cause = f"Fleet {mark.fleet} allocated it for {mark.address}."
        fix = "To free it, name it in `address` there and apply, then remove it there."
        return failed(address, f"Cannot borrow {address}", cause, fix, source.locate(*path))
    free = ((r["id"], r["floating_ip_address"]) for r in docs if not _mark(view.listing, r))
    return Index("floating IP to borrow", free).find(address, source, *path)


def lent_to(view: View[Catalog], port_id: str) -> frozenset[Lookup]:
    """Return the addresses, of no fleet, that lead to a port."""
    return _lent(view.listing, port_id)


def note_loan(listing: MutableListing, raw: Json, earlier_port: str | None = None) -> None:
    """Record where a floating IP leads now, so that reading a port needs no search."""
    address = Lookup(raw["id"], raw["floating_ip_address"])
    if earlier_port:
        rest = _lent(listing, earlier_port) - {address}
        listing.add(LOANS, [{"id": earlier_port, "addresses": rest}])
    if (port := raw["port_id"]) and not _mark(listing, raw):
        listing.add(LOANS, [{"id": port, "addresses": _lent(listing, port) | {address}}])


def _lent(listing: Listing, port_id: str) -> frozenset[Lookup]:
    return frozenset(listing.docs(LOANS.name).get(port_id, {}).get("addresses", ()))


def _mark(listing: Listing, raw: Json) -> Mark | None:
    return listing.assumed.get(raw["id"]) or FLOATING_IPS.mark_of(raw)


class Associations:
    """Changes where floating IPs lead, ours and borrowed ones alike."""

    def __init__(self, run: Run[Client, Catalog]) -> None:
        self.run, self.docs = run, run.get(Documents)
        # A borrowed address may be moving between two things of ours.
        self.lock = asyncio.Lock()

    async def point(self, id_: str, port_id: str | None, fixed_ip: str | None = None) -> None:
        earlier = self.run.listing.docs("floating_ip").get(id_, {}).get("port_id")
        body = {"port_id": port_id, **given({"fixed_ip_address": fixed_ip})}
        note_loan(self.run.listing, await self.docs.amend(FLOATING_IPS, id_, body), earlier)

    async def lend(
        self,
        port_id: str,
        dropped: Iterable[Lookup],
        wanted: Iterable[Lookup],
        fixed_ip: str | None,
    ) -> None:
        """Change which borrowed addresses lead to a port. One that has moved on is left there."""
        async with self.lock:
            for address in dropped:
                raw = await self.docs.fetch_one(FLOATING_IPS, address.id)
                if raw and raw["port_id"] == port_id:
                    await self.point(address.id, None)
            for address in wanted:
                await self.point(address.id, port_id, fixed_ip)

    def first_address(self, port_id: str, pinned: Iterable[str]) -> str | None:
        """Neutron does not choose among a port's several IPv4 addresses."""
        port = self.run.listing.docs("port").get(port_id)
        if not port or len(port["fixed_ips"]) < 2:
            return None
        return next((ip for ip in addresses(pinned, port) if ":" not in ip), None)
