"""Adds what a fleet file names and expects to find."""

from collections import Counter
from collections.abc import Callable

from fleetform.model.reference import Reference
from fleetform.sandbox.openstack import seed
from fleetform.sandbox.openstack.cinder.copies import add_copy
from fleetform.sandbox.openstack.cinder.volumes import add_volume
from fleetform.sandbox.openstack.cloud import OPERATOR, Cloud
from fleetform.sandbox.openstack.stock_networks import NetworkStock
from fleetform.spec.fleet import Fleet
from fleetform.spec.settings.balancer import LoadBalancer
from fleetform.spec.settings.common import NodeSettings
from fleetform.spec.settings.network import Network
from fleetform.topology.references import resorted

_BY_NAME: dict[str, Callable[[Cloud, str], object]] = {
    "flavor": seed.flavor,
    "balancer_flavor": seed.balancer_flavor,
    "image": seed.image,
    "key_pair": seed.key_pair,
    "zone": seed.zone,
    "server_group": seed.server_group,
    "security_group": seed.security_group,
    "qos_policy": seed.qos_policy,
    "volume_type": seed.volume_type,
    "volume_zone": seed.volume_zone,
    "consistency_group": seed.consistency_group,
}


def stock(cloud: Cloud, fleet: Fleet) -> None:
    users: list[NodeSettings | LoadBalancer | Network] = [
        node.settings for node in fleet.nodes().values()
    ]
    users += (*fleet.load_balancers.values(), *fleet.networks.values())
    # Counted, because a subnet must have room for all the nodes that name it.
    named = Counter(Reference("zone", z) for group in fleet.groups.values() for z in group.zones)
    named.update(resorted(fleet, each) for user in users for each in user.references() if each.name)
    networks = NetworkStock(cloud)
    for reference, count in named.items():
        if add := _BY_NAME.get(reference.sort):
            add(cloud, reference.name)
        networks.want(reference, count)
    for reference in named:
        if reference.sort in ("volume", "snapshot", "backup"):
            _storage(cloud, reference.sort, reference.name, reference.zone)
    networks.add()


def _storage(cloud: Cloud, kind: str, name: str, zone: str | None) -> None:
    """A small bootable volume, or a snapshot or backup of one."""
    if cloud.named(kind, name):
        return
    body = seed.identity(name) if kind == "volume" else {"name": f"origin-of-{name}"}
    body |= {"size": 1, "imageRef": seed.image(cloud, "ubuntu-22.04")["id"]}
    if zone and cloud.store.get("volume_zone", zone):
        body["availability_zone"] = zone
    volume = add_volume(cloud, OPERATOR["project_id"], body, at_once=True)
    if kind != "volume":
        add_copy(cloud, kind, volume, seed.identity(name))
