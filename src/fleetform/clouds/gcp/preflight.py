"""Asks Compute about a plan's changes what no listing shows: whether a network has a way out."""

from fleetform.clouds.gcp.client.compute import Client
from fleetform.clouds.gcp.kinds.server.resource import Server
from fleetform.clouds.gcp.names import path_of
from fleetform.engine.calls import CloudError
from fleetform.engine.plan.plan import Plan
from fleetform.model.plan import Action
from fleetform.model.problems import Problem


async def preflight(client: Client, plan: Plan) -> tuple[list[Problem], list[str]]:
    """A Shared VPC's routes are in its host project, and are not looked at."""
    networks = {}
    for change in plan.changes:
        server = change.desired
        is_new = change.action is Action.CREATE or any(
            d.name == "floating_ip" for d in change.diffs
        )
        if isinstance(server, Server) and server.floating_ip and is_new:
            subnet = server.nics[int(server.floating_ip.nic.removeprefix("nic"))].subnet
            network = plan.snapshot.catalog.network_of(subnet)
            if not subnet.own and network.id.startswith(f"{client.project}/"):
                networks[network] = plan.snapshot.nodes[server.address.node].locate("floating_ip")
    try:
        routes = await client.pages(f"{client.project}/global/routes") if networks else []
    except CloudError as error:
        return [], [f"Whether public addresses have a route was not checked ({error})."]
    routed = {path_of(route["network"]) for route in routes if "nextHopGateway" in route}
    cause = "None of its routes leads to the default internet gateway."
    fix = "Add such a route, or remove floating_ip."
    return [
        Problem(f"Network {network} has no route for a floating IP", cause, fix, at)
        for network, at in networks.items()
        if network.id not in routed
    ], []
