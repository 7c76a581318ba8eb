"""Lists the project in bulk. A resource is absent only if what refers to it agrees."""

from collections.abc import Awaitable, Iterable, Iterator
from typing import Any

from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.endpoints import (
    FLOATING_IPS,
    HEALTH_CHECKS,
    LISTENERS,
    LOAD_BALANCERS,
    MEMBERS,
    POOLS,
    PORTS,
    SECURITY_GROUPS,
    SERVER_GROUPS,
    SERVERS,
    UNLISTED,
    VOLUMES,
    Endpoint,
)
from fleetform.clouds.openstack.kinds.loans import note_loan
from fleetform.clouds.openstack.kinds.member import list_members
from fleetform.clouds.openstack.kinds.octavia import forget_parts, observed
from fleetform.clouds.openstack.kinds.server_group import foreign_members
from fleetform.clouds.shared import together
from fleetform.engine.calls import CloudError
from fleetform.engine.listing import Listing, MutableListing
from fleetform.engine.plan.ownership import sort_out
from fleetform.model.resource import Resource


async def list_project(client: Client, listing: MutableListing) -> None:
    endpoints = (SERVER_GROUPS, PORTS, VOLUMES, FLOATING_IPS, SERVERS)
    jobs: dict[str, Awaitable[Any]] = {each.name: each.list_all(client) for each in endpoints}
    # Groups that other projects share may be named too.
    jobs["security_group"] = SECURITY_GROUPS.query(client)
    jobs["balancers"] = _list_balancers(client, listing)
    lists = await together(jobs)
    for endpoint in (SECURITY_GROUPS, *endpoints):
        endpoint.store(listing, lists[endpoint.name])
    for raw in lists["security_group"]:
        if raw["project_id"] != client.project_id:
            listing.disown(SECURITY_GROUPS, raw["id"])
    for raw in lists["floating_ip"]:
        note_loan(listing, raw)
    await _add_unlisted(client, listing, SERVERS, _servers_in_use(listing))
    _hide_duplicates_parts(listing)
    for raw, _ in list(listing.ours("server_group")):
        # A group cannot lose its mark, so it stops being ours when only others are in it.
        if raw["members"] and foreign_members(listing, raw) == raw["members"]:
            listing.disown(SERVER_GROUPS, raw["id"])


async def list_parts(client: Client, listing: MutableListing) -> None:
    """List the pools, listeners and health monitors of all balancers."""
    endpoints = (POOLS, LISTENERS, HEALTH_CHECKS)
    lists = await together({each.name: each.list_all(client) for each in endpoints})
    for endpoint in endpoints:
        listing.add(endpoint, lists[endpoint.name])


async def _list_balancers(client: Client, listing: MutableListing) -> None:
    """Ask even if the file has none: it may have dropped its last one."""
    if not client.octavia.present:
        return
    wanted = client.fleet.load_balancers
    try:
        listing.add(LOAD_BALANCERS, await LOAD_BALANCERS.list_all(client))
    except CloudError as error:
        # Octavia may want a role of its own, which a fleet without balancers must not need.
        if error.code != 403 or wanted:
            raise
        reason = "This user may not list load balancers, so none of the fleet's is seen."
        listing.add(UNLISTED, [{"id": LOAD_BALANCERS.name, "reason": reason}])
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
