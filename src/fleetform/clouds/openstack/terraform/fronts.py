"""A state's balancers as `load_balancers`. One is adopted whole, or left to Terraform."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from fleetform.clouds.openstack.balancer.desire import SESSION_SECONDS
from fleetform.clouds.openstack.cloud import OpenStack
from fleetform.clouds.openstack.service import Json
from fleetform.clouds.openstack.terraform import balancers, forms
from fleetform.clouds.openstack.terraform.survey import name_in, part
from fleetform.clouds.shared import together
from fleetform.clouds.terraform import (
    Body,
    DiscoveredBalancers,
    DiscoveredServer,
    StateEntry,
    TerraformState,
    unique,
    word,
)
from fleetform.model.address import Address

_USUAL_IDLE = 50
_NAMES = {22: "ssh", 80: "http", 443: "https", 3389: "rdp"}


class _UnfitError(Exception):
    """Says why a fleet file cannot describe a balancer."""


@dataclass
class _Way:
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


async def read(
    cloud: OpenStack, state: TerraformState, nodes: Mapping[str, DiscoveredServer]
) -> DiscoveredBalancers:
    fronts, parts = DiscoveredBalancers(), cloud.balancing
    entries = state.of(balancers.FORMS["load_balancer"].type)
    if not (present := [id_ for id_ in entries if id_ in parts.balancers.raw]):
        return fronts
    kinds: list[Any] = [parts.pools, parts.listeners, parts.health_checks]
    listed = await together({kind.singular: kind.list_all() for kind in kinds})
    for kind in kinds:
        kind.absorb(listed[kind.singular])
    in_file = list(cloud.fleet.load_balancers)
    for id_ in present:
        await parts.load_members(id_)
        raw = parts.balancers.raw[id_]
        name = unique(word(entries[id_].name), fronts.settings)
        if mark := parts.balancers.mark_of(raw):
            name = mark.address.key
        elif len(in_file) == len(present) == 1:
            name = in_file[0]
        try:
            reading = _Balancer(cloud, state, nodes, raw, name)
        except _UnfitError as reason:
            fronts.notes.append(f"Balancer {raw['name'] or id_} is left to Terraform: {reason}.")
            continue
        fronts.settings[name] = reading.settings
        fronts.parts += reading.parts
        if any(way.pool["lb_algorithm"] != "ROUND_ROBIN" for way in reading.ways):
            fronts.notes.append(f"A new or rebuilt pool of {name} will use ROUND_ROBIN.")
    return fronts


class _Balancer:
    def __init__(
        self,
        cloud: OpenStack,
        state: TerraformState,
        nodes: Mapping[str, DiscoveredServer],
        raw: Json,
        name: str,
    ) -> None:
        self.cloud, self.state, self.nodes, self.raw, self.name = cloud, state, nodes, raw, name
        self.wanted = cloud.fleet.load_balancers.get(name)
        self._holders = {
            ip: (key, each)
            for key, server in nodes.items()
            for each in reversed(server.parts)
            if each.kind == "port"
            for _, ip in each.hints["ips"].entries
        }
        self.parts = [self._part("", "load_balancer", name, raw)]
        subnets = cloud.catalog.subnets_of[raw["vip_network_id"]]
        self.settings: Body = {
            "network": name_in(cloud.catalog.networks, raw["vip_network_id"]),
            "subnet": name_in(subnets, raw["vip_subnet_id"]) if len(subnets.raw) > 1 else None,
            "floating_ip": self._floating_ip(),
        }
        listeners = cloud.balancing.listeners
        own = (each for each in listeners.raw.values() if listeners.balancer_of(each) == raw["id"])
        self.ways = sorted(map(self._way, own), key=lambda way: way.port)
        if not self.ways:
            raise _UnfitError("it has no listeners")
        self._labels: list[str] = []
        self._sort_ways()

    def _part(self, node: str, kind: str, key: str, raw: Json) -> tuple[Address, Any]:
        collection: Any = self.cloud.kinds[kind]
        return Address(node, kind, key), part(collection, kind, key, raw)

    def _floating_ip(self) -> Any:
        for raw in self.cloud.floating_ips.raw.values():
            if raw["port_id"] == self.raw["vip_port_id"]:
                if raw["id"] not in self.state.of(forms.FORMS["floating_ip"].type):
                    return {"address": raw["floating_ip_address"]}
                self.parts.append(self._part("", "floating_ip", self.name, raw))
                return name_in(self.cloud.catalog.networks, raw["floating_network_id"])
        return None

    def _way(self, listener: Json) -> _Way:
        parts, where = self.cloud.balancing, f"port {listener['protocol_port']}"
        entry = self.state.of(balancers.FORMS["listener"].type).get(listener["id"])
        pool = parts.pools.raw.get(listener["default_pool_id"])
        if not entry or not pool:
            raise _UnfitError(f"{where} {'has no pool' if entry else 'is not in the state'}")
        protocol = listener["protocol"]
        if protocol not in ("TCP", "UDP", "HTTP") or pool["protocol"] != protocol:
            raise _UnfitError(f"{where} is not plain TCP, UDP or HTTP")
        if listener.get("l7policies") or pool.get("session_persistence"):
            raise _UnfitError(f"{where} has L7 policies or session persistence")
        raws = [raw for raw in parts.members.raw.values() if raw["pool_id"] == pool["id"]]
        holders = [self._holders.get(raw["address"]) for raw in raws]
        members = {holder[0]: raw for holder, raw in zip(holders, raws, strict=True) if holder}
        if len(members) < len(raws) or len({raw["protocol_port"] for raw in raws}) != 1:
            raise _UnfitError(f"the members behind {where} are not one port on nodes of this fleet")
        monitor = parts.health_checks.raw.get(pool.get("healthmonitor_id") or "")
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
        return _Way(entry, listener, pool, monitor, members, settings)

    def _sort_ways(self) -> None:
        """Listeners that repeat with one node behind each are `per_node`; the rest are services."""
        alike: dict[str, list[_Way]] = defaultdict(list)
        services: list[_Way] = []
        for way in self.ways:
            repeats = way.entry.index is not None or any(
                key is not None for _, key in way.entry.modules
            )
            plain = len(way.members) == 1 and not way.monitor and way.listener["protocol"] != "HTTP"
            (alike[repr(way.settings)] if repeats and plain else services).append(way)
        spans = []
        for ways in alike.values():
            nodes = [node for way in ways for node in way.members]
            if len(set(nodes)) < len(nodes):
                services += ways
            else:
                spans.append((ways[0].port, ways[-1].port))
                self._add("per_node", ways, {"first_port": ways[0].port})
        if any(earlier[1] > later[0] for earlier, later in pairwise(sorted(spans))):
            raise _UnfitError("its ranges of ports overlap")
        for way in services:
            self._add("services", [way], {"port": way.port, "health": self._health(way)})

    def _health(self, way: _Way) -> Body | None:
        if not way.monitor:
            return None
        members = self.state.of(balancers.FORMS["member"].type)
        entry = members.get(next(iter(way.members.values()))["id"])
        check = (
            {"http": way.monitor["url_path"]} if way.monitor["type"] == "HTTP" else {"tcp": True}
        )
        return check | {"port": (entry and entry.values.get("monitor_port")) or None}

    def _add(self, section: str, ways: list[_Way], more: Body) -> None:
        first, shared = ways[0], section == "services"
        label = self._label(section, first)
        self._labels.append(label)
        targets = self._targets({node for way in ways for node in way.members}, first.port)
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
        for way in ways:
            owner = "" if shared else next(iter(way.members))
            own = {"listener": way.listener, "pool": way.pool, "health_check": way.monitor}
            self.parts += [self._part(owner, kind, key, raw) for kind, raw in own.items() if raw]
            self.parts += [
                self._part(node, "member", key, raw) for node, raw in way.members.items()
            ]

    def _label(self, section: str, way: _Way) -> str:
        """Use the file's name for the entry, if it has one like it."""
        setting = "port" if section == "services" else "target_port"
        port = way.port if section == "services" else way.settings["target_port"]
        for label, entry in (getattr(self.wanted, section) if self.wanted else {}).items():
            same = (
                getattr(entry, setting) == port and entry.protocol == way.pool["protocol"].lower()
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
