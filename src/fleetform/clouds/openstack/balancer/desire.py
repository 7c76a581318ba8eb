"""From `load_balancers` to resources, each after those that it refers to."""

from collections.abc import Iterable, Iterator, Mapping
from ipaddress import ip_network
from typing import TYPE_CHECKING

from fleetform.clouds.openstack.addressing import held_ips
from fleetform.clouds.openstack.balancer import parking
from fleetform.clouds.openstack.balancer.members import first_address
from fleetform.clouds.openstack.balancer.resources import (
    Balancer,
    HealthCheck,
    Listener,
    Member,
    Named,
    Pool,
    SharedMember,
)
from fleetform.clouds.openstack.floating_ip import FloatingIp
from fleetform.clouds.openstack.port import Port
from fleetform.clouds.ports import assign_ports
from fleetform.model.address import Address, Lookup
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Resource
from fleetform.spec.fleet import Fleet
from fleetform.spec.settings.balancer import PerNode, Service

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack

# Octavia's own 50 seconds would cut a quiet SSH session.
SESSION_SECONDS = 3600
_LONGEST_IDLE = 24 * 86400


def balancer_addresses(fleet: Fleet) -> tuple[Address, ...]:
    """Return what must exist before `user_data_template` can see the balancers' addresses."""
    kinds = ("load_balancer", "floating_ip")
    return tuple(Address("", kind, name) for name in fleet.load_balancers for kind in kinds)


def desire_balancers(cloud: "OpenStack", of_nodes: Iterable[Resource]) -> list[Resource]:
    fleet = cloud.fleet
    if not fleet.load_balancers:
        return []
    if not cloud.octavia.present:
        cause = "Its catalog has no load-balancer service (Octavia) in this region."
        fix = "Check `region`, or remove load_balancers."
        at = fleet.locate("load_balancers")
        raise FleetError(Problem("This cloud has no load balancers", cause, fix, at))
    ports = {each.address: each for each in of_nodes if isinstance(each, Port)}
    problems: list[Problem] = []
    resources = [
        resource
        for name in fleet.load_balancers
        for resource in _Layout(cloud, name, ports, problems).resources()
    ]
    if problems:
        raise FleetError(*problems)
    return resources


class _Layout:
    """One balancer."""

    def __init__(
        self, cloud: "OpenStack", name: str, ports: Mapping[Address, Port], problems: list[Problem]
    ) -> None:
        self.cloud, self.fleet, self.name = cloud, cloud.fleet, name
        self.ports, self.problems = ports, problems
        self.settings = self.fleet.load_balancers[name]
        self.address, self.path = Address("", "load_balancer", name), ("load_balancers", name)
        self.network, self.subnet = self._place()

    def resources(self) -> Iterator[Resource]:
        parts = (*self._services(), *self._per_node())
        own, borrowed = self._public()
        yield Balancer(
            address=self.address,
            name=f"{self.fleet.name}-{self.name}",
            network=self.network,
            subnet=self.subnet,
            borrowed_ips=borrowed,
            parts=parts,
            after=tuple({part.nic for part in parts if isinstance(part, Member) and part.nic}),
        )
        if own:
            yield own
        yield from parts

    def _place(self) -> tuple[Lookup, Lookup | None]:
        catalog, wanted = self.cloud.catalog, self.settings
        network = None
        if wanted.network:
            network = catalog.networks.find(wanted.network, self.fleet, *self.path, "network")
            if network.problem or not wanted.subnet:
                return network, None
        shelf = catalog.subnets_of[network.id] if network else catalog.subnets
        subnet = shelf.find(str(wanted.subnet), self.fleet, *self.path, "subnet")
        if subnet.problem:
            raise FleetError(subnet.problem)
        return network or catalog.networks.by_id(shelf.raw[subnet.id]["network_id"]), subnet

    def _public(self) -> tuple[FloatingIp | None, frozenset[Lookup]]:
        """Return the floating IP to allocate, or the one to borrow."""
        wanted, floating = self.settings.floating_ip, self.cloud.floating_ips
        if wanted is None:
            return None, frozenset()
        address, path = Address("", "floating_ip", self.name), (*self.path, "floating_ip")
        own = self.cloud.live.get(address)
        # A file may write down the address that the balancer was given.
        if wanted.address and not (own and own.raw["floating_ip_address"] == wanted.address):
            return None, frozenset({floating.held(wanted.address, self.fleet, *path, "address")})
        network = floating.external(wanted.network, self.fleet, *path) if wanted.network else None
        held = bool(wanted.address)
        return FloatingIp(
            address=address, network=network, port=self.address, held=held
        ), frozenset()

    def _services(self) -> Iterator[Named]:
        for label, service in self.settings.services.items():
            pool, listener = self._front("", label, service, service.port)
            yield from (pool, listener)
            if health := service.health:
                yield HealthCheck(
                    address=pool.address._replace(kind="health_check"),
                    pool=pool.address,
                    protocol="HTTP" if health.http else "TCP",
                    path=health.http,
                )
            for node in self.fleet.targets(service.targets):
                nic = self._nic(node, label, service)
                yield SharedMember(
                    address=Address(node, "member", pool.address.key),
                    pool=pool.address,
                    nic=nic.address,
                    ip=self._ip(nic),
                    target_port=service.target_port,
                    health_port=health.port if health else None,
                    server=Address(node, "server"),
                )

    def _per_node(self) -> Iterator[Named]:
        for (label, node), port in self._ports().items():
            entry = self.settings.per_node[label]
            pool, listener = self._front(node, label, entry, port)
            nic = self._nic(node, label, entry)
            yield from (pool, listener)
            yield Member(
                address=pool.address._replace(kind="member"),
                pool=pool.address,
                nic=nic.address,
                ip=self._ip(nic),
                target_port=entry.target_port,
            )

    def _ports(self) -> dict[tuple[str, str], int]:
        prefix, listeners = f"{self.name}/", self.cloud.balancing.listeners
        held = {
            (address.key.removeprefix(prefix), address.node): found.resource.port
            for address, found in self.cloud.live.items()
            if address.kind == "listener" and address.node and address.key.startswith(prefix)
        }
        live = self.cloud.live.get(self.address)
        theirs = listeners.foreign_on(live.id) if live else []
        foreign = frozenset(raw["protocol_port"] for raw in theirs)
        used = {*held.values(), *foreign}
        for label, entry in self.settings.per_node.items():
            for node in self.fleet.targets(entry.targets):
                if (label, node) not in held:
                    port = parking.parked(self.cloud, Address(node, "listener", prefix + label))
                    if port and port not in used:
                        held[label, node] = port
                        used.add(port)
        return assign_ports(self.fleet, self.name, held, foreign)

    def _front(
        self, node: str, label: str, entry: PerNode | Service, port: int
    ) -> tuple[Pool, Listener]:
        key, protocol = f"{self.name}/{label}", entry.protocol.upper()
        name = "/".join(filter(None, (self.fleet.name, key, node)))
        pool = Pool(
            address=Address(node, "pool", key), name=name, balancer=self.address, protocol=protocol
        )
        return pool, Listener(
            address=Address(node, "listener", key),
            name=name,
            balancer=self.address,
            protocol=protocol,
            port=port,
            pool=pool.address,
            allow=self._allow(label, entry),
            idle_timeout=self._idle_timeout(label, entry),
        )

    def _allow(self, label: str, entry: PerNode | Service) -> frozenset[str]:
        blocks = [ip_network(cidr, strict=False) for cidr in entry.allow]
        shelf = self.cloud.catalog.subnets_of.get(self.network.id)
        if blocks and shelf and shelf.raw:
            subnets = [shelf.raw[self.subnet.id]] if self.subnet else shelf.raw.values()
            version = min(each["ip_version"] for each in subnets)  # Octavia prefers IPv4.
            for block in blocks:
                if block.version != version:
                    cause = f"The balancer's address is IPv{version}, so Octavia refuses it."
                    self._refuse(f"Cannot allow {block}", cause, "Remove it.", label, "allow")
        return frozenset(map(str, blocks))

    def _idle_timeout(self, label: str, entry: PerNode | Service) -> int | None:
        if entry.idle_timeout is None:
            sessions = isinstance(entry, PerNode) or entry.target_port == 22
            return SESSION_SECONDS if sessions and entry.protocol == "tcp" else None
        if entry.protocol == "udp":
            cause = "Octavia would accept it and ignore it."
            self._refuse("UDP takes no idle_timeout", cause, "Remove it.", label, "idle_timeout")
        elif entry.idle_timeout > _LONGEST_IDLE:
            cause = "Octavia takes at most 24 days."
            self._refuse("idle_timeout is too long", cause, "Shorten it.", label, "idle_timeout")
        return max(1, round(entry.idle_timeout))

    def _nic(self, node: str, label: str, entry: PerNode | Service) -> Port:
        keys = [entry.nic] if entry.nic else [n.key for n in self.cloud.nodes[node].settings.nics]
        ports = [self.ports[Address(node, "port", key)] for key in keys]
        usable = [p for p in ports if p.network.problem or (p.ips and p.ips.entries)]
        if not usable:
            cause = f"The NIC {keys[0]} has no fixed address."
            fix = "Give it one, or choose another with nic."
            self._refuse(f"No address of {node} to forward to", cause, fix, label, "nic")
        return next((p for p in usable if p.network == self.network), (usable or ports)[0])

    def _ip(self, port: Port) -> str | None:
        """Return the port's first address as it will be once this plan has been applied."""
        if not (port.ips and port.ips.entries):
            return None
        wanted = port.ips.entries[0].ip
        if not (live := self.cloud.live.get(port.address)):
            return wanted
        held = held_ips(live.raw)
        if kept := port.ips.among(held)[0]:
            return kept.ip
        if "nics" in port.ignored and held.entries:
            return first_address(self.cloud, port.address).ip
        return wanted or f"the new address of {port.address}"

    def _refuse(self, summary: str, cause: str, fix: str, label: str, setting: str) -> None:
        section = "per_node" if label in self.settings.per_node else "services"
        at = self.fleet.locate(*self.path, section, label, setting)
        self.problems.append(Problem(summary, cause, fix, at))
