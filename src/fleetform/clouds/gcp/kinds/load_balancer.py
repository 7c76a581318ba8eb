"""The address of a Network Load Balancer.

load balancer (address) <- listener -> proxy -> backend service -> endpoint groups -> members

A public balancer is a global proxy, the only sort that can translate ports. An internal one is
regional and has no proxy: packets reach the nodes unchanged, so firewall rules see the client.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from fleetform.clouds.gcp import data_sources
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.data_sources import STAYS, Job, by_scope, mapping
from fleetform.clouds.gcp.kinds.base import SHARED, AddressKind
from fleetform.clouds.gcp.labels import Labelled
from fleetform.clouds.gcp.names import name_of
from fleetform.clouds.gcp.relations import place
from fleetform.clouds.terraform import Body
from fleetform.engine.listing import Doc
from fleetform.engine.observation import View
from fleetform.model.address import Address, Lookup
from fleetform.model.effects import LOSES
from fleetform.model.resource import Protectable, PublicAddress, replaces

SCHEME = "EXTERNAL_MANAGED"


@dataclass(frozen=True, kw_only=True)
class Balancer(Labelled, PublicAddress, Protectable):
    """A load balancer's global address, which all its listeners share."""

    def shown_to_peers(self) -> bool:
        return True

    def usage(self) -> Mapping[str, int]:
        return {"STATIC_ADDRESSES": 1}


@dataclass(frozen=True, kw_only=True)
class InternalBalancer(Labelled, Protectable):
    """A private address in the targets' subnet, which all the balancer's listeners share."""

    removal, paced = LOSES, False

    region: str
    subnet: Lookup = replaces()

    def loss(self) -> str:
        return "its private address"

    def shown_to_peers(self) -> bool:
        return True

    def usage(self) -> Mapping[str, int]:
        return {f"INTERNAL_ADDRESSES in {self.region}": 1}


def _internal_arguments(export: Job, balancer: InternalBalancer) -> Body:
    return {
        "region": balancer.region,
        "address_type": "INTERNAL",
        "purpose": SHARED,
        "subnetwork": data_sources.subnet(export, balancer.subnet),
        "address": export.pin(balancer.address, "ip", lambda found: found.raw["address"]),
    }


class Balancers(AddressKind[Balancer | InternalBalancer]):
    name = "load_balancer"
    resource = Balancer
    terraform = by_scope(
        mapping("global_address", data_sources.pin_address, release_note=STAYS),
        mapping("address", _internal_arguments),
    )

    @classmethod
    def resource_of(
        cls, doc: Doc, address: Address, view: View[Catalog]
    ) -> Balancer | InternalBalancer:
        if "subnetwork" not in doc:
            return Balancer(address=address)
        region, subnet = name_of(doc["region"]), place(view.listing, doc["subnetwork"])
        return InternalBalancer(address=address, region=region, subnet=subnet)

    def body(self, desired: Balancer | InternalBalancer) -> Doc:
        if isinstance(desired, Balancer):
            return {}
        return {"addressType": "INTERNAL", "purpose": SHARED, "subnetwork": desired.subnet.id}
