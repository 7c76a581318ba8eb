"""Network Load Balancers as `load_balancers`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fleetform.clouds.aws.catalog import AwsView
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.client.errors import DENIED
from fleetform.clouds.aws.discovery.servers import candidate
from fleetform.clouds.aws.kinds.listener import Listeners, listeners_of
from fleetform.clouds.aws.kinds.load_balancer import Balancers, held_addresses
from fleetform.clouds.aws.kinds.pool import Pools, health_check
from fleetform.clouds.aws.kinds.security_group import GUARD_PREFIX
from fleetform.clouds.balancer_routes import (
    Route,
    UnfitError,
    balancer_name,
    entries,
    health_of,
    in_series,
)
from fleetform.clouds.discovery import (
    Candidate,
    DiscoveredBalancers,
    DiscoveredServer,
    Selection,
)
from fleetform.clouds.terraform import Body
from fleetform.engine.calls import CloudError
from fleetform.engine.listing import Doc
from fleetform.model.address import Address


@dataclass(kw_only=True)
class _Route(Route):
    listener: Doc
    pool: Doc


async def discover_balancers(
    client: Client, view: AwsView, selection: Selection, nodes: Mapping[str, DiscoveredServer]
) -> DiscoveredBalancers:
    found, reader = DiscoveredBalancers(), _Reader(client, view, selection, nodes)
    arns = selection.of("load_balancer") if selection.from_state else await reader.leading_here()
    if not arns:
        return found
    docs = await client.pages("elb:DescribeLoadBalancers", "LoadBalancers")
    docs = [doc for doc in docs if doc["LoadBalancerArn"] in arns]
    await Balancers.add_tags(client, docs, None)
    reader.pools = {Pools.id_of(doc): doc for doc in await Pools.describe(client, view.listing)}
    for doc in docs:
        own = candidate("load_balancer", doc["LoadBalancerName"], doc["LoadBalancerArn"], doc)
        name = balancer_name(view.fleet, selection, own, found.settings, len(docs) == 1)
        try:
            await reader.add(found, doc, name)
        except UnfitError as reason:
            found.notes.append(reason.note(own.key))
    return found


class _Reader:
    def __init__(
        self,
        client: Client,
        view: AwsView,
        selection: Selection,
        nodes: Mapping[str, DiscoveredServer],
    ) -> None:
        self.client, self.view, self.selection, self.nodes = client, view, selection, nodes
        self.pools: dict[str, Doc] = {}
        # The node and the NIC behind each address or instance id. An id means the first NIC.
        self._holders: dict[str, tuple[str, str | None]] = {}
        for key, server in nodes.items():
            nics = [part for part in server.parts if part.kind == "nic"]
            for target, nic in [(server.own.id, nics[0]), *((n.hints["ip"], n) for n in nics)]:
                self._holders[target] = key, nic.key if nics[1:] else None

    async def leading_here(self) -> set[str]:
        """Return the balancers that forward to any of the nodes."""
        try:
            pools = await self.client.pages("elb:DescribeTargetGroups", "TargetGroups")
        except CloudError as error:
            if error.code not in DENIED:  # A fleet without balancers needs no such permission.
                raise
            return set()
        arns: set[str] = set()
        for pool in (each for each in pools if each.get("LoadBalancerArns")):
            if any(target["Id"] in self._holders for target in await self._targets(pool)):
                arns.update(pool["LoadBalancerArns"])
        return arns

    async def _targets(self, pool: Doc) -> list[Doc]:
        arn = Pools.id_of(pool)
        reply = await self.client.optional("elb:DescribeTargetHealth", TargetGroupArn=arn)
        listed = reply.get("TargetHealthDescriptions", ())
        return [each["Target"] for each in listed if each["TargetHealth"]["State"] != "draining"]

    def _groups(self, balancer: Doc, name: str) -> list[str] | None:
        """Keep a balancer's groups: the fleet's own would open ports that these keep shut."""
        groups, ids = self.view.listing.docs("security_group"), balancer.get("SecurityGroups", ())
        guards = (self.view.listing.address(id_) for id_ in ids)
        if any(guard and guard.key.startswith(f"{GUARD_PREFIX}{name}@") for guard in guards):
            return None
        return sorted(groups[id_]["GroupName"] if id_ in groups else id_ for id_ in ids)

    def _marked_settings(self, listener: Candidate) -> Body:
        """Return what only the fleet's own listeners have. The guard opens their ports."""
        if not (found := listener.mark and self.view.live.get(listener.mark.address)):
            return {}
        seen: Any = found.resource
        pool: Any = self.view.live.get(seen.pool)
        guard: Any = pool and self.view.live.get(pool.resource.guard)
        allowed = sorted(
            rule.source
            for rule in (guard.resource.rules if guard else ())
            if rule.ports and isinstance(rule.source, str)
            if int(rule.ports.split("-")[0]) <= seen.port <= int(rule.ports.split("-")[-1])
        )
        return {
            "allow": None if allowed == ["0.0.0.0/0"] else allowed or None,
            "idle_timeout": seen.idle_timeout if "idle_timeout" in found.mark.notes else None,
        }

    async def add(self, found: DiscoveredBalancers, doc: Doc, name: str) -> None:
        if doc["Type"] != "network":
            raise UnfitError("it is not a Network Load Balancer")
        subnets, held = sorted(z["SubnetId"] for z in doc["AvailabilityZones"]), held_addresses(doc)
        if held and subnets[1:]:
            raise UnfitError("it has Elastic IPs in several zones")
        listeners = await listeners_of(self.client, doc["LoadBalancerArn"])
        await Listeners.add_tags(self.client, listeners, None)
        routes = [await self._route(listener) for listener in listeners]
        if len({Pools.id_of(route.pool) for route in routes}) < len(routes):
            raise UnfitError("two of its ports share a target group")
        sorted_routes = entries(self.view.fleet, name, routes, self.nodes)
        is_public = doc.get("Scheme") != "internal"
        settings: Body = {
            "subnets": subnets,
            "floating_ip": {"address": held[0]["IpAddress"]} if held else is_public or None,
            "security_groups": self._groups(doc, name),
        }
        parts = [(Address("", "load_balancer", name), doc["LoadBalancerArn"], doc)]
        for entry in sorted_routes:
            settings.setdefault(entry.section, {})[entry.label] = entry.settings
            for route in entry.routes:
                for kind, own in (Listeners, route.listener), (Pools, route.pool):
                    address = Address(entry.owner(route), kind.name, f"{name}/{entry.label}")
                    parts.append((address, kind.id_of(own), own))
        found.settings[name] = settings
        found.parts += [(a, candidate(a.kind, a.key, id_, d)) for a, id_, d in parts]

    async def _route(self, listener: Doc) -> _Route:
        where, protocol = f"port {listener['Port']}", listener["Protocol"]
        own = candidate("listener", "", listener["ListenerArn"], listener)
        repeats = in_series(self.selection, own, where)
        arn = next((each.get("TargetGroupArn") for each in listener["DefaultActions"]), None)
        if not (pool := self.pools.get(arn or "")):
            raise UnfitError(f"{where} has no single target group")
        if protocol not in ("TCP", "UDP") or pool["Protocol"] != protocol:
            raise UnfitError(f"{where} is not plain TCP or UDP")
        if pool.get("HealthCheckProtocol") == "HTTPS":
            raise UnfitError(f"the health check of {where} is neither HTTP nor TCP")
        targets = await self._targets(pool)
        holders = dict(filter(None, (self._holders.get(each["Id"]) for each in targets)))
        ports = {each["Port"] for each in targets}
        is_even = len(holders) == len(targets) and len(ports) == len({*holders.values()}) == 1
        if not is_even and (targets or not own.mark):
            raise UnfitError(f"the targets behind {where} are not one port on nodes of this fleet")
        return _Route(
            port=listener["Port"],
            nodes=holders.keys(),
            settings={
                "target_port": min(ports, default=None),
                "protocol": None if protocol == "TCP" else "udp",
                "nic": next(iter(holders.values()), None),
                **self._marked_settings(own),
            },
            health=health_of(*health_check(pool)),
            mark=own.mark,
            # A node's own port must outlast its instance.
            repeats=repeats and pool["TargetType"] == "ip",
            listener=listener,
            pool=pool,
        )
