"""Turns the links and IP addresses in Compute's documents into references, and back."""

from typing import Any

from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.documents import ip_key, link_of
from fleetform.clouds.gcp.names import lookup, path_of
from fleetform.engine.calls import CloudError
from fleetform.engine.listing import Doc, Listing
from fleetform.engine.observation import View
from fleetform.engine.run import Run
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.network import network_name


def ref_to(view: View[Catalog], link: str) -> Ref:
    return view.listing.address(path_of(link)) or lookup(link)


def place(listing: Listing, link: str) -> Lookup:
    """Return a network or a subnet as the catalog has it. One of ours goes by the file's name."""
    own = listing.address(path_of(link))
    return Lookup(path_of(link), network_name(own), own=own) if own else lookup(link)


def path_to(run: Run[Any, Catalog], ref: Ref) -> str:
    id_ = run.id_of(ref)
    return link_of(run.live[ref].raw) if isinstance(ref, Address) else id_


def disk_at(view: View[Catalog], link: str) -> Doc:
    """Return a disk's document, which is empty if the disk is newer than the listing."""
    return view.listing.docs("volume").get(view.catalog.disk_ids.get(path_of(link), ""), {})


def reserved(view: View[Catalog], ip: str, subnet: str = "") -> Ref | None:
    """Return our address resource that reserves an IP, or the IP if it is somebody else's."""
    key = ip_key(ip, subnet)
    borrowed = Lookup(ip, ip) if key in view.catalog.reservations else None
    return (view.listing.address(key) or borrowed) if ip else None


def reservation(run: Run[Any, Catalog], ref: Ref) -> Doc:
    key = ip_key(run.id_of(ref))
    doc = run.live[ref].raw if isinstance(ref, Address) else run.catalog.reservations.get(key)
    if not doc:
        raise CloudError(f"the address {ref} is no longer reserved")
    return doc


def private_ip(node: str, subnet: Lookup) -> Address:
    """An instance has one NIC at most in a subnet, so that names it however the file does."""
    return Address(node, "private_ip", subnet.name)


def ip_in_use(view: View[Catalog], node: str, subnet: Lookup) -> str:
    server = view.live.get(Address(node, "server"))
    nics = server.resource.nics if server else ()
    return next((nic.ip for nic in nics if nic.subnet == subnet), None) or ""
