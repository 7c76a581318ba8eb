"""From `load_balancers` to Network Load Balancers and their parts."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING

from fleetform.clouds.aws.balancer import Balancer
from fleetform.clouds.aws.desire_access import Access
from fleetform.clouds.aws.elastic_ip import borrow
from fleetform.clouds.aws.layout import Site
from fleetform.clouds.aws.listener import Listener
from fleetform.clouds.aws.member import Member, Target
from fleetform.clouds.aws.pool import Pool, guard_of
from fleetform.clouds.aws.security_group import Permit, span
from fleetform.clouds.ports import assign_ports
from fleetform.model.address import Address, Lookup
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Resource
from fleetform.spec.node import Node
from fleetform.spec.settings.balancer import PerNode, Service

if TYPE_CHECKING:
    from fleetform.clouds.aws.cloud import Aws

ANYONE = ("0.0.0.0/0",)


class Balancing:
    """One balancer. Raises a FleetError for what AWS cannot do."""

    def __init__(self, cloud: "Aws", name: str, sites: Mapping[str, Site], access: Access) -> None:
        self._cloud, self._name, self._sites, self._access = cloud, name, sites, access
        self._settings = settings = cloud.fleet.load_balancers[name]
        subnets = self._subnets()
        self._zones = {cloud.catalog.subnets[each.id]["AvailabilityZone"] for each in subnets}
        self._vpc = cloud.catalog.vpc_of(subnets[0])
        if len(self._zones) < len(subnets) or {*map(cloud.catalog.vpc_of, subnets)} != {self._vpc}:
            cause = "A balancer is in one VPC, and takes one subnet in each zone."
            raise self._refusal("The subnets do not go together", cause, "Change them.", "subnet")
        self._guard = guard_of(name, self._vpc)
        self.balancer = Balancer(
            address=Address("", "load_balancer", name),
            vpc=self._vpc,
            public=settings.floating_ip is not None,
            ip=self._held(subnets),
            subnets=frozenset(subnets),
            security_groups=frozenset({self._guard}),
        )
        self._ports = self._assigned_ports()
        access.rules[self._guard] = set(self._permits())
        self.parts: list[Resource] = []
        for label, service in settings.services.items():
            self._forward("", label, service, service.port, cloud.fleet.targets(service.targets))
        for (label, node), port in self._ports.items():
            self._forward(node, label, settings.per_node[label], port, [node])

    def _refusal(self, summary: str, cause: str, fix: str, *path: str) -> FleetError:
        at = self._cloud.fleet.locate("load_balancers", self._name, *path)
        return FleetError(Problem(summary, cause, fix, at))

    def _subnets(self) -> list[Lookup]:
        """A Name tag that subnets in several zones share stands for them all."""
        catalog, network = self._cloud.catalog, self._settings.network
        at = self._cloud.fleet.locate("load_balancers", self._name, "subnet")
        subnets = [
            catalog.subnet(text, network, doc.get("AvailabilityZone"), at)
            for text in self._settings.subnets
            for doc in catalog.subnets_called(text, network) or [{}]
        ]
        if problems := [subnet.problem for subnet in subnets if subnet.problem]:
            raise FleetError(*problems)
        return list(dict.fromkeys(subnets))

    def _held(self, subnets: list[Lookup]) -> Lookup | str:
        if not (self._settings.floating_ip and (ip := self._settings.floating_ip.address)):
            return ""
        if len(subnets) > 1:
            cause = "An Elastic IP serves a balancer in one zone."
            fix = "Name one subnet by its id, or write floating_ip: true."
            raise self._refusal("One address for several subnets", cause, fix, "floating_ip")
        at = self._cloud.fleet.locate("load_balancers", self._name, "floating_ip")
        return borrow(self._cloud, ip, "", at)

    def _assigned_ports(self) -> dict[tuple[str, str], int]:
        held: dict[tuple[str, str], int] = {}
        for (node, kind, key), found in self._cloud.live.items():
            name, _, label = key.partition("/")
            if node and name == self._name and kind == "listener":
                held[label, node] = found.resource.port
            elif node and name == self._name and kind == "pool" and "port" in found.mark.notes:
                held.setdefault((label, node), int(found.mark.notes["port"]))
        foreign = frozenset(self._cloud.listeners.foreign_ports.get(self._name, ()))
        return assign_ports(self._cloud.fleet, self._name, held, foreign)

    def _permits(self) -> Iterator[Permit]:
        """Open each entry's whole range, less others' ports, so that scaling changes no rule."""
        settings = self._settings
        for service in settings.services.values():
            yield from (
                Permit(service.protocol, str(service.port), c) for c in service.allow or ANYONE
            )
        for label, entry in settings.per_node.items():
            others = {service.port for service in settings.services.values()}
            others.update(self._cloud.listeners.foreign_ports.get(self._name, ()))
            others.update(port for (other, _), port in self._ports.items() if other != label)
            inside = range(entry.first_port, entry.last_port + 1)
            walls = [
                inside.start - 1,
                *sorted(port for port in others if port in inside),
                inside.stop,
            ]
            spans = [span(low + 1, high - 1) for low, high in pairwise(walls) if high - low > 1]
            spans += [str(port) for port in entry.ports.values() if port not in inside]
            yield from (Permit(entry.protocol, s, c) for s in spans for c in entry.allow or ANYONE)

    def _forward(
        self, owner: str, label: str, entry: PerNode | Service, port: int, targets: list[str]
    ) -> None:
        key, path = f"{self._name}/{label}", ("per_node" if owner else "services", label)
        health = entry.health if isinstance(entry, Service) else None
        pool = Pool(
            address=Address(owner, "pool", key),
            guard=self._guard,
            protocol=entry.protocol,
            health_path=(health and health.http) or "",
            health_port=(health and health.port) or 0,
            port=port if owner else 0,
            target_port=entry.target_port,
        )
        listener = Listener(
            address=Address(owner, "listener", key),
            balancer=self.balancer.address,
            port=port,
            protocol=entry.protocol,
            pool=pool.address,
            idle_timeout=round(entry.idle_timeout or 0),
        )
        self.parts += [pool, listener]
        traffic = Permit(entry.protocol, str(entry.target_port), self._guard)
        checks = Permit("tcp", str(pool.health_port or entry.target_port), self._guard)
        for node in (self._cloud.nodes[each] for each in targets):
            self._access.admit(node, self._vpc, traffic)
            self._access.admit(node, self._vpc, checks)
            self.parts.append(
                (Target if owner else Member)(
                    address=Address(node.key, "member", key),
                    after=(Address(node.key, "server"),),
                    pool=pool.address,
                    nic=self._nic(node, entry, path),
                    port=entry.target_port,
                )
            )

    def _nic(self, node: Node, entry: PerNode | Service, path: tuple[str, str]) -> Address:
        site, vpc_of = self._sites[node.key], self._cloud.catalog.vpc_of
        near = (key for key, subnet in site.subnets.items() if subnet in self.balancer.subnets)
        inside = (key for key, subnet in site.subnets.items() if vpc_of(subnet) == self._vpc)
        key = entry.nic or next(near, None) or next(inside, next(iter(site.subnets)))
        if site.subnets[key].id and vpc_of(site.subnets[key]) != self._vpc:
            cause, fix = "A target must be in the balancer's VPC.", "Change its subnet or `nic`."
            raise self._refusal(f"The balancer cannot reach {node.key}", cause, fix, *path)
        if site.subnets[key].id and site.zone not in self._zones:
            cause = "AWS sends no traffic to a zone in which the balancer has no subnet."
            fix = f"Add a subnet in {site.zone} to the balancer."
            raise self._refusal(f"The balancer does not serve {site.zone}", cause, fix, "subnet")
        return Address(node.key, "nic", key)
