"""The global proxy Network Load Balancer, the only kind that can translate ports.

listener (forwarding rule) -> proxy -> backend service -> endpoint groups -> members
"""

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from fleetform.clouds.gcp.kind import ComputeKind, FixedKind, LabelledKind
from fleetform.clouds.gcp.names import Doc, name_of, path_of
from fleetform.clouds.gcp.parts import lookup
from fleetform.clouds.gcp.resources import (
    Backend,
    EndpointGroup,
    HealthCheck,
    Listener,
    Member,
    PoolMember,
    Proxy,
)
from fleetform.clouds.shared import together
from fleetform.engine.calls import CloudError, Failure
from fleetform.engine.cloud import Kind, Update
from fleetform.model.address import Address, Lookup
from fleetform.model.marks import Mark
from fleetform.model.resource import Observed

if TYPE_CHECKING:
    from fleetform.clouds.gcp.cloud import Google

SCHEME = "EXTERNAL_MANAGED"
# Compute demands a limit. It only steers traffic between zones, and refuses no connection.
CAPACITY = {"balancingMode": "CONNECTION", "maxConnectionsPerEndpoint": 10_000}


class HealthChecks(ComputeKind[HealthCheck]):
    name, listing = "health_check", "global/healthChecks"

    def read(self, doc: Doc, address: Address) -> HealthCheck:
        details = doc.get(f"{doc['type'].lower()}HealthCheck", {})
        path, port = details.get("requestPath", ""), details.get("port", 0)
        return HealthCheck(address=address, path=path, port=port)

    def body(self, desired: HealthCheck) -> Doc:
        port: Doc = {"portSpecification": "USE_SERVING_PORT"}
        if desired.port:
            port = {"portSpecification": "USE_FIXED_PORT", "port": desired.port}
        if desired.path:
            return {"type": "HTTP", "httpHealthCheck": port | {"requestPath": desired.path}}
        return {"type": "TCP", "tcpHealthCheck": port}

    async def change(self, update: Update[HealthCheck]) -> None:
        doc = update.found.raw
        kept = {key: value for key, value in doc.items() if not key.endswith("HealthCheck")}
        await self.api.write("PUT", self.path(doc), kept | self.body(update.desired))


class EndpointGroups(FixedKind[EndpointGroup]):
    name, listing = "endpoint_group", "aggregated/networkEndpointGroups"

    def read(self, doc: Doc, address: Address) -> EndpointGroup:
        zone, subnet = name_of(doc["zone"]), lookup(doc["subnetwork"])
        return EndpointGroup(address=address, zone=zone, subnet=subnet, port=doc["defaultPort"])

    def scope(self, desired: EndpointGroup) -> str:
        return f"zones/{desired.zone}"

    def path(self, doc: Doc) -> str:
        """This kind is known by name only."""
        return path_of(doc["selfLink"])

    def body(self, desired: EndpointGroup) -> Doc:
        return {
            "networkEndpointType": "GCE_VM_IP_PORT",
            "network": self.cloud.catalog.network_of(desired.subnet).id,
            "subnetwork": desired.subnet.id,
            "defaultPort": desired.port,
        }


class Backends(ComputeKind[Backend]):
    name, listing = "backend", "global/backendServices"

    def read(self, doc: Doc, address: Address) -> Backend:
        return Backend(
            address=address,
            groups=frozenset(self.cloud.ref(each["group"]) for each in doc.get("backends", [])),
            health_check=next(map(self.cloud.ref, doc.get("healthChecks", [])), None),
            idle_timeout=doc.get("timeoutSec", 30),
        )

    def body(self, desired: Backend) -> Doc:
        groups = sorted(map(self.cloud.path, desired.groups))
        return {
            "protocol": "TCP",
            "loadBalancingScheme": SCHEME,
            "backends": [{"group": path, **CAPACITY} for path in groups],
            "healthChecks": [self.cloud.path(desired.health_check)] if desired.health_check else [],
            "timeoutSec": desired.idle_timeout,
        }

    async def change(self, update: Update[Backend]) -> None:
        diff, old = update.diffs.get("groups"), update.found.resource.groups
        dropped = old - diff.new if diff else frozenset()

        def body(doc: Doc) -> Doc:
            wanted = self.body(update.desired)
            backends = {each["group"]: each for each in wanted["backends"]} | {
                path_of(each["group"]): each
                for each in doc.get("backends", [])
                if self.cloud.ref(each["group"]) not in dropped
            }
            return wanted | {"backends": list(backends.values()), "fingerprint": doc["fingerprint"]}

        await self.api.edit(self.path(update.found.raw), "", body, "PATCH")


class Proxies(FixedKind[Proxy]):
    name, listing = "proxy", "global/targetTcpProxies"

    def read(self, doc: Doc, address: Address) -> Proxy:
        return Proxy(address=address, backend=self.cloud.ref(doc["service"]))

    def body(self, desired: Proxy) -> Doc:
        return {"service": self.cloud.path(desired.backend)}


class Listeners(LabelledKind[Listener]):
    name, listing = "listener", "global/forwardingRules"

    def read(self, doc: Doc, address: Address) -> Listener:
        ip = doc["IPAddress"]
        return Listener(
            address=address,
            balancer=self.cloud.reserved(ip) or Lookup(ip, ip),
            port=int(doc["portRange"].partition("-")[0]),
            proxy=self.cloud.ref(doc["target"]),
        )

    def body(self, desired: Listener) -> Doc:
        return {
            "IPAddress": path_of(self.cloud.reservation(desired.balancer)["selfLink"]),
            "IPProtocol": "TCP",
            "portRange": str(desired.port),
            "target": self.cloud.path(desired.proxy),
            "loadBalancingScheme": SCHEME,
        }


class Members(Kind[Member]):
    def __init__(self, cloud: "Google") -> None:
        super().__init__(cloud.calls)
        self.cloud, self.api = cloud, cloud.api

    async def among(self, found: Iterable[Observed[Any]]) -> list[Observed[Member]]:
        """Return the members that join these servers to these endpoint groups."""
        everything = list(found)
        servers = [each for each in everything if each.address.kind == "server"]
        by_node = {server.address.node: server for server in servers}
        by_name = {(server.resource.zone, server.resource.name): server for server in servers}
        members, unread = [], {}
        for group in everything:
            if group.address.kind != EndpointGroups.name or not group.raw.get("size"):
                continue
            # Endpoints have no bulk list, but the size of a node's own group says enough.
            server = by_node.get(group.address.node)
            if server and group.raw["size"] == 1 and server.resource.zone == group.resource.zone:
                members.append(self._found(group, server))
            else:
                unread[group.id] = group
        read = await together({id_: self._endpoints(group.raw) for id_, group in unread.items()})
        for id_, group in unread.items():
            for name in {name_of(endpoint.get("instance", "")) for endpoint in read[id_]}:
                if server := by_name.get((group.resource.zone, name)):
                    members.append(self._found(group, server))
        return members

    def _found(self, group: Observed[Any], server: Observed[Any]) -> Observed[Member]:
        address = Address(server.address.node, "member", group.address.key)
        member = (Member if group.address.node else PoolMember)(
            address=address, group=group.address, server=server.address, instance=server.raw["name"]
        )
        mark = Mark(group.mark.fleet, group.mark.id, address)
        return Observed(resource=member, id=f"{group.id}/{server.id}", mark=mark, raw=group.raw)

    async def _endpoints(self, group: Doc) -> list[Doc]:
        path = f"{path_of(group['selfLink'])}/listNetworkEndpoints"
        return [item["networkEndpoint"] for item in await self.api.pages(path, method="POST")]

    async def poll(self, ids: Collection[str] | None) -> Mapping[str, Observed[Member]]:
        groups = await self.cloud.kinds[EndpointGroups.name].poll(None)
        servers = [each for each in self.cloud.live.values() if each.address.kind == "server"]
        return {member.id: member for member in await self.among([*groups.values(), *servers])}

    async def create(self, desired: Member, mark: Mark) -> Observed[Member]:
        path, server = self.cloud.path(desired.group), self.cloud.live[desired.server]
        group = self.cloud.live[desired.group]
        endpoint = {
            "instance": server.raw["name"],
            "ipAddress": self.cloud.ip_in_use(desired.address.node, group.resource.subnet),
            "port": group.resource.port,
        }
        await self.api.write(
            "POST", f"{path}/attachNetworkEndpoints", {"networkEndpoints": [endpoint]}
        )
        return self._found(group, server)

    async def delete(self, found: Observed[Member]) -> None:
        if not (endpoints := await self._attached(found)):
            return
        path = f"{path_of(found.raw['selfLink'])}/detachNetworkEndpoints"
        try:
            await self.api.write("POST", path, {"networkEndpoints": endpoints})
        except CloudError:
            # An endpoint also goes with its instance.
            if await self._attached(found):
                raise

    async def _attached(self, found: Observed[Member]) -> list[Doc]:
        try:
            endpoints = await self._endpoints(found.raw)
        except CloudError as error:
            if error.failure is not Failure.MISSING:
                raise
            return []
        return [e for e in endpoints if name_of(e.get("instance", "")) == found.resource.instance]

    async def write_mark(self, found: Observed[Member], mark: Mark | None) -> None:
        """An endpoint has nowhere to hold one."""
