"""The settings of the fleet's own balancers, read back from their listeners and members."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from fleetform.clouds.terraform import Body, DiscoveredBalancers, DiscoveredServer
from fleetform.engine.observation import View
from fleetform.model.resource import Observed


def marked_balancers(
    view: View[Any],
    nodes: Mapping[str, DiscoveredServer],
    place_of: Callable[[Observed[Any]], Body],
    entry_of: Callable[[Observed[Any], Observed[Any]], Body],
) -> DiscoveredBalancers:
    """`place_of` reads a balancer's own settings from one of its listeners, and `entry_of` an
    entry's from a listener and a member. An entry with no member tells too little, and is left out.
    """
    listeners, members = defaultdict(list), defaultdict(list)
    for (node, kind, key), each in view.live.items():
        if kind == "listener":
            listeners[key].append(each)
        elif kind == "member" and node in nodes:
            members["/".join(key.split("/")[:2])].append(each)
    found = DiscoveredBalancers()
    for key, own in sorted(listeners.items()):
        (name, _, label), first = key.partition("/"), min(own, key=lambda each: each.resource.port)
        if not members[key]:
            found.notes.append(f"{key} has no targets now. Add it, or apply will delete it.")
            continue
        targets = {nodes[each.address.node].group or each.address.node for each in members[key]}
        section, port = ("per_node", "first_port") if first.address.node else ("services", "port")
        entry = {"targets": sorted(targets), port: first.resource.port}
        settings = found.settings.setdefault(name, place_of(first))
        settings.setdefault(section, {})[label] = entry | entry_of(first, members[key][0])
    return found


def health_of(path: str, port: int) -> Body | None:
    return {"http": path, "port": port or None} if path else {"tcp": port} if port else None
