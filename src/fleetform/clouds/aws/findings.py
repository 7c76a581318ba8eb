"""Finds what of other people's stands in the fleet's way, and what the plan should warn of."""

from collections import defaultdict
from collections.abc import Iterator

from fleetform.clouds.aws.catalog import AwsView
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.kinds.floating_ip import address_claim
from fleetform.clouds.aws.kinds.listener import port_claim
from fleetform.clouds.aws.kinds.load_balancer import held_addresses
from fleetform.clouds.aws.kinds.nic import Nics, ip_claim
from fleetform.clouds.aws.kinds.server import Servers
from fleetform.clouds.aws.kinds.server.instance import ENDED, Instance, volume_claim
from fleetform.clouds.aws.kinds.volume import holders
from fleetform.clouds.aws.settings import network_of, settings_of
from fleetform.clouds.aws.tags import split, tags_of
from fleetform.clouds.networks import own_or
from fleetform.clouds.shared import together
from fleetform.engine.calls import CloudError, Failure, log
from fleetform.engine.listing import Doc
from fleetform.engine.observation import Findings
from fleetform.model.address import Lookup, natural
from fleetform.model.plan import Target
from fleetform.model.problems import some_of


async def inspect(client: Client, view: AwsView) -> Findings:
    identity, listing = await client.identity(), view.listing
    taken, foreign = dict(_held(view)) | await _clashes(client, view), defaultdict(list)
    for doc in listing.theirs("listener"):
        name = listing.marks("load_balancer")[doc["LoadBalancerArn"]].address.key
        foreign[name].append(doc["Port"])
        taken[port_claim(doc["Port"], name)] = f"the listener {doc['ListenerArn']}"
    return Findings(
        Target(
            "aws",
            identity["Arn"],
            identity["Account"],
            client.session.region,
            bool(client.session.sandbox),
        ),
        taken,
        (*_erasures(view), *_without_way_out(view)),
        reserved_ports={
            mark.address._replace(kind="listener"): int(mark.notes["port"])
            for mark in listing.marks("pool").values()
            if "port" in mark.notes
        },
        foreign_ports=dict(foreign),
    )


def _held(view: AwsView) -> Iterator[tuple[str, str]]:
    listing = view.listing
    balanced = {
        a["AllocationId"] for doc, _ in listing.ours("load_balancer") for a in held_addresses(doc)
    }
    for doc in listing.theirs("floating_ip"):
        if doc["AllocationId"] in balanced:
            continue
        if mark := split(doc)[0]:
            yield address_claim(doc["PublicIp"]), f"the fleet {mark.fleet}"
        elif (nic := doc.get("NetworkInterfaceId")) and not listing.address(nic):
            yield address_claim(doc["PublicIp"]), f"the interface {nic}"
    for id_, doc in view.catalog.volumes.items():
        for holder in holders(doc):
            if not listing.address(holder) and not doc.get("MultiAttachEnabled"):
                yield volume_claim(id_), f"the instance {holder}"


def _erasures(view: AwsView) -> Iterator[str]:
    stopping = []
    for found in view.live.values():
        has, node = found.resource, view.nodes.get(found.address.node)
        if node and isinstance(has, Instance) and has.has_store and has.running:
            wants = settings_of(node)
            differs = {"flavor": wants.flavor != has.flavor.id}
            differs["power_state"] = wants.power_state != has.power_state
            if any(differs[name] for name in differs.keys() - wants.ignore_changes):
                stopping.append(node.key)
    if stopping:
        names = ", ".join(sorted(stopping, key=natural))
        yield f"Stopping or resizing erases the instance store of {names}."


def _without_way_out(view: AwsView) -> Iterator[str]:
    """A node that gives up its public address is not rebuilt for that, so it misses the NAT."""
    for name, layout in view.catalog.layouts.items():
        network = network_of(view.fleet, name)
        stranded = [
            key
            for key, node in view.nodes.items()
            if node.settings.nics[0].network == name
            and layout.wants_nat(network, node, 0)
            and not layout.is_private(network, node, 0)
        ]
        if stranded:
            yield (
                f"In a public subnet with no floating_ip, {some_of(stranded, 5)} cannot reach the "
                f"internet. `nat: true` under networks.{name} rebuilds them in a private subnet."
            )


async def _namesakes(client: Client, names: set[str]) -> list[Doc]:
    """While a zone is disrupted, no search works. A shared Name tag must not hold up a repair."""
    try:
        return await Servers.where(client, "tag:Name", names)
    except CloudError as error:
        if error.failure is not Failure.UNSURE:
            raise
        log.warning("Other instances' names were not checked (%s).", error)
        return []


async def _clashes(client: Client, view: AwsView) -> dict[str, str]:
    """Ask only about the names and addresses that we do not have yet."""
    listing, nodes = view.listing, view.nodes.values()
    names = {node.name for node in nodes}
    names -= {tags_of(doc).get("Name") for doc, _ in listing.ours("server")}
    ips = {nic.ip for node in nodes for nic in node.settings.nics if nic.ip}
    ips -= {doc["PrivateIpAddress"] for doc, _ in listing.ours("nic")}
    listed = await together(
        {
            "servers": _namesakes(client, names),
            "nics": Nics.where(client, "addresses.private-ip-address", ips),
        }
    )
    taken = {}
    for doc in listed["servers"]:
        if doc["State"]["Name"] not in ENDED and not listing.our_mark(Servers, doc):
            taken[f"the server name {tags_of(doc)['Name']}"] = f"the instance {doc['InstanceId']}"
    for doc in listed["nics"]:
        for each in [] if listing.our_mark(Nics, doc) else doc["PrivateIpAddresses"]:
            claim = ip_claim(each["PrivateIpAddress"], own_or(listing, Lookup(doc["SubnetId"])).id)
            taken[claim] = f"the interface {doc['NetworkInterfaceId']}"
    return taken
