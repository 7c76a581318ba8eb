"""The driver for Google Cloud."""

from collections.abc import Collection, Mapping, Sequence

from fleetform.clouds.gcp import outputs, own_networks, quotas
from fleetform.clouds.gcp.build import build
from fleetform.clouds.gcp.catalog import Catalog, resolve
from fleetform.clouds.gcp.client.compute import Client
from fleetform.clouds.gcp.client.session import Session
from fleetform.clouds.gcp.kinds import KINDS
from fleetform.clouds.gcp.listing import check_outages, foreign_ports, list_all, taken
from fleetform.clouds.gcp.locks import Locks
from fleetform.clouds.gcp.names import name_of, path_of, region_of
from fleetform.clouds.gcp.preflight import preflight
from fleetform.clouds.gcp.volume_paths import volume_paths
from fleetform.engine.calls import Calls
from fleetform.engine.driver import Driver
from fleetform.engine.listing import Doc, Listing, MutableListing
from fleetform.engine.observation import Findings, Observation, View
from fleetform.engine.plan.plan import Plan
from fleetform.model.plan import Record, Target
from fleetform.model.problems import Problem
from fleetform.model.reference import Reference
from fleetform.model.resource import Observed, Resource
from fleetform.spec.fleet import Fleet


class GoogleDriver(Driver[Client, Catalog]):
    kinds = KINDS
    locks: Locks
    build = staticmethod(build)
    volume_paths = staticmethod(volume_paths)
    private_ips = staticmethod(outputs.private_ips)
    node_outputs = staticmethod(outputs.node_outputs)
    balancer_outputs = staticmethod(outputs.balancer_outputs)

    def __init__(self, fleet: Fleet, calls: Calls, sandbox: str | None) -> None:
        super().__init__(fleet, calls, sandbox)
        self.client, self._sandbox = Client(Session(fleet, calls.timing, sandbox), calls), sandbox
        self.locks = Locks(self.client, fleet)

    def close(self) -> None:
        self.client.session.close()

    async def list_all(self, listing: MutableListing) -> Sequence[Record]:
        await list_all(self.client, listing, self.fleet)
        return self.locks.among(listing.theirs("health_check"), listing.theirs("server_group"))

    @staticmethod
    def zone_of(server: Doc) -> str:
        return name_of(server["zone"])

    async def resolve(self, references: Sequence[Reference], listing: Listing) -> Catalog:
        borrowed = await resolve(self.client, references, listing)
        return own_networks.resolve(self.fleet, references, listing, borrowed)

    async def inspect(self, view: View[Catalog]) -> Findings:
        regions = ", ".join(sorted({region_of(node.zone or "") for node in view.nodes.values()}))
        session = self.client.session
        ports = {}
        for name, balancer in view.fleet.load_balancers.items():
            borrowed = balancer.floating_ip and balancer.floating_ip.address
            if ip := borrowed or (outputs.balancer_outputs(view, name) or {}).get("address"):
                ports[name] = foreign_ports(view, ip)
        return Findings(
            Target(
                "gcp", session.account, session.project, regions or "global", bool(self._sandbox)
            ),
            dict(taken(view.listing)),
            tuple(check_outages(view)),
            foreign_ports=ports,
        )

    async def console_log(self, server: Observed[Resource]) -> str:
        if server.status != "RUNNING":  # Compute keeps no output of a stopped instance.
            return ""
        reply = await self.client.get(f"{path_of(server.raw['selfLink'])}/serialPort")
        return str(reply.get("contents") or "")

    async def preflight(self, plan: Plan) -> tuple[list[Problem], list[str]]:
        return await preflight(self.client, plan)

    async def free_quota(
        self, names: Collection[str], seen: Observation[Catalog]
    ) -> tuple[Mapping[str, int], list[str]]:
        return await quotas.free_quota(self.client, seen.catalog, names)


DRIVER = GoogleDriver
