"""Global proxy Network Load Balancers as `load_balancers`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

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
from fleetform.clouds.gcp.build.balancers import IDLE_SECONDS
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.client.compute import Client
from fleetform.clouds.gcp.discovery.servers import candidate
from fleetform.clouds.gcp.documents import link_of
from fleetform.clouds.gcp.inheritance import group_address
from fleetform.clouds.gcp.kinds.backend import Backends
from fleetform.clouds.gcp.kinds.endpoint_group import EndpointGroups
from fleetform.clouds.gcp.kinds.health_check import HealthChecks
from fleetform.clouds.gcp.kinds.listener import Listeners
from fleetform.clouds.gcp.kinds.load_balancer import SCHEME, Balancers
from fleetform.clouds.gcp.kinds.proxy import Proxies
from fleetform.clouds.gcp.names import name_of, path_of
from fleetform.clouds.terraform import Body
from fleetform.engine.listing import Doc
from fleetform.engine.observation import View
from fleetform.model.address import Address


@dataclass(kw_only=True)
class _Route(Route):
    rule: Doc
    proxy: Doc
    backend: Doc
    check: Doc
    groups: list[Doc]


async def discover_balancers(
    client: Client,
    view: View[Catalog],
    selection: Selection,
    nodes: Mapping[str, DiscoveredServer],
) -> DiscoveredBalancers:
    found, reader = DiscoveredBalancers(), _Reader(client, view, selection, nodes)
    leading = set() if selection.from_state else await reader.leading_here()
    rules = defaultdict(list)
    for doc in view.listing.docs("listener").values():
        if link_of(doc) in selection.of("listener") or doc["IPAddress"] in leading:
            rules[doc["IPAddress"]].append(doc)
    for ip, own in rules.items():
        try:
            await reader.add(found, ip, own, is_alone=len(rules) == 1)
        except UnfitError as reason:
            found.notes.append(reason.note(own[0]["name"]))
    for id_ in selection.of("google_compute_forwarding_rule"):
        found.notes.append(UnfitError("it is regional").note(name_of(id_)))
    return found


class _Reader:
    def __init__(
        self,
        client: Client,
        view: View[Catalog],
        selection: Selection,
        nodes: Mapping[str, DiscoveredServer],
    ) -> None:
        self.client, self.view, self.selection, self.nodes = client, view, selection, nodes
        docs = view.listing.docs
        kinds = (Proxies, Backends, HealthChecks, EndpointGroups)
        self._docs = {link_of(doc): doc for kind in kinds for doc in docs(kind.name).values()}
        self._holders = {}  # By instance and address, the nodes' first NICs.
        for key, server in nodes.items():
            doc = docs("server")[server.own.id]
            self._holders[doc["name"], doc["networkInterfaces"][0].get("networkIP")] = key
        self._users = Counter(path_of(doc["target"]) for doc in docs("listener").values())
        self._users.update(path_of(doc.get("service", "")) for doc in docs("proxy").values())
        for doc in docs("backend").values():
            self._users.update(path_of(each["group"]) for each in doc.get("backends", ()))
            self._users.update(map(path_of, doc.get("healthChecks", ())))

    async def leading_here(self) -> set[str]:
        """Return the addresses that forward to any of the nodes."""
        docs, groups = self.view.listing.docs, set[str]()
        for group in (each for each in docs("endpoint_group").values() if "zone" in each):
            if any(node for node, _ in await self._endpoints(group)):
                groups.add(group["selfLink"])
        services = {
            doc["selfLink"]
            for doc in docs("backend").values()
            if any(each["group"] in groups for each in doc.get("backends", ()))
        }
        proxies = {d["selfLink"] for d in docs("proxy").values() if d.get("service") in services}
        return {d["IPAddress"] for d in docs("listener").values() if d.get("target") in proxies}

    async def _endpoints(self, group: Doc) -> list[tuple[str, int | None]]:
        """Return each endpoint's port, and its node if the endpoint is a node's first NIC."""
        items = await self.client.pages(f"{link_of(group)}/listNetworkEndpoints", {})
        ends = (item["networkEndpoint"] for item in items)
        places = (
            ((name_of(e.get("instance", "")), e.get("ipAddress")), e.get("port")) for e in ends
        )
        return [(self._holders.get(place, ""), port) for place, port in places]

    async def add(
        self, found: DiscoveredBalancers, ip: str, rules: list[Doc], is_alone: bool
    ) -> None:
        routes = [await self._route(rule) for rule in rules]
        addresses = self.view.listing.docs("load_balancer").values()
        if not (held := next((doc for doc in addresses if doc.get("address") == ip), None)):
            raise UnfitError("its address is not reserved")
        first = candidate(Listeners, rules[0]["name"], rules[0])
        address = candidate(Balancers, held["name"], held)
        is_own = self.selection.takes(address, first)
        named = address if is_own else first
        name = balancer_name(self.view.fleet, self.selection, named, found.settings, is_alone)
        settings: Body = {"floating_ip": True if is_own else {"address": ip}}
        parts = [(Address("", "load_balancer", name), address)] * is_own
        for entry in entries(self.view.fleet, name, routes, self.nodes):
            settings.setdefault(entry.section, {})[entry.label] = entry.settings
            key, check = f"{name}/{entry.label}", entry.routes[0].check
            # A check that serves other balancers too is left, and the entry gets a new check.
            if self._users[link_of(check)] == sum(each.check is check for each in entry.routes):
                parts.append(
                    (Address("", "health_check", key), candidate(HealthChecks, key, check))
                )
            for route in entry.routes:
                parts += self._parts(route, Address(entry.owner(route), "backend", key))
        found.settings[name] = settings
        found.parts += parts

    def _parts(self, route: _Route, backend: Address) -> Iterator[tuple[Address, Candidate]]:
        yield backend._replace(kind="listener"), candidate(Listeners, backend.key, route.rule)
        yield backend, candidate(Backends, backend.key, route.backend)
        fixed = {backend._replace(kind="proxy"): candidate(Proxies, backend.key, route.proxy)}
        for group in route.groups:
            address = group_address(self.view.listing, backend, group)
            fixed[address] = candidate(EndpointGroups, backend.key, group)
        # Proxies and groups cannot be marked, so they are known by their backend service.
        for address, part in fixed.items():
            yield address, replace(part, mark=self.view.owner.bare_mark(address))

    def _only_its(self, link: str, collection: str, where: str, what: str) -> Doc:
        if f"/{collection}/" not in link or not (doc := self._docs.get(path_of(link))):
            raise UnfitError(f"{where} does not lead to {what}")
        if self._users[link_of(doc)] > 1:
            raise UnfitError(f"{where} shares {doc['name']} with another")
        return doc

    async def _route(self, rule: Doc) -> _Route:
        where = f"port {(port := int(rule.get('portRange', '0').partition('-')[0]))}"
        if rule.get("loadBalancingScheme") != SCHEME:
            raise UnfitError(f"the scheme of {where} is not {SCHEME}")
        proxy = self._only_its(rule["target"], "targetTcpProxies", where, "a TCP proxy")
        backend = self._only_its(proxy["service"], "backendServices", where, "a backend service")
        if proxy.get("proxyHeader", "NONE") != "NONE" or backend.get("protocol") != "TCP":
            raise UnfitError(f"{where} is not plain TCP")
        check = self._docs.get(path_of(next(iter(backend.get("healthChecks", ())), "")))
        if not check or check["type"] not in ("HTTP", "TCP"):
            raise UnfitError(f"the health check of {where} is neither HTTP nor TCP")
        groups = [
            self._only_its(each["group"], "networkEndpointGroups", where, "endpoint groups")
            for each in backend.get("backends", ())
        ]
        nodes, ports = [], {group.get("defaultPort") for group in groups}
        for group in groups:
            for node, target_port in await self._endpoints(group):
                nodes.append(node)
                ports.add(target_port)
        places = {(group["zone"], group.get("subnetwork")) for group in groups}
        own, is_even = (
            candidate(Listeners, "", rule),
            len(ports) <= 1 and len(places) == len(groups),
        )
        if not ((nodes or own.mark) and all(nodes) and all(ports) and is_even):
            raise UnfitError(
                f"the endpoints of {where} are not one port on this fleet's first NICs"
            )
        seen = HealthChecks.resource_of(check, Address("", ""), self.view)
        idle = backend.get("timeoutSec", 30)
        return _Route(
            port=port,
            nodes=nodes,
            settings={
                "target_port": next(iter(ports), None),
                "idle_timeout": None if idle == IDLE_SECONDS else f"{idle}s",
            },
            health=health_of(seen.path, seen.port),
            mark=own.mark,
            repeats=in_series(self.selection, own, where),
            rule=rule,
            proxy=proxy,
            backend=backend,
            check=check,
            groups=groups,
        )
