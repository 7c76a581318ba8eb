"""List the fleet, and what of other people's stands in its way."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fleetform.clouds.aws.api import Doc
from fleetform.clouds.aws.balancer import held_addresses
from fleetform.clouds.aws.catalog import settings_of
from fleetform.clouds.aws.elastic_ip import address_claim
from fleetform.clouds.aws.instance import Instance, disks, interfaces, root_volume_id, volume_claim
from fleetform.clouds.aws.launch import ENDED
from fleetform.clouds.aws.listener import port_claim
from fleetform.clouds.aws.nic import instance_of, ip_claim
from fleetform.clouds.aws.pool import GUARD_PREFIX
from fleetform.clouds.aws.tags import split, tags_of
from fleetform.clouds.aws.volume import holders
from fleetform.clouds.shared import together
from fleetform.engine.calls import CloudError, Failure
from fleetform.engine.plan.ownership import placed_zones
from fleetform.model.address import natural
from fleetform.model.plan import Observation, Target
from fleetform.model.resource import Machine, Observed
from fleetform.spec.node import Node

if TYPE_CHECKING:
    from fleetform.clouds.aws.cloud import Aws

Listings = dict[str, list[Doc]]


async def observe(cloud: "Aws") -> Observation:
    # By itself first, so that bad credentials or a bad endpoint are reported once, and plainly.
    identity = await cloud.api.read("sts:GetCallerIdentity")
    kinds = cloud.tagged
    by_tag = {name: kinds[name].fetch(None) for name in ("server", "nic", "volume", "server_group")}
    both = await together({"by tag": together(by_tag), "whole": cloud.catalog.load()})
    listed = both["by tag"] | both["whole"]
    listed["server"] += await _unlisted(cloud, listed)
    await _add_unlisted_parts(cloud, listed)

    cloud.addresses.clear()
    ours = {name: kind.among(listed[name]) for name, kind in kinds.items() if name in listed}
    cloud.catalog.noted_hot = {mark.address for _, mark in ours["nic"] if "hotplug" in mark.notes}
    await cloud.catalog.learn_flavors(doc["InstanceType"] for doc, _ in ours["server"])
    # Balancing has no tag filter, and needs permissions that a plain fleet can do without.
    guards = (mark.address.key.startswith(GUARD_PREFIX) for _, mark in ours["security_group"])
    if cloud.fleet.load_balancers or any(guards):
        for name in ("load_balancer", "pool", "listener"):
            listed[name] = await kinds[name].fetch(None)
            ours[name] = kinds[name].among(listed[name])

    found: list[Observed[Any]] = []
    for name, pairs in ours.items():
        found += await kinds[name].read_all(pairs)
    found += await cloud.members.among(found)
    region = cloud.api.session.region
    target = Target("aws", identity["Arn"], identity["Account"], region, cloud.sandbox)
    seen = Observation(target, found, cloud.records.among(listed["key_pairs"]))
    nodes = cloud.fleet.nodes(placed_zones(seen))
    taken = dict(_held(cloud, listed)) | await _clashes(cloud, seen, nodes.values())
    return replace(seen, taken=taken, notes=tuple(_erasures(seen, nodes)))


async def _unlisted(cloud: "Aws", listed: Listings) -> list[Doc]:
    """An instance is absent only if the fleet's interfaces and volumes agree."""
    ids = {instance_of(doc) for doc in listed["nic"]}
    ids.update(id_ for doc in listed["volume"] for id_ in holders(doc))
    ids -= {"", *(doc["InstanceId"] for doc in listed["server"])}
    if not ids:
        return []
    try:
        reply = await cloud.api.read("ec2:DescribeInstances", InstanceIds=sorted(ids))
    except CloudError as error:
        if error.failure is not Failure.MISSING:
            raise
        message = f"EC2 shows parts of the fleet on an instance that it does not show yet ({error})"
        raise CloudError(message, fix="Try again in a minute.") from None
    return [doc for reservation in reply["Reservations"] for doc in reservation["Instances"]]


async def _add_unlisted_parts(cloud: "Aws", listed: Listings) -> None:
    """Nor is a part absent while an instance holds it: its tags may only be late."""
    servers = [
        doc
        for doc in listed["server"]
        if doc["State"]["Name"] not in ENDED and cloud.servers.mark_of(doc)
    ]
    nics = {nic["NetworkInterfaceId"] for doc in servers for nic in interfaces(doc)}
    volumes = {ebs["VolumeId"] for doc in servers for ebs in disks(doc).values()}
    volumes -= {*map(root_volume_id, servers), *cloud.catalog.volumes}
    for kind, ids in (cloud.nics, nics), (cloud.volumes, volumes):
        known = {doc[kind.id_key] for doc in listed[kind.name]}
        listed[kind.name] += await kind.where(kind.id_filter, ids - known)
    # Other parts may have gone meanwhile. A primary interface cannot.
    primary = {nic["NetworkInterfaceId"] for doc in servers for nic in interfaces(doc)[:1]}
    if unseen := primary - {doc["NetworkInterfaceId"] for doc in listed["nic"]}:
        message = f"EC2 shows an instance of the fleet on {min(unseen)}, but not that interface"
        raise CloudError(message, fix="Try again in a minute.")


def _held(cloud: "Aws", listed: Listings) -> Iterator[tuple[str, str]]:
    ours = cloud.addresses
    balancers = (doc for doc in listed.get("load_balancer", []) if doc["LoadBalancerArn"] in ours)
    balanced = {each["AllocationId"] for doc in balancers for each in held_addresses(doc)}
    for ip, doc in cloud.catalog.elastic_ips.items():
        if doc.get("AllocationId") in ours or doc.get("AllocationId") in balanced:
            continue
        if mark := split(doc)[0]:
            yield address_claim(ip), f"the fleet {mark.fleet}"
        elif (nic := doc.get("NetworkInterfaceId")) and nic not in ours:
            yield address_claim(ip), f"the interface {nic}"
    for id_, doc in cloud.catalog.volumes.items():
        for holder in holders(doc):
            if holder not in ours and not doc.get("MultiAttachEnabled"):
                yield volume_claim(id_), f"the instance {holder}"
    cloud.listeners.foreign_ports = foreign = defaultdict[str, list[int]](list)
    for doc in listed.get("listener", []):
        if doc["ListenerArn"] not in ours:
            name = ours[doc["LoadBalancerArn"]].key
            foreign[name].append(doc["Port"])
            yield port_claim(doc["Port"], name), f"the listener {doc['ListenerArn']}"


def _erasures(seen: Observation, nodes: Mapping[str, Node]) -> Iterator[str]:
    stopping = []
    for found in seen.found:
        has, node = found.resource, nodes.get(found.address.node)
        if node and isinstance(has, Instance) and has.has_store and has.running:
            wants = settings_of(node)
            differs = {"flavor": wants.flavor != has.flavor.id}
            differs["power_state"] = wants.power_state != has.power_state
            if any(differs[name] for name in differs.keys() - wants.ignore_changes):
                stopping.append(node.key)
    if stopping:
        names = ", ".join(sorted(stopping, key=natural))
        yield f"Stopping or resizing erases the instance store of {names}."


async def _clashes(cloud: "Aws", seen: Observation, nodes: Collection[Node]) -> dict[str, str]:
    """Ask only about the names and addresses that we do not have yet."""
    names = {node.name for node in nodes}
    names -= {each.resource.name for each in seen.found if isinstance(each.resource, Machine)}
    ips = {nic.ip for node in nodes for nic in node.settings.nics if nic.ip}
    ips -= {each.raw["PrivateIpAddress"] for each in seen.found if each.address.kind == "nic"}
    listed = await together(
        {
            "servers": cloud.servers.where("tag:Name", names),
            "nics": cloud.nics.where("addresses.private-ip-address", ips),
        }
    )
    taken = {}
    for doc in listed["servers"]:
        if doc["State"]["Name"] not in ENDED and not cloud.servers.mark_of(doc):
            taken[f"the server name {tags_of(doc)['Name']}"] = f"the instance {doc['InstanceId']}"
    for doc in listed["nics"]:
        for each in [] if cloud.nics.mark_of(doc) else doc["PrivateIpAddresses"]:
            claim = ip_claim(each["PrivateIpAddress"], doc["SubnetId"])
            taken[claim] = f"the interface {doc['NetworkInterfaceId']}"
    return taken
