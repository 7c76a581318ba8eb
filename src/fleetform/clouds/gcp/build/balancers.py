"""From `load_balancers` to the resources of a global proxy Network Load Balancer."""

from typing import cast

from fleetform.clouds.gcp.build.firewall import GOOGLE_RANGES, FirewallBuilder
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.documents import ip_key
from fleetform.clouds.gcp.kinds.backend import Backend
from fleetform.clouds.gcp.kinds.endpoint_group import EndpointGroup, endpoint_group_address
from fleetform.clouds.gcp.kinds.health_check import HealthCheck
from fleetform.clouds.gcp.kinds.listener import Listener
from fleetform.clouds.gcp.kinds.load_balancer import Balancer
from fleetform.clouds.gcp.kinds.member import Member, PoolMember
from fleetform.clouds.gcp.kinds.proxy import Proxy
from fleetform.clouds.gcp.names import means
from fleetform.clouds.gcp.relations import reserved
from fleetform.clouds.gcp.settings import LoadBalancer
from fleetform.clouds.shared import failed
from fleetform.engine.observation import Observation
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.problems import Problem
from fleetform.model.resource import Resource
from fleetform.spec.node import Node
from fleetform.topology.balancers import Frontend

# Google's own 30 seconds would cut a quiet SSH session.
IDLE_SECONDS = 3600


class BalancerBuilder:
    def __init__(
        self, seen: Observation[Catalog], firewall: FirewallBuilder, problems: list[Problem]
    ) -> None:
        self._seen, self._firewall, self._problems = seen, firewall, problems
        self.addresses: list[Balancer] = []
        self.resources: dict[Address, Resource] = {}  # All the rest.
        for name, settings in seen.fleet.load_balancers.items():
            balancer = self._balancer(name, cast(LoadBalancer, settings))
            for frontend in seen.topology.frontends(name):
                self._listen(balancer, frontend)

    def _add(self, resource: Resource) -> Address:
        self.resources.setdefault(resource.address, resource)
        return resource.address

    def _balancer(self, name: str, settings: LoadBalancer) -> Ref:
        seen, own = self._seen, Address("", "load_balancer", name)
        ip = settings.floating_ip.address if settings.floating_ip else None
        if not ip or (held := reserved(seen, ip)) == own:
            self.addresses.append(
                Balancer(address=own, protect=seen.fleet.load_balancers[name].protect)
            )
            return own
        if isinstance(held, Lookup) and "region" not in seen.catalog.reservations[ip_key(ip)]:
            return held
        cause = "It is not a global address that the project holds outside this fleet."
        fix = "Reserve one first, or write floating_ip: true."
        at = seen.fleet.locate("load_balancers", name, "floating_ip")
        return failed(ip, f"Cannot borrow the address {ip}", cause, fix, at)

    def _listen(self, balancer: Ref, frontend: Frontend) -> None:
        health = frontend.health
        path, port = (health.http or "", health.port or 0) if health else ("", 0)
        # The nodes of a `per_node` entry share one check.
        check = HealthCheck(address=Address("", "health_check", frontend.key), path=path, port=port)
        if not frontend.node:
            self._add(check)  # An export lists resources in this order, which must not change.
        settings = cast(LoadBalancer, self._seen.fleet.load_balancers[frontend.balancer])
        delay = None if frontend.node else settings.deregistration_delay
        backend = Backend(
            address=frontend.address("backend"),
            groups=frozenset(self._join(frontend, node, port) for node in frontend.targets),
            health_check=self._add(check),
            idle_timeout=max(1, round(frontend.entry.idle_timeout or IDLE_SECONDS)),
            deregistration_delay=None if delay is None else round(delay),
        )
        proxy = self._add(Proxy(address=frontend.address("proxy"), backend=self._add(backend)))
        address = frontend.address("listener")
        self._add(Listener(address=address, balancer=balancer, port=frontend.port, proxy=proxy))

    def _join(self, frontend: Frontend, node: Node, checked_port: int) -> Address:
        """Put a node in the endpoint group for its zone and subnet, and return that group."""
        subnet, zone, port = (
            self._subnet(frontend, node),
            node.zone or "",
            frontend.entry.target_port,
        )
        for admitted in sorted({port, checked_port or port}):
            self._firewall.admit(node, subnet, f"tcp:{admitted}", GOOGLE_RANGES)
        group = endpoint_group_address(frontend.address("backend"), zone, subnet, port)
        self._add(EndpointGroup(address=group, zone=zone, subnet=subnet, port=port))
        server, name = Address(node.key, "server"), node.name
        if self._seen.topology.keeps(node, "name"):
            name = self._seen.live[server].resource.name
        sort, address = (
            Member if frontend.node else PoolMember,
            Address(node.key, "member", group.key),
        )
        self._add(sort(address=address, group=group, server=server, instance=name))
        return group

    def _subnet(self, frontend: Frontend, node: Node) -> Lookup:
        """The balancer is on no network. Its `network` or `subnet` chooses the targets' NIC."""
        catalog, fleet = self._seen.catalog, self._seen.fleet
        balancer = fleet.load_balancers[frontend.balancer]
        nics = {nic.key: catalog.subnet(node, i) for i, nic in enumerate(node.settings.nics)}
        if frontend.entry.nic:
            return nics[frontend.entry.nic]
        for subnet in nics.values():
            wanted = (balancer.network, catalog.network_of(subnet)), (balancer.subnet, subnet)
            if not subnet.id or all(
                text in (None, it.name) or means(text or "", it.id) for text, it in wanted
            ):
                return subnet
        summary = f"A target of {frontend.key} is not on {balancer.subnet or balancer.network}"
        cause = "On Google Cloud, a balancer's network or subnet chooses the NIC to forward to."
        fix = "Remove it to use the first NIC, or give the entry a nic."
        at = fleet.locate("load_balancers", frontend.balancer)
        self._problems.append(Problem(summary, cause, fix, at))
        return next(iter(nics.values()))
