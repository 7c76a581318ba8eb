"""What the kinds' Terraform mappings share. What the fleet borrows by name is a data source."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.settings import settings_of
from fleetform.clouds.terraform import (
    Attr,
    Blocks,
    Body,
    Code,
    Data,
    Export,
    ExportedResource,
    block,
    keys_of,
)
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Observed
from fleetform.spec.node import Node

_SOURCES = {
    "image": "openstack_images_image_v2",
    "network": "openstack_networking_network_v2",
    "subnet": "openstack_networking_subnet_v2",
    "security_group": "openstack_networking_secgroup_v2",
    "qos_policy": "openstack_networking_qos_policy_v2",
    "volume": "openstack_blockstorage_volume_v3",
    "snapshot": "openstack_blockstorage_snapshot_v3",
}


def is_id(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", text))


def id_of(sort: str, ref: Ref | None, attribute: str = "id") -> Any:
    if not isinstance(ref, Lookup):
        return ref and Attr(ref)
    if is_id(name := str(ref)):
        return name
    return Data(_SOURCES[sort], name, {"name": name}, attribute)


def findable_id(export: Export[Catalog], sort: str, ref: Ref | None) -> Any:
    """Like `id_of`, but pin the id where a data source would find no match, or several.

    That is so for community and hidden images, namesakes, and an administrator's `default` group.
    """
    if not isinstance(ref, Lookup) or is_id(str(ref)):
        return id_of(sort, ref)
    catalog, key = export.view.catalog, Address("", sort, str(ref))
    id_ = export.recall(key, "id")
    if is_id(ref.id):
        image = catalog.images.raw.get(ref.id, {})
        unlisted = image.get("os_hidden") or image.get("visibility") == "community"
        known = catalog.images if sort == "image" else catalog.security_groups
        ambiguous = not known.is_unique(str(ref))
        id_ = ref.id if unlisted or ambiguous else None
    if id_:
        export.keep(key, "id", id_)
    return id_ or id_of(sort, ref)


def image_id(export: Export[Catalog], node: Node, image: Lookup | None) -> Any:
    found = findable_id(export, "image", image)
    if isinstance(found, Data) and settings_of(node).newest_image:
        return replace(found, arguments=found.arguments | {"most_recent": True})
    return found


def network_id(export: Export[Catalog], network: str | None, subnet: str | None) -> Any:
    """Take both as the file has them, so that an export is the same with and without a cloud."""
    if network and network in export.view.fleet.networks:
        return Attr(Address("", "subnet", network), "network_id")
    if network:
        return id_of("network", Lookup(network))
    where = {"subnet_id" if is_id(subnet or "") else "name": subnet}
    return Data(_SOURCES["subnet"], subnet or "", where, "network_id")


def subnet_id(
    export: Export[Catalog], network: str | None, subnet: str | None, ip: str | None = None
) -> Any:
    if network and network in export.view.fleet.networks:
        interface = Address("", "router_interface", network)
        # By way of the router, so that Terraform has the route ready for a floating IP.
        routed = interface._replace(kind="router") in export.desired
        return Attr(interface, "subnet_id") if routed else Attr(Address("", "subnet", network))
    if not network or is_id(subnet or ""):
        return id_of("subnet", Lookup(subnet or ""))
    where = {"network_id": network_id(export, network, None), "name": subnet}
    if not subnet:
        where["ip_version"] = 6 if ":" in (ip or "") else 4
    return Data(_SOURCES["subnet"], subnet or network, where)


def subnet_range(export: Export[Catalog], network: str | None, subnet: str | None) -> Data:
    """Return the range of a subnet that the fleet borrows."""
    if is_id(subnet or ""):
        return Data(_SOURCES["subnet"], subnet or "", {"subnet_id": subnet}, "cidr")
    source: Data = subnet_id(export, network, subnet)
    return replace(source, name="cidr")


def sourceless(
    export: Export[Catalog], address: Address, sort: str, lookup: Lookup | None
) -> str | None:
    """Return the id of something that not every version of the provider can look up."""
    if lookup is None or is_id(str(lookup)):
        return str(lookup) if lookup else None
    key = Address("", sort, str(lookup))
    if not is_id(id_ := lookup.id if is_id(lookup.id) else export.recall(key, "id") or ""):
        cause = f"Terraform cannot look up a {sort} by name."
        fix = "Write its id, or export with the cloud."
        node, fleet = export.view.nodes.get(address.node), export.view.fleet
        at = node.locate() if node else fleet.locate("load_balancers", address.key)
        raise FleetError(Problem(f"Cannot export the {sort} {lookup}", cause, fix, at))
    export.keep(key, "id", id_)
    return id_


def first_ip(export: Export[Catalog], port: Address) -> Any:
    """Return the address that the file gives first, or else the port's first of IPv4.

    Neutron sorts a port's addresses as text, so its first may be of IPv6, or of another subnet.
    """
    entries, pin = export.desired[port].ips.entries, export.pins.get(f"{port} ips")
    if entries[0].ip:
        return entries[0].ip
    held = pin[1][0][1] if pin else None
    if held and (len(entries) > 1 or ":" in held):
        return held
    template = 'concat([for ip in {0} : ip if !strcontains(ip, ":")], {0})[0]'
    return Code(template, Attr(port, "all_fixed_ips"))


def project_check(project: str) -> Data:
    """Return a data source that fails the plan in any other project.

    Given an entry of clouds.yaml, by `cloud` or by OS_CLOUD, the provider ignores `tenant_name`.
    """
    check = block(
        condition=Code("contains([self.project_id, lower(self.project_name)], lower({}))", project),
        error_message="These credentials are for another project than the fleet's. "
        "Use an entry of clouds.yaml that names the fleet's project.",
    )
    arguments = {"name": "project", "lifecycle": block(postcondition=check)}
    return Data("openstack_identity_auth_scope_v3", "project", arguments)


def loans(
    export: Export[Catalog], holder: Any, port_id: Attr, fixed_ip: str | None = None
) -> Iterator[ExportedResource]:
    """Point the floating IPs that a port or a balancer borrows."""
    found = export.view.live.get(holder.address)
    for address in holder.borrowed_ips:
        yield ExportedResource(
            "openstack_networking_floatingip_associate_v2",
            holder.address._replace(kind="borrowed_ip"),
            {"floating_ip": str(address), "port_id": port_id, "fixed_ip": fixed_ip},
            address.id if found and address in found.resource.borrowed_ips else "",
        )


def hints_block(model: Any, **more: Any) -> Blocks:
    given = model.model_dump(mode="json", exclude_defaults=True) if model else {}
    if free := given.get("additional_properties"):
        given["additional_properties"] = texts(free)
    return block(**given | more)


def texts(values: Body) -> dict[str, str]:
    """The provider's free-form maps hold only text."""
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in values.items()}


def with_others(export: Export[Catalog], resource: Any, name: str) -> list[str] | None:
    """Terraform manages a set as a whole, so it must list what other software added."""
    own = getattr(resource, name)
    others = export.pin(resource.address, name, lambda f: sorted(getattr(f.resource, name) - own))
    return sorted({*own, *(others or ())}) or None


def foreign_keys(export: Export[Catalog], found: Observed[Any]) -> list[str]:
    own = export.desired[found.address].metadata
    return keys_of("metadata", found.raw["metadata"].keys() - own.keys())


def kept_name(export: Export[Catalog], part: Any) -> Body:
    """An adopted part has kept its name."""
    held = export.pin(part.address, "name", lambda found: [found.raw["name"]])
    return {"name": (held[0] if held else part.name) or None}


def marked_in(argument: str) -> Callable[[Any, Any], Iterable[str]]:
    """Return a mapping's `differs`, for a kind of which only the mark does."""
    return lambda export, found: [argument]
