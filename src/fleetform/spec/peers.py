"""What `user_data_template` sees of the rest of the fleet."""

from collections.abc import Callable, Mapping
from typing import Any

from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node

# Reserved for documentation, so that nobody takes it for a real address.
STAND_IN = "192.0.2.1"


def peer_values(
    fleet: Fleet,
    nodes: Mapping[str, Node],
    ips_of: Callable[[Node], list[str]],
    balancer_of: Callable[[str], Mapping[str, Any] | None],
) -> dict[str, Any]:
    """Return the template variables `nodes`, `groups` and `load_balancers`."""
    peers = {}
    groups: dict[str, list[Any]] = {name: [] for name in fleet.groups}
    for key, node in nodes.items():
        if node.is_temporary:  # No node should remember one that is about to go.
            continue
        ips = ips_of(node)
        peer = {"node": key, "name": node.name, "group": node.group, "zone": node.zone, "ips": ips}
        # A missing address stays undefined, so that a template that needs it fails.
        peers[key] = peer | ({"ip": ips[0]} if ips else {})
        if node.group:
            groups[node.group].append(peers[key])
    balancers = {name: balancer_of(name) or {} for name in fleet.load_balancers}
    return {"nodes": peers, "groups": groups, "load_balancers": balancers}
