"""Spread placement policies."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.data_sources import STAYS, Job, mapping
from fleetform.clouds.gcp.kinds.base import FixedKind
from fleetform.clouds.gcp.names import RECORD, name_of
from fleetform.clouds.terraform import Body, block
from fleetform.engine.listing import Doc
from fleetform.engine.observation import View
from fleetform.model.address import Address
from fleetform.model.effects import NONE
from fleetform.model.marks import Mark
from fleetform.model.resource import Resource

# The most that Google offers. More instances than this share domains.
AVAILABILITY_DOMAINS = 8


@dataclass(frozen=True, kw_only=True)
class ServerGroup(Resource):
    removal = NONE
    setting = "server_group"

    region: str

    def usage(self) -> Mapping[str, int]:
        return {f"RESOURCE_POLICIES in {self.region}": 1}


def _arguments(export: Job, group: ServerGroup) -> Body:
    return {"group_placement_policy": block(availability_domain_count=AVAILABILITY_DOMAINS)}


class ServerGroups(FixedKind[ServerGroup]):
    name, collection = "server_group", "aggregated/resourcePolicies"
    resource = ServerGroup
    terraform = mapping(
        "resource_policy", _arguments, inherited_arguments={"region": "region"}, release_note=STAYS
    )

    @classmethod
    def mark_of(cls, doc: Doc) -> Mark | None:
        mark = super().mark_of(doc)
        return mark if mark and mark.address != RECORD else None

    @classmethod
    def resource_of(cls, doc: Doc, address: Address, view: View[Catalog]) -> ServerGroup:
        return ServerGroup(address=address, region=name_of(doc["region"]))

    def body(self, desired: ServerGroup) -> Doc:
        return {"groupPlacementPolicy": {"availabilityDomainCount": AVAILABILITY_DOMAINS}}
