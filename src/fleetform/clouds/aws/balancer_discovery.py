"""A state's Network Load Balancers as `load_balancers`."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleetform.clouds.aws.catalog import AwsView
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.kinds.listener import Listeners, listeners_of
from fleetform.clouds.aws.kinds.load_balancer import Balancers, held_addresses
from fleetform.clouds.aws.kinds.pool import Pools, health_check
from fleetform.clouds.aws.tags import split
from fleetform.clouds.balancer_routes import Route, UnfitError, balancer_name, entries
from fleetform.clouds.marked_balancers import health_of
from fleetform.clouds.terraform import (
    Body,
    Candidate,
    DiscoveredBalancers,
    DiscoveredServer,
    TerraformState,
)
from fleetform.engine.listing import Doc
from fleetform.model.address import Address


@dataclass(kw_only=True)
class _Route(Route):
    listener: Doc
    pool: Doc


async def discover_balancers(
    client: Client, view: AwsView, state: TerraformState, nodes: Mapping[str, DiscoveredServer]
) -> DiscoveredBalancers:
    found, listed = DiscoveredBalancers(), state.of(Balancers.terraform.type)
    if not listed:
        return found
    docs = await client.pages("elb:DescribeLoadBalancers", "LoadBalancers")
    docs = [doc for doc in docs if doc["LoadBalancerArn"] in listed]
    await Balancers.add_tags(client, docs, None)
    pools = {Pools.id_of(doc): doc for doc in await Pools.describe(client, view.listing)}
    reader = _Reader(client, view, state, nodes, pools)
    for doc in docs:
        wanted, is_alone = listed[doc["LoadBalancerArn"]].name, len(docs) == 1
        name = balancer_name(view.fleet, wanted, split(doc)[0], found.settings, is_alone)
        try:
            await reader.add(found, doc, name)
        except UnfitError as reason:
            found.notes.append(reason.note(doc["LoadBalancerName"]))
    return found


async def targets_of(client: Client, pool_arn: str) -> list[Doc]:
    reply = await client.optional("elb:DescribeTargetHealth", TargetGroupArn=pool_arn)
    listed = reply.get("TargetHealthDescriptions", ())
    return [each["Target"] for each in listed if each["TargetHealth"]["State"] != "draining"]


def group_names(view: AwsView, balancer: Doc) -> list[str]:
    groups = view.listing.docs("security_group")
    ids = balancer.get("SecurityGroups", ())
    return sorted(groups[id_]["GroupName"] if id_ in groups else id_ for id_ in ids)


class _Reader:
    def __init__(
        self,
        client: Client,
        view: AwsView,
        state: TerraformState,
        nodes: Mapping[str, DiscoveredServer],
        pools: Mapping[str, Doc],
    ) -> None:
        self.client, self.view, self.state = client, view, state
        self.nodes, self.pools = nodes, pools
        # By what a pool may call it, each node and NIC. An instance stands for its first NIC.
        self._holders: dict[str, tuple[str, str | None]] = {}
        for key, server in nodes.items():
            nics = [part for part in server.parts if part.kind == "nic"]
            for target, nic in [(server.own.id, nics[0]), *((n.hints["ip"], n) for n in nics)]:
                self._holders[target] = key, nic.key if nics[1:] else None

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
            # A group of ours would open what these keep shut, and one without any can get none.
            "security_groups": group_names(self.view, doc),
        }
        parts = [(Address("", "load_balancer", name), doc["LoadBalancerArn"], doc)]
        for entry in sorted_routes:
            settings.setdefault(entry.section, {})[entry.label] = entry.settings
            for route in entry.routes:
                for kind, own in (Listeners, route.listener), (Pools, route.pool):
                    address = Address(entry.owner(route), kind.name, f"{name}/{entry.label}")
                    parts.append((address, kind.id_of(own), own))
        found.settings[name] = settings
        found.parts += [(a, Candidate(a.kind, a.key, id_, split(d)[0])) for a, id_, d in parts]

    async def _route(self, listener: Doc) -> _Route:
        where, protocol = f"port {listener['Port']}", listener["Protocol"]
        entry = self.state.of(Listeners.terraform.type).get(listener["ListenerArn"])
        arn = next((each.get("TargetGroupArn") for each in listener["DefaultActions"]), None)
        if not entry or not (pool := self.pools.get(arn or "")):
            raise UnfitError(
                f"{where} {'has no one target group' if entry else 'is not in the state'}"
            )
        if protocol not in ("TCP", "UDP") or pool["Protocol"] != protocol:
            raise UnfitError(f"{where} is not plain TCP or UDP")
        if pool.get("HealthCheckProtocol") == "HTTPS":
            raise UnfitError(f"the health check of {where} is neither HTTP nor TCP")
        targets = await targets_of(self.client, Pools.id_of(pool))
        holders = dict(filter(None, (self._holders.get(each["Id"]) for each in targets)))
        ports = {each["Port"] for each in targets}
        if len(holders) < len(targets) or len(ports) != 1 or len({*holders.values()}) != 1:
            raise UnfitError(f"the targets behind {where} are not one port on nodes of this fleet")
        return _Route(
            port=listener["Port"],
            nodes=holders.keys(),
            settings={
                "target_port": ports.pop(),
                "protocol": None if protocol == "TCP" else "udp",
                "nic": next(iter(holders.values())),
            },
            health=health_of(*health_check(pool)),
            entry=entry,
            mark=split(listener)[0],
            # A node's own port must outlast its instance.
            is_plain=pool["TargetType"] == "ip",
            listener=listener,
            pool=pool,
        )
