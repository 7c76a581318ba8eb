"""Describes instances that no Terraform state holds as if one did, and the fleet's balancers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fleetform.clouds.aws.balancer_discovery import group_names, targets_of
from fleetform.clouds.aws.catalog import AwsView
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.client.errors import DENIED
from fleetform.clouds.aws.kinds.floating_ip import ElasticIps
from fleetform.clouds.aws.kinds.listener import Listeners, listeners_of
from fleetform.clouds.aws.kinds.load_balancer import Balancers
from fleetform.clouds.aws.kinds.nic import Nics
from fleetform.clouds.aws.kinds.security_group import guard_of
from fleetform.clouds.aws.kinds.server import Servers
from fleetform.clouds.aws.kinds.server.instance import disks, interfaces
from fleetform.clouds.aws.kinds.volume import Volumes
from fleetform.clouds.aws.tags import split
from fleetform.clouds.marked_balancers import health_of, marked_balancers
from fleetform.clouds.shared import own_keys
from fleetform.clouds.terraform import (
    Body,
    Chosen,
    DiscoveredBalancers,
    DiscoveredServer,
    StateEntry,
    entry_of,
)
from fleetform.engine.calls import CloudError
from fleetform.model.resource import Observed

_LIVING = ("pending", "running", "stopping", "stopped")


async def as_state(client: Client, view: AwsView, chosen: Chosen) -> list[StateEntry]:
    entries, listing, unmarked = [], view.listing, set[str]()
    public = {doc.get("NetworkInterfaceId"): doc for doc in listing.docs("floating_ip").values()}
    for doc in await Servers.where(client, "instance-state-name", _LIVING):
        (mark, tags), id_ = split(doc), doc["InstanceId"]
        if not chosen(name := tags.get("Name") or id_, mark):
            continue
        if not mark:
            unmarked |= {id_, *(nic["PrivateIpAddress"] for nic in interfaces(doc))}
        nics = [nic["NetworkInterfaceId"] for nic in interfaces(doc)]
        marks = {nic: listing.marks("nic").get(nic) for nic in nics}
        nics = [nic for nic in nics if marks[nic] or not mark]
        at_boot = [nic for nic in nics if not ((its := marks[nic]) and "hotplug" in its.notes)]
        entries.append(
            entry_of(
                Servers.terraform,
                name,
                id_,
                tags=own_keys(
                    view, mark, "metadata", (k for k in tags if not k.startswith("aws:"))
                ),
                network_interface=[{"network_interface_id": nic} for nic in at_boot],
                # Reading it takes a request for each instance, and it would not be copied anyway.
                user_data=not mark or "user_data" in mark.notes,
            )
        )
        for nic in nics:
            entries.append(entry_of(Nics.terraform, "", nic))
            its = split(address)[0] if (address := public.get(nic)) else None
            if address and (not mark or (its and "borrowed" not in its.notes)):
                entries.append(entry_of(ElasticIps.terraform, "", address["AllocationId"]))
        for device, ebs in disks(doc).items():
            if (own := listing.address(ebs["VolumeId"])) or not mark:
                key = own.key if own else device.rpartition("/")[2]
                entries.append(entry_of(Volumes.terraform, key, ebs["VolumeId"]))
    return entries + await _leading_to(client, unmarked)


async def _leading_to(client: Client, targets: set[str]) -> list[StateEntry]:
    """Return the balancers that forward to any of these instances or addresses."""
    arns: set[str] = set()
    try:
        pools = await client.pages("elb:DescribeTargetGroups", "TargetGroups") if targets else []
    except CloudError as error:
        if error.code not in DENIED:  # A fleet without balancers needs no such permission.
            raise
        return []
    for pool in (each for each in pools if each.get("LoadBalancerArns")):
        if targets & {each["Id"] for each in await targets_of(client, pool["TargetGroupArn"])}:
            arns.update(pool["LoadBalancerArns"])
    entries = []
    for arn in sorted(arns):
        entries.append(entry_of(Balancers.terraform, arn.split("/")[-2], arn))
        for doc in await listeners_of(client, arn):
            # Any of them may be a node's own port.
            entries.append(replace(entry_of(Listeners.terraform, "", doc["ListenerArn"]), index=0))
    return entries


def balancers(view: AwsView, nodes: Mapping[str, DiscoveredServer]) -> DiscoveredBalancers:
    def place_of(listener: Observed[Any]) -> Body:
        balancer = (found := view.live[listener.resource.balancer]).resource
        has_guard = guard_of(found.address.key, balancer.vpc) in balancer.security_groups
        public = {"address": str(balancer.ip)} if balancer.ip else balancer.public or None
        return {
            "subnets": sorted(each.id for each in balancer.subnets),
            "floating_ip": public,
            "security_groups": None if has_guard else group_names(view, found.raw),
        }

    def settings_of(found: Observed[Any], member: Observed[Any]) -> Body:
        listener, pool = found.resource, view.live[member.resource.pool].resource
        guard = view.live.get(pool.guard)
        # The guard opens an entry's ports from the first on, to those that it allows.
        allowed = sorted(
            rule.source
            for rule in (guard.resource.rules if guard else ())
            if rule.ports and isinstance(rule.source, str)
            if int(rule.ports.split("-")[0]) <= listener.port <= int(rule.ports.split("-")[-1])
        )
        return {
            "target_port": member.resource.port,
            "protocol": None if listener.protocol == "tcp" else listener.protocol,
            "allow": None if allowed == ["0.0.0.0/0"] else allowed or None,
            "idle_timeout": listener.idle_timeout if "idle_timeout" in found.mark.notes else None,
            "health": health_of(pool.health_path, pool.health_port),
        }

    return marked_balancers(view, nodes, place_of, settings_of)
