"""The fleet's own networks, and the one subnet of each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from ipaddress import ip_network
from typing import Any

from fleetform.clouds.networks import used_by_others
from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.data_sources import kept_name, marked_in
from fleetform.clouds.openstack.endpoints import NETWORKS, SUBNETS
from fleetform.clouds.openstack.kinds.base import OpenStackKind, given, ref_to, tags_of
from fleetform.clouds.openstack.kinds.tags import Tagged, with_tags
from fleetform.clouds.terraform import Body, Export, TerraformMapping, block
from fleetform.engine.kind import Update
from fleetform.engine.listing import Listing
from fleetform.engine.observation import Observation, View
from fleetform.model import marks
from fleetform.model.address import Ref
from fleetform.model.effects import NONE
from fleetform.model.marks import Mark
from fleetform.model.network import NetworkPart
from fleetform.model.plan import Action, Change
from fleetform.model.problems import Problem, some_of
from fleetform.model.resource import Observed, replaces, updates

# The ports that Neutron and Octavia make and delete by themselves.
_PLUMBING = ("network:dhcp", "network:distributed", "ovn-lb-hm:distributed")


@dataclass(frozen=True, kw_only=True)
class Network(NetworkPart, Tagged):
    name: str
    # Its subnet's. Ports refer to the network, so that too must go when the range changes.
    cidr: str = replaces("", remembered="text")
    mtu: int | None = updates(None, effect=NONE, terraform="mtu")

    def usage(self) -> dict[str, int]:
        return {"networks": 1}


@dataclass(frozen=True, kw_only=True)
class Subnet(NetworkPart, Tagged):
    name: str
    network: Ref = replaces(terraform="network_id")
    cidr: str = replaces(terraform="cidr")
    dns: tuple[str, ...] = updates((), effect=NONE, terraform="dns_nameservers")
    # At creation. From then on, the router gives and takes the subnet's gateway address.
    has_router: bool = False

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
    terraform = with_tags(
        TerraformMapping(
            "openstack_networking_network_v2",
            arguments=kept_name,
            ignored_after_import=marked_in("description"),
        )
    )

    @classmethod
    def parse(cls, raw: Json, mark: Mark, view: View[Catalog]) -> Observed[Network]:
        network = Network(
            address=mark.address, name=raw["name"], mtu=raw.get("mtu"), tags=tags_of(raw)
        )
        return observed(network, raw, mark, view, raw["id"], attached=bool(raw["subnets"]))

    @classmethod
    def check(cls, change: Change, view: Observation[Catalog]) -> Iterator[Problem]:
        yield from super().check(change, view)
        assert isinstance(change.desired, Network)
        at = view.fleet.locate("networks", change.address.key, "mtu")
        resizes = change.action is Action.UPDATE and any(d.name == "mtu" for d in change.diffs)
        if resizes or (change.desired.mtu and change.action is not Action.UPDATE):
            yield from view.catalog.lacking("net-mtu-writable", "mtu", at)
        if change.found and resizes and (names := _running_on(view.listing, change.found.id)):
            yield Problem(
                f"Cannot change the mtu of {change.address} under running servers",
                f"{some_of(names, 5)} would keep the old size, and lose large packets.",
                "Apply power_state: shutoff first, or move the nodes to a new network.",
                at,
            )

    async def create(self, desired: Network, mark: Mark) -> Observed[Network]:
        body = {"name": desired.name, "description": marks.to_text(mark), "mtu": desired.mtu}
        return await self.post(given(body))

    async def change(self, update: Update[Network]) -> None:
        if "mtu" in update.diffs:
            await self.put(update.found.id, {"mtu": update.desired.mtu})
        await self.change_tags(update)


def _running_on(listing: Listing, network_id: str) -> list[str]:
    """Name the servers on a network that are not shut off, whoever owns them."""
    ports = (port for port in listing.docs("port").values() if port["network_id"] == network_id)
    servers = filter(None, (listing.docs("server").get(port["device_id"]) for port in ports))
    off = ("SHUTOFF", "SHELVED", "SHELVED_OFFLOADED")
    return sorted({server["name"] for server in servers if server["status"] not in off})


def gateway_address(cidr: str) -> str:
    return str(ip_network(cidr)[1])


def _host_range(cidr: str) -> Json:
    """Return all addresses but the gateway's, which stays free for a router to come."""
    hosts = ip_network(cidr)
    return {"start": str(hosts[2]), "end": str(hosts[-2])}


def _arguments(export: Export[Catalog], subnet: Subnet) -> Body:
    body = kept_name(export, subnet) | {"ip_version": 4}
    if subnet.has_router or export.keeps_early_defaults:
        return body
    # A subnet that an earlier release or Terraform made has a gateway address all the same.
    if export.pin(subnet.address, "gateway", lambda found: found.raw["gateway_ip"]):
        return body
    return body | {"no_gateway": True, "allocation_pool": block(**_host_range(subnet.cidr))}


class Subnets(OpenStackKind[Subnet]):
    name, resource, endpoint = "subnet", Subnet, SUBNETS
    terraform = with_tags(
        TerraformMapping(
            "openstack_networking_subnet_v2",
            arguments=_arguments,
            unread_on_import=("allocation_pool",),
            ignored_after_import=marked_in("description"),
        )
    )

    @classmethod
    def parse(cls, raw: Json, mark: Mark, view: View[Catalog]) -> Observed[Subnet]:
        subnet = Subnet(
            address=mark.address,
            name=raw["name"],
            network=ref_to(view, raw["network_id"]),
            cidr=raw["cidr"],
            dns=tuple(raw["dns_nameservers"]),
            tags=tags_of(raw),
        )
        return observed(subnet, raw, mark, view, raw["network_id"], attached=False)

    async def create(self, desired: Subnet, mark: Mark) -> Observed[Subnet]:
        body: Json = {
            "name": desired.name,
            "description": marks.to_text(mark),
            "network_id": self.run.id_of(desired.network),
            "ip_version": 4,
            "cidr": desired.cidr,
            "dns_nameservers": list(desired.dns),
        }
        if not desired.has_router:
            # Neutron would name the first address, and DHCP would announce a route to nobody.
            body |= {"gateway_ip": None, "allocation_pools": [_host_range(desired.cidr)]}
        return await self.post(body)

    async def change(self, update: Update[Subnet]) -> None:
        if "dns" in update.diffs:
            await self.put(update.found.id, {"dns_nameservers": list(update.desired.dns)})
        await self.change_tags(update)
