"""OpenStack, as the engine sees it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from fleetform.clouds.openstack import catalog, outputs, quotas
from fleetform.clouds.openstack.build.balancer_access import admit_balancers, shut_out
from fleetform.clouds.openstack.build.balancers import build_balancers
from fleetform.clouds.openstack.build.default_tags import with_default_tags
from fleetform.clouds.openstack.build.networks import build_networks, check_routes
from fleetform.clouds.openstack.build.nodes import build_nodes
from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.endpoints import UNLISTED
from fleetform.clouds.openstack.kinds import KINDS
from fleetform.clouds.openstack.kinds.floating_ip import dropped_names
from fleetform.clouds.openstack.kinds.octavia import foreign_on
from fleetform.clouds.openstack.kinds.port_reservation import reserved
from fleetform.clouds.openstack.kinds.server_group import broken_promises
from fleetform.clouds.openstack.listing import list_project
from fleetform.clouds.openstack.locks import Locks
from fleetform.clouds.openstack.routed import unknown_addresses
from fleetform.clouds.openstack.subnet_room import crowded_subnets
from fleetform.clouds.openstack.volume_paths import volume_paths
from fleetform.engine.calls import Calls, CloudError
from fleetform.engine.driver import Driver
from fleetform.engine.listing import Listing, MutableListing
from fleetform.engine.observation import Findings, Observation, View
from fleetform.engine.plan.plan import Plan
from fleetform.model.address import Address
from fleetform.model.plan import Record
from fleetform.model.problems import Problem
from fleetform.model.reference import Reference
from fleetform.model.resource import Observed, Resource
from fleetform.spec.fleet import Fleet


class OpenStack(Driver[Client, Catalog]):
    kinds = KINDS
    secret_outputs = ("admin_pass",)
    locks: Locks

    volume_paths = staticmethod(volume_paths)
    private_ips = staticmethod(outputs.private_ips)
    node_outputs = staticmethod(outputs.node_outputs)
    balancer_outputs = staticmethod(outputs.balancer_outputs)

    def __init__(self, fleet: Fleet, calls: Calls, sandbox: str | None) -> None:
        super().__init__(fleet, calls, sandbox)
        self.client = Client(fleet, calls, sandbox)
        self.locks = Locks(self.client)

    def close(self) -> None:
        self.client.close()

    async def list_all(self, listing: MutableListing) -> Sequence[Record]:
        await self.client.open()
        await list_project(self.client, listing)
        return self.locks.among(listing.theirs("security_group"), listing.theirs("server_group"))

    @staticmethod
    def zone_of(server: Json) -> str | None:
        return server.get("OS-EXT-AZ:availability_zone")

    async def resolve(self, references: Sequence[Reference], listing: Listing) -> Catalog:
        return await catalog.resolve(self.client, references, listing)

    async def inspect(self, view: View[Catalog]) -> Findings:
        listing = view.listing
        outages = [each["note"] for each in listing.docs(UNLISTED.name).values()]
        unlisted = filter(None, [*outages, view.catalog.images.outage])
        return Findings(
            target=await self.client.open(),
            taken={
                claim: f"{kind.endpoint.singular} {raw['id']}"
                for kind in KINDS
                for raw in listing.theirs(kind.name)
                for claim in kind.foreign_claims(raw, view)
            },
            notes=(*broken_promises(view), *dropped_names(view), *unlisted),
            reserved_ports=dict(_reserved_ports(view)),
            foreign_ports={
                address.key: [
                    raw["protocol_port"] for raw in foreign_on(listing, "listener", found.id)
                ]
                for address, found in view.live.items()
                if address.kind == "load_balancer"
            },
        )

    @staticmethod
    def build(seen: Observation[Catalog]) -> Iterable[Resource]:
        of_nodes = build_nodes(seen)
        resources = [*build_networks(seen), *of_nodes, *build_balancers(seen, of_nodes)]
        check_routes(seen, resources)
        return with_default_tags(admit_balancers(seen, resources), seen.fleet.default_tags)

    async def preflight(self, plan: Plan) -> tuple[list[Problem], list[str]]:
        problems, notes = shut_out(plan.seen, plan.desired)
        return [*problems, *unknown_addresses(plan), *crowded_subnets(plan)], notes

    async def console_log(self, server: Observed[Resource]) -> str:
        path = f"/servers/{server.id}/action"
        try:
            reply = await self.client.nova.query(path, {"os-getConsoleOutput": {}})
        except CloudError as error:
            if error.code not in (404, 409):  # No console yet, or no host.
                raise
            return ""
        return str(reply.get("output") or "")

    async def free_quota(
        self, names: Collection[str], seen: Observation[Catalog]
    ) -> tuple[Mapping[str, int], list[str]]:
        return await quotas.free_quota(self.client, seen, names)


def _reserved_ports(view: View[Catalog]) -> Iterator[tuple[Address, int]]:
    for name, balancer in view.fleet.load_balancers.items():
        for label, entry in balancer.per_node.items():
            for node in view.fleet.targets(entry.targets):
                listener = Address(node, "listener", f"{name}/{label}")
                if listener not in view.live and (port := reserved(view, listener)):
                    yield listener, port


DRIVER = OpenStack
