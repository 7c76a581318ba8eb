"""Lists the fleet in bulk, and checks that EC2's eventually consistent listings agree."""

from collections import defaultdict

from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.client.errors import DENIED
from fleetform.clouds.aws.kinds import KINDS
from fleetform.clouds.aws.kinds.floating_ip import ElasticIps
from fleetform.clouds.aws.kinds.gateway import Gateways
from fleetform.clouds.aws.kinds.nat import NatAddresses, Nats
from fleetform.clouds.aws.kinds.network import Subnets, Vpcs
from fleetform.clouds.aws.kinds.nic import Nics, instance_of
from fleetform.clouds.aws.kinds.route_table import RouteTables
from fleetform.clouds.aws.kinds.security_group import GUARD_PREFIX, SecurityGroups
from fleetform.clouds.aws.kinds.server import Servers
from fleetform.clouds.aws.kinds.server.instance import ENDED, disks, interfaces, root_volume_id
from fleetform.clouds.aws.kinds.server_group import Placements
from fleetform.clouds.aws.kinds.snapshot import Snapshots
from fleetform.clouds.aws.kinds.volume import Volumes, holders
from fleetform.clouds.aws.layout import is_private
from fleetform.clouds.aws.locks import KeyPairs
from fleetform.clouds.shared import together
from fleetform.engine.calls import CloudError, Failure
from fleetform.engine.listing import Doc, Listing, MutableListing
from fleetform.model.marks import TAG_PREFIX
from fleetform.spec.fleet import Fleet

Listings = dict[str, list[Doc]]


async def list_all(client: Client, fleet: Fleet, listing: MutableListing) -> list[Doc]:
    """Fill the listing, and return the region's key pairs."""
    # By itself first, so that bad credentials or a bad endpoint are reported once, and plainly.
    await client.identity()
    jobs = {kind.name: kind.describe(client, listing) for kind in (Nics, Volumes, Placements)}
    jobs[Servers.name] = _servers(client, listing)
    jobs[Snapshots.name] = Snapshots.if_permitted(client, listing)
    # The file may name any of these, so all are listed.
    jobs |= {
        kind.name: client.pages(kind.action, kind.key) for kind in (SecurityGroups, ElasticIps)
    }
    jobs["subnet"] = client.pages(Subnets.action, Subnets.key)
    jobs["network"] = _vpcs(client, fleet, listing)
    listed = await together(jobs | {"key_pair": client.pages("ec2:DescribeKeyPairs", "KeyPairs")})
    listed["server"] += await _unlisted(client, listed)
    await _add_unlisted_parts(client, listing, listed)
    listing.add(KeyPairs(), listed["key_pair"])
    listed["gateway"] = await Gateways.describe(client, listing) if listed["network"] else []
    listed |= await _nat_parts(client, listing, listed)

    # Balancing has no tag filter, and needs permissions that a plain fleet can do without.
    groups = SecurityGroups.among(listing, listed["security_group"])
    balanced = fleet.load_balancers or any(
        m.address.key.startswith(GUARD_PREFIX) for _, m in groups
    )
    for kind in KINDS:
        if kind.name not in listed:
            listed[kind.name] = await kind.describe(client, listing) if balanced else []
        await kind.complete(client, fleet, kind.among(listing, listed[kind.name]))
        listing.add(kind, listed[kind.name])
    if fleet.id and not any(listing.marks(kind.name) for kind in KINDS):
        for kind in Servers, Volumes:  # The fleet may be there under an earlier name.
            listing.add(kind, await kind.where(client, f"tag:{TAG_PREFIX}id", [fleet.id]))
    return listed["key_pair"]


async def _vpcs(client: Client, fleet: Fleet, listing: Listing) -> list[Doc]:
    """The file may have dropped its last network. One that never had any needs no permission."""
    try:
        return await Vpcs.describe(client, listing)
    except CloudError as error:
        if fleet.networks or error.code not in DENIED:
            raise
        return []


async def _nat_parts(client: Client, listing: Listing, listed: Listings) -> Listings:
    """A fleet without NAT needs no permission for it. Its address is made first, and goes last."""
    addresses = [doc for doc, _ in NatAddresses.among(listing, listed["floating_ip"])]
    subnets = Subnets.among(listing, listed["subnet"])
    has_nat = addresses or any(is_private(mark.address) for _, mark in subnets)
    parts = {NatAddresses.name: addresses}
    for kind in Nats, RouteTables:
        parts[kind.name] = await kind.describe(client, listing) if has_nat else []
    return parts


async def _servers(client: Client, listing: Listing) -> list[Doc]:
    """A disruption of any zone fails this listing. The fleet's interfaces then name its servers."""
    try:
        return await Servers.describe(client, listing)
    except CloudError as error:
        if error.failure is not Failure.UNSURE or not await Nics.describe(client, listing):
            raise
        return []


async def _unlisted(client: Client, listed: Listings) -> list[Doc]:
    """An instance is absent only if the fleet's interfaces and volumes agree."""
    zones = {instance_of(doc): doc["AvailabilityZone"] for doc in listed["nic"]}
    zones |= {id_: doc["AvailabilityZone"] for doc in listed["volume"] for id_ in holders(doc)}
    by_zone = defaultdict(list)
    for id_ in sorted(zones.keys() - {"", *(doc["InstanceId"] for doc in listed["server"])}):
        by_zone[zones[id_]].append(id_)
    docs = []
    for zone, ids in by_zone.items():
        try:
            docs += await Servers.named(client, ids)
        except CloudError as error:
            if error.failure is Failure.UNSURE:
                message = f"EC2 does not describe the fleet's instances in {zone} ({error})"
                raise CloudError(message, fix="Try again once that zone is back.") from None
            if error.failure is not Failure.MISSING:
                raise
            message = "EC2 shows parts of the fleet on an instance that it does not show yet"
            raise CloudError(f"{message} ({error})", fix="Try again in a minute.") from None
    return docs


async def _add_unlisted_parts(client: Client, listing: Listing, listed: Listings) -> None:
    """Nor is a part absent while an instance holds it: its tags may only be late."""
    servers = [
        doc
        for doc in listed["server"]
        if doc["State"]["Name"] not in ENDED and listing.our_mark(Servers, doc)
    ]
    nics = {nic["NetworkInterfaceId"] for doc in servers for nic in interfaces(doc)}
    volumes = {ebs["VolumeId"] for doc in servers for ebs in disks(doc).values()}
    volumes -= set(map(root_volume_id, servers))
    for kind, ids in (Nics, nics), (Volumes, volumes):
        known = {doc[kind.id_key] for doc in listed[kind.name]}
        listed[kind.name] += await kind.by_id(client, ids - known)
    # Other parts may have gone meanwhile. A primary interface cannot.
    primary = {nic["NetworkInterfaceId"] for doc in servers for nic in interfaces(doc)[:1]}
    if unseen := primary - {doc["NetworkInterfaceId"] for doc in listed["nic"]}:
        message = f"EC2 shows an instance of the fleet on {min(unseen)}, but not that interface"
        raise CloudError(message, fix="Try again in a minute.")
