"""OpenStack, as the engine sees it."""

import re
from collections.abc import Awaitable, Collection, Iterable, Iterator, Mapping
from typing import Any

from fleetform.clouds.openstack import catalog, outputs, quotas
from fleetform.clouds.openstack.auth import access_of, sign_in
from fleetform.clouds.openstack.balancer.balancing import Balancing
from fleetform.clouds.openstack.balancer.octavia import Octavia
from fleetform.clouds.openstack.desire import desire
from fleetform.clouds.openstack.floating_ip import FloatingIps
from fleetform.clouds.openstack.kind import ApiKind
from fleetform.clouds.openstack.port.kind import Ports
from fleetform.clouds.openstack.records import GroupRecords
from fleetform.clouds.openstack.security_group import SecurityGroups
from fleetform.clouds.openstack.server.kind import Servers
from fleetform.clouds.openstack.server_group import ServerGroups
from fleetform.clouds.openstack.service import Json, Service, translated
from fleetform.clouds.openstack.volume.kind import Volumes
from fleetform.clouds.shared import together
from fleetform.engine.calls import Calls
from fleetform.engine.cloud import Cloud
from fleetform.model.address import Address, Ref
from fleetform.model.plan import Observation, Target
from fleetform.model.problems import FleetError, Location, Problem, suggest
from fleetform.model.resource import Resource
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node

# Roles that OpenStack's own policies never take for an administrator's.
_ORDINARY = re.compile(r"_?member_?|manager|reader|creator|load-balancer_.*|heat_.*|swiftoperator")


class OpenStack(Cloud):
    secret_outputs = ("admin_pass",)
    catalog: catalog.Catalog
    records: GroupRecords

    def __init__(self, fleet: Fleet, calls: Calls, sandbox: str | None) -> None:
        super().__init__(fleet, calls)
        self._sandbox, self._connection = bool(sandbox), sign_in(fleet, calls.timing, sandbox)
        self._target: Target | None = None
        self.project_id = ""
        self._roles: list[str] = []
        self.extensions: set[str] = set()
        self.groups_in_use: set[str] = set()

        self.nova = Service(self._connection, calls, "compute", 2)
        self.neutron = Service(self._connection, calls, "network", 2)
        self.cinder = Service(self._connection, calls, "block-storage", 3)
        self.glance = Service(self._connection, calls, "image", 2)
        self.octavia = Octavia(self._connection, calls, "load-balancer", 2)

        self.security_groups = SecurityGroups(self, self.neutron)
        self.server_groups = ServerGroups(self, self.nova)
        self.ports = Ports(self, self.neutron)
        self.volumes = Volumes(self, self.cinder)
        self.floating_ips = FloatingIps(self, self.neutron)
        self.servers = Servers(self, self.nova)
        self.balancing = Balancing(self)
        # In the order of reading: each may refer to those before it.
        self.collections: list[ApiKind[Any]] = [
            self.security_groups,
            self.server_groups,
            self.ports,
            self.volumes,
            *self.balancing.collections,
            self.floating_ips,
            self.servers,
        ]
        self.kinds = {name: each for each in self.collections for name in each.kinds}
        self.records = GroupRecords(self)

    async def open(self) -> Target:
        """Sign in and find the services, once."""
        if self._target is None:
            target = await self.calls.read(self._sign_in)
            await together(
                {
                    "nova": self.nova.open(microversions=True),
                    "cinder": self.cinder.open(microversions=True),
                    "neutron": self.neutron.open(),
                    "glance": self.glance.open(),
                    "octavia": self.octavia.open(),
                }
            )
            self._target = target
        return self._target

    async def observe(self) -> Observation:
        target = await self.open()
        plain = (each for each in self.collections if each.service is not self.octavia)
        jobs: dict[str, Awaitable[Any]] = {each.kinds[0]: each.list_all() for each in plain}
        jobs |= {**catalog.listings(self), "balancing": self.balancing.list_all()}
        jobs["extensions"] = self.neutron.list("/extensions", "extensions")
        lists = await together(jobs)
        lists |= lists.pop("balancing")
        self.catalog = catalog.make_catalog(lists)
        self.extensions = {each["alias"] for each in lists["extensions"]}
        self.groups_in_use = {id_ for p in lists["port"] for id_ in p.get("security_groups") or ()}
        self.security_groups.take_stock(lists["security_group"])
        self.floating_ips.take_stock(lists["floating_ip"])
        self.balancing.take_stock(lists["floating_ip"])
        for each in self.collections:
            each.absorb(lists[each.kinds[0]], whole=True)
        self.servers.absorb(await self._unlisted_servers())
        self.balancing.hide_duplicates_parts()
        self.server_groups.let_go_of_released()
        return Observation(
            target=target,
            found=[found for each in self.collections for found in each.ours.values()],
            records=self.records.among(lists["security_group"]),
            taken={
                claim: f"{each.singular} {id_}"
                for each in self.collections
                for id_, raw in each.raw.items()
                if id_ not in each.ours
                for claim in each.foreign_claims(raw)
            },
            notes=(
                *self.server_groups.broken_promises(),
                *self.floating_ips.dropped_names(),
                *self.balancing.notes,
            ),
        )

    def desire(self, nodes: Mapping[str, Node], seen: Observation) -> Iterable[Resource]:
        return desire(self, nodes)

    async def free_quota(self, names: Collection[str]) -> tuple[Mapping[str, int], list[str]]:
        return await quotas.free_quota(self, names)

    def private_ips(self, node: Node) -> list[str]:
        return outputs.private_ips(self, node)

    def node_outputs(self, node: Node) -> dict[str, Any]:
        return outputs.node_outputs(self, node)

    def balancer_outputs(self, name: str) -> dict[str, Any] | None:
        return self.balancing.outputs(name)

    def port_ref(self, port_id: str) -> Ref:
        """Return what a floating IP leads to."""
        return self.balancing.balancers.at_port(port_id) or self.ports.ref(port_id)

    def port_id(self, ref: Ref) -> str:
        id_ = self.id_of(ref)
        is_vip = isinstance(ref, Address) and ref.kind == "load_balancer"
        return self.balancing.balancers.raw[id_]["vip_port_id"] if is_vip else id_

    def lacking(self, extension: str, setting: str, at: Location) -> Iterator[Problem]:
        """Refuse a setting that needs an extension which this Neutron does not have."""
        if extension not in self.extensions:
            cause = f"Its Neutron lacks the extension {extension}."
            yield Problem(f"This cloud has no {setting}", cause, "Remove the setting.", at)

    def forbidding(self, setting: str, at: Location) -> Iterator[Problem]:
        """Refuse an administrator's setting. A role that we do not know may have been given it."""
        if self._roles and all(_ORDINARY.fullmatch(role.lower()) for role in self._roles):
            cause = f"These credentials have only the roles {', '.join(sorted(self._roles))}."
            fix = "Remove the setting, or use an administrator's credentials."
            yield Problem(f"{setting} is for administrators", cause, fix, at)

    def close(self) -> None:
        self._connection.session.session.close()

    def _sign_in(self) -> Target:
        with translated("identity"):
            access = access_of(self._connection)
        wanted = None if self._sandbox else self.fleet.project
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
        self.project_id, self._roles = access.project_id, access.role_names or []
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
        return Target("openstack", access.username, access.project_name, region, self._sandbox)

    async def _unlisted_servers(self) -> list[Json]:
        """A server is absent only if its ports and volumes agree: listings can lag or omit."""
        named = {port.raw["device_id"] for port in self.ports.ours.values()}
        for volume in self.volumes.ours.values():
            named.update(each["server_id"] for each in volume.raw["attachments"])
        unlisted = named - self.servers.raw.keys() - {"", None}
        found = await together({id_: self.servers.fetch_one(id_) for id_ in unlisted})
        return [raw for raw in found.values() if raw]


def connect(fleet: Fleet, calls: Calls, sandbox: str | None) -> Cloud:
    return OpenStack(fleet, calls, sandbox)
