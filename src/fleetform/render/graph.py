"""What the pictures show: balancers, zones of like nodes, and networks."""

from collections import defaultdict
from dataclasses import dataclass

from fleetform.render.status import planned
from fleetform.render.words import Doc, place

# Up to this many nodes, each is drawn with its name and address.
DETAILED = 24
# An action -> its fill and its border.
COLOURS = {
    None: ("#f6f8fa", "#8c959f"),
    "create": ("#dafbe1", "#1a7f37"),
    "update": ("#fff8c5", "#9a6700"),
    "replace": ("#fbefff", "#8250df"),
    "delete": ("#ffebe9", "#cf222e"),
}


@dataclass(frozen=True)
class Node:
    key: str
    action: str | None
    detail: str


@dataclass(frozen=True)
class Cluster:
    """Nodes of one group and zone with the same connections."""

    group: str
    nodes: tuple[Node, ...]
    networks: tuple[str, ...]
    balancers: tuple[tuple[str, str], ...]  # Each with the entries that lead here.

    def by_action(self) -> dict[str | None, list[str]]:
        keys = defaultdict(list)
        for node in self.nodes:
            keys[node.action].append(node.key)
        return {action: keys[action] for action in COLOURS if action in keys}


@dataclass(frozen=True)
class Graph:
    title: str
    zones: dict[str, list[Cluster]]
    networks: list[str]
    balancers: list[Node]
    is_detailed: bool


def graph_of(status: Doc) -> Graph:
    entries: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, balancer in status["load_balancers"].items():
        for key, entry in (balancer["per_node"] | balancer["services"]).items():
            for target in entry["nodes"]:
                entries[target][name].append(f"{key} {entry.get('port', '')}".rstrip())

    alike = defaultdict(list)
    for key, node in status["nodes"].items():
        balancers = tuple((name, ", ".join(keys)) for name, keys in entries[key].items())
        zone = f"zone {node['zone']}" if node["zone"] else "any zone"
        networks = tuple(dict.fromkeys(node["networks"]))
        alike[zone, node["group"] or "", networks, balancers].append(
            Node(key, planned(node), _detail(node))
        )
    zones = defaultdict(list)
    for (zone, group, networks, balancers), nodes in alike.items():
        zones[zone].append(Cluster(group, tuple(nodes), networks, balancers))
    return Graph(
        title=f"Fleet {status['fleet']} on {place(status['target'])}",
        zones=dict(sorted(zones.items(), key=lambda pair: (pair[0] == "any zone", pair[0]))),
        networks=list(dict.fromkeys(name for _, _, networks, _ in alike for name in networks)),
        balancers=[
            Node(name, _balancer_action(name, status), each["address"] or "")
            for name, each in status["load_balancers"].items()
        ],
        is_detailed=len(status["nodes"]) <= DETAILED,
    )


def _detail(node: Doc) -> str:
    if node["state"] not in ("running", "missing"):
        return str(node["state"])
    ports = "".join(f" lb:{port}" for port in node["lb_ports"].values())
    return f"{next(iter(node['floating_ips'] + node['private_ips']), '')}{ports}"


def _balancer_action(name: str, status: Doc) -> str | None:
    if not status["load_balancers"][name]["address"]:
        return "create"
    shared = (c for c in status["drift"] or () if c["address"].split("/")[0] == c["kind"])
    own = [change for change in shared if change["address"].split("/")[1:2] == [name]]
    whole = (change["action"] for change in own if change["kind"] == "load_balancer")
    return next(whole, "update") if own else None
