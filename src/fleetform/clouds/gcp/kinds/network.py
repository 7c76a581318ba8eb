"""The fleet's own networks, their subnets, and the routers that hold their Cloud NAT."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.data_sources import Job, mapping
from fleetform.clouds.gcp.documents import link_of
from fleetform.clouds.gcp.kinds.base import FixedKind
from fleetform.clouds.gcp.names import name_of
from fleetform.clouds.gcp.relations import path_to, ref_to
from fleetform.clouds.networks import used_by_others
from fleetform.clouds.terraform import Attr, Body, ExportedResource
from fleetform.engine.kind import Update
from fleetform.engine.listing import Doc, Listing
from fleetform.engine.observation import View
from fleetform.model.address import Address, Ref
from fleetform.model.effects import NONE
from fleetform.model.marks import Mark
from fleetform.model.network import NetworkPart
from fleetform.model.resource import Observed, replaces, updates

_STAYS = (
    "Google Cloud cannot edit the description of a network or a subnet, so those stay the "
    "fleet's, with their router. They are never deleted while anything else is on them."
)
_NAT = {
    "name": "fleetform",
    "natIpAllocateOption": "AUTO_ONLY",
    "sourceSubnetworkIpRangesToNat": "ALL_SUBNETWORKS_ALL_IP_RANGES",
}


def _fixed_mtu(old: int, new: int) -> tuple[str, str]:
    cause = f"Its mtu is {old}, which Google changes only while every instance on it is stopped."
    return cause, f"Keep {old}, or add a network under another name and put the NICs on that."


@dataclass(frozen=True, kw_only=True)
class Network(NetworkPart):
    mtu: int | None = updates(None, effect=NONE, terraform="mtu", refuse=_fixed_mtu)

    def usage(self) -> Mapping[str, int]:
        return {"NETWORKS": 1}


@dataclass(frozen=True, kw_only=True)
class Subnet(NetworkPart):
    region: str
    network: Ref = replaces(terraform="network")
    cidr: str = replaces(terraform="ip_cidr_range")

    def usage(self) -> Mapping[str, int]:
        return {"SUBNETWORKS": 1}


@dataclass(frozen=True, kw_only=True)
class Router(NetworkPart):
    region: str
    network: Ref = replaces(terraform="network")
    nat: bool = updates(True, effect=NONE)

    def usage(self) -> Mapping[str, int]:
        return {"ROUTERS": 1}

    def remark(self) -> str:
        return f"Google charges for the Cloud NAT of {self.address} by the hour, and by the GiB."


def _others_on(listing: Listing, network: str) -> str:
    subnets = {d["selfLink"] for d in listing.docs("subnet").values() if d["network"] == network}
    theirs = [
        doc["name"]
        for kind in ("server", "private_ip", "load_balancer", "listener", "endpoint_group")
        for doc in listing.theirs(kind)
        if any(each.get("subnetwork") in subnets for each in doc.get("networkInterfaces", [doc]))
    ]
    return used_by_others("instances or addresses", theirs)


def _network_arguments(export: Job, network: Network) -> Body:
    export.keep(network.address, "ranges", export.view.catalog.own_ranges[network.address.key])
    return {"auto_create_subnetworks": False}


class Networks(FixedKind[Network]):
    name, collection, resource = "network", "global/networks", Network
    terraform = mapping("network", _network_arguments, release_note=_STAYS)

    @classmethod
    def resource_of(cls, doc: Doc, address: Address, view: View[Catalog]) -> Network:
        return Network(address=address, mtu=doc.get("mtu", 1460))

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: View[Catalog]) -> Observed[Network]:
        others = _others_on(view.listing, doc["selfLink"])
        return replace(super().parse(doc, mark, view), undeletable=others)

    def body(self, desired: Network) -> Doc:
        return {"autoCreateSubnetworks": False} | ({"mtu": desired.mtu} if desired.mtu else {})


class Subnets(FixedKind[Subnet]):
    name, collection, resource = "subnet", "aggregated/subnetworks", Subnet
    terraform = mapping("subnetwork", inherited_arguments={"region": "region"}, release_note=_STAYS)

    @classmethod
    def resource_of(cls, doc: Doc, address: Address, view: View[Catalog]) -> Subnet:
        region, network = name_of(doc["region"]), ref_to(view, doc["network"])
        return Subnet(address=address, region=region, network=network, cidr=doc["ipCidrRange"])

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: View[Catalog]) -> Observed[Subnet]:
        others = _others_on(view.listing, doc["network"])
        return replace(super().parse(doc, mark, view), undeletable=others)

    def body(self, desired: Subnet) -> Doc:
        return {"network": path_to(self.run, desired.network), "ipCidrRange": desired.cidr}


def _nat(export: Job, router: Router) -> Iterator[ExportedResource]:
    found = export.view.live.get(router.address)
    body = {
        "name": _NAT["name"],
        "router": Attr(router.address, "name"),
        "region": router.region,
        "nat_ip_allocate_option": _NAT["natIpAllocateOption"],
        "source_subnetwork_ip_ranges_to_nat": _NAT["sourceSubnetworkIpRangesToNat"],
    }
    ours = found and any(nat["name"] == _NAT["name"] for nat in found.raw.get("nats", ()))
    id_ = f"{link_of(found.raw)}/{_NAT['name']}" if found and ours else ""
    yield ExportedResource(
        "google_compute_router_nat", router.address._replace(kind="nat"), body, id_
    )


class Routers(FixedKind[Router]):
    """Its mark could be removed, but stays for as long as its network's does."""

    name, collection, resource = "router", "aggregated/routers", Router
    terraform = mapping(
        "router", inherited_arguments={"region": "region"}, companions=_nat, release_note=_STAYS
    )

    @classmethod
    def resource_of(cls, doc: Doc, address: Address, view: View[Catalog]) -> Router:
        region, network = name_of(doc["region"]), ref_to(view, doc["network"])
        return Router(address=address, region=region, network=network, nat=bool(doc.get("nats")))

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: View[Catalog]) -> Observed[Router]:
        others = _others_on(view.listing, doc["network"])
        return replace(super().parse(doc, mark, view), undeletable=others)

    def body(self, desired: Router) -> Doc:
        return {"network": path_to(self.run, desired.network), "nats": [_NAT]}

    async def change(self, update: Update[Router]) -> None:
        await self.client.write("PATCH", self.path(update.found.raw), {"nats": [_NAT]})
