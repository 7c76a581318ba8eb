"""One run's view of an AWS region."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from fleetform.clouds.aws import instance, quotas
from fleetform.clouds.aws.api import Api
from fleetform.clouds.aws.balancer import Balancers, held_addresses
from fleetform.clouds.aws.catalog import Catalog
from fleetform.clouds.aws.desire import desire
from fleetform.clouds.aws.elastic_ip import ElasticIps
from fleetform.clouds.aws.kind import Tagged
from fleetform.clouds.aws.listener import Listeners
from fleetform.clouds.aws.member import Members
from fleetform.clouds.aws.nic import Nics
from fleetform.clouds.aws.observe import observe
from fleetform.clouds.aws.placement import Placements
from fleetform.clouds.aws.pool import Pools
from fleetform.clouds.aws.records import KeyPairRecords
from fleetform.clouds.aws.security_group import SecurityGroups
from fleetform.clouds.aws.server import Servers
from fleetform.clouds.aws.session import Session
from fleetform.clouds.aws.volume import Volumes
from fleetform.clouds.ports import node_ports
from fleetform.engine.calls import Calls
from fleetform.engine.cloud import Cloud
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.plan import Observation
from fleetform.model.resource import Observed, Resource
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node


def connect(fleet: Fleet, calls: Calls, sandbox: str | None) -> "Aws":
    return Aws(fleet, calls, sandbox)


class Aws(Cloud):
    records: KeyPairRecords

    def __init__(self, fleet: Fleet, calls: Calls, sandbox: str | None) -> None:
        super().__init__(fleet, calls)
        self.sandbox = bool(sandbox)
        self.api = Api(Session(fleet, calls.timing, sandbox), calls)
        self.catalog = Catalog(self.api, fleet)
        self.addresses: dict[str, Address] = {}  # Of our resources, by id.
        self.records = KeyPairRecords(self.api, fleet.name)
        self.nics, self.volumes, self.servers = Nics(self), Volumes(self), Servers(self)
        self.balancers, self.pools, self.listeners = Balancers(self), Pools(self), Listeners(self)
        self.members = Members(self)
        # Each is read after the kinds that it refers to.
        tagged: tuple[Tagged[Any], ...] = (
            *(SecurityGroups(self), Placements(self), self.nics, ElasticIps(self)),
            *(self.volumes, self.servers, self.balancers, self.pools, self.listeners),
        )
        self.tagged = {kind.name: kind for kind in tagged}
        self.kinds = {**self.tagged, "member": self.members}

    def close(self) -> None:
        self.api.session.close()

    async def observe(self) -> Observation:
        return await observe(self)

    def desire(self, nodes: Mapping[str, Node], seen: Observation) -> Iterable[Resource]:
        return desire(self, nodes)

    async def free_quota(self, names: Collection[str]) -> tuple[Mapping[str, int], list[str]]:
        return await quotas.free_quota(self, names)

    def remember(self, address: Address, found: Observed[Any] | None) -> None:
        super().remember(address, found)
        if found and address.kind == "floating_ip":
            self.catalog.elastic_ips[found.raw["PublicIp"]] = found.raw

    def ref(self, id_: str) -> Ref:
        if id_ in self.addresses:
            return self.addresses[id_]
        return Lookup(id_, self.catalog.groups.get(id_, {}).get("GroupName", id_))

    def is_hotplugged(self, nic: Address) -> bool:
        """The file decides, so that changing `hotplug` alone replaces nothing."""
        return self.catalog.hotplug.get(nic, nic in self.catalog.noted_hot)

    def private_ips(self, node: Node) -> list[str]:
        nics = (self.live.get(Address(node.key, "nic", nic.key)) for nic in node.settings.nics)
        return [found.resource.ip for found in nics if found]

    def node_outputs(self, node: Node) -> dict[str, Any]:
        doc = self.live[Address(node.key, "server")].raw
        public = instance.public_ips(doc)
        if (held := self.live.get(Address(node.key, "floating_ip"))) and held.attached:
            public = [held.raw["PublicIp"], *public]
        return {
            "floating_ips": list(dict.fromkeys(public)),
            "root_volume_id": instance.root_volume_id(doc),
            "lb_ports": node_ports(self, node.key),
            "private_dns_name": doc.get("PrivateDnsName") or None,
            "network_interface_ids": [n["NetworkInterfaceId"] for n in instance.interfaces(doc)],
            "volume_ids": {
                ref.key: self.live[ref].id
                for ref in self.live[Address(node.key, "server")].resource.volumes
                if isinstance(ref, Address) and ref in self.live
            },
        }

    def balancer_outputs(self, name: str) -> dict[str, Any] | None:
        if not (found := self.live.get(Address("", "load_balancer", name))):
            return None
        held = (each["IpAddress"] for each in held_addresses(found.raw))
        dns_name = found.raw["DNSName"]
        return {"address": next(held, dns_name), "dns_name": dns_name, "arn": found.id}
