"""Finds the selected networks that the file declares, with subnets and routers."""

from fleetform.clouds.discovery import (
    Candidate,
    Selection,
)
from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.kinds.network import Networks, Subnets
from fleetform.clouds.openstack.kinds.router import Routers
from fleetform.engine.observation import View
from fleetform.model.address import Address


async def discover_networks(
    client: Client, view: View[Catalog], selection: Selection
) -> dict[Address, Candidate]:
    """A network is known by its name, NAME or FLEET-NAME, and by the range of its one subnet."""
    networks, subnets, routers = (
        [raw for id_, raw in view.listing.docs(kind.name).items() if id_ in selection.of(kind.name)]
        for kind in (Networks, Subnets, Routers)
    )
    found = {}
    for key, wanted in view.fleet.networks.items():
        pairs = [
            (network, subnet)
            for network in networks
            if network["name"] in (key, f"{view.fleet.name}-{key}")
            for subnet in subnets
            if network["subnets"] == [subnet["id"]] and subnet["cidr"] == wanted.cidr
        ]
        if len(pairs) != 1:
            continue
        ((network, subnet),) = pairs
        # A router that serves other networks too stays where it is.
        serving = [
            raw
            for raw in routers
            if [p["network_id"] for p in raw["interfaces"]] == [network["id"]]
        ]
        for kind, raws in (Networks, [network]), (Subnets, [subnet]), (Routers, serving[:1]):
            for raw in raws:
                part = Candidate(kind.name, key, raw["id"], kind.mark_of(raw))
                found[Address("", kind.name, key)] = part
    return found
