"""Reads what exists on OpenStack, for `adopt`."""

from collections.abc import Iterable

from fleetform.clouds.discovery import Candidate, Finder
from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.discovery.balancers import discover_balancers
from fleetform.clouds.openstack.discovery.default_tags import discover_default_tags
from fleetform.clouds.openstack.discovery.networks import discover_networks
from fleetform.clouds.openstack.discovery.servers import candidate, discover_servers
from fleetform.clouds.openstack.endpoints import SECURITY_GROUPS, SERVERS
from fleetform.clouds.openstack.kinds.security_group import SecurityGroup
from fleetform.engine.observation import View
from fleetform.model.resource import Resource


class OpenStackFinder(Finder[Client, Catalog]):
    servers = staticmethod(discover_servers)
    balancers = staticmethod(discover_balancers)
    networks = staticmethod(discover_networks)
    default_tags = staticmethod(discover_default_tags)

    async def all_servers(self, client: Client, view: View[Catalog]) -> list[Candidate]:
        return [
            candidate(SERVERS, raw["name"], raw) for raw in view.listing.docs("server").values()
        ]

    def namesake(self, view: View[Catalog], desired: Resource) -> Candidate | None:
        if not isinstance(desired, SecurityGroup):
            return None
        groups = view.listing.docs("security_group").values()
        same = [raw for raw in groups if raw["name"] == desired.name]
        return candidate(SECURITY_GROUPS, "", same[0]) if len(same) == 1 else None

    def allowed(self, resource: Resource) -> Iterable[tuple[str, str, object]]:
        return [rule[:3] for rule in resource.rules] if isinstance(resource, SecurityGroup) else ()


FINDER = OpenStackFinder()
