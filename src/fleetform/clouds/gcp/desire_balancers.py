"""From `load_balancers` to the resources of a global proxy Network Load Balancer."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from fleetform.clouds.gcp.catalog import means
from fleetform.clouds.gcp.desire_access import GOOGLE_RANGES, Access
from fleetform.clouds.gcp.resources import (
    Backend,
    Balancer,
    EndpointGroup,
    HealthCheck,
    Listener,
    Member,
    PoolMember,
    Proxy,
)
from fleetform.clouds.ports import assign_ports
from fleetform.clouds.shared import failed
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.problems import Problem
from fleetform.model.resource import Resource
from fleetform.spec.node import Node
from fleetform.spec.settings.balancer import Entry, LoadBalancer, PerNode, Service

if TYPE_CHECKING:
    from fleetform.clouds.gcp.cloud import Google

# Google's own 30 seconds would cut a quiet SSH session.
IDLE_SECONDS = 3600


class Balancing:
    """`addresses` come before the servers, which may boot with them, and the `rest` after."""

    def __init__(
        self, cloud: "Google", nodes: Mapping[str, Node], access: Access, problems: list[Problem]
    ) -> None:
        self._cloud, self._nodes, self._access, self._problems = cloud, nodes, access, problems
        self.addresses: list[Resource] = []
        self._rest: dict[Address, Resource] = {}
        for name, balancer in cloud.fleet.load_balancers.items():
            front = self._front(name, balancer)
            for label, service in balancer.services.items():
                self._service(f"{name}/{label}", balancer, front, service)
            self._per_node(name, balancer, front)

    @property
    def rest(self) -> Iterable[Resource]:
        return self._rest.values()

    def _add(self, resource: Resource) -> Address:
        self._rest.setdefault(resource.address, resource)
        return resource.address

    def _refuse(self, summary: str, cause: str, fix: str, *path: str) -> None:
        at = self._cloud.fleet.locate("load_balancers", *path)
        self._problems.append(Problem(summary, cause, fix, at))

    def _front(self, name: str, balancer: LoadBalancer) -> Ref:
        own = Address("", "load_balancer", name)
        ip = balancer.floating_ip.address if balancer.floating_ip else None
        if not ip or (held := self._cloud.reserved(ip)) == own:
            self.addresses.append(Balancer(address=own))
            return own
        if isinstance(held, Lookup) and "region" not in self._cloud.reservation(held):
            return held
        cause = "It is not a global address that the project holds outside this fleet."
        fix = "Reserve one first, or write floating_ip: true."
        at = self._cloud.fleet.locate("load_balancers", name, "floating_ip")
        return failed(ip, f"Cannot borrow the address {ip}", cause, fix, at)

    def _service(self, key: str, balancer: LoadBalancer, front: Ref, service: Service) -> None:
        health = service.health
        path, port = (health.http or "", health.port or 0) if health else ("", 0)
        check = self._add(
            HealthCheck(address=Address("", "health_check", key), path=path, port=port)
        )
        groups = [
            self._join("", key, balancer, service, self._nodes[node], port)
            for node in self._cloud.fleet.targets(service.targets)
        ]
        self._listen("", key, service, front, service.port, check, groups)

    def _per_node(self, name: str, balancer: LoadBalancer, front: Ref) -> None:
        held = {
            (address.key.removeprefix(f"{name}/"), address.node): found.resource.port
            for address, found in self._cloud.live.items()
            if address.kind == "listener" and address.node and address.key.startswith(f"{name}/")
        }
        foreign = self._cloud.foreign_ports(front)
        for (label, node), port in assign_ports(self._cloud.fleet, name, held, foreign).items():
            key, entry = f"{name}/{label}", balancer.per_node[label]
            check = HealthCheck(address=Address("", "health_check", key), path="", port=0)
            group = self._join(node, key, balancer, entry, self._nodes[node])
            self._listen(node, key, entry, front, port, self._add(check), [group])

    def _join(
        self,
        owner: str,
        key: str,
        balancer: LoadBalancer,
        entry: PerNode | Service,
        node: Node,
        checked_port: int = 0,
    ) -> Address:
        """Put a node in the endpoint group for its zone and subnet, and return that group."""
        subnet, zone, port = (
            self._subnet(key, balancer, entry, node),
            node.zone or "",
            entry.target_port,
        )
        for admitted in {port, checked_port or port}:
            self._access.admit(node, subnet, f"tcp:{admitted}", GOOGLE_RANGES)
        group = Address(owner, "endpoint_group", f"{key}/{zone}/{subnet}/{port}")
        self._add(EndpointGroup(address=group, zone=zone, subnet=subnet, port=port))
        server = Address(node.key, "server")
        live = self._cloud.live.get(server) if "name" in node.settings.ignore_changes else None
        self._add(
            (Member if owner else PoolMember)(
                address=Address(node.key, "member", group.key),
                group=group,
                server=server,
                instance=live.resource.name if live else node.name,
            )
        )
        return group

    def _subnet(self, key: str, balancer: LoadBalancer, entry: Entry, node: Node) -> Lookup:
        """The balancer is on no network. Its `network` or `subnet` chooses the targets' NIC."""
        catalog = self._cloud.catalog
        nics = {nic.key: catalog.subnet(node, i) for i, nic in enumerate(node.settings.nics)}
        if entry.nic:
            return nics[entry.nic]
        for subnet in nics.values():
            wanted = (balancer.network, catalog.network_of(subnet)), (balancer.subnet, subnet)
            if not subnet.id or all(not text or means(text, it.id) for text, it in wanted):
                return subnet
        self._refuse(
            f"A target of {key} is not on {balancer.subnet or balancer.network}",
            "On Google Cloud, a balancer's network or subnet chooses the NIC to forward to.",
            "Remove it to use the first NIC, or give the entry a nic.",
            key.partition("/")[0],
        )
        return next(iter(nics.values()))

    def _listen(
        self,
        owner: str,
        key: str,
        entry: Entry,
        front: Ref,
        port: int,
        check: Address,
        groups: list[Address],
    ) -> None:
        backend = Backend(
            address=Address(owner, "backend", key),
            groups=frozenset(groups),
            health_check=check,
            idle_timeout=max(1, round(entry.idle_timeout or IDLE_SECONDS)),
        )
        proxy = self._add(Proxy(address=Address(owner, "proxy", key), backend=self._add(backend)))
        address = Address(owner, "listener", key)
        self._add(Listener(address=address, balancer=front, port=port, proxy=proxy))
