"""Sorts the listeners of a balancer that is being adopted into the entries of a fleet file."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

from fleetform.clouds.terraform import Body, DiscoveredServer, StateEntry, unique, word
from fleetform.model.marks import Mark
from fleetform.spec.fleet import Fleet

_NAMES = {22: "ssh", 80: "http", 443: "https", 3389: "rdp"}


class UnfitError(Exception):
    """Says why a fleet file cannot describe a balancer. One is adopted whole, or not at all."""

    def note(self, balancer: str) -> str:
        return f"Balancer {balancer} is not adopted: {self}. It will not follow a rebuilt node."


@dataclass(kw_only=True)
class Route:
    """A listener, and the nodes behind it. Each cloud adds its own documents."""

    port: int
    nodes: Collection[str]
    settings: Body  # Those that the routes of one `per_node` entry share.
    health: Body | None
    entry: StateEntry
    mark: Mark | None  # The listener's.
    is_plain: bool = True  # Whether the cloud could make it as a node's own port.

    @property
    def may_be_per_node(self) -> bool:
        repeats = any(key is not None for _, key in (*self.entry.modules, ("", self.entry.index)))
        return repeats and self.is_plain and len(self.nodes) == 1 and not self.health


R = TypeVar("R", bound=Route)


@dataclass(frozen=True)
class Entry(Generic[R]):
    section: str
    label: str
    settings: Body
    routes: Sequence[R]

    def owner(self, route: R) -> str:
        """Return the node whose address the route's parts have."""
        return next(iter(route.nodes)) if self.section == "per_node" else ""


def balancer_name(
    fleet: Fleet, wanted: str, mark: Mark | None, taken: Collection[str], is_alone: bool
) -> str:
    """Use the name in its mark, or else that of the file's only balancer, if both are alone."""
    if mark:
        return mark.address.key
    if is_alone and len(fleet.load_balancers) == 1:
        return next(iter(fleet.load_balancers))
    return unique(word(wanted), taken)


def entries(
    fleet: Fleet, name: str, routes: Collection[R], nodes: Mapping[str, DiscoveredServer]
) -> list[Entry[R]]:
    """Listeners that repeat with one node behind each are `per_node`; the rest are services."""
    if not routes:
        raise UnfitError("it has no listeners")
    alike: dict[str, list[R]] = defaultdict(list)
    services: list[R] = []
    for route in sorted(routes, key=lambda route: route.port):
        (alike[repr(route.settings)] if route.may_be_per_node else services).append(route)
    ranges = []
    for each in alike.values():
        if len({node for route in each for node in route.nodes}) < len(each):
            services += each
        else:
            ranges.append(each)
    if any(earlier[-1].port > later[0].port for earlier, later in pairwise(ranges)):
        raise UnfitError("its ranges of ports overlap")
    found: list[Entry[R]] = []
    for section, each in [
        *(("per_node", r) for r in ranges),
        *(("services", [s]) for s in services),
    ]:
        first, own = each[0], {"first_port": each[0].port}
        more: Body = {"port": first.port, "health": first.health} if section == "services" else own
        targets = _targets({node for route in each for node in route.nodes}, nodes, first.port)
        settings = {"targets": targets, **more, **first.settings}
        if settings["target_port"] == more.get("port"):
            del settings["target_port"]
        label = _label(fleet, name, section, first, [entry.label for entry in found])
        found.append(Entry(section, label, settings, each))
    return found


def _label(fleet: Fleet, name: str, section: str, route: Route, taken: Collection[str]) -> str:
    """Use the entry's name in its mark, or in the file if that has one like it."""
    if route.mark:
        return route.mark.address.key.rpartition("/")[2]
    setting = "port" if section == "services" else "target_port"
    port = route.port if section == "services" else route.settings["target_port"]
    like = port, route.settings.get("protocol") or "tcp"
    for label, entry in getattr(fleet.load_balancers.get(name), section, {}).items():
        if (getattr(entry, setting), entry.protocol) == like and label not in taken:
            return str(label)
    return unique(_NAMES.get(port, f"port-{port}"), taken)


def _targets(keys: set[str], nodes: Mapping[str, DiscoveredServer], port: int) -> list[str]:
    names = {key: server.group or key for key, server in nodes.items()}
    targets = list(dict.fromkeys(name for key, name in names.items() if key in keys))
    if any(name in targets and key not in keys for key, name in names.items()):
        raise UnfitError(f"port {port} and its like serve only a part of a group")
    return targets
