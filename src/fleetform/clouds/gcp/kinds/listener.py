"""Global forwarding rules: the ports on a balancer's address."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleetform.clouds.gcp import data_sources
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.data_sources import Job, mapping
from fleetform.clouds.gcp.documents import link_of
from fleetform.clouds.gcp.kinds.base import LabelledKind
from fleetform.clouds.gcp.kinds.load_balancer import SCHEME
from fleetform.clouds.gcp.relations import path_to, ref_to, reservation, reserved
from fleetform.clouds.terraform import Body, Pinned
from fleetform.engine.listing import Doc
from fleetform.engine.observation import View
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.resource import BalancerResource, replaces


@dataclass(frozen=True, kw_only=True)
class Listener(BalancerResource):
    balancer: Ref = replaces()
    port: int = replaces()
    proxy: Ref = replaces(terraform="target")

    def claims(self) -> tuple[str, ...]:
        return (f"port {self.port} of {self.balancer}",)

    def usage(self) -> Mapping[str, int]:
        return {"GLOBAL_EXTERNAL_MANAGED_FORWARDING_RULES": 1}


def _arguments(export: Job, listener: Listener) -> Body:
    return {
        "ip_address": data_sources.public_ip(listener.balancer),
        "ip_protocol": "TCP",
        "port_range": Pinned(str(listener.port)),
        "load_balancing_scheme": SCHEME,
    }


class Listeners(LabelledKind[Listener]):
    name, collection = "listener", "global/forwardingRules"
    resource = Listener
    terraform = mapping("global_forwarding_rule", _arguments)

    @classmethod
    def resource_of(cls, doc: Doc, address: Address, view: View[Catalog]) -> Listener:
        ip = doc["IPAddress"]
        return Listener(
            address=address,
            balancer=reserved(view, ip) or Lookup(ip, ip),
            port=int(doc["portRange"].partition("-")[0]),
            proxy=ref_to(view, doc["target"]),
        )

    def body(self, desired: Listener) -> Doc:
        return {
            "IPAddress": link_of(reservation(self.run, desired.balancer)),
            "IPProtocol": "TCP",
            "portRange": str(desired.port),
            "target": path_to(self.run, desired.proxy),
            "loadBalancingScheme": SCHEME,
        }
