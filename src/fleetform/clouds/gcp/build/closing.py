"""Which nodes keep out all that their `allow` does not name.

A node that runs with `allow` and without that may rely on the network's default rules. It stays as
it is until the file says `deny_others`, and so do its successor and the newcomers to its group.
"""

from collections.abc import Iterator, Mapping

from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.kinds.firewall import Firewall
from fleetform.clouds.gcp.names import closes_node, closing_rule, tag_for
from fleetform.clouds.gcp.settings import settings_of
from fleetform.engine.observation import Observation
from fleetform.model.address import Address
from fleetform.spec.node import Node


def closed_nodes(seen: Observation[Catalog], tags: Mapping[str, set[str]]) -> Iterator[Node]:
    """`tags` has, by node, the tags of the rules that its `allow` asks for."""
    present = {**dict(_present(seen, tags)), **seen.catalog.denied_before}
    open_groups = {seen.nodes[key].group for key, is_closed in present.items() if not is_closed}
    for key, node in seen.nodes.items():
        wanted = settings_of(node).deny_others
        if seen.topology.keeps(node, "deny_others"):
            wanted = present.get(key)
        if wanted is None and seen.topology.keeps(node, "allow"):
            wanted = present.get(key)
        elif wanted is None and node.settings.allow:
            wanted = present.get(key, not node.group or node.group not in open_groups)
        if wanted:
            yield node


def _present(
    seen: Observation[Catalog], tags: Mapping[str, set[str]]
) -> Iterator[tuple[str, bool]]:
    """Yield whether each node is closed now, if it has rules of `allow` now."""
    rules = {a: f.resource for a, f in seen.live.items() if isinstance(f.resource, Firewall)}
    allowing = {address for address, rule in rules.items() if rule.is_from_allow}
    is_fleet_open = bool(allowing) and not any(map(closes_node, rules))
    built = {address.node for address in seen.live if address.kind == "private_ip"}
    for key, node in seen.nodes.items():
        if server := seen.live.get(Address(key, "server")):
            borne = server.resource.firewall_tags
            nics = range(len(node.settings.nics))
            networks = (seen.catalog.network_of(seen.catalog.subnet(node, i)) for i in nics)
            closing = {tag_for(seen.owner, closing_rule(each).key) for each in networks}
            if borne & closing or any(map(closes_node, server.resource.firewalls)):
                yield key, True
            elif borne & tags.get(key, set()) or allowing.intersection(server.resource.firewalls):
                yield key, False
        elif key in built and is_fleet_open:
            yield key, False
