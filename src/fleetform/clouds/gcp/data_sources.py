"""How an export refers to what the fleet borrows, and what the kinds' mappings share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fleetform.clouds.gcp import relations
from fleetform.clouds.gcp.catalog import UNKNOWN, Catalog, place_key
from fleetform.clouds.gcp.documents import link_of
from fleetform.clouds.gcp.names import name_for, name_of
from fleetform.clouds.gcp.settings import settings_of
from fleetform.clouds.terraform import (
    Attr,
    Body,
    Code,
    Data,
    Export,
    ExportedResource,
    TerraformMapping,
)
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.resource import Observed, Resource
from fleetform.spec.node import Node

Job = Export[Catalog]

STAYS = (
    "Google Cloud cannot edit the description of an address, a forwarding rule, a proxy, an "
    "endpoint group or a placement policy. The mark stays there as text, and no longer counts."
)


def mapping(
    type_: str, arguments: Any = lambda export, resource: {}, **more: Any
) -> TerraformMapping:
    """Most kinds have a name that we made up, and their mark in their description."""

    def named(export: Job, resource: Any) -> Body | None:
        if (body := arguments(export, resource)) is None:
            return None
        held = export.pin(resource.address, "name", lambda found: found.raw["name"])
        return {"name": held or name_for(export.view.owner, resource.address), **body}

    def differs(export: Job, found: Observed[Any]) -> list[str]:
        return ["description"] if found.raw.get("description") else []

    type_ = f"google_compute_{type_}"
    more["unread_on_import"] = ("labels",)
    return TerraformMapping(
        type_, arguments=named, ignored_after_import=differs, import_id=import_id, **more
    )


@dataclass(frozen=True)
class ByScope(TerraformMapping):
    """A kind whose global and regional resources are different types to Terraform."""

    variants: tuple[TerraformMapping, ...] = ()

    @property
    def types(self) -> tuple[str, ...]:
        return tuple(each.type for each in self.variants)

    def items(self, export: Job, resource: Resource) -> Iterator[ExportedResource]:
        return self.variants[bool(getattr(resource, "region", ""))].items(export, resource)


def by_scope(world: TerraformMapping, regional: TerraformMapping) -> ByScope:
    return ByScope(world.type, release_note=world.release_note, variants=(world, regional))


def import_id(export: Job, found: Observed[Any]) -> str:
    return link_of(found.raw)


def pin_address(export: Job, resource: Any) -> Body:
    export.pin(resource.address, "address", lambda found: found.raw["address"])
    return {}


def keep_places(export: Job, node: Node) -> None:
    """Resources are named after their subnets and networks, so those must be known offline too."""
    catalog = export.view.catalog
    for index, nic in enumerate(node.settings.nics):
        subnet = catalog.subnet(node, index)
        paths = [short(catalog, it.id, whole=True) for it in (subnet, catalog.network_of(subnet))]
        if subnet.id and not subnet.own and UNKNOWN not in "".join(paths):
            export.keep(place_key(settings_of(node).subnet_of(nic)), "paths", paths)


def short(catalog: Catalog, path: str, whole: bool = False) -> str:
    """Return a name within the fleet's project, or the path within it, and else the whole path."""
    own = path.removeprefix(f"{catalog.project}/")
    return own if whole or own == path else name_of(own)


def subnet(export: Job, lookup: Lookup) -> Any:
    if lookup.own:
        return Attr(lookup.own)
    *_, region, _, name = lookup.id.split("/")
    if not name.startswith(UNKNOWN):
        return short(export.view.catalog, lookup.id)
    links = Data("google_compute_network", name[1:], {"name": name[1:]}, "subnetworks_self_links")
    template = "one([for link in {} : link if strcontains(link, {})])"
    return Code(template, links, f"/regions/{region}/")


def network(export: Job, lookup: Lookup) -> Any:
    if lookup.own:
        return Attr(lookup.own)
    if not (name := name_of(lookup.id)).startswith(UNKNOWN):
        return short(export.view.catalog, lookup.id)
    region, _, own = name[1:].partition(" ")
    return Data("google_compute_subnetwork", own, {"name": own, "region": region}, "network")


def loose_ip(export: Job, node: str, subnet: Lookup) -> Any:
    """Return a NIC's address if the fleet has no reservation of it: it is borrowed, or adopted."""
    server = export.desired[Address(node, "server")]
    asked = next(nic.ip for nic in server.nics if nic.subnet == subnet)
    own, view = relations.private_ip(node, subnet), export.view
    if own in view.live:
        return None
    if server.address in view.live:
        ip = relations.ip_in_use(view, node, subnet)
    else:
        ip = export.recall(own, "loose") if own in export.desired else asked
    if ip and asked in (None, ip):
        export.keep(own, "loose", ip)
        return ip
    return None


def private_ip(export: Job, node: str, subnet: Lookup) -> Any:
    return loose_ip(export, node, subnet) or Attr(relations.private_ip(node, subnet), "address")


def public_ip(ref: Ref | str) -> Any:
    if isinstance(ref, Address):
        return Attr(ref, "address")
    return ref.id if isinstance(ref, Lookup) else None
