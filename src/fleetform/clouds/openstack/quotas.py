"""What is free of each quota, as an ordinary member may ask."""

from collections.abc import Awaitable, Callable, Collection
from typing import TYPE_CHECKING

from fleetform.clouds.openstack.balancer.balancing import QUOTAS
from fleetform.clouds.shared import together
from fleetform.engine.calls import CloudError

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack

# Our name -> (limit, used).
Readings = dict[str, tuple[int, int]]

_NOVA = {
    "instances": ("maxTotalInstances", "totalInstancesUsed"),
    "cores": ("maxTotalCores", "totalCoresUsed"),
    "RAM (MiB)": ("maxTotalRAMSize", "totalRAMUsed"),
    "server groups": ("maxServerGroups", "totalServerGroupsUsed"),
}
_CINDER = {
    "volumes": ("maxTotalVolumes", "totalVolumesUsed"),
    "gigabytes": ("maxTotalVolumeGigabytes", "totalGigabytesUsed"),
}
_NEUTRON = {
    "ports": "port",
    "floating IPs": "floatingip",
    "security groups": "security_group",
    "security group rules": "security_group_rule",
}


async def free_quota(
    cloud: "OpenStack", names: Collection[str]
) -> tuple[dict[str, int], list[str]]:
    warnings: list[str] = []

    async def ask(
        reader: Callable[["OpenStack"], Awaitable[Readings]], wanted: list[str]
    ) -> Readings:
        try:
            return await reader(cloud)
        except (CloudError, KeyError) as error:
            warnings.append(f"The quotas of {', '.join(wanted)} could not be checked: {error}.")
            return {}

    jobs = {
        reader.__name__: ask(reader, wanted)
        for reader, known in _READERS
        if (wanted := [name for name in known if name in names])
    }
    free = {
        name: limit - used
        for readings in (await together(jobs)).values()
        for name, (limit, used) in readings.items()
        if limit >= 0
    }
    return free, sorted(warnings)


async def _nova(cloud: "OpenStack") -> Readings:
    limits = (await cloud.nova.get("/limits"))["limits"]["absolute"]
    return {name: (limits[most], limits[used]) for name, (most, used) in _NOVA.items()}


async def _cinder(cloud: "OpenStack") -> Readings:
    limits = (await cloud.cinder.get("/limits"))["limits"]["absolute"]
    return {name: (limits[most], limits[used]) for name, (most, used) in _CINDER.items()}


async def _neutron(cloud: "OpenStack") -> Readings:
    quota = (await cloud.neutron.get(f"/quotas/{cloud.project_id}/details"))["quota"]
    return {
        name: (quota[key]["limit"], quota[key]["used"] + quota[key]["reserved"])
        for name, key in _NEUTRON.items()
        if key in quota
    }


async def _octavia(cloud: "OpenStack") -> Readings:
    return await cloud.balancing.quotas()


_READERS: list[tuple[Callable[["OpenStack"], Awaitable[Readings]], Collection[str]]] = [
    (_nova, _NOVA),
    (_cinder, _CINDER),
    (_neutron, _NEUTRON),
    (_octavia, QUOTAS),
]
