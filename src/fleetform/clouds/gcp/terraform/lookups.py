"""What the fleet borrows. The provider takes most of it by name."""

from typing import Any

from fleetform.clouds.gcp import instance
from fleetform.clouds.gcp.cloud import Google
from fleetform.clouds.gcp.names import name_for, name_of, path_of, region_of
from fleetform.clouds.terraform import Attr, Code, Data, Export
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.resource import Observed
from fleetform.spec.node import Node

Job = Export[Google]

# Begins a name that an offline export does not know. What follows is the name that it was given:
# of the network for a subnet, and of the subnet for a network.
UNKNOWN = "?"


def place_key(node: Node, index: int) -> Address:
    nic = node.settings.nics[index]
    return Address("", "subnet", f"{region_of(node.zone or '')} {nic.network} {nic.subnet}")


def keep_places(export: Job, node: Node) -> None:
    """Resources are named after their subnets and networks, so those must be known offline too."""
    catalog = export.cloud.catalog
    for index in range(len(node.settings.nics)):
        subnet = catalog.subnet(node, index)
        paths = [
            short(export, each.id, whole=True) for each in (subnet, catalog.network_of(subnet))
        ]
        if subnet.id and UNKNOWN not in "".join(paths):
            export.keep(place_key(node, index), "paths", paths)


def short(export: Job, path: str, whole: bool = False) -> str:
    """Return a name within the fleet's project, or the path within it, and else the whole path."""
    own = path.removeprefix(f"{export.cloud.api.project}/")
    return own if whole or own == path else name_of(own)


def subnet(export: Job, lookup: Lookup) -> Any:
    *_, region, _, name = lookup.id.split("/")
    if not name.startswith(UNKNOWN):
        return short(export, lookup.id)
    links = Data("google_compute_network", name[1:], {"name": name[1:]}, "subnetworks_self_links")
    template = "one([for link in {} : link if strcontains(link, {})])"
    return Code(template, links, f"/regions/{region}/")


def network(export: Job, lookup: Lookup) -> Any:
    if not (name := name_of(lookup.id)).startswith(UNKNOWN):
        return short(export, lookup.id)
    region, _, own = name[1:].partition(" ")
    return Data("google_compute_subnetwork", own, {"name": own, "region": region}, "network")


def name(export: Job, resource: Any) -> str:
    held = export.pin(resource.address, "name", lambda found: found.raw["name"])
    return str(held or name_for(export.cloud.owner, resource.address))


def path(export: Job, found: Observed[Any]) -> str:
    return path_of(found.raw["selfLink"])


def loose_ip(export: Job, node: str, subnet: Lookup) -> Any:
    """Return a NIC's address if the fleet has no reservation of it: it is borrowed, or adopted."""
    server = export.desired[Address(node, "server")]
    asked = next(nic.ip for nic in server.nics if nic.subnet == subnet)
    own, cloud = instance.private_ip(node, subnet), export.cloud
    if own in cloud.live:
        return None
    if server.address in cloud.live:
        ip = cloud.ip_in_use(node, subnet)
    else:
        ip = export.recall(own, "loose") if own in export.desired else asked
    if ip and asked in (None, ip):
        export.keep(own, "loose", ip)
        return ip
    return None


def private_ip(export: Job, node: str, subnet: Lookup) -> Any:
    return loose_ip(export, node, subnet) or Attr(instance.private_ip(node, subnet), "address")


def public_ip(ref: Ref | str) -> Any:
    if isinstance(ref, Address):
        return Attr(ref, "address")
    return ref.id if isinstance(ref, Lookup) else None
