"""Octavia's balancers as `load_balancers`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from fleetform.clouds.balancer_routes import (
    Entry,
    Route,
    UnfitError,
    balancer_name,
    entries,
    in_series,
)
from fleetform.clouds.discovery import (
    Candidate,
    DiscoveredBalancers,
    DiscoveredServer,
    Selection,
)
from fleetform.clouds.openstack.catalog import Catalog, DocumentIndex, list_balancer_flavors
from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.discovery.servers import candidate, name_in
from fleetform.clouds.openstack.endpoints import FLOATING_IPS, LOAD_BALANCERS, MEMBERS
from fleetform.clouds.openstack.kinds import KINDS
from fleetform.clouds.openstack.kinds.listener import SESSION_SECONDS
from fleetform.clouds.openstack.kinds.member import list_members
from fleetform.clouds.openstack.kinds.octavia import balancer_of
from fleetform.clouds.openstack.listing import list_parts
from fleetform.clouds.terraform import Body
from fleetform.engine.observation import View
from fleetform.model.address import Address

_ENDPOINTS = {kind.name: kind.endpoint for kind in KINDS}
_USUAL_IDLE = 50
_USUAL_PROVIDERS = ("amphora", "octavia")  # Two names of the same provider.


@dataclass(kw_only=True)
class _Route(Route):
    listener: Json
    pool: Json
    monitor: Json | None
    members: dict[str, Json]  # By node.


async def discover_balancers(
    client: Client,
    view: View[Catalog],
    selection: Selection,
    nodes: Mapping[str, DiscoveredServer],
) -> DiscoveredBalancers:
    found, listing = DiscoveredBalancers(), view.listing.copy()
    listed, docs = selection.of("load_balancer"), listing.docs("load_balancer")
    if not (present := [id_ for id_ in docs if id_ in listed or not selection.from_state]):
        return found
    await list_parts(client, listing)
    pools = [raw for raw in listing.docs("pool").values() if balancer_of(listing, raw) in present]
    listing.add(MEMBERS, members := await list_members(client, listing, pools))
    holders = {
        ip: (key, port)
        for key, server in nodes.items()
        for port in reversed(server.parts)
        if port.kind == "port"
        for _, ip in port.hints["ips"].entries
    }
    leading = {balancer_of(listing, raw) for raw in members if raw["address"] in holders}
    present = [id_ for id_ in present if id_ in listed or id_ in leading]
    flavors = DocumentIndex("balancer flavor", await list_balancer_flavors(client))
    catalog = replace(view.catalog, balancer_flavors=flavors)
    view = View(fleet=view.fleet, nodes=view.nodes, listing=listing, catalog=catalog)
    for id_ in present:
        raw = docs[id_]
        own = candidate(LOAD_BALANCERS, raw["name"], raw)
        name = balancer_name(view.fleet, selection, own, found.settings, len(present) == 1)
        try:
            reading = _Balancer(view, selection, nodes, holders, raw, name)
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
        selection: Selection,
        nodes: Mapping[str, DiscoveredServer],
        holders: Mapping[str, tuple[str, Candidate]],  # By address, the node and its port.
        raw: Json,
        name: str,
    ) -> None:
        self.view, self.selection, self._holders = view, selection, holders
        self.raw, self.name = raw, name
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
                if not self.selection.takes(candidate(FLOATING_IPS, "", raw), self.parts[0][1]):
                    return {"address": raw["floating_ip_address"]}
                self.parts.append(self._part("", "floating_ip", self.name, raw))
                return name_in(self.view.catalog.networks, raw["floating_network_id"])
        return None

    def _route(self, listener: Json) -> _Route:
        listing, where = self.view.listing, f"port {listener['protocol_port']}"
        repeats = in_series(self.selection, candidate(_ENDPOINTS["listener"], "", listener), where)
        if not (pool := listing.docs("pool").get(listener["default_pool_id"])):
            raise UnfitError(f"{where} has no pool")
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
            mark=listing.marks("listener").get(listener["id"]),
            repeats=repeats and protocol != "HTTP",
            listener=listener,
            pool=pool,
            monitor=monitor,
            members=members,
        )

    def _health(self, monitor: Json, member: Json) -> Body:
        recorded = self.selection.get(candidate(MEMBERS, "", member)).recorded
        check = {"http": monitor["url_path"]} if monitor["type"] == "HTTP" else {"tcp": True}
        return check | {"port": recorded.get("monitor_port") or member.get("monitor_port") or None}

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
