"""A balancer's health checks, one for each entry."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.data_sources import Job, mapping
from fleetform.clouds.gcp.kinds.base import ComputeKind
from fleetform.clouds.terraform import Body, block
from fleetform.engine.kind import Update
from fleetform.engine.listing import Doc
from fleetform.engine.observation import View
from fleetform.model.address import Address
from fleetform.model.effects import NONE
from fleetform.model.resource import Resource, updates


@dataclass(frozen=True, kw_only=True)
class HealthCheck(Resource):
    removal = NONE
    path: str = updates(effect=NONE, setting="health.http")  # Empty for a TCP check.
    port: int = updates(effect=NONE, setting="health.port")  # 0 for the target's own.

    def usage(self) -> Mapping[str, int]:
        return {"HEALTH_CHECKS": 1}


def _arguments(export: Job, check: HealthCheck) -> Body:
    port = {
        "port_specification": "USE_FIXED_PORT" if check.port else "USE_SERVING_PORT",
        "port": check.port or None,
    }
    if check.path:
        return {"http_health_check": block(**port, request_path=check.path)}
    return {"tcp_health_check": block(**port)}


class HealthChecks(ComputeKind[HealthCheck]):
    name, collection = "health_check", "global/healthChecks"
    resource = HealthCheck
    terraform = mapping("health_check", _arguments)

    @classmethod
    def resource_of(cls, doc: Doc, address: Address, view: View[Catalog]) -> HealthCheck:
        details = doc.get(f"{doc['type'].lower()}HealthCheck", {})
        path, port = details.get("requestPath", ""), details.get("port", 0)
        return HealthCheck(address=address, path=path, port=port)

    def body(self, desired: HealthCheck) -> Doc:
        port: Doc = {"portSpecification": "USE_SERVING_PORT"}
        if desired.port:
            port = {"portSpecification": "USE_FIXED_PORT", "port": desired.port}
        if desired.path:
            return {"type": "HTTP", "httpHealthCheck": port | {"requestPath": desired.path}}
        return {"type": "TCP", "tcpHealthCheck": port}

    async def change(self, update: Update[HealthCheck]) -> None:
        doc = update.found.raw
        kept = {key: value for key, value in doc.items() if not key.endswith("HealthCheck")}
        await self.client.write("PUT", self.path(doc), kept | self.body(update.desired))
