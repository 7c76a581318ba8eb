"""Static external addresses of nodes."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleetform.clouds.gcp import data_sources
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.data_sources import STAYS, mapping
from fleetform.clouds.gcp.kinds.base import AddressKind
from fleetform.clouds.gcp.kinds.server.resource import EPHEMERAL
from fleetform.clouds.gcp.labels import Labelled
from fleetform.clouds.gcp.names import name_of
from fleetform.engine.listing import Doc
from fleetform.engine.observation import View
from fleetform.model.address import Address
from fleetform.model.resource import PublicAddress, replaces


@dataclass(frozen=True, kw_only=True)
class FloatingIp(Labelled, PublicAddress):
    setting = "floating_ip"

    region: str = replaces(setting="zone", terraform="region")

    def usage(self) -> Mapping[str, int]:
        return {f"STATIC_ADDRESSES in {self.region}": 1}


class FloatingIps(AddressKind[FloatingIp]):
    name = "floating_ip"
    resource = FloatingIp
    terraform = mapping("address", data_sources.pin_address, release_note=STAYS)

    @classmethod
    def resource_of(cls, doc: Doc, address: Address, view: View[Catalog]) -> FloatingIp:
        return FloatingIp(address=address, region=name_of(doc["region"]))

    def body(self, desired: FloatingIp) -> Doc:
        """An ephemeral address becomes the static one, so whoever uses it notices nothing."""
        server = self.run.live.get(Address(desired.address.node, "server"))
        public = server.resource.floating_ip if server else None
        nearby = server and server.resource.zone.startswith(f"{desired.region}-")
        if server and nearby and public and public.address == EPHEMERAL:
            nic = server.raw["networkInterfaces"][int(public.nic.removeprefix("nic"))]
            if ip := (access := nic["accessConfigs"][0]).get("natIP"):
                return {"address": ip, "networkTier": access.get("networkTier", "PREMIUM")}
        return {}
