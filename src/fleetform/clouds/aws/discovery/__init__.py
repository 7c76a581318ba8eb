"""Reads what exists on AWS, for `adopt`."""

from collections.abc import Iterable

from fleetform.clouds.aws.catalog import Catalog
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.discovery.balancers import discover_balancers
from fleetform.clouds.aws.discovery.networks import discover_networks
from fleetform.clouds.aws.discovery.servers import candidate, discover_servers
from fleetform.clouds.aws.kinds.security_group import GUARD_PREFIX, SecurityGroup
from fleetform.clouds.aws.kinds.server import Servers
from fleetform.clouds.aws.tags import cloud_name, tags_of
from fleetform.clouds.discovery import Candidate, Finder
from fleetform.clouds.shared import source_name
from fleetform.engine.observation import View
from fleetform.model.resource import Resource


class AwsFinder(Finder[Client, Catalog]):
    servers = staticmethod(discover_servers)
    balancers = staticmethod(discover_balancers)
    networks = staticmethod(discover_networks)

    async def all_servers(self, client: Client, view: View[Catalog]) -> list[Candidate]:
        living = ("pending", "running", "stopping", "stopped")
        return [
            candidate("server", tags_of(d).get("Name") or d["InstanceId"], d["InstanceId"], d)
            for d in await Servers.where(client, "instance-state-name", living)
        ]

    def namesake(self, view: View[Catalog], desired: Resource) -> Candidate | None:
        name = cloud_name(view, desired.address)
        groups = view.listing.docs("security_group") if isinstance(desired, SecurityGroup) else {}
        same = (doc for doc in groups.values() if doc["GroupName"] == name)
        return next((candidate("security_group", "", doc["GroupId"], doc) for doc in same), None)

    def allowed(self, resource: Resource) -> Iterable[tuple[str, str, object]]:
        rules = resource.rules if isinstance(resource, SecurityGroup) else ()
        return [rule for rule in rules if not source_name(rule.source).startswith(GUARD_PREFIX)]


FINDER = AwsFinder()
