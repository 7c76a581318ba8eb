"""Network endpoint groups: a balancer's targets in one zone and subnet."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleetform.clouds.gcp import data_sources
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.data_sources import Job, mapping
from fleetform.clouds.gcp.documents import link_of
from fleetform.clouds.gcp.kinds.base import FixedKind
from fleetform.clouds.gcp.names import in_key, name_of, region_of
from fleetform.clouds.gcp.relations import place
from fleetform.clouds.terraform import Body
from fleetform.engine.listing import Doc
from fleetform.engine.observation import View
from fleetform.model.address import Address, Lookup
from fleetform.model.effects import INTERRUPTS
from fleetform.model.resource import Resource, replaces


@dataclass(frozen=True, kw_only=True)
class EndpointGroup(Resource):
    """Nothing in one can change, so all of it is in its key and a change makes another."""

    removal, paced = INTERRUPTS, False

    zone: str
    subnet: Lookup = replaces()
    port: int | None  # An internal balancer passes every port on as it is.

    def usage(self) -> Mapping[str, int]:
        return {f"NETWORK_ENDPOINT_GROUPS in {region_of(self.zone)}": 1}


def endpoint_group_address(
    backend: Address, zone: str, subnet: Lookup, port: int | None
) -> Address:
    key = f"{backend.key}/{zone}/{in_key(subnet)}/{port or 'any'}"
    return Address(backend.node, "endpoint_group", key)


def _arguments(export: Job, group: EndpointGroup) -> Body:
    return {
        "network": data_sources.network(export, export.view.catalog.network_of(group.subnet)),
        "subnetwork": data_sources.subnet(export, group.subnet),
        "network_endpoint_type": None if group.port else "GCE_VM_IP",
    }


class EndpointGroups(FixedKind[EndpointGroup]):
    name, collection = "endpoint_group", "aggregated/networkEndpointGroups"
    resource = EndpointGroup
    terraform = mapping(
        "network_endpoint_group",
        _arguments,
        inherited_arguments={"zone": "zone", "port": "default_port"},
    )

    @classmethod
    def resource_of(cls, doc: Doc, address: Address, view: View[Catalog]) -> EndpointGroup:
        zone, subnet = name_of(doc["zone"]), place(view.listing, doc["subnetwork"])
        return EndpointGroup(address=address, zone=zone, subnet=subnet, port=doc.get("defaultPort"))

    def path(self, doc: Doc) -> str:
        """This kind is known by name only."""
        return link_of(doc)

    def body(self, desired: EndpointGroup) -> Doc:
        return {
            "networkEndpointType": "GCE_VM_IP_PORT" if desired.port else "GCE_VM_IP",
            "network": self.run.catalog.network_of(desired.subnet).id,
            "subnetwork": desired.subnet.id,
            **({"defaultPort": desired.port} if desired.port else {}),
        }
