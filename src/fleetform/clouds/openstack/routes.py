"""Which external networks the routers lead to. A floating IP works only by way of one."""

from collections import defaultdict
from collections.abc import Mapping

from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.endpoints import PORTS, ROUTERS
from fleetform.engine.calls import CloudError

# The `device_owner` of the port by which a router is on a subnet.
INTERFACES = [
    "network:router_interface",
    "network:router_interface_distributed",
    "network:ha_router_replicated_interface",
]
# Stands for the gateway of a router that we may not see.
UNSEEN = "?"

Routes = Mapping[str, frozenset[str]]


def gateway_of(router: Json) -> str:
    return str((router.get("external_gateway_info") or {}).get("network_id", ""))


async def read_routes(client: Client) -> Routes | None:
    """Return, by network, where its routers lead; or None if the cloud does not tell."""
    try:
        ports = await PORTS.query(client, device_owner=INTERFACES)
        routers = await ROUTERS.query(client) if ports else []
    except CloudError as error:
        if error.code not in (400, 403, 404):
            raise
        return None
    gateways = {router["id"]: gateway_of(router) for router in routers}
    routes = defaultdict(set)
    for port in ports:
        routes[port["network_id"]].add(gateways.get(port["device_id"], UNSEEN))
    return {network: frozenset(each) for network, each in routes.items()}
