"""Proxies and endpoint groups cannot be marked once they exist.

Those of an adopted backend service are known by way of that service, whose mark lists its groups.
"""

from collections.abc import Iterator

from fleetform.clouds.gcp.documents import link_of
from fleetform.clouds.gcp.kinds.endpoint_group import EndpointGroups, endpoint_group_address
from fleetform.clouds.gcp.kinds.proxy import Proxies
from fleetform.clouds.gcp.names import name_for, name_of, path_of
from fleetform.clouds.gcp.relations import place
from fleetform.engine.listing import Doc, Listing, MutableListing
from fleetform.engine.owner import Owner
from fleetform.model.address import Address
from fleetform.model.marks import Mark


def group_address(listing: Listing, backend: Address, group: Doc) -> Address:
    subnet = place(listing, group.get("subnetwork", ""))
    return endpoint_group_address(backend, name_of(group["zone"]), subnet, group.get("defaultPort"))


def add_inherited(listing: MutableListing) -> None:
    kinds = {kind.name: kind for kind in (Proxies, EndpointGroups)}
    held = {(mark.id, mark.address) for name in kinds for mark in listing.marks(name).values()}
    inherited = {}
    for doc, mark in list(_parts(listing)):
        if (mark.id, mark.address) not in held:
            held.add((mark.id, mark.address))
            inherited[doc["id"]] = doc, mark
    listing.assumed = {id_: mark for id_, (_, mark) in inherited.items()} | dict(listing.assumed)
    for doc, mark in inherited.values():
        listing.add(kinds[mark.address.kind], [doc])


def _parts(listing: Listing) -> Iterator[tuple[Doc, Mark]]:
    groups = {link_of(doc): doc for doc in listing.docs(EndpointGroups.name).values()}
    theirs = {doc.get("target") for doc in listing.theirs("listener")}
    proxies = (doc for doc in listing.docs(Proxies.name).values() if doc["selfLink"] not in theirs)
    by_service = {doc.get("service"): doc for doc in proxies}
    for backend, mark in listing.ours("backend"):
        owner = Owner(mark.fleet, mark.id, renames=listing.renames)
        if backend["name"] == name_for(owner, mark.address):
            continue  # The fleet made it, and all that it has of the fleet's is marked.
        if proxy := by_service.get(backend["selfLink"]):
            yield proxy, owner.bare_mark(mark.address._replace(kind=Proxies.name))
        for each in backend.get("backends", ()):
            if group := groups.get(path_of(each["group"])):
                address = group_address(listing, mark.address, group)
                if owner.has_added(mark, "groups", address):
                    yield group, owner.bare_mark(address)
