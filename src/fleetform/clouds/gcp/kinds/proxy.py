"""Target TCP proxies, each of which joins a listener to its backend service."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.data_sources import mapping
from fleetform.clouds.gcp.kinds.base import FixedKind
from fleetform.clouds.gcp.relations import path_to, ref_to
from fleetform.engine.listing import Doc
from fleetform.engine.observation import View
from fleetform.model.address import Address, Ref
from fleetform.model.effects import INTERRUPTS
from fleetform.model.resource import Resource, replaces


@dataclass(frozen=True, kw_only=True)
class Proxy(Resource):
    removal, paced = INTERRUPTS, False
    backend: Ref = replaces(terraform="backend_service")

    def usage(self) -> Mapping[str, int]:
        return {"TARGET_TCP_PROXIES": 1}


class Proxies(FixedKind[Proxy]):
    name, collection = "proxy", "global/targetTcpProxies"
    resource = Proxy
    terraform = mapping("target_tcp_proxy")

    @classmethod
    def resource_of(cls, doc: Doc, address: Address, view: View[Catalog]) -> Proxy:
        return Proxy(address=address, backend=ref_to(view, doc["service"]))

    def body(self, desired: Proxy) -> Doc:
        return {"service": path_to(self.run, desired.backend)}
