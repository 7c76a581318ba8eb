"""Lists the project in bulk. A resource is absent only if what refers to it agrees."""

from collections.abc import Awaitable, Iterable, Iterator

from fleetform.clouds.networks import has_networks
from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.endpoints import (
    FLOATING_IPS,
    HEALTH_CHECKS,
    LISTENERS,
    LOAD_BALANCERS,
    MEMBERS,
    NETWORKS,
    POOLS,
    PORTS,
    ROUTERS,
    SECURITY_GROUPS,
    SERVER_GROUPS,
    SERVERS,
    SNAPSHOTS,
    SUBNETS,
    UNLISTED,
    VOLUMES,
    Endpoint,
)
from fleetform.clouds.openstack.kinds.loans import note_loan
from fleetform.clouds.openstack.kinds.member import list_members
from fleetform.clouds.openstack.kinds.octavia import forget_parts, observed
from fleetform.clouds.openstack.kinds.router import with_interfaces
from fleetform.clouds.openstack.kinds.server_group import foreign_members
from fleetform.clouds.openstack.settings import settings_of
from fleetform.clouds.shared import together
from fleetform.engine.calls import CloudError, ignore_missing
from fleetform.engine.listing import Listing, MutableListing
from fleetform.engine.plan.ownership import sort_out
from fleetform.model.resource import Resource
from fleetform.spec.fleet import Fleet

# Kinds that Neutron has only with an extension.
_EXTENSIONS = {"security_group": "security-group", "floating_ip": "router"}
# Kinds of which the file may also name what other projects share.
_SHAREABLE = (SECURITY_GROUPS, NETWORKS, SUBNETS)


async def list_project(client: Client, listing: MutableListing) -> None:
    endpoints = (*_SHAREABLE, SERVER_GROUPS, PORTS, VOLUMES, FLOATING_IPS, SERVERS)
    failures: dict[str, CloudError] = {}

    async def attempt(kind: str, job: Awaitable[list[Json]]) -> list[Json]:
        try:
            return await job
        except CloudError as error:
            if kind in ("server", "port", "network", "subnet"):
                raise
            failures[kind] = error
            return []

    jobs = {
        each.name: each.query(client) if each in _SHAREABLE else each.list_all(client)
        for each in endpoints
    }
    jobs["load_balancer"] = _list_balancers(client)
    lists = await together({kind: attempt(kind, job) for kind, job in jobs.items()})
    for endpoint in (*endpoints, LOAD_BALANCERS):
        endpoint.store(listing, lists[endpoint.name])
    for kind, error in failures.items():
        await _do_without(client, listing, kind, error)
    await _list_our_parts(client, listing)
    for endpoint in _SHAREABLE:
        for raw in lists[endpoint.name]:
            if raw["project_id"] != client.project_id:
                listing.disown(endpoint, raw["id"])
    if has_networks(client.fleet.networks, listing):
        await _list_routers(client, listing)
    for raw in lists["floating_ip"]:
        note_loan(listing, raw)
    await _add_unlisted(client, listing, SERVERS, _servers_in_use(listing))
    for port in listing.theirs("port"):
        if server := listing.docs("server").get(port["device_id"]):
            server.setdefault("foreign_ports", []).append(port["id"])
    await _note_snapshots(client, listing)
    _hide_duplicates_parts(listing)
    for raw, _ in list(listing.ours("server_group")):
        # A group cannot lose its mark, so it stops being ours when only others are in it.
        if raw["members"] and foreign_members(listing, raw) == raw["members"]:
            listing.disown(SERVER_GROUPS, raw["id"])


async def _list_routers(client: Client, listing: MutableListing) -> None:
    ports = listing.docs("port").values()
    with ignore_missing():  # A cloud may have no routers at all.
        routers = await ROUTERS.list_all(client)
        listing.add(ROUTERS, [with_interfaces(raw, ports) for raw in routers])


async def _note_snapshots(client: Client, listing: MutableListing) -> None:
    """Cinder deletes no volume that has a snapshot, and a volume does not say that it has."""
    if listing.marks("volume") or listing.marks("boot_volume"):
        listing.add(SNAPSHOTS, await SNAPSHOTS.query(client))
        for snapshot in listing.docs(SNAPSHOTS.name).values():
            if volume := listing.docs("volume").get(snapshot["volume_id"]):
                volume.setdefault("snapshots", []).append(snapshot["id"])


async def list_parts(client: Client, listing: MutableListing) -> None:
    """List the pools, listeners and health monitors of all balancers."""
    endpoints = (POOLS, LISTENERS, HEALTH_CHECKS)
    lists = await together({each.name: each.list_all(client) for each in endpoints})
    for endpoint in endpoints:
        listing.add(endpoint, lists[endpoint.name])


async def _do_without(
    client: Client, listing: MutableListing, kind: str, error: CloudError
) -> None:
    """Carry on without a kind that the cloud lacks, or that the fleet shows no sign of having."""
    if extension := _EXTENSIONS.get(kind):
        if error.code != 404 or extension in await client.extensions():
            raise error
        note = ""
    elif _has_use_for(client.fleet, listing, kind):
        raise error
    else:
        note = (
            f"The project's {kind.replace('_', ' ')}s could not be listed: {error}. "
            "The file has none, and any that the fleet had before are left as they are."
        )
    listing.add(UNLISTED, [{"id": kind, "note": note}])


def _has_use_for(fleet: Fleet, listing: Listing, kind: str) -> bool:
    if kind == "load_balancer":
        public = (mark.address for mark in listing.marks("floating_ip").values())
        return bool(fleet.load_balancers) or any(not address.node for address in public)
    # Each is both a node's setting and a note in its server's mark.
    names = ("boot_volume", "volumes") if kind == "volume" else ("server_group",)
    settings = [settings_of(node) for node in fleet.nodes().values()]
    if kind == "server_group" and any(
        s.scheduler_hints and s.scheduler_hints.group for s in settings
    ):
        return True
    return any(getattr(each, name) for each in settings for name in names) or any(
        name in mark.notes for mark in listing.marks("server").values() for name in names
    )


async def _list_balancers(client: Client) -> list[Json]:
    """Ask even if the file has none: it may have dropped its last one."""
    await client.octavia.open()
    return await LOAD_BALANCERS.list_all(client) if client.octavia.present else []


async def _list_our_parts(client: Client, listing: MutableListing) -> None:
    wanted = client.fleet.load_balancers
    ours = [raw for raw, _ in listing.ours("load_balancer")]
    if not (ours or (wanted and listing.docs("load_balancer"))):
        return
    await list_parts(client, listing)
    for endpoint in POOLS, LISTENERS:
        named = [part["id"] for raw in ours for part in raw[f"{endpoint.singular}s"]]
        await _add_unlisted(client, listing, endpoint, named)
    pools = [raw for raw, _ in listing.ours("pool")]
    await _add_unlisted(client, listing, HEALTH_CHECKS, (p.get("healthmonitor_id") for p in pools))
    listing.add(MEMBERS, await list_members(client, listing, pools, listing.marks("load_balancer")))


async def _add_unlisted(
    client: Client, listing: MutableListing, endpoint: Endpoint, named: Iterable[str | None]
) -> None:
    """Ask by id for what other documents name, since listings can lag or omit."""
    unlisted = set(filter(None, named)) - listing.docs(endpoint.name).keys()
    listing.add(endpoint, await endpoint.fetch_each(client, unlisted))


def _servers_in_use(listing: Listing) -> Iterator[str]:
    yield from (port["device_id"] for port, _ in listing.ours("port"))
    for volume, _ in (*listing.ours("volume"), *listing.ours("boot_volume")):
        yield from (each["server_id"] for each in volume["attachments"])


def _hide_duplicates_parts(listing: MutableListing) -> None:
    """A duplicate balancer goes whole, so none of its parts may be chosen to stay."""
    public = {raw["port_id"] for raw in listing.docs("floating_ip").values()} - {None}
    balancers = (
        observed(Resource(address=mark.address), raw, mark, attached=raw["vip_port_id"] in public)
        for raw, mark in listing.ours("load_balancer")
    )
    for duplicate in sort_out(balancers)[1]:
        forget_parts(listing, duplicate.id, ours_only=True)
