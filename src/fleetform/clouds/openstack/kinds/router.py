"""The router that leads from a network of the fleet's to an external one."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.data_sources import id_of, kept_name, marked_in
from fleetform.clouds.openstack.endpoints import PORTS, ROUTERS, SUBNETS
from fleetform.clouds.openstack.kinds.base import OpenStackKind, tags_of
from fleetform.clouds.openstack.kinds.network import gateway_address, observed, others_on
from fleetform.clouds.openstack.kinds.tags import Tagged, with_tags
from fleetform.clouds.openstack.routes import INTERFACES, gateway_of
from fleetform.clouds.terraform import Attr, Body, Export, ExportedResource, TerraformMapping
from fleetform.engine.calls import CloudError, ignore_missing
from fleetform.engine.kind import Update
from fleetform.engine.listing import Listing
from fleetform.engine.observation import Observation, View
from fleetform.model import marks
from fleetform.model.address import Address, Lookup
from fleetform.model.effects import NONE, if_dropped
from fleetform.model.marks import Mark
from fleetform.model.network import NetworkPart, network_address
from fleetform.model.plan import Action, Change
from fleetform.model.problems import Problem, some_of
from fleetform.model.resource import Observed, replaces, updates
from fleetform.spec.settings.network import RoutedNetwork


@dataclass(frozen=True, kw_only=True)
class Router(NetworkPart, Tagged):
    name: str
    network: Address = replaces()  # It goes with it, as its interface holds the subnet.
    gateway: Lookup | None = updates(effect=if_dropped)
    subnet: Address | None = updates(effect=NONE)

    def usage(self) -> dict[str, int]:
        return {"routers": 1, "ports": 1}

    def remark(self) -> str:
        return (
            f"{self.address} takes an address on {self.gateway}. "
            "Some clouds charge for that, or for the router, by the hour."
        )


def with_interfaces(router: Json, ports: Iterable[Json]) -> Json:
    """A router's document does not say what it is plugged into. Its ports do."""
    own = (p for p in ports if p["device_id"] == router["id"] and p["device_owner"] in INTERFACES)
    return router | {"interfaces": list(own)}


def _own_interface(listing: Listing, router: Json, address: Address) -> Json:
    subnet = address._replace(kind="subnet")
    for port in router.get("interfaces", ()):
        if any(listing.address(each["subnet_id"]) == subnet for each in port["fixed_ips"]):
            return dict(port)
    return {}


def _floating_ips(view: View[Catalog], router_id: str) -> list[Json]:
    docs = view.listing.docs("floating_ip").values()
    return [raw for raw in docs if raw.get("router_id") == router_id]


def _arguments(export: Export[Catalog], router: Router) -> Body:
    return kept_name(export, router) | {"external_network_id": id_of("network", router.gateway)}


def _interface(export: Export[Catalog], router: Router) -> Iterator[ExportedResource]:
    assert router.subnet
    found = export.view.live.get(router.address)
    port = _own_interface(export.view.listing, found.raw, router.address) if found else {}
    yield ExportedResource(
        "openstack_networking_router_interface_v2",
        router.address._replace(kind="router_interface"),
        {"router_id": Attr(router.address), "subnet_id": Attr(router.subnet)},
        port.get("id", ""),
    )


class Routers(OpenStackKind[Router]):
    name, resource, endpoint = "router", Router, ROUTERS
    terraform = with_tags(
        TerraformMapping(
            "openstack_networking_router_v2",
            arguments=_arguments,
            ignored_after_import=marked_in("description"),
            companions=_interface,
        )
    )

    @classmethod
    def parse(cls, raw: Json, mark: Mark, view: View[Catalog]) -> Observed[Router]:
        own, gateway = _own_interface(view.listing, raw, mark.address), gateway_of(raw)
        router = Router(
            address=mark.address,
            name=raw["name"],
            network=network_address(mark.address.key),
            gateway=view.catalog.networks.by_id(gateway) if gateway else None,
            subnet=mark.address._replace(kind="subnet") if own else None,
            tags=tags_of(raw),
        )
        return observed(router, raw, mark, view, own.get("network_id", ""), attached=bool(own))

    @classmethod
    def check(cls, change: Change, view: Observation[Catalog]) -> Iterator[Problem]:
        yield from super().check(change, view)
        at = view.fleet.locate("networks", change.address.key, "gateway")
        if change.action is Action.CREATE:
            yield from view.catalog.lacking("router", "gateway", at)
        moves = change.found and any(diff.name == "gateway" for diff in change.diffs)
        if change.found and moves and (held := _floating_ips(view, change.found.id)):
            addresses = some_of([raw["floating_ip_address"] for raw in held], 3)
            cause = f"Neutron keeps a gateway while floating IPs go through it: {addresses}."
            fix = "Undo the change, or remove floating_ip and apply that first."
            yield Problem(f"Cannot change the gateway of {change.address}", cause, fix, at)

    @classmethod
    def check_removal(cls, change: Change, view: Observation[Catalog]) -> Iterator[Problem]:
        assert change.found
        own = _own_interface(view.listing, change.found.raw, change.address)
        if others := [port["id"] for port in change.found.raw["interfaces"] if port != own]:
            cause = f"Somebody plugged it into other subnets, by the ports {some_of(others, 3)}."
            fix = "Remove those from the router first. Nothing was changed."
            yield Problem(f"{change.address} cannot be deleted", cause, fix)

    async def fetch(self, ids: Collection[str] | None) -> Iterable[Json]:
        routers = {raw["id"]: raw for raw in await super().fetch(ids)}
        ports = await PORTS.query(self.client, device_id=list(routers)) if routers else []
        return [with_interfaces(router, ports) for router in routers.values()]

    async def create(self, desired: Router, mark: Mark) -> Observed[Router]:
        body = {"name": desired.name, "description": marks.to_text(mark)}
        return await self.post(body | self._gateway(desired))

    async def change(self, update: Update[Router]) -> None:
        desired, id_ = update.desired, update.found.id
        if "gateway" in update.diffs:
            await self.put(id_, self._gateway(desired))
        await self.change_tags(update)
        if desired.subnet and "subnet" in update.diffs:
            subnet = self.run.live[desired.subnet]
            if not subnet.raw["gateway_ip"]:
                address = {"gateway_ip": gateway_address(subnet.raw["cidr"])}
                await self.docs.amend(SUBNETS, subnet.id, address)
            # Not safe to repeat: after a lost reply, the engine looks before it asks again.
            path, body = f"{self.path}/{id_}", {"subnet_id": self.run.id_of(desired.subnet)}
            await self.service.put(f"{path}/add_router_interface", body, repeatable=False)

    async def delete(self, found: Observed[Router]) -> None:
        for raw in await self.fetch([found.id]):
            if port := _own_interface(self.run.listing, raw, found.address):
                await self._unplug(found.id, port)
        await self._withdraw_route(found.address._replace(kind="subnet"))
        await super().delete(found)

    async def _withdraw_route(self, address: Address) -> None:
        """Have a subnet that stays with no router stop announcing one."""
        wanted, subnet = self.run.fleet.networks.get(address.key), self.run.live.get(address)
        has_no_router = isinstance(wanted, RoutedNetwork) and not wanted.gateway
        stays = subnet is not None and subnet.id not in self.run.deletions
        if subnet and stays and has_no_router and subnet.raw["gateway_ip"]:
            await self.docs.amend(SUBNETS, subnet.id, {"gateway_ip": None})

    async def _unplug(self, id_: str, port: Json) -> None:
        network = port["network_id"]
        if network in self.run.deletions:
            # Neutron guards the network itself, but would let its users lose their way out.
            ports = await PORTS.query(self.client, network_id=network)
            others = (each for each in ports if each["id"] not in self.run.deletions)
            if reason := others_on(self.run.listing, network, others):
                raise CloudError(reason)
        with ignore_missing():
            path = f"{self.path}/{id_}/remove_router_interface"
            await self.service.put(path, {"port_id": port["id"]})

    def _gateway(self, router: Router) -> Json:
        assert router.gateway
        return {"external_gateway_info": {"network_id": router.gateway.id}}
