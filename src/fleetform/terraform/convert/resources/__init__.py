"""Reads server resources, and the resources around them, into a fleet's settings.

    graph                    all resources: which are carried, which stay, and the report of both
    server                   what is read of one server, and the readers that the clouds share
    openstack, aws, gcp      each cloud's servers
    groups, gcp_firewall     security groups and firewall rules -> `allow`
    *_networks               networks -> `networks`, or names
    balancers                -> `load_balancers`

One rule keeps anything from being lost: a resource is carried or named, and so is each argument
of a carried one.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

from fleetform.spec.tree import Item
from fleetform.terraform.convert.links import literal
from fleetform.terraform.convert.resources import (
    aws,
    aws_networks,
    balancers,
    gcp,
    gcp_networks,
    openstack,
    openstack_networks,
)
from fleetform.terraform.convert.resources.balancers import Balancer
from fleetform.terraform.convert.resources.graph import SERVERS, Graph
from fleetform.terraform.convert.resources.server import (
    Server,
    Settings,
    read_lifecycle,
    share_placement,
)

_READERS = {"openstack": openstack.read, "aws": aws.read, "gcp": gcp.read}


def read(
    servers: list[Server], graph: Graph, provider: Mapping[str, Item]
) -> tuple[Settings, list[Balancer]]:
    """Fill in the servers. Return the networks and the balancers that the fleet owns."""
    clouds: dict[str, list[Server]] = defaultdict(list)
    for server in servers:
        clouds[cloud := SERVERS[graph.carry(server.resource).kind]].append(server)
        _READERS[cloud](server, graph, provider)
        read_lifecycle(server)
    _number_repeated_names(servers, graph)
    share_placement(servers, graph)
    found = balancers.read(servers, graph)
    graph.keep_what_others_need()
    others = [each.nic for each in found if each.nic]
    networks = openstack_networks.connect(clouds["openstack"], others, graph)
    networks |= aws_networks.connect(clouds["aws"], graph, provider)
    return networks | gcp_networks.connect(clouds["gcp"], graph), found


def _number_repeated_names(servers: list[Server], graph: Graph) -> None:
    names = {s: literal(n) for s in servers if isinstance(n := s.settings.get("name"), Item)}
    uses, seen = Counter(names.values()), Counter[str]()
    for server, name in names.items():
        if name and uses[name] > 1:
            seen[name] += 1
            server.settings["name"] = f"{name}-{seen[name]}"
            cause = "Several servers have that name, and each node needs its own."
            graph.notes.add(f"The name {name} gets a number", cause, "", server.resource.at)
