"""What is free of each quota, as an ordinary member may ask."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from functools import partial

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.service import Service
from fleetform.engine.calls import CloudError
from fleetform.engine.listing import Listing
from fleetform.engine.observation import View

# Our name -> (limit, used).
Readings = dict[str, tuple[int, int]]
_NOVA = {
    "instances": ("maxTotalInstances", "totalInstancesUsed"),
    "cores": ("maxTotalCores", "totalCoresUsed"),
    "RAM (MiB)": ("maxTotalRAMSize", "totalRAMUsed"),
    "server groups": ("maxServerGroups", "totalServerGroupsUsed"),
}
_UNIFIED = {"instances": "servers", "cores": "class:VCPU", "RAM (MiB)": "class:MEMORY_MB"}
_CINDER = {
    "volumes": ("maxTotalVolumes", "totalVolumesUsed"),
    "gigabytes": ("maxTotalVolumeGigabytes", "totalGigabytesUsed"),
    "snapshots": ("maxTotalSnapshots", "totalSnapshotsUsed"),
}
_NEUTRON = {
    "networks": "network",
    "subnets": "subnet",
    "routers": "router",
    "ports": "port",
    "floating IPs": "floatingip",
    "security groups": "security_group",
    "security group rules": "security_group_rule",
}
_OCTAVIA = {
    "load balancers": "load_balancer",
    "listeners": "listener",
    "pools": "pool",
    "pool members": "member",
    "health monitors": "health_monitor",
}


async def free_quota(
    client: Client, view: View[Catalog], names: Collection[str]
) -> tuple[dict[str, int], list[str]]:
    warnings: list[str] = []

    async def ask(read: Callable[[], Awaitable[Readings]], known: Collection[str]) -> Readings:
        wanted = [name for name in known if name in names]
        try:
            return await read() if wanted else {}
        except (CloudError, KeyError) as error:
            warnings.append(f"The quotas of {', '.join(wanted)} could not be checked: {error}.")
            return {}

    types = (each["name"] for each in view.catalog.volume_types.raw.values())
    of_types = [f"{quota} of type {name}" for name in types for quota in _CINDER]
    answers = await asyncio.gather(
        ask(partial(_nova, client), _NOVA),
        ask(partial(_volume_types, client), of_types),
        ask(partial(_limits, client.cinder, _CINDER), _CINDER),
        ask(partial(_neutron, client), _NEUTRON),
        ask(partial(_octavia, client, view.listing), _OCTAVIA),
    )
    readings = (pair for answer in answers for pair in answer.items())
    return {name: limit - used for name, (limit, used) in readings if limit >= 0}, sorted(warnings)


async def _limits(service: Service, keys: Mapping[str, tuple[str, str]]) -> Readings:
    limits = (await service.get("/limits"))["limits"]["absolute"]
    return {name: (limits[most], limits[used]) for name, (most, used) in keys.items()}


async def _nova(client: Client) -> Readings:
    """With unified limits, Nova shows as 0 a limit that is not registered, and so not enforced."""
    readings = await _limits(client.nova, _NOVA)
    if zero := [name for name in _UNIFIED if readings[name][0] == 0]:
        with suppress(CloudError):
            await client.keystone.open()
            limits = await client.keystone.list("/registered_limits", "registered_limits")
            registered = {each["resource_name"] for each in limits}
            if registered & {*_UNIFIED.values(), "server_groups"}:
                readings |= {name: (-1, 0) for name in zero if _UNIFIED[name] not in registered}
    return readings


async def _volume_types(client: Client) -> Readings:
    quotas = await client.cinder.get(f"/os-quota-sets/{client.project_id}", usage="true")
    return {
        key.replace("_", " of type ", 1): (each["limit"], each["in_use"] + each["reserved"])
        for key, each in quotas["quota_set"].items()
        if key.startswith(("volumes_", "gigabytes_", "snapshots_"))
    }


async def _neutron(client: Client) -> Readings:
    quota = (await client.neutron.get(f"/quotas/{client.project_id}/details"))["quota"]
    return {
        name: (quota[key]["limit"], quota[key]["used"] + quota[key]["reserved"])
        for name, key in _NEUTRON.items()
        if key in quota
    }


async def _octavia(client: Client, listing: Listing) -> Readings:
    """Octavia does not say what is used, so we count."""
    path = f"/lbaas/quotas/{client.project_id}"
    limits = (await client.octavia.get(path))["quota"]
    # Once one limit is set for a project, the others are null, which means the default.
    if unset := [key for key in _OCTAVIA.values() if limits[key] is None]:
        defaults = (await client.octavia.get(f"{path}/default"))["quota"]
        limits |= {key: defaults[key] for key in unset}
    used = {kind: len(listing.docs(kind)) for kind in ("load_balancer", "listener", "pool")}
    used["member"] = sum(len(pool["members"]) for pool in listing.docs("pool").values())
    used["health_monitor"] = len(listing.docs("health_check"))
    return {name: (limits[key], used[key]) for name, key in _OCTAVIA.items()}
