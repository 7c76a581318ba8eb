"""A state's balancers as `load_balancers`. One is adopted whole, or left to Terraform."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from fleetform.clouds.openstack.catalog import Catalog, DocumentIndex, list_balancer_flavors
from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.discovery.servers import candidate, name_in
from fleetform.clouds.openstack.endpoints import LOAD_BALANCERS, MEMBERS
from fleetform.clouds.openstack.kinds import KINDS
from fleetform.clouds.openstack.kinds.floating_ip import FloatingIps
from fleetform.clouds.openstack.kinds.listener import SESSION_SECONDS, Listeners
from fleetform.clouds.openstack.kinds.load_balancer import LoadBalancers
from fleetform.clouds.openstack.kinds.member import Members, list_members
from fleetform.clouds.openstack.kinds.octavia import balancer_of
from fleetform.clouds.openstack.listing import list_parts
from fleetform.clouds.terraform import (
    Body,
    DiscoveredBalancers,
    DiscoveredServer,
    StateEntry,
    TerraformState,
    unique,
    word,
)
from fleetform.engine.snapshot import View
from fleetform.model.address import Address

_ENDPOINTS = {kind.name: kind.endpoint for kind in KINDS}
_USUAL_IDLE = 50
_USUAL_PROVIDERS = ("amphora", "octavia")  # Two names of one.
_NAMES = {22: "ssh", 80: "http", 443: "https", 3389: "rdp"}


class _UnfitError(Exception):
    """Says why a fleet file cannot describe a balancer."""


@dataclass
class _Route:
    """A listener, and all that is behind it."""

    entry: StateEntry
    listener: Json
    pool: Json
    monitor: Json | None
    members: dict[str, Json]  # By node.
    settings: Body

    @property
    def port(self) -> int:
        return int(self.listener["protocol_port"])


async def discover_balancers(
    client: Client,
    view: View[Catalog],
    state: TerraformState,
    nodes: Mapping[str, DiscoveredServer],
) -> DiscoveredBalancers:
    found, listing = DiscoveredBalancers(), view.listing.copy()
    entries = state.of(LoadBalancers.terraform.type)
    if not (present := [id_ for id_ in entries if id_ in listing.docs("load_balancer")]):
        return found
    await list_parts(client, listing)
    pools = [raw for raw in listing.docs("pool").values() if balancer_of(listing, raw) in present]
    listing.add(MEMBERS, await list_members(client, listing, pools))
    flavors = DocumentIndex("balancer flavor", await list_balancer_flavors(client))
    catalog = replace(view.catalog, balancer_flavors=flavors)
    view = View(fleet=view.fleet, nodes=view.nodes, listing=listing, catalog=catalog)
    in_file = list(view.fleet.load_balancers)
    for id_ in present:
        raw = listing.docs("load_balancer")[id_]
        name = unique(word(entries[id_].name), found.settings)
        if mark := LOAD_BALANCERS.mark_of(raw):
            name = mark.address.key
        elif len(in_file) == len(present) == 1:
            name = in_file[0]
        try:
            reading = _Balancer(view, state, nodes, raw, name)
        except _UnfitError as reason:
            found.notes.append(f"Balancer {raw['name'] or id_} is left to Terraform: {reason}.")
            continue
        found.settings[name] = reading.settings
        found.parts += reading.parts
        if any(
            route.pool["lb_algorithm"] not in ("ROUND_ROBIN", "SOURCE_IP_PORT")
            for route in reading.routes
        ):
            found.notes.append(f"A new or rebuilt pool of {name} will use ROUND_ROBIN.")
    return found


class _Balancer:
    def __init__(
        self,
        view: View[Catalog],
        state: TerraformState,
        nodes: Mapping[str, DiscoveredServer],
        raw: Json,
        name: str,
    ) -> None:
        self.view, self.state, self.nodes, self.raw, self.name = view, state, nodes, raw, name
        self.wanted = view.fleet.load_balancers.get(name)
        self._holders = {
            ip: (key, each)
            for key, server in nodes.items()
            for each in reversed(server.parts)
            if each.kind == "port"
            for _, ip in each.hints["ips"].entries
        }
        self.parts = [self._part("", "load_balancer", name, raw)]
        subnets = view.catalog.subnets_of[raw["vip_network_id"]]
        self.settings: Body = {
            "network": name_in(view.catalog.networks, raw["vip_network_id"]),
            "subnet": name_in(subnets, raw["vip_subnet_id"]) if len(subnets.raw) > 1 else None,
            "provider": None if raw.get("provider") in _USUAL_PROVIDERS else raw.get("provider"),
            "flavor": name_in(view.catalog.balancer_flavors, raw["flavor_id"])
            if raw.get("flavor_id")
            else None,
            "floating_ip": self._floating_ip(),
        }
        listeners = view.listing.docs("listener").values()
        own = (each for each in listeners if balancer_of(view.listing, each) == raw["id"])
        self.routes = sorted(map(self._route, own), key=lambda route: route.port)
        if not self.routes:
            raise _UnfitError("it has no listeners")
        self._labels: list[str] = []
        self._sort_routes()

    def _part(self, node: str, kind: str, key: str, raw: Json) -> tuple[Address, Any]:
        return Address(node, kind, key), candidate(_ENDPOINTS[kind], key, raw)

    def _floating_ip(self) -> Any:
        for raw in self.view.listing.docs("floating_ip").values():
            if raw["port_id"] == self.raw["vip_port_id"]:
                if raw["id"] not in self.state.of(FloatingIps.terraform.type):
                    return {"address": raw["floating_ip_address"]}
                self.parts.append(self._part("", "floating_ip", self.name, raw))
                return name_in(self.view.catalog.networks, raw["floating_network_id"])
        return None

    def _route(self, listener: Json) -> _Route:
        listing, where = self.view.listing, f"port {listener['protocol_port']}"
        entry = self.state.of(Listeners.terraform.type).get(listener["id"])
        pool = listing.docs("pool").get(listener["default_pool_id"])
        if not entry or not pool:
            raise _UnfitError(f"{where} {'has no pool' if entry else 'is not in the state'}")
        protocol = listener["protocol"]
        if protocol not in ("TCP", "UDP", "HTTP") or pool["protocol"] != protocol:
            raise _UnfitError(f"{where} is not plain TCP, UDP or HTTP")
        if listener.get("l7policies") or pool.get("session_persistence"):
            raise _UnfitError(f"{where} has L7 policies or session persistence")
        raws = [raw for raw in listing.docs("member").values() if raw["pool_id"] == pool["id"]]
        holders = [self._holders.get(raw["address"]) for raw in raws]
        members = {holder[0]: raw for holder, raw in zip(holders, raws, strict=True) if holder}
        if len(members) < len(raws) or len({raw["protocol_port"] for raw in raws}) != 1:
            raise _UnfitError(f"the members behind {where} are not one port on nodes of this fleet")
        monitor = listing.docs("health_check").get(pool.get("healthmonitor_id") or "")
        if monitor and monitor["type"] not in ("HTTP", "TCP"):
            raise _UnfitError(f"the health monitor of {where} is neither HTTP nor TCP")
        ports = [holder[1] for holder in holders if holder]
        near = all(port.needs["network"].id == self.raw["vip_network_id"] for port in ports)
        settings = {
            "target_port": raws[0]["protocol_port"],
            "protocol": None if protocol == "TCP" else protocol.lower(),
            "nic": None if near else ports[0].key,
            "allow": sorted(listener.get("allowed_cidrs") or ()) or None,
        }
        return _Route(entry, listener, pool, monitor, members, settings)

    def _sort_routes(self) -> None:
        """Listeners that repeat with one node behind each are `per_node`; the rest are services."""
        alike: dict[str, list[_Route]] = defaultdict(list)
        services: list[_Route] = []
        for route in self.routes:
            repeats = route.entry.index is not None or any(
                key is not None for _, key in route.entry.modules
            )
            plain = (
                len(route.members) == 1
                and not route.monitor
                and route.listener["protocol"] != "HTTP"
            )
            (alike[repr(route.settings)] if repeats and plain else services).append(route)
        spans = []
        for routes in alike.values():
            nodes = [node for route in routes for node in route.members]
            if len(set(nodes)) < len(nodes):
                services += routes
            else:
                spans.append((routes[0].port, routes[-1].port))
                self._add("per_node", routes, {"first_port": routes[0].port})
        if any(earlier[1] > later[0] for earlier, later in pairwise(sorted(spans))):
            raise _UnfitError("its ranges of ports overlap")
        for route in services:
            self._add("services", [route], {"port": route.port, "health": self._health(route)})

    def _health(self, route: _Route) -> Body | None:
        if not route.monitor:
            return None
        members = self.state.of(Members.terraform.type)
        entry = members.get(next(iter(route.members.values()))["id"])
        check = (
            {"http": route.monitor["url_path"]}
            if route.monitor["type"] == "HTTP"
            else {"tcp": True}
        )
        return check | {"port": (entry and entry.values.get("monitor_port")) or None}

    def _add(self, section: str, routes: list[_Route], more: Body) -> None:
        first, shared = routes[0], section == "services"
        label = self._label(section, first)
        self._labels.append(label)
        targets = self._targets({node for route in routes for node in route.members}, first.port)
        idle = min(first.listener.get(f"timeout_{side}_data") or 0 for side in ("client", "member"))
        is_session = first.listener["protocol"] == "TCP" and (
            not shared or first.settings["target_port"] == 22
        )
        unsaid = idle // 1000 in (0, SESSION_SECONDS if is_session else _USUAL_IDLE)
        timeout = None if unsaid or first.listener["protocol"] == "UDP" else f"{idle // 1000}s"
        settings = {"targets": targets, **more, **first.settings, "idle_timeout": timeout}
        if settings["target_port"] == more.get("port"):
            del settings["target_port"]
        self.settings.setdefault(section, {})[label] = settings
        key = f"{self.name}/{label}"
        for route in routes:
            owner = "" if shared else next(iter(route.members))
            own = {"listener": route.listener, "pool": route.pool, "health_check": route.monitor}
            self.parts += [self._part(owner, kind, key, raw) for kind, raw in own.items() if raw]
            self.parts += [
                self._part(node, "member", key, raw) for node, raw in route.members.items()
            ]

    def _label(self, section: str, route: _Route) -> str:
        """Use the entry's name in its mark, or in the file if that has one like it."""
        if address := self.view.listing.address(route.listener["id"]):
            return address.key.rpartition("/")[2]
        setting = "port" if section == "services" else "target_port"
        port = route.port if section == "services" else route.settings["target_port"]
        for label, entry in (getattr(self.wanted, section) if self.wanted else {}).items():
            same = (
                getattr(entry, setting) == port and entry.protocol == route.pool["protocol"].lower()
            )
            if same and label not in self._labels:
                return str(label)
        return unique(_NAMES.get(port, f"port-{port}"), self._labels)

    def _targets(self, keys: set[str], port: int) -> list[str]:
        names = {key: server.group or key for key, server in self.nodes.items()}
        targets = list(dict.fromkeys(name for key, name in names.items() if key in keys))
        if any(name in targets and key not in keys for key, name in names.items()):
            raise _UnfitError(f"port {port} and its like serve only a part of a group")
        return targets
