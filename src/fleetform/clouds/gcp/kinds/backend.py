"""Backend services, which spread a listener's connections over endpoint groups."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.data_sources import Job, by_scope, mapping
from fleetform.clouds.gcp.kinds.base import INTERNAL, ComputeKind
from fleetform.clouds.gcp.kinds.load_balancer import SCHEME
from fleetform.clouds.gcp.names import LINK, name_of, path_of
from fleetform.clouds.gcp.relations import path_to, ref_to
from fleetform.clouds.terraform import Attr, Blocks, Body
from fleetform.engine.kind import Update
from fleetform.engine.listing import Doc
from fleetform.engine.observation import View
from fleetform.model.address import Address, Ref
from fleetform.model.effects import INTERRUPTS, NONE, if_dropped
from fleetform.model.marks import Mark
from fleetform.model.resource import Observed, Resource, updates

# A proxy demands a limit. That only steers traffic between zones, and refuses no connection.
PROXY_LIMIT = 10_000
# How long the connections to a leaving target of a new service may go on.
DRAIN_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Backend(Resource):
    removal, paced = INTERRUPTS, False
    groups: frozenset[Ref] = updates(effect=if_dropped, shared=True)
    health_check: Ref | None = updates(effect=NONE)
    idle_timeout: int | None = updates(None, effect=NONE, terraform="timeout_sec")
    deregistration_delay: int | None = updates(None, effect=NONE)
    region: str = ""  # Of an internal balancer. Its endpoint groups tell Compute the network.

    def usage(self) -> Mapping[str, int]:
        if self.region:
            return {f"REGIONAL_INTERNAL_LB_BACKEND_SERVICES in {self.region}": 1}
        return {"BACKEND_SERVICES": 1, "GLOBAL_EXTERNAL_PROXY_LB_BACKEND_SERVICES": 1}


def _arguments(export: Job, backend: Backend) -> Body:
    assert isinstance(backend.health_check, Address)
    limit = {
        "balancing_mode": "CONNECTION",
        "max_connections_per_endpoint": None if backend.region else PROXY_LIMIT,
    }
    groups = sorted(group for group in backend.groups if isinstance(group, Address))
    # The provider's default is not Compute's.
    draining = export.pin(
        backend.address, "draining", lambda found: [found.resource.deregistration_delay]
    )
    if backend.deregistration_delay is not None:
        draining = [backend.deregistration_delay]
    return {
        "region": backend.region or None,
        "protocol": "TCP",
        "load_balancing_scheme": INTERNAL if backend.region else SCHEME,
        "connection_draining_timeout_sec": draining[0] if draining else None,
        "health_checks": [Attr(backend.health_check, "self_link")],
        "backend": Blocks({"group": Attr(group, "self_link"), **limit} for group in groups),
    }


class Backends(ComputeKind[Backend]):
    name, collection = "backend", "global/backendServices"
    regional_collection = "aggregated/backendServices"
    resource = Backend
    terraform = by_scope(
        mapping("backend_service", _arguments), mapping("region_backend_service", _arguments)
    )

    @classmethod
    def resource_of(cls, doc: Doc, address: Address, view: View[Catalog]) -> Backend:
        return Backend(
            address=address,
            groups=frozenset(ref_to(view, each["group"]) for each in doc.get("backends", [])),
            health_check=next((ref_to(view, link) for link in doc.get("healthChecks", [])), None),
            idle_timeout=doc.get("timeoutSec", 30),
            deregistration_delay=doc.get("connectionDraining", {}).get("drainingTimeoutSec", 0),
            region=name_of(doc.get("region", "")),
        )

    def body(self, desired: Backend) -> Doc:
        groups = sorted(path_to(self.run, group) for group in desired.groups)
        delay = desired.deregistration_delay
        capacity: Doc = {"balancingMode": "CONNECTION"}
        if not desired.region:
            capacity["maxConnectionsPerEndpoint"] = PROXY_LIMIT
        return {
            **({} if delay is None else {"connectionDraining": {"drainingTimeoutSec": delay}}),
            "protocol": "TCP",
            "loadBalancingScheme": INTERNAL if desired.region else SCHEME,
            "backends": [{"group": LINK + path, **capacity} for path in groups],  # No partial link.
            "healthChecks": [path_to(self.run, desired.health_check)]
            if desired.health_check
            else [],
            **({"timeoutSec": desired.idle_timeout} if desired.idle_timeout else {}),
        }

    async def create(self, desired: Backend, mark: Mark) -> str | Observed[Backend]:
        if desired.deregistration_delay is None and not desired.address.node:
            desired = replace(desired, deregistration_delay=DRAIN_SECONDS)
        return await super().create(desired, mark)

    async def change(self, update: Update[Backend]) -> None:
        diff, old = update.diffs.get("groups"), update.found.resource.groups
        dropped = old - diff.new if diff else frozenset()

        def body(doc: Doc) -> Doc:
            wanted = self.body(update.desired)
            backends = {path_of(each["group"]): each for each in wanted["backends"]} | {
                path_of(each["group"]): each
                for each in doc.get("backends", [])
                if ref_to(self.run, each["group"]) not in dropped
            }
            return wanted | {"backends": list(backends.values()), "fingerprint": doc["fingerprint"]}

        await self.client.edit(self.path(update.found.raw), "", body, "PATCH")
