"""A state's balancers as `load_balancers`. One is adopted whole, or left to Terraform."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from fleetform.clouds.balancer_routes import Entry, Route, UnfitError, balancer_name, entries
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
    TerraformState,
)
from fleetform.engine.observation import View
from fleetform.model.address import Address

_ENDPOINTS = {kind.name: kind.endpoint for kind in KINDS}
_USUAL_IDLE = 50
_USUAL_PROVIDERS = ("amphora", "octavia")  # Two names of one.


@dataclass(kw_only=True)
class _Route(Route):
    listener: Json
    pool: Json
    monitor: Json | None
    members: dict[str, Json]  # By node.


async def discover_balancers(
    client: Client,
    view: View[Catalog],
    state: TerraformState,
    nodes: Mapping[str, DiscoveredServer],
) -> DiscoveredBalancers:
    found, listing = DiscoveredBalancers(), view.listing.copy()
    listed = state.of(LoadBalancers.terraform.type)
    if not (present := [id_ for id_ in listed if id_ in listing.docs("load_balancer")]):
        return found
    await list_parts(client, listing)
    pools = [raw for raw in listing.docs("pool").values() if balancer_of(listing, raw) in present]
    listing.add(MEMBERS, await list_members(client, listing, pools))
    flavors = DocumentIndex("balancer flavor", await list_balancer_flavors(client))
    catalog = replace(view.catalog, balancer_flavors=flavors)
    view = View(fleet=view.fleet, nodes=view.nodes, listing=listing, catalog=catalog)
    for id_ in present:
        raw = listing.docs("load_balancer")[id_]
        mark, is_alone = LOAD_BALANCERS.mark_of(raw), len(present) == 1
        name = balancer_name(view.fleet, listed[id_].name, mark, found.settings, is_alone)
        try:
            reading = _Balancer(view, state, nodes, raw, name)
        except UnfitError as reason:
            found.notes.append(reason.note(raw["name"] or id_))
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
        self.routes = list(map(self._route, own))
        for entry in entries(view.fleet, name, self.routes, nodes):
            self._add(entry)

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
            raise UnfitError(f"{where} {'has no pool' if entry else 'is not in the state'}")
        protocol = listener["protocol"]
        if protocol not in ("TCP", "UDP", "HTTP") or pool["protocol"] != protocol:
            raise UnfitError(f"{where} is not plain TCP, UDP or HTTP")
        if listener.get("l7policies") or pool.get("session_persistence"):
            raise UnfitError(f"{where} has L7 policies or session persistence")
        raws = [raw for raw in listing.docs("member").values() if raw["pool_id"] == pool["id"]]
        holders = [self._holders.get(raw["address"]) for raw in raws]
        members = {holder[0]: raw for holder, raw in zip(holders, raws, strict=True) if holder}
        if len(members) < len(raws) or len({raw["protocol_port"] for raw in raws}) != 1:
            raise UnfitError(f"the members behind {where} are not one port on nodes of this fleet")
        monitor = listing.docs("health_check").get(pool.get("healthmonitor_id") or "")
        if monitor and monitor["type"] not in ("HTTP", "TCP"):
            raise UnfitError(f"the health monitor of {where} is neither HTTP nor TCP")
        ports = [holder[1] for holder in holders if holder]
        near = all(port.needs["network"].id == self.raw["vip_network_id"] for port in ports)
        settings = {
            "target_port": raws[0]["protocol_port"],
            "protocol": None if protocol == "TCP" else protocol.lower(),
            "nic": None if near else ports[0].key,
            "allow": sorted(listener.get("allowed_cidrs") or ()) or None,
        }
        return _Route(
            port=listener["protocol_port"],
            nodes=members.keys(),
            settings=settings,
            health=monitor and self._health(monitor, raws[0]),
            entry=entry,
            mark=listing.marks("listener").get(listener["id"]),
            is_plain=protocol != "HTTP",
            listener=listener,
            pool=pool,
            monitor=monitor,
            members=members,
        )

    def _health(self, monitor: Json, member: Json) -> Body:
        entry = self.state.of(Members.terraform.type).get(member["id"])
        check = {"http": monitor["url_path"]} if monitor["type"] == "HTTP" else {"tcp": True}
        return check | {"port": (entry and entry.values.get("monitor_port")) or None}

    def _add(self, entry: Entry[_Route]) -> None:
        first, key = entry.routes[0], f"{self.name}/{entry.label}"
        idle = min(first.listener.get(f"timeout_{side}_data") or 0 for side in ("client", "member"))
        is_session = first.listener["protocol"] == "TCP" and (
            entry.section == "per_node" or first.settings["target_port"] == 22
        )
        unsaid = idle // 1000 in (0, SESSION_SECONDS if is_session else _USUAL_IDLE)
        timeout = None if unsaid or first.listener["protocol"] == "UDP" else f"{idle // 1000}s"
        settings = entry.settings | {"idle_timeout": timeout}
        self.settings.setdefault(entry.section, {})[entry.label] = settings
        for route in entry.routes:
            owner = entry.owner(route)
            own = {"listener": route.listener, "pool": route.pool, "health_check": route.monitor}
            self.parts += [self._part(owner, kind, key, raw) for kind, raw in own.items() if raw]
            self.parts += [
                self._part(node, "member", key, raw) for node, raw in route.members.items()
            ]
