"""The global proxy Network Load Balancer, the only sort that can translate ports.

load balancer (address) <- listener -> proxy -> backend service -> endpoint groups -> members
"""

from collections.abc import Mapping
from dataclasses import dataclass

from fleetform.clouds.gcp import data_sources
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.data_sources import STAYS, mapping
from fleetform.clouds.gcp.kinds.base import AddressKind
from fleetform.engine.listing import Doc
from fleetform.engine.observation import View
from fleetform.model.address import Address
from fleetform.model.resource import Protectable, PublicAddress

SCHEME = "EXTERNAL_MANAGED"


@dataclass(frozen=True, kw_only=True)
class Balancer(PublicAddress, Protectable):
    """A load balancer's global address, which all its listeners share."""

    def shown_to_peers(self) -> bool:
        return True

    def usage(self) -> Mapping[str, int]:
        return {"STATIC_ADDRESSES": 1}


class Balancers(AddressKind[Balancer]):
    name = "load_balancer"
    resource = Balancer
    terraform = mapping("global_address", data_sources.pin_address, release_note=STAYS)

    @classmethod
    def resource_of(cls, doc: Doc, address: Address, view: View[Catalog]) -> Balancer:
        return Balancer(address=address)

    def body(self, desired: Balancer) -> Doc:
        return {}
