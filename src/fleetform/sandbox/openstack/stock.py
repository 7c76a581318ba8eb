"""Adds what a fleet file names and expects to find."""

from collections.abc import Callable

from fleetform.clouds.openstack.settings import Settings, Volume
from fleetform.sandbox.openstack import seed
from fleetform.sandbox.openstack.cinder.copies import add_copy
from fleetform.sandbox.openstack.cinder.volumes import add_volume
from fleetform.sandbox.openstack.cloud import Cloud
from fleetform.sandbox.openstack.stock_networks import NetworkStock
from fleetform.spec.fleet import Fleet

Adder = Callable[[Cloud, str], object]


def stock(cloud: Cloud, fleet: Fleet) -> None:
    nodes = fleet.nodes().values()
    networks = NetworkStock(cloud)
    # Gathered first, because thousands of nodes name the same few things.
    named: dict[tuple[Adder, str], None]
    named = {(seed.zone, zone): None for group in fleet.groups.values() for zone in group.zones}
    sources: dict[tuple[str, str], str | None] = {}
    for node in nodes:
        settings = node.settings
        assert isinstance(settings, Settings)
        wanted: list[tuple[Adder, str | None]] = [
            (seed.flavor, settings.flavor),
            (seed.image, settings.image),
            (seed.key_pair, settings.key_pair),
            (seed.zone, node.zone or (settings.zone_hints or "").partition(":")[0]),
            (seed.server_group, getattr(settings.scheduler_hints, "group", None)),
        ]
        for nic in settings.nics:
            groups = (*(settings.security_groups or ()), *(nic.security_groups or ()))
            wanted += [(seed.security_group, name) for name in groups]
            wanted.append((seed.qos_policy, nic.qos_policy))
            networks.want(nic.network, nic.subnet, [(ip.subnet, ip.ip) for ip in nic.fixed_ips])
        disks: list[Volume | None] = [settings.boot_volume, *settings.volumes.values()]
        for disk in filter(None, disks):
            wanted += [(seed.volume_type, disk.type), (seed.volume_zone, disk.zone)]
            wanted.append((seed.consistency_group, disk.consistency_group))
            origins = [("snapshot", disk.snapshot), ("backup", disk.backup)]
            origins += [("volume", disk.source_volume), ("volume", getattr(disk, "id", None))]
            sources |= {(kind, name): disk.zone or node.zone for kind, name in origins if name}
        if floating := settings.floating_ip:
            networks.want_floating(floating.network, floating.subnets, floating.address)
        named |= {(add, name): None for add, name in wanted if name}
    for balancer in fleet.load_balancers.values():
        networks.want(balancer.network, balancer.subnet, [])
        if public := balancer.floating_ip:
            networks.want_floating(public.network, (), public.address)
    for add, name in named:
        add(cloud, name)
    for (kind, name), zone in sources.items():
        _storage(cloud, kind, name, zone)
    networks.add()


def _storage(cloud: Cloud, kind: str, name: str, zone: str | None) -> None:
    """A small bootable volume, or a snapshot or backup of one."""
    if cloud.named(kind, name):
        return
    body = seed.identity(name) if kind == "volume" else {"name": f"origin-of-{name}"}
    body |= {"size": 1, "imageRef": seed.image(cloud, "ubuntu-22.04")["id"]}
    if zone and cloud.store.get("volume_zone", zone):
        body["availability_zone"] = zone
    volume = add_volume(cloud, seed.OPERATOR["project_id"], body, at_once=True)
    if kind != "volume":
        add_copy(cloud, kind, volume, seed.identity(name))
