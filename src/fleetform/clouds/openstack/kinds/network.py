"""The fleet's own networks, and the one subnet of each."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fleetform.clouds.networks import used_by_others
from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.data_sources import kept_name, marked_in
from fleetform.clouds.openstack.endpoints import NETWORKS, SUBNETS
from fleetform.clouds.openstack.kinds.base import OpenStackKind, ref_to
from fleetform.clouds.terraform import Body, Export, TerraformMapping
from fleetform.engine.kind import Update
from fleetform.engine.listing import Listing
from fleetform.engine.observation import View
from fleetform.model import marks
from fleetform.model.address import Ref
from fleetform.model.effects import NONE
from fleetform.model.marks import Mark
from fleetform.model.network import NetworkPart
from fleetform.model.resource import Observed, replaces, updates

# The ports that Neutron and Octavia make and delete by themselves.
_PLUMBING = ("network:dhcp", "network:distributed", "ovn-lb-hm:distributed")


@dataclass(frozen=True, kw_only=True)
class Network(NetworkPart):
    name: str
    # Its subnet's. Ports refer to the network, so that too must go when the range changes.
    cidr: str = replaces("", remembered="text")

    def usage(self) -> dict[str, int]:
        return {"networks": 1}


@dataclass(frozen=True, kw_only=True)
class Subnet(NetworkPart):
    name: str
    network: Ref = replaces(terraform="network_id")
    cidr: str = replaces(terraform="cidr")
    dns: tuple[str, ...] = updates((), effect=NONE, terraform="dns_nameservers")

    def usage(self) -> dict[str, int]:
        return {"subnets": 1}


def others_on(listing: Listing, network_id: str, ports: Iterable[Json]) -> str:
    """Say which of these ports are other people's and on the network, if any are."""
    theirs = [
        port["id"]
        for port in ports
        if port["network_id"] == network_id
        and port["device_owner"] not in _PLUMBING
        and not listing.address(port["id"])
        and port["device_id"] not in listing.marks("router")
    ]
    return used_by_others("ports", theirs)


def observed(
    part: Any, raw: Json, mark: Mark, view: View[Catalog], network_id: str, attached: bool
) -> Observed[Any]:
    return Observed(
        resource=part,
        id=raw["id"],
        mark=mark,
        created=raw.get("created_at", ""),
        attached=attached,
        undeletable=others_on(view.listing, network_id, view.listing.theirs("port")),
        raw=raw,
    )


class Networks(OpenStackKind[Network]):
    name, resource, endpoint = "network", Network, NETWORKS
    terraform = TerraformMapping(
        "openstack_networking_network_v2",
        arguments=kept_name,
        ignored_after_import=marked_in("description"),
    )

    @classmethod
    def parse(cls, raw: Json, mark: Mark, view: View[Catalog]) -> Observed[Network]:
        network = Network(address=mark.address, name=raw["name"])
        return observed(network, raw, mark, view, raw["id"], attached=bool(raw["subnets"]))

    async def create(self, desired: Network, mark: Mark) -> Observed[Network]:
        return await self.post({"name": desired.name, "description": marks.to_text(mark)})


def _arguments(export: Export[Catalog], subnet: Subnet) -> Body:
    return kept_name(export, subnet) | {"ip_version": 4}


class Subnets(OpenStackKind[Subnet]):
    name, resource, endpoint = "subnet", Subnet, SUBNETS
    terraform = TerraformMapping(
        "openstack_networking_subnet_v2",
        arguments=_arguments,
        ignored_after_import=marked_in("description"),
    )

    @classmethod
    def parse(cls, raw: Json, mark: Mark, view: View[Catalog]) -> Observed[Subnet]:
        subnet = Subnet(
            address=mark.address,
            name=raw["name"],
            network=ref_to(view, raw["network_id"]),
            cidr=raw["cidr"],
            dns=tuple(raw["dns_nameservers"]),
        )
        return observed(subnet, raw, mark, view, raw["network_id"], attached=False)

    async def create(self, desired: Subnet, mark: Mark) -> Observed[Subnet]:
        body = {
            "name": desired.name,
            "description": marks.to_text(mark),
            "network_id": self.run.id_of(desired.network),
            "ip_version": 4,
            "cidr": desired.cidr,
            "dns_nameservers": list(desired.dns),
        }
        return await self.post(body)

    async def change(self, update: Update[Subnet]) -> None:
        if "dns" in update.diffs:
            await self.put(update.found.id, {"dns_nameservers": list(update.desired.dns)})
