"""The signed-in connection, with one Service for each API that fleetform uses."""

from fleetform.clouds.openstack.client.auth import access_of, sign_in
from fleetform.clouds.openstack.client.octavia import Octavia
from fleetform.clouds.openstack.client.service import Service, translated
from fleetform.clouds.shared import together
from fleetform.engine.calls import Calls, ignore_missing
from fleetform.model.plan import Target
from fleetform.model.problems import FleetError, Problem, suggest
from fleetform.spec.fleet import Fleet


class Client:
    def __init__(self, fleet: Fleet, calls: Calls, sandbox: str | None) -> None:
        self.fleet, self.calls = fleet, calls
        self.in_sandbox, self._connection = bool(sandbox), sign_in(fleet, calls.timing, sandbox)
        self._target: Target | None = None
        self.project_id = ""
        # The token's roles, unless clouds.yaml says that they mean something else here.
        self.roles: tuple[str, ...] = ()
        self.keystone = Service(self._connection, calls, "identity", 3)
        self.nova = Service(self._connection, calls, "compute", 2)
        self.neutron = Service(self._connection, calls, "network", 2)
        self.cinder = Service(self._connection, calls, "block-storage", 3)
        self.glance = Service(self._connection, calls, "image", 2)
        self.octavia = Octavia(self._connection, calls, "load-balancer", 2)

    async def open(self) -> Target:
        """Sign in and find Nova and Neutron, once. Whoever needs another service opens it."""
        if self._target is None:
            target = await self.calls.read(self._sign_in)
            await together(
                {"nova": self.nova.open(microversions=True), "neutron": self.neutron.open()}
            )
            self._target = target
        return self._target

    async def extensions(self) -> set[str]:
        """Return the aliases of Neutron's extensions. Some clouds do not tell."""
        with ignore_missing():
            return {each["alias"] for each in await self.neutron.list("/extensions", "extensions")}
        return set()

    def close(self) -> None:
        self._connection.session.session.close()

    def _sign_in(self) -> Target:
        with translated("identity"):
            access = access_of(self._connection)
        wanted = None if self.in_sandbox else self.fleet.project
        if not access.project_id or wanted not in (None, access.project_id, access.project_name):
            raise FleetError(
                Problem(
                    "The credentials are not for this project",
                    f"They lead to {access.project_name or 'no project'}"
                    f"{f', and the file names {wanted}' if wanted else ''}.",
                    "Use credentials that are scoped to the fleet's project.",
                    self.fleet.locate("project"),
                )
            )
        self.project_id = access.project_id
        if str(self._connection.config.config.get("custom_policy")).lower() != "true":
            self.roles = tuple(access.role_names or ())
        endpoints = access.service_catalog.get_endpoints_data("compute").get("compute", ())
        regions = sorted({each.region_name or "" for each in endpoints})
        region = self._connection.config.get_region_name() or (regions[0] if regions else "")
        if len(regions) > 1 and not self._connection.config.get_region_name():
            cause = f"This cloud has {', '.join(regions)}."
            raise FleetError(Problem("No region is chosen", cause, "Set `region` in the file."))
        if regions and region not in regions:
            cause, at = "The cloud's catalog has no Nova there.", self.fleet.locate("region")
            raise FleetError(
                Problem(f"Unknown region {region}", cause, suggest(region, regions), at)
            )
        return Target("openstack", access.username, access.project_name, region, self.in_sandbox)
