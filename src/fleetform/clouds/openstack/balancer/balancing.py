"""What the rest of the driver asks of load balancers."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

from fleetform.clouds.openstack.balancer.balancers import Balancers
from fleetform.clouds.openstack.balancer.members import Members
from fleetform.clouds.openstack.balancer.parts import HealthChecks, Listeners, Part, Pools
from fleetform.clouds.openstack.balancer.tree import Tree
from fleetform.clouds.openstack.kind import ApiKind
from fleetform.clouds.openstack.service import Json
from fleetform.clouds.shared import together
from fleetform.engine.calls import CloudError
from fleetform.engine.plan.ownership import sort_out
from fleetform.model.address import Address

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack

QUOTAS = {
    "load balancers": "load_balancer",
    "listeners": "listener",
    "pools": "pool",
    "pool members": "member",
    "health monitors": "health_monitor",
}


class Balancing:
    def __init__(self, cloud: "OpenStack") -> None:
        self._cloud, octavia = cloud, cloud.octavia
        self.tree = Tree(cloud)
        self.balancers = Balancers(cloud, octavia)
        self.pools = Pools(cloud, octavia)
        self.listeners = Listeners(cloud, octavia)
        self.health_checks = HealthChecks(cloud, octavia)
        self.members = Members(cloud, octavia)
        self._parts: list[Part[Any]] = [
            self.pools,
            self.listeners,
            self.health_checks,
            self.members,
        ]
        # In the order of reading.
        self.collections: list[ApiKind[Any]] = [self.balancers, *self._parts]
        self.notes: tuple[str, ...] = ()

    async def list_all(self) -> dict[str, list[Json]]:
        """Return each kind's documents, in four lists and a request for each balancer of ours."""
        lists: dict[str, list[Json]] = {each.kinds[0]: [] for each in self.collections}
        lists["load_balancer"] = await self._list_balancers()
        ours = self._ours(self.balancers, lists["load_balancer"])
        if not (ours or (lists["load_balancer"] and self._cloud.fleet.load_balancers)):
            return lists
        listed: list[Part[Any]] = [self.pools, self.listeners, self.health_checks]
        lists |= await together({each.kinds[0]: each.list_all() for each in listed})
        for kind in self.pools, self.listeners:
            raws = lists[kind.kinds[0]]
            named = [part["id"] for raw in ours for part in raw[f"{kind.singular}s"]]
            raws += await _unlisted(kind, named, {raw["id"] for raw in raws})
        pools, checks = self._ours(self.pools, lists["pool"]), lists["health_check"]
        named = [pool["healthmonitor_id"] for pool in pools if pool.get("healthmonitor_id")]
        checks += await _unlisted(self.health_checks, named, {raw["id"] for raw in checks})
        trees: dict[str, list[str]] = {raw["id"]: [] for raw in ours}
        for pool in pools:
            trees.setdefault(self.pools.balancer_of(pool), []).append(pool["id"])
        members = await together({b: self.members.of_balancer(b, own) for b, own in trees.items()})
        return lists | {"member": [raw for raws in members.values() for raw in raws]}

    def take_stock(self, floating_ips: Iterable[Json]) -> None:
        self.balancers.public_ports = {raw["port_id"] for raw in floating_ips}

    def hide_duplicates_parts(self) -> None:
        """A duplicate balancer goes whole, so none of its parts may be chosen to stay."""
        for duplicate in sort_out(self.balancers.ours.values())[1]:
            self._forget_parts(duplicate.id, ours_only=True)

    async def complete(self, balancer: Json) -> None:
        """Learn of the listeners and pools that a balancer has gained or lost since the plan."""
        kinds: list[Part[Any]] = [self.listeners, self.pools]
        for kind in kinds:
            named = {part["id"] for part in balancer[f"{kind.singular}s"]}
            kind.absorb(await _unlisted(kind, named, kind.raw))
            for raw in kind.foreign_on(balancer["id"]):
                if raw["id"] not in named:
                    kind.forget(raw["id"])

    async def load_members(self, balancer_id: str) -> None:
        """Put the members of a balancer that is not yet ours in `members.raw`, to adopt them."""
        pools = [
            i for i, raw in self.pools.raw.items() if self.pools.balancer_of(raw) == balancer_id
        ]
        self.members.absorb(await self.members.of_balancer(balancer_id, pools))

    def forget(self, balancer_id: str) -> None:
        self._forget_parts(balancer_id)
        self.balancers.forget(balancer_id)

    def node_ports(self, node: str) -> dict[str, int]:
        """Return a node's own ports, by BALANCER/ENTRY."""
        listeners = self.listeners.by_node[node].values()
        return dict(sorted((found.address.key, found.resource.port) for found in listeners))

    def outputs(self, name: str) -> dict[str, Any] | None:
        live, wanted = self._cloud.live, self._cloud.fleet.load_balancers[name].floating_ip
        if not (balancer := live.get(Address("", "load_balancer", name))):
            return None
        address = private = balancer.raw["vip_address"]
        if wanted:
            own = live.get(Address("", "floating_ip", name))
            address = wanted.address or (own and own.raw["floating_ip_address"])
        # The private address never stands in for a public one: a template would keep it for good.
        return {"address": address, "private_ip": private, "id": balancer.id} if address else None

    async def quotas(self) -> dict[str, tuple[int, int]]:
        """Return each limit, and what is used: Octavia does not say, so we count."""
        octavia, path = self._cloud.octavia, f"/lbaas/quotas/{self._cloud.project_id}"
        limits = (await octavia.get(path))["quota"]
        # Once one limit is set for a project, the others are null, which means the default.
        if unset := [key for key in QUOTAS.values() if limits[key] is None]:
            defaults = (await octavia.get(f"{path}/default"))["quota"]
            limits |= {key: defaults[key] for key in unset}
        used = {
            "load_balancer": len(self.balancers.raw),
            "listener": len(self.listeners.raw),
            "pool": len(self.pools.raw),
            "member": sum(len(pool["members"]) for pool in self.pools.raw.values()),
            "health_monitor": len(self.health_checks.raw),
        }
        return {name: (limits[key], used[key]) for name, key in QUOTAS.items()}

    async def _list_balancers(self) -> list[Json]:
        """Ask even if the file has none: it may have dropped its last one."""
        self.notes = ()
        if not self._cloud.octavia.present:
            return []
        try:
            return await self.balancers.list_all()
        except CloudError as error:
            # Octavia may want a role of its own, which a fleet without balancers must not need.
            if error.code != 403 or self._cloud.fleet.load_balancers:
                raise
            self.notes = ("This user may not list load balancers, so none of the fleet's is seen.",)
            return []

    def _ours(self, kind: ApiKind[Any], raws: list[Json]) -> list[Json]:
        name = self._cloud.fleet.name
        return [raw for raw in raws if (mark := kind.mark_of(raw)) and mark.fleet == name]

    def _forget_parts(self, balancer_id: str, *, ours_only: bool = False) -> None:
        for kind in reversed(self._parts):  # What is in a pool finds its balancer through it.
            for id_ in list(kind.ours if ours_only else kind.raw):
                if kind.balancer_of(kind.raw[id_]) == balancer_id:
                    kind.forget(id_)


async def _unlisted(kind: ApiKind[Any], ids: Iterable[str], known: Collection[str]) -> list[Json]:
    """A part is absent only if its parent agrees: listings can lag."""
    raws = await together({id_: kind.fetch_one(id_) for id_ in ids if id_ not in known})
    return [raw for raw in raws.values() if raw]
