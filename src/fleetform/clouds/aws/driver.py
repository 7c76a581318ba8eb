"""The AWS driver: joins the client, the kinds, the catalog and the builder for the engine."""

from collections.abc import Collection, Mapping, Sequence

from fleetform.clouds.aws import build, catalog, findings, outputs, own_networks, preflight, quotas
from fleetform.clouds.aws.catalog import AwsObservation, AwsView, Catalog
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.client.session import Session
from fleetform.clouds.aws.kinds import KINDS
from fleetform.clouds.aws.kinds.server.power import read_console
from fleetform.clouds.aws.listing import list_all
from fleetform.clouds.aws.locks import KeyPairLocks
from fleetform.clouds.aws.volume_paths import volume_paths
from fleetform.engine.calls import Calls
from fleetform.engine.driver import Driver
from fleetform.engine.listing import Doc, Listing, MutableListing
from fleetform.engine.observation import Findings
from fleetform.engine.plan.plan import Plan
from fleetform.model.plan import Record
from fleetform.model.problems import Problem
from fleetform.model.reference import Reference
from fleetform.model.resource import Observed, Resource
from fleetform.spec.fleet import Fleet


class AwsDriver(Driver[Client, Catalog]):
    kinds = KINDS
    locks: KeyPairLocks
    build = staticmethod(build.build)
    volume_paths = staticmethod(volume_paths)
    attaches_volumes_late = True
    private_ips = staticmethod(outputs.private_ips)
    node_outputs = staticmethod(outputs.node_outputs)
    balancer_outputs = staticmethod(outputs.balancer_outputs)

    def __init__(self, fleet: Fleet, calls: Calls, sandbox: str | None) -> None:
        super().__init__(fleet, calls, sandbox)
        self.client = Client(Session(fleet, calls.timing, sandbox), calls)
        self.locks = KeyPairLocks(self.client, fleet.name, fleet.default_tags)

    def close(self) -> None:
        self.client.session.close()

    async def list_all(self, listing: MutableListing) -> Sequence[Record]:
        return self.locks.among(await list_all(self.client, self.fleet, listing))

    @staticmethod
    def zone_of(server: Doc) -> str | None:
        return str(server["Placement"]["AvailabilityZone"])

    async def resolve(self, references: Sequence[Reference], listing: Listing) -> Catalog:
        borrowed = await catalog.resolve(self.client, references, listing)
        return await own_networks.resolve(self.client, self.fleet, references, listing, borrowed)

    async def inspect(self, view: AwsView) -> Findings:
        return await findings.inspect(self.client, view)

    async def console_log(self, server: Observed[Resource]) -> str:
        return await read_console(self.client, server.id)

    async def preflight(self, plan: Plan) -> tuple[list[Problem], list[str]]:
        return await preflight.preflight(self.client, plan)

    async def free_quota(
        self, names: Collection[str], seen: AwsObservation
    ) -> tuple[Mapping[str, int], list[str]]:
        return await quotas.free_quota(self.client, seen, names)


DRIVER = AwsDriver
