"""Translates the topology's frontends into Network Load Balancers and their parts."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import cast

from fleetform.clouds.aws.build.firewall import Access
from fleetform.clouds.aws.build.sites import Site
from fleetform.clouds.aws.catalog import AwsObservation
from fleetform.clouds.aws.kinds.floating_ip import borrow
from fleetform.clouds.aws.kinds.listener import Listener
from fleetform.clouds.aws.kinds.load_balancer import Balancer
from fleetform.clouds.aws.kinds.member import Member, ServiceMember
from fleetform.clouds.aws.kinds.pool import Pool
from fleetform.clouds.aws.kinds.security_group import Permit, guard_of, span
from fleetform.clouds.aws.settings import LoadBalancer
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Resource
from fleetform.spec.node import Node
from fleetform.topology.balancers import Frontend

ANYONE = ("0.0.0.0/0",)


class Balancing:
    """One balancer. Raises a FleetError for what AWS cannot do."""

    def __init__(
        self, seen: AwsObservation, name: str, sites: Mapping[str, Site], access: Access
    ) -> None:
        self._snapshot, self._name, self._sites, self._access = seen, name, sites, access
        self._settings = settings = cast(LoadBalancer, seen.fleet.load_balancers[name])
        catalog, subnets = seen.catalog, self._subnets()
        self._zones = {catalog.subnets[each.id]["AvailabilityZone"] for each in subnets}
        self._vpc = catalog.vpc_of(subnets[0])
        if len(self._zones) < len(subnets) or {*map(catalog.vpc_of, subnets)} != {self._vpc}:
            cause = "A balancer is in one VPC, and takes one subnet in each zone."
            raise self._refusal(
                "These subnets cannot serve one balancer", cause, "Change them.", "subnet"
            )
        self._guard = guard_of(name, self._vpc)
        self.balancer = Balancer(
            address=Address("", "load_balancer", name),
            protect=settings.protect,
            vpc=self._vpc,
            public=settings.floating_ip is not None,
            ip=self._held(subnets),
            subnets=frozenset(subnets),
            security_groups=self._security_groups(),
            only_subnet=self._only_subnet(subnets),
        )
        frontends = seen.topology.frontends(name)
        # Beside the user's own groups it stays empty, and only shows that a balancer exists.
        self._opens_ports = settings.security_groups is None
        access.rules[self._guard] = set(self._permits(frontends) if self._opens_ports else ())
        self.parts = [part for frontend in frontends for part in self._forward(frontend)]

    def _refusal(self, summary: str, cause: str, fix: str, *path: str) -> FleetError:
        at = self._snapshot.fleet.locate("load_balancers", self._name, *path)
        return FleetError(Problem(summary, cause, fix, at))

    def _security_groups(self) -> frozenset[Ref]:
        if (names := self._settings.security_groups) is None:
            return frozenset({self._guard})
        known = self._snapshot.catalog.security_groups(self._vpc)
        path = "load_balancers", self._name, "security_groups"
        return frozenset(known.find(name, self._snapshot.fleet, *path) for name in names)

    def _subnets(self) -> list[Lookup]:
        """A Name tag that subnets in several zones share stands for them all."""
        catalog, network = self._snapshot.catalog, self._settings.network
        at = self._snapshot.fleet.locate("load_balancers", self._name, "subnet")
        subnets = [
            catalog.subnet(text, network, doc.get("AvailabilityZone"), at)
            for text in self._settings.subnets or [""]
            for doc in catalog.subnets_called(text, network) or [{}]
        ]
        if problems := [subnet.problem for subnet in subnets if subnet.problem]:
            raise FleetError(*problems)
        return list(dict.fromkeys(subnets))

    def _only_subnet(self, subnets: list[Lookup]) -> Lookup | None:
        """Return the subnet that is to replace, in the same zone, the only one that it has."""
        found = self._snapshot.live.get(Address("", "load_balancer", self._name))
        zones = {zone["ZoneName"] for zone in found.raw["AvailabilityZones"]} if found else set()
        is_stuck = len(subnets) == 1 and zones == self._zones
        return (
            subnets[0] if found and is_stuck and found.resource.only_subnet != subnets[0] else None
        )

    def _held(self, subnets: list[Lookup]) -> Lookup | str:
        if not (self._settings.floating_ip and (ip := self._settings.floating_ip.address)):
            return ""
        if len(subnets) > 1:
            cause = "An Elastic IP serves a balancer in one zone."
            fix = "Name one subnet by its id, or write floating_ip: true."
            raise self._refusal("One address for several subnets", cause, fix, "floating_ip")
        at = self._snapshot.fleet.locate("load_balancers", self._name, "floating_ip")
        return borrow(self._snapshot, ip, "", at)

    def _permits(self, frontends: list[Frontend]) -> Iterator[Permit]:
        """Open each entry's whole range, less others' ports, so that scaling changes no rule."""
        settings = self._settings
        for service in settings.services.values():
            yield from (
                Permit(service.protocol, str(service.port), c) for c in service.allow or ANYONE
            )
        for label, entry in settings.per_node.items():
            others = {each.port for each in frontends if not each.node or each.label != label}
            others.update(self._snapshot.topology.foreign_ports.get(self._name, ()))
            inside = range(entry.first_port, entry.last_port + 1)
            walls = [
                inside.start - 1,
                *sorted(port for port in others if port in inside),
                inside.stop,
            ]
            spans = [span(low + 1, high - 1) for low, high in pairwise(walls) if high - low > 1]
            spans += [str(port) for port in entry.ports.values() if port not in inside]
            yield from (Permit(entry.protocol, s, c) for s in spans for c in entry.allow or ANYONE)

    def _forward(self, frontend: Frontend) -> Iterator[Resource]:
        entry, health, delay = frontend.entry, frontend.health, self._settings.deregistration_delay
        pool = Pool(
            address=frontend.address("pool"),
            guard=self._guard,
            protocol=entry.protocol,
            health_path=(health and health.http) or "",
            health_port=(health and health.port) or 0,
            port=frontend.port if frontend.node else 0,
            target_port=entry.target_port,
            deregistration_delay="" if delay is None else str(round(delay)),
        )
        yield pool
        yield Listener(
            address=frontend.address("listener"),
            balancer=self.balancer.address,
            port=frontend.port,
            protocol=entry.protocol,
            pool=pool.address,
            idle_timeout=round(entry.idle_timeout or 0),
        )
        traffic = Permit(entry.protocol, str(entry.target_port), self._guard)
        checks = Permit("tcp", str(pool.health_port or entry.target_port), self._guard)
        for node in frontend.targets:
            for permit in (traffic, checks) if self._opens_ports else ():
                self._access.admit(node, self._vpc, permit)
            yield (Member if frontend.node else ServiceMember)(
                address=Address(node.key, "member", frontend.key),
                after=(Address(node.key, "server"),),
                pool=pool.address,
                nic=self._nic(node, frontend),
                port=entry.target_port,
            )

    def _nic(self, node: Node, frontend: Frontend) -> Address:
        site, vpc_of = self._sites[node.key], self._snapshot.catalog.vpc_of
        near = (key for key, subnet in site.subnets.items() if subnet in self.balancer.subnets)
        inside = (key for key, subnet in site.subnets.items() if vpc_of(subnet) == self._vpc)
        key = frontend.entry.nic or next(near, None) or next(inside, next(iter(site.subnets)))
        if site.subnets[key].id and vpc_of(site.subnets[key]) != self._vpc:
            cause, fix = "A target must be in the balancer's VPC.", "Change its subnet or `nic`."
            raise self._refusal(
                f"The balancer cannot reach {node.key}", cause, fix, *frontend.path[2:]
            )
        if site.subnets[key].id and site.zone not in self._zones:
            cause = "AWS sends no traffic to a zone in which the balancer has no subnet."
            fix = f"Add a subnet in {site.zone} to the balancer."
            raise self._refusal(f"The balancer does not serve {site.zone}", cause, fix, "subnet")
        return Address(node.key, "nic", key)
