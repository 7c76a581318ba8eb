"""Reads what exists on Google Cloud, for `adopt`."""

from collections.abc import Iterable

from fleetform.clouds.discovery import Candidate, Finder
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.client.compute import Client
from fleetform.clouds.gcp.discovery.balancers import discover_balancers
from fleetform.clouds.gcp.discovery.servers import candidate, discover_networks, discover_servers
from fleetform.clouds.gcp.kinds.firewall import Firewall, Firewalls
from fleetform.clouds.gcp.kinds.server.kind import Servers
from fleetform.clouds.gcp.names import name_for
from fleetform.engine.observation import View
from fleetform.model.resource import Resource


class GoogleFinder(Finder[Client, Catalog]):
    servers = staticmethod(discover_servers)
    balancers = staticmethod(discover_balancers)
    networks = staticmethod(discover_networks)

    async def all_servers(self, client: Client, view: View[Catalog]) -> list[Candidate]:
        return [candidate(Servers, d["name"], d) for d in view.listing.docs("server").values()]

    def namesake(self, view: View[Catalog], desired: Resource) -> Candidate | None:
        name = name_for(view.owner, desired.address)
        rules = view.listing.docs("firewall") if isinstance(desired, Firewall) else {}
        same = (doc for doc in rules.values() if doc["name"] == name)
        return next((candidate(Firewalls, "", doc) for doc in same), None)

    def allowed(self, resource: Resource) -> Iterable[tuple[str, str, object]]:
        if not (isinstance(resource, Firewall) and resource.is_from_allow):
            return ()
        protocol, _, ports = resource.allowed.partition(":")
        sources = (*resource.ranges, *resource.source_tags)
        return [(protocol, ports, source) for source in sources]


FINDER = GoogleFinder()
