"""From the topology's frontends to Octavia's balancers, listeners, pools and members."""

from collections.abc import Iterable, Iterator, Mapping
from ipaddress import ip_network
from typing import Any, cast

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.kinds.addressing import held_ips
from fleetform.clouds.openstack.kinds.floating_ip import FloatingIp
from fleetform.clouds.openstack.kinds.health_check import HealthCheck
from fleetform.clouds.openstack.kinds.listener import SESSION_SECONDS, Listener
from fleetform.clouds.openstack.kinds.load_balancer import Balancer
from fleetform.clouds.openstack.kinds.loans import external_network, to_borrow, was_allocated
from fleetform.clouds.openstack.kinds.member import Member, SharedMember, first_address
from fleetform.clouds.openstack.kinds.octavia import Named
from fleetform.clouds.openstack.kinds.pool import Pool
from fleetform.clouds.openstack.kinds.port.resource import Port
from fleetform.clouds.openstack.settings import LoadBalancer
from fleetform.clouds.shared import failed
from fleetform.engine.observation import Observation
from fleetform.model.address import Address, Lookup
from fleetform.model.problems import FleetError, Problem, suggest
from fleetform.model.resource import Resource
from fleetform.spec.node import Node
from fleetform.topology.balancers import Frontend

# HAProxy sets memory aside for 50,000 connections on each listener that has no limit, and twenty
# such exhaust an amphora. So beyond four, nodes' own ports share what four would take.
_USUAL_CONNECTIONS, _SHARED_CONNECTIONS, _FEWEST_CONNECTIONS = 50_000, 200_000, 500
_LONGEST_IDLE = 24 * 86400


def build_balancers(view: Observation[Catalog], of_nodes: Iterable[Resource]) -> list[Resource]:
    fleet = view.fleet
    if not fleet.load_balancers:
        return []
    if not view.catalog.has_octavia:
        cause = "Its catalog has no load-balancer service (Octavia) in this region."
        fix = "Check `region`, or remove load_balancers."
        at = fleet.locate("load_balancers")
        raise FleetError(Problem("This cloud has no load balancers", cause, fix, at))
    ports = {each.address: each for each in of_nodes if isinstance(each, Port)}
    problems: list[Problem] = []
    resources = [
        resource
        for name in fleet.load_balancers
        for resource in _Layout(view, name, ports, problems).resources()
    ]
    if problems:
        raise FleetError(*problems)
    return resources


class _Layout:
    """One balancer."""

    def __init__(
        self,
        view: Observation[Catalog],
        name: str,
        ports: Mapping[Address, Port],
        problems: list[Problem],
    ) -> None:
        self.view, self.fleet, self.name = view, view.fleet, name
        self.ports, self.problems = ports, problems
        self.settings = cast(LoadBalancer, self.fleet.load_balancers[name])
        self.address, self.path = Address("", "load_balancer", name), ("load_balancers", name)
        self.network, self.subnet = self._place()
        self.frontends = view.topology.frontends(name)
        self.is_ovn = self._provider() == "ovn"
        share = _SHARED_CONNECTIONS // max(1, sum(bool(each.node) for each in self.frontends))
        plenty = share >= _USUAL_CONNECTIONS or self.is_ovn
        self.connection_limit = None if plenty else max(share, _FEWEST_CONNECTIONS)

    def resources(self) -> Iterator[Resource]:
        parts = tuple(part for each in self.frontends for part in self._parts(each))
        own, borrowed = self._public()
        yield Balancer(
            address=self.address,
            name=f"{self.fleet.name}-{self.name}",
            network=self.network,
            subnet=self.subnet,
            provider=self.settings.provider,
            flavor=self._flavor(),
            borrowed_ips=borrowed,
            protect=self.settings.protect,
            parts=tuple(part for part in parts if not self._is_checked_first(part)),
            after=tuple({part.nic for part in parts if isinstance(part, Member) and part.nic}),
        )
        if own:
            yield own
        yield from parts

    def _provider(self) -> str:
        """Octavia does not say which is its default, so that is known only if it has just one."""
        wanted, offered = self.settings.provider, self.view.catalog.balancer_providers
        if wanted and offered and wanted not in offered:
            cause, at = (
                "This cloud's Octavia does not offer it.",
                self.fleet.locate(*self.path, "provider"),
            )
            self.problems.append(
                Problem(f"Unknown provider {wanted}", cause, suggest(wanted, offered), at)
            )
        live = self.view.live.get(self.address)
        return (
            wanted or (live and live.resource.provider) or (offered[0] if len(offered) == 1 else "")
        )

    def _flavor(self) -> Lookup | None:
        known, path = self.view.catalog.balancer_flavors, (*self.path, "flavor")
        if not (name := self.settings.flavor):
            return None
        flavor = known.find(name, self.fleet, *path)
        if known.raw.get(flavor.id, {}).get("enabled", True):
            return flavor
        summary, cause = (
            f"Balancer flavor {name} is disabled",
            "Octavia makes no new balancers of that flavor.",
        )
        return failed(name, summary, cause, "Choose another.", self.fleet.locate(*path))

    def _refuse_beyond_ovn(self, front: Frontend) -> None:
        entry, health = front.entry, front.health
        for what, setting, is_set in (
            ("protocol http", "protocol", entry.protocol == "http"),
            ("allow", "allow", entry.allow),
            ("idle_timeout", "idle_timeout", entry.idle_timeout),
            ("HTTP health check", "health", health and health.http),
            (
                "port for health checks",
                "health",
                health and health.port not in (None, entry.target_port),
            ),
        ):
            if is_set:
                cause, fix = "It only forwards packets.", "Remove it, or choose another provider."
                self._refuse(f"The OVN provider has no {what}", cause, fix, front, setting)

    def _place(self) -> tuple[Lookup, Lookup | None]:
        catalog, wanted = self.view.catalog, self.settings
        network = None
        if wanted.network:
            network = catalog.networks.find(wanted.network, self.fleet, *self.path, "network")
            if network.problem or not wanted.subnet:
                return network, None
        known = catalog.subnets_of[network.id] if network else catalog.subnets
        subnet = known.find(str(wanted.subnet), self.fleet, *self.path, "subnet")
        if subnet.problem:
            raise FleetError(subnet.problem)
        return network or catalog.networks.by_id(known.raw[subnet.id]["network_id"]), subnet

    def _public(self) -> tuple[FloatingIp | None, frozenset[Lookup]]:
        """Return the floating IP to allocate, or the one to borrow."""
        wanted, view = self.settings.floating_ip, self.view
        if wanted is None:
            return None, frozenset()
        address, path = Address("", "floating_ip", self.name), (*self.path, "floating_ip")
        if wanted.address and not was_allocated(view, address, wanted.address):
            return None, frozenset({to_borrow(view, wanted.address, self.fleet, *path, "address")})
        network = (
            external_network(view, wanted.network, self.fleet, *path) if wanted.network else None
        )
        held = bool(wanted.address)
        return FloatingIp(
            address=address, network=network, port=self.address, held=held
        ), frozenset()

    def _is_checked_first(self, part: Named) -> bool:
        return part.serves and bool(self.view.nodes[part.address.node].rollout.check_new)

    def _parts(self, front: Frontend) -> Iterator[Named]:
        name = "/".join(filter(None, (self.fleet.name, front.key, front.node)))
        pool, protocol, health = front.address("pool"), front.entry.protocol.upper(), front.health
        if self.is_ovn:
            self._refuse_beyond_ovn(front)
        algorithm = "SOURCE_IP_PORT" if self.is_ovn else "ROUND_ROBIN"
        is_default = self._gets_default_monitor(front)
        yield Pool(
            address=pool,
            name=name,
            balancer=self.address,
            protocol=protocol,
            algorithm=algorithm,
            monitor="tcp" if is_default or self._had_default_monitor(front) else "",
        )
        yield Listener(
            address=front.address("listener"),
            name=name,
            balancer=self.address,
            protocol=protocol,
            port=front.port,
            pool=pool,
            allow=self._allow(front),
            idle_timeout=self._idle_timeout(front),
            connection_limit=self.connection_limit if front.node else None,
        )
        if health or is_default:
            yield HealthCheck(
                address=front.address("health_check"),
                pool=pool,
                protocol="HTTP" if health and health.http else "TCP",
                path=health.http if health else None,
                is_implied=is_default,
            )
        for node in front.targets:
            nic = self._nic(node, front)
            fields: dict[str, Any] = {
                "address": Address(node.key, "member", front.key),
                "pool": pool,
                "nic": nic.address,
                "ip": self._ip(nic),
                "target_port": front.entry.target_port,
                "health_port": health.port if health and not self.is_ovn else None,
                "after": nic.awaits_address(self.view.catalog),
                "wanted": nic.ips,
            }
            server = Address(node.key, "server")
            yield Member(**fields) if front.node else SharedMember(**fields, server=server)

    def _gets_default_monitor(self, front: Frontend) -> bool:
        """A service over TCP is checked unasked, but for a pool that exists with no monitor."""
        if front.node or front.health or front.entry.protocol == "udp":
            return False
        live = self.view.live
        is_checked = front.address("health_check") in live or self._had_default_monitor(front)
        return is_checked or front.address("pool") not in live

    def _had_default_monitor(self, front: Frontend) -> bool:
        found = self.view.live.get(front.address("pool"))
        return found is not None and "monitor" in found.mark.notes and front.entry.protocol != "udp"

    def _allow(self, front: Frontend) -> frozenset[str]:
        blocks = [ip_network(cidr, strict=False) for cidr in front.entry.allow]
        known = self.view.catalog.subnets_of.get(self.network.id)
        if blocks and known and known.raw:
            subnets = [known.raw[self.subnet.id]] if self.subnet else known.raw.values()
            version = min(each["ip_version"] for each in subnets)  # Octavia prefers IPv4.
            for block in blocks:
                if block.version != version:
                    cause = f"The balancer's address is IPv{version}, so Octavia refuses it."
                    self._refuse(f"Cannot allow {block}", cause, "Remove it.", front, "allow")
        return frozenset(map(str, blocks))

    def _idle_timeout(self, front: Frontend) -> int | None:
        entry = front.entry
        if entry.idle_timeout is None:
            sessions = front.node or entry.target_port == 22
            return SESSION_SECONDS if sessions and entry.protocol == "tcp" else None
        if entry.protocol == "udp":
            cause = "Octavia would accept it and ignore it."
            self._refuse("UDP takes no idle_timeout", cause, "Remove it.", front, "idle_timeout")
        elif entry.idle_timeout > _LONGEST_IDLE:
            cause = "Octavia takes at most 24 days."
            self._refuse("idle_timeout is too long", cause, "Shorten it.", front, "idle_timeout")
        return max(1, round(entry.idle_timeout))

    def _nic(self, node: Node, front: Frontend) -> Port:
        keys = [front.entry.nic] if front.entry.nic else [n.key for n in node.settings.nics]
        ports = [self.ports[Address(node.key, "port", key)] for key in keys]
        usable = [p for p in ports if p.network.problem or (p.ips and p.ips.entries)]
        if not usable:
            cause = f"The NIC {keys[0]} has no fixed address."
            fix = "Give it one, or choose another with nic."
            self._refuse(f"No address of {node.key} to forward to", cause, fix, front, "nic")
        return next((p for p in usable if p.network == self.network), (usable or ports)[0])

    def _ip(self, port: Port) -> str | None:
        """Return the port's first address as it will be once this plan has been applied."""
        if not (port.ips and port.ips.entries):
            return None
        wanted = next(iter(port.pinned), None)
        if not (live := self.view.live.get(port.address)):
            return wanted
        held = held_ips(live.raw)
        if kept := port.ips.main_among(held):
            return kept.ip
        if "nics" in port.ignored and held.entries:
            return first_address(live, port.ips).ip
        return wanted or f"the new address of {port.address}"

    def _refuse(self, summary: str, cause: str, fix: str, front: Frontend, setting: str) -> None:
        self.problems.append(Problem(summary, cause, fix, self.fleet.locate(*front.path, setting)))
