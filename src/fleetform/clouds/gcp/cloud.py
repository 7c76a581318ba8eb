"""One run's view of a Google Cloud project."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from fleetform.clouds.gcp import balancers, instance, parts
from fleetform.clouds.gcp.api import OURS, Api
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.desire import desire
from fleetform.clouds.gcp.kind import ComputeKind
from fleetform.clouds.gcp.names import Doc, name_of, path_of, region_of, tag_for
from fleetform.clouds.gcp.records import HealthCheckRecords
from fleetform.clouds.gcp.resources import ip_claim
from fleetform.clouds.gcp.servers import Servers
from fleetform.clouds.gcp.session import Session
from fleetform.clouds.ports import node_ports
from fleetform.clouds.shared import together
from fleetform.engine.calls import Calls, CloudError
from fleetform.engine.cloud import Cloud
from fleetform.engine.plan.ownership import placed_zones
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.plan import Observation, Target
from fleetform.model.resource import Observed, Resource
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node

# Each is read after the kinds that it refers to.
KINDS: tuple[type[ComputeKind[Any]], ...] = (
    parts.PrivateIps,
    parts.FloatingIps,
    parts.Balancers,
    parts.Volumes,
    parts.Firewalls,
    parts.ServerGroups,
    Servers,
    balancers.HealthChecks,
    balancers.EndpointGroups,
    balancers.Backends,
    balancers.Proxies,
    balancers.Listeners,
)


def connect(fleet: Fleet, calls: Calls, sandbox: str | None) -> "Google":
    return Google(fleet, calls, Session(fleet, calls.timing, sandbox), bool(sandbox))


class Google(Cloud):
    records: HealthCheckRecords

    def __init__(self, fleet: Fleet, calls: Calls, session: Session, sandbox: bool) -> None:
        super().__init__(fleet, calls)
        self.api, self._sandbox = Api(session, calls), sandbox
        self.catalog = Catalog(self.api)
        self.addresses: dict[str, Address] = {}  # Of our resources, by path.
        self.pending: dict[str, Doc] = {}  # Operations that we found running, by their target's id.
        self._firewalls: dict[str, Address] = {}  # By tag.
        self._regions: list[Doc] = []
        self._rules: list[Doc] = []  # Forwarding rules, whoever's they are.
        self._marked = {kind.name: kind(self) for kind in KINDS}
        self._members = balancers.Members(self)
        self.kinds = {**self._marked, "member": self._members}
        self.servers = next(kind for kind in self._marked.values() if isinstance(kind, Servers))
        self.records = HealthCheckRecords(self.api, fleet.name)

    def close(self) -> None:
        self.api.session.close()

    async def read_pending(self) -> None:
        """Most kinds have no status, so only operations show what a killed run left under way."""
        self.pending = {
            operation["targetId"]: operation
            for operation in await self.api.running_operations()
            if "targetId" in operation
            and (
                operation.get("clientOperationId", "").startswith(OURS)
                or operation["operationType"] == "delete"
            )
        }

    async def observe(self) -> Observation:
        await self.read_pending()
        listings = {"regions", "aggregated/subnetworks", *(kind.listing for kind in KINDS)}
        listed = await together(
            {name: self.api.pages(f"{self.api.project}/{name}") for name in sorted(listings)}
        )
        await self._add_unlisted(listed)
        self._regions, self._rules = listed["regions"], listed[balancers.Listeners.listing]
        self.catalog.take(listed)
        found = self._read(listed)
        records = self.records.among(listed[balancers.HealthChecks.listing])
        # The catalog is asked about the zones that nodes are in, which only their marks tell.
        nodes = self.fleet.nodes(placed_zones(Observation(self._target(()), found, records)))
        await self.catalog.look_up(nodes.values())
        found = [self._with_cpus(each) for each in found]
        found += await self._members.among(found)
        taken = dict(self._taken(listed[Servers.listing]))
        return Observation(self._target(nodes.values()), found, records, taken)

    def _with_cpus(self, found: Observed[Any]) -> Observed[Any]:
        """Shared-core machine types do not have their count of vCPUs in their names."""
        if found.address.kind != "server":
            return found
        same = found.resource.cpus == self.catalog.cpus(found.resource.flavor.id)
        return found if same else self.servers.found(found.raw) or found

    def _target(self, nodes: Iterable[Node]) -> Target:
        regions = ", ".join(sorted({region_of(node.zone or "") for node in nodes}))
        session = self.api.session
        return Target("gcp", session.account, session.project, regions or "global", self._sandbox)

    async def _add_unlisted(self, listed: dict[str, list[Doc]]) -> None:
        """An instance is absent only if the fleet's addresses and disks agree."""
        known = {path_of(doc["selfLink"]) for doc in listed[Servers.listing]}
        users = {
            path_of(user)
            for kind in (self._marked["private_ip"], self._marked["volume"])
            for doc in listed[kind.listing]
            for user in doc.get("users", [])
            if "/instances/" in user and path_of(user) not in known and self._is_ours(kind, doc)
        }
        late = await together({path: self.api.find(path) for path in users})
        listed[Servers.listing] += filter(None, late.values())
        # A boot disk alone tells its instance's image and disk type.
        disks = {path_of(doc["selfLink"]) for doc in listed[parts.Volumes.listing]}
        boots = {
            path
            for doc in listed[Servers.listing]
            if (path := path_of(instance.boot_disk(doc).get("source", "")))
            and path not in disks
            and self._is_ours(self.servers, doc)
        }
        late = await together({path: self.api.find(path) for path in boots})
        listed[parts.Volumes.listing] += filter(None, late.values())

    def _is_ours(self, kind: ComputeKind[Any], doc: Doc) -> bool:
        return bool((mark := kind.mark_of(doc)) and mark.fleet == self.fleet.name)

    def _released(self, listed: dict[str, list[Doc]]) -> set[str]:
        """Return the links of what cannot lose its mark, and now serves others alone."""
        used: dict[bool, set[str]] = {True: set(), False: set()}
        for doc in listed[Servers.listing]:
            if policies := doc.get("resourcePolicies"):
                used[self._is_ours(self.servers, doc)].update(policies)
        proxies: dict[str, list[str]] = {}
        for doc in listed[balancers.Proxies.listing]:
            proxies.setdefault(doc.get("service", ""), []).append(doc["selfLink"])
        for doc in listed[balancers.Backends.listing]:
            groups = [backend["group"] for backend in doc.get("backends", [])]
            ours = self._is_ours(self._marked["backend"], doc)
            used[ours].update(groups, proxies.get(doc["selfLink"], []))
        return used[False] - used[True]

    def _read(self, listed: dict[str, list[Doc]]) -> list[Observed[Any]]:
        self.addresses, released = {}, self._released(listed)
        found: list[Observed[Any]] = []
        for kind in self._marked.values():
            docs = (doc for doc in listed[kind.listing] if doc["selfLink"] not in released)
            found += filter(None, map(kind.found, docs))
            if kind.name == "firewall":
                rules = (each.address for each in found if each.address.kind == "firewall")
                self._firewalls = {tag_for(self.owner, rule.key): rule for rule in rules}
        return found

    def _taken(self, instances: list[Doc]) -> Iterator[tuple[str, str]]:
        for doc in instances:
            if (path := path_of(doc["selfLink"])) in self.addresses:
                continue
            holder = f"the instance {path}"
            yield f"the server name {doc['name']}", holder
            for nic in doc["networkInterfaces"]:
                subnet = parts.lookup(nic.get("subnetwork", ""))
                yield ip_claim(nic.get("networkIP", ""), subnet), holder
            yield from ((f"the address {ip}", holder) for ip in instance.nat_ips(doc))
            for disk in doc.get("disks", []):
                yield f"the disk {path_of(disk.get('source', ''))}", holder

    def desire(self, nodes: Mapping[str, Node], seen: Observation) -> Iterable[Resource]:
        return desire(self, nodes)

    async def free_quota(self, names: Collection[str]) -> tuple[Mapping[str, int], list[str]]:
        scopes = [(f" in {region['name']}", region) for region in self._regions]
        warnings = []
        try:
            scopes.append(("", await self.api.get(self.api.project)))
        except CloudError as error:
            if error.code != 403:
                raise
            warnings.append("Project-wide quotas were not checked: compute.projects.get is denied.")
        free = {
            quota["metric"] + where: int(quota["limit"] - quota["usage"])
            for where, scope in scopes
            for quota in scope.get("quotas", [])
            if 0 <= quota["limit"] < 1e9
        }
        return {name: free[name] for name in names if name in free}, warnings

    # References, in both directions.

    def ref(self, link: str) -> Ref:
        return self.addresses.get(path_of(link)) or parts.lookup(link)

    def path(self, ref: Ref) -> str:
        id_ = self.id_of(ref)
        return path_of(self.live[ref].raw["selfLink"]) if isinstance(ref, Address) else id_

    def reserved(self, ip: str, subnet: str = "") -> Ref | None:
        """Return our address resource that reserves an IP, or the IP if it is somebody else's."""
        if doc := self.catalog.reservation(ip, subnet):
            return self.addresses.get(path_of(doc["selfLink"])) or Lookup(ip, ip)
        return None

    def reservation(self, ref: Ref) -> Doc:
        id_ = self.id_of(ref)
        doc = self.live[ref].raw if isinstance(ref, Address) else self.catalog.reservation(id_)
        if not doc:
            raise CloudError(f"the address {ref} is no longer reserved")
        return doc

    def firewalls_for(self, tags: Iterable[str]) -> list[Address]:
        return [self._firewalls[tag] for tag in tags if tag in self._firewalls]

    def foreign_ports(self, balancer: Ref) -> frozenset[int]:
        """Return the ports that others listen on at a balancer's address."""
        return frozenset(
            int(rule["portRange"].partition("-")[0])
            for rule in self._rules
            if "portRange" in rule
            and self.reserved(rule.get("IPAddress", "")) == balancer
            and path_of(rule["selfLink"]) not in self.addresses
        )

    def ip_in_use(self, node: str, subnet: Lookup) -> str:
        server = self.live.get(Address(node, "server"))
        nics = server.resource.nics if server else ()
        return next((nic.ip for nic in nics if nic.subnet == subnet), None) or ""

    # Outputs.

    def private_ips(self, node: Node) -> list[str]:
        ips = []
        for index, nic in enumerate(node.settings.nics):
            subnet = self.catalog.subnet(node, index)
            held = self.live.get(instance.private_ip(node.key, subnet))
            ips.append(self.ip_in_use(node.key, subnet) or (held.resource.ip if held else nic.ip))
        return [ip for ip in ips if ip]

    def node_outputs(self, node: Node) -> dict[str, Any]:
        server = self.live.get(Address(node.key, "server"))
        doc = server.raw if server else {"networkInterfaces": []}
        boot = path_of(instance.boot_disk(doc).get("source", ""))
        return {
            "floating_ips": instance.nat_ips(doc),
            "root_volume_id": self.catalog.disks.get(boot, {}).get("id"),
            "lb_ports": node_ports(self, node.key),
            "self_link": doc.get("selfLink"),
            "disks": {d["deviceName"]: name_of(d["source"]) for d in instance.data_disks(doc)},
        }

    def balancer_outputs(self, name: str) -> dict[str, Any] | None:
        if found := self.live.get(Address("", "load_balancer", name)):
            return {"address": found.raw["address"]}
        public = self.fleet.load_balancers[name].floating_ip
        return {"address": public.address} if public and public.address else None
