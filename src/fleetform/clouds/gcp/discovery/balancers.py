"""Global proxy and internal passthrough Network Load Balancers as `load_balancers`."""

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
from fleetform.clouds.gcp.documents import ip_key, link_of, reserved_key
from fleetform.clouds.gcp.inheritance import group_address
from fleetform.clouds.gcp.kinds.backend import Backends
from fleetform.clouds.gcp.kinds.base import SHARED
from fleetform.clouds.gcp.kinds.endpoint_group import EndpointGroups
from fleetform.clouds.gcp.kinds.firewall import ANYONE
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
    proxy: Doc | None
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
        if link_of(doc) in selection.of("listener") or _address_key(doc) in leading:
            rules[_address_key(doc)].append(doc)
    for key, own in rules.items():
        try:
            await reader.add(found, key, own, is_alone=len(rules) == 1)
        except UnfitError as reason:
            found.notes.append(reason.note(own[0]["name"]))
    listed = set(map(link_of, view.listing.docs("listener").values()))
    for id_ in sorted(selection.of("google_compute_forwarding_rule").keys() - listed):
        unfit = UnfitError("it is regional, and no internal passthrough balancer")
        found.notes.append(unfit.note(name_of(id_)))
    return found


def _address_key(rule: Doc) -> str:
    return ip_key(rule["IPAddress"], rule.get("subnetwork", ""))


def _next_hop(rule: Doc) -> str:
    return str(rule.get("target") or rule.get("backendService", ""))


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
        self._users = Counter(path_of(_next_hop(doc)) for doc in docs("listener").values())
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
        hops = proxies | services
        return {_address_key(d) for d in docs("listener").values() if _next_hop(d) in hops}

    async def _endpoints(self, group: Doc) -> list[tuple[str, int | None]]:
        """Return each endpoint's port, and its node if the endpoint is a node's first NIC."""
        items = await self.client.pages(f"{link_of(group)}/listNetworkEndpoints", {})
        ends = (item["networkEndpoint"] for item in items)
        places = (
            ((name_of(e.get("instance", "")), e.get("ipAddress")), e.get("port")) for e in ends
        )
        return [(self._holders.get(place, ""), port) for place, port in places]

    async def add(
        self, found: DiscoveredBalancers, address_key: str, rules: list[Doc], is_alone: bool
    ) -> None:
        routes = [await self._route(rule) for rule in rules]
        addresses = self.view.listing.docs("load_balancer").values()
        if not (held := next((doc for doc in addresses if reserved_key(doc) == address_key), None)):
            shared = f" as a {SHARED}" if "region" in rules[0] else ""
            raise UnfitError(f"its address is not reserved{shared}")
        first = candidate(Listeners, rules[0]["name"], rules[0])
        address = candidate(Balancers, held["name"], held)
        is_own = self.selection.takes(address, first)
        named = address if is_own else first
        name = balancer_name(self.view.fleet, self.selection, named, found.settings, is_alone)
        settings: Body = {}
        if "region" not in held:
            settings["floating_ip"] = True if is_own else {"address": held["address"]}
        elif not is_own:
            raise UnfitError("an internal balancer cannot borrow its address")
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
        fixed = {}
        if route.proxy:
            fixed[backend._replace(kind="proxy")] = candidate(Proxies, backend.key, route.proxy)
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
        is_internal, proxy = "region" in rule, None
        if is_internal and len(rule.get("ports", ())) != 1:
            raise UnfitError(f"{rule['name']} does not have one port")
        port = int(
            rule["ports"][0] if is_internal else rule.get("portRange", "0").partition("-")[0]
        )
        where, service = f"port {port}", _next_hop(rule)
        if not is_internal:
            if rule.get("loadBalancingScheme") != SCHEME:
                raise UnfitError(f"the scheme of {where} is not {SCHEME}")
            proxy = self._only_its(rule["target"], "targetTcpProxies", where, "a TCP proxy")
            service = proxy["service"]
        backend = self._only_its(service, "backendServices", where, "a backend service")
        if (proxy or {}).get("proxyHeader", "NONE") != "NONE" or backend.get("protocol") != "TCP":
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
        if is_internal:
            ports = {port}
            if any(group.get("subnetwork") != rule["subnetwork"] for group in groups):
                raise UnfitError(f"the endpoints of {where} are in another subnet")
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
        settings: Body = {"target_port": next(iter(ports), None)}
        if is_internal:
            settings["allow"] = self._clients(rule, port) if nodes else None
        elif idle != IDLE_SECONDS:
            settings["idle_timeout"] = f"{idle}s"
        return _Route(
            port=port,
            nodes=nodes,
            settings=settings,
            health=health_of(seen.path, 0 if is_internal and seen.port == port else seen.port),
            mark=own.mark,
            repeats=in_series(self.selection, own, where) and not is_internal,
            rule=rule,
            proxy=proxy,
            backend=backend,
            check=check,
            groups=groups,
        )

    def _clients(self, rule: Doc, port: int) -> list[str] | None:
        """Return an internal service's `allow`. A guess could let in more than gets in today."""
        wanted = (
            rule["network"],
            [f"{rule['IPAddress']}/32"],
            [{"IPProtocol": "tcp", "ports": [str(port)]}],
        )
        ranges = {
            cidr
            for doc in self.view.listing.docs("firewall").values()
            if (doc["network"], doc.get("destinationRanges"), doc.get("allowed")) == wanted
            for cidr in (() if doc.get("disabled") else doc.get("sourceRanges", ()))
        }
        if not ranges:
            raise UnfitError(f"no firewall rule is for port {port} of its address alone")
        return None if ranges == ANYONE else sorted(ranges)
