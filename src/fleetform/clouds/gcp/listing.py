"""Lists a project in bulk, and finds what of other people's stands in the fleet's way."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from fleetform.clouds.gcp.catalog import ADDRESS_KINDS, Catalog
from fleetform.clouds.gcp.client.compute import Client
from fleetform.clouds.gcp.documents import boot_disk, link_of, nat_ips, with_pending
from fleetform.clouds.gcp.inheritance import add_inherited
from fleetform.clouds.gcp.kinds import KINDS
from fleetform.clouds.gcp.kinds.base import ComputeKind
from fleetform.clouds.gcp.kinds.member import Members, list_members
from fleetform.clouds.gcp.kinds.network import Networks, Routers
from fleetform.clouds.gcp.kinds.server.kind import Servers
from fleetform.clouds.gcp.kinds.server.resource import ip_claim
from fleetform.clouds.gcp.kinds.snapshot import Snapshots
from fleetform.clouds.gcp.kinds.volume import Volumes
from fleetform.clouds.gcp.names import lookup, name_of, path_of, region_of
from fleetform.clouds.networks import has_networks
from fleetform.clouds.shared import together
from fleetform.engine.calls import CloudError
from fleetform.engine.listing import Doc, Listing, MutableListing
from fleetform.engine.observation import View
from fleetform.model.problems import some_of
from fleetform.spec.fleet import Fleet

_LISTED = [kind for kind in KINDS if issubclass(kind, ComputeKind)]


class _Outages:
    """The zones and regions that Google could not list, as a kind of the listing."""

    name = "outage"

    def id_of(self, doc: Doc) -> str:
        return name_of(doc["scope"])

    def aliases(self, doc: Doc) -> Iterable[str]:
        return ()

    def mark_of(self, doc: Doc) -> None:
        return None


async def list_all(client: Client, listing: MutableListing, fleet: Fleet) -> None:
    pending, down = await client.pending(), set[str]()
    names = sorted({kind.collection for kind in _LISTED if kind not in (Networks, Routers)})
    names.remove(Snapshots.collection)
    regional = [kind.regional_collection for kind in _LISTED if kind.regional_collection]
    if not all(balancer.floating_ip for balancer in fleet.load_balancers.values()):
        names, regional = [*names, *regional], []
    listed = await together(
        {name: client.pages(f"{client.project}/{name}", unreachable=down) for name in names}
        | {Snapshots.collection: client.permitted_pages(f"{client.project}/{Snapshots.collection}")}
        | {name: client.permitted_pages(f"{client.project}/{name}", down) for name in regional}
    )
    for kind in _LISTED:
        collections = (listed.get(name, ()) for name in (kind.collection, kind.regional_collection))
        docs = filter(kind.includes, chain(*collections))
        listing.add(kind, (with_pending(doc, pending) for doc in docs))
    await _list_networks(client, listing, fleet.networks, pending, down)
    listing.add(_Outages(), ({"scope": scope} for scope in sorted(down)))

    async def add_unlisted(kind: type[Servers | Volumes], links: Iterable[str]) -> None:
        paths = set(map(path_of, links)) - {"", *map(link_of, listing.docs(kind.name).values())}
        late = await together({path: client.find(path) for path in paths})
        listing.add(kind, (with_pending(doc, pending) for doc in late.values() if doc))

    # An instance is absent only if the fleet's addresses and disks agree.
    parts = (
        doc for name in ("private_ip", "volume", "boot_volume") for doc, _ in listing.ours(name)
    )
    users = (user for doc in parts for user in doc.get("users", []) if "/instances/" in user)
    await add_unlisted(Servers, users)
    # A boot disk alone tells its instance's image and disk type.
    boots = (boot_disk(doc).get("source", "") for doc, _ in listing.ours("server"))
    await add_unlisted(Volumes, boots)
    add_inherited(listing)
    released = _released(listing)
    for kind in _LISTED:
        for doc in [doc for doc, _ in listing.ours(kind.name) if doc["selfLink"] in released]:
            listing.disown(kind, doc["id"])
    listing.add(Members, await list_members(client, listing, listing.ours("endpoint_group")))


async def _list_networks(
    client: Client,
    listing: MutableListing,
    wanted: Collection[str],
    pending: dict[str, Doc],
    down: set[str],
) -> None:
    """The file may have dropped its last network. One that never had any needs no permission."""
    for kind in Networks, Routers:
        try:
            docs = await client.pages(f"{client.project}/{kind.collection}", unreachable=down)
        except CloudError as error:
            if error.code != 403 or has_networks(wanted, listing):
                raise
            return
        listing.add(kind, (with_pending(doc, pending) for doc in docs))
        if not has_networks(wanted, listing):
            return


def check_outages(view: View[Catalog]) -> Iterator[str]:
    """Refuse if a zone or region of the fleet could not be listed, and yield a note for others."""
    listing = view.listing
    if not (outages := listing.docs(_Outages.name)):
        return
    places = {"global", *(node.zone or "" for node in view.nodes.values())}
    for doc, mark in (each for kind in _LISTED for each in listing.ours(kind.name)):
        groups = (backend["group"] for backend in doc.get("backends", ()))
        links = (doc["selfLink"], *doc.get("users", ()), *groups)
        places |= {mark.notes.get("home", ""), *(path_of(link).split("/")[3] for link in links)}
    places |= set(map(region_of, places))
    if ours := [doc["scope"] for name, doc in outages.items() if name in places]:
        raise CloudError(
            f"Google Cloud cannot reach {', '.join(ours)}, so its lists of the fleet's resources "
            "are not complete",
            fix="Try again once it is back. Nothing was changed.",
        )
    yield (
        f"Google Cloud cannot reach {some_of(list(outages), 5)}. The file names nothing there, "
        "but whatever the fleet once left there is not in this plan."
    )


def _released(listing: Listing) -> set[str]:
    """Return the links of what cannot lose its mark, and now serves others alone."""
    used: dict[bool, set[str]] = {True: set(), False: set()}
    for id_, doc in listing.docs("server").items():
        used[id_ in listing.marks("server")].update(doc.get("resourcePolicies", ()))
    proxies: dict[str, list[str]] = {}
    for doc in listing.docs("proxy").values():
        proxies.setdefault(doc.get("service", ""), []).append(doc["selfLink"])
    for id_, doc in listing.docs("backend").items():
        groups = [backend["group"] for backend in doc.get("backends", [])]
        used[id_ in listing.marks("backend")].update(groups, proxies.get(doc["selfLink"], []))
    return used[False] - used[True]


def taken(listing: Listing) -> Iterator[tuple[str, str]]:
    """Yield the claims that other people's resources hold, each with its holder."""
    for address in (doc for kind in ADDRESS_KINDS for doc in listing.theirs(kind)):
        # A forwarding rule or a router may hold an address, too.
        for user in (user for user in address.get("users", ()) if "/instances/" not in user):
            ip, subnet = address["address"], address.get("subnetwork")
            yield ip_claim(ip, lookup(subnet)) if subnet else f"the address {ip}", path_of(user)
    for doc in listing.theirs("server"):
        holder = f"the instance {link_of(doc)}"
        yield f"the server name {doc['name']}", holder
        for nic in doc["networkInterfaces"]:
            yield ip_claim(nic.get("networkIP", ""), lookup(nic.get("subnetwork", ""))), holder
        yield from ((f"the address {ip}", holder) for ip in nat_ips(doc))
        for disk in doc.get("disks", []):
            yield f"the disk {path_of(disk.get('source', ''))}", holder


def foreign_ports(view: View[Catalog], ip: str) -> set[int]:
    """Return the ports that others listen on at a balancer's address."""
    rules = (rule for rule in view.listing.theirs("listener") if rule.get("IPAddress") == ip)
    return {int(rule["portRange"].partition("-")[0]) for rule in rules if "portRange" in rule}
