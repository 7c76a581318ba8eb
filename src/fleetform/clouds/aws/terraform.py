"""The bridge to Terraform's AWS provider, for `export` and `adopt`."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from fleetform.clouds.aws import catalog, discovery, own_networks
from fleetform.clouds.aws.as_state import as_state, balancers
from fleetform.clouds.aws.balancer_discovery import discover_balancers
from fleetform.clouds.aws.catalog import AwsView, Catalog
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.data_sources import AwsExport, private_ip
from fleetform.clouds.aws.driver import AwsDriver
from fleetform.clouds.aws.kinds import KINDS
from fleetform.clouds.aws.kinds.security_group import SecurityGroup
from fleetform.clouds.aws.network_discovery import discover_networks
from fleetform.clouds.aws.tags import cloud_name, split
from fleetform.clouds.terraform import (
    Attr,
    Body,
    Bridge,
    Candidate,
    Choices,
    Chosen,
    DiscoveredBalancers,
    DiscoveredServer,
    Discovery,
    StateEntry,
    TerraformState,
    block,
)
from fleetform.engine.observation import View
from fleetform.model.address import Address
from fleetform.model.marks import TAG_PREFIX
from fleetform.model.reference import Reference
from fleetform.model.resource import Resource
from fleetform.spec.node import Node


class AwsBridge(Bridge[Client, Catalog]):
    provider, source, version = "aws", "hashicorp/aws", "~> 6.10"
    driver = AwsDriver
    mappings: ClassVar = {kind.name: kind.terraform for kind in KINDS}
    attachments: ClassVar = {
        "aws_volume_attachment": ("instance_id",),
        "aws_network_interface_attachment": ("network_interface_id",),
        "aws_network_interface_sg_attachment": ("network_interface_id",),
        "aws_lb_target_group_attachment": ("target_group_arn",),
        "aws_route": ("gateway_id",),
        "aws_eip_association": ("allocation_id",),
        "aws_ec2_instance_state": ("instance_id",),
    }

    def offline_catalog(
        self, references: Sequence[Reference], view: View[None], choices: Choices
    ) -> Catalog:
        borrowed = catalog.offline_catalog(references, view, choices)
        return own_networks.offline(view.fleet, references, choices, borrowed)

    def provider_settings(self, export: AwsExport) -> Body:
        fleet, marks = export.view.fleet, block(key_prefixes=[TAG_PREFIX])
        return {"region": fleet.region, "profile": fleet.profile, "ignore_tags": marks}

    def private_ips(self, export: AwsExport, node: Node) -> list[Any]:
        nics = (Address(node.key, "nic", nic.key) for nic in node.settings.nics)
        return [private_ip(export, nic) for nic in nics]

    def floating_ips(self, export: AwsExport, node: Node) -> list[Any]:
        if not (wanted := node.settings.floating_ip):
            return []
        own = Address(node.key, "floating_ip")
        if own not in export.desired:
            return [Attr(Address(node.key, "server"), "public_ip")]
        return [wanted.address or Attr(own, "public_ip")]

    def balancer_address(self, export: AwsExport, name: str) -> Any:
        wanted = export.view.fleet.load_balancers[name].floating_ip
        return (wanted and wanted.address) or Attr(Address("", "load_balancer", name), "dns_name")

    def listener_port(self, listener: Address) -> Any:
        return Attr(listener, "port")

    def head(self, servers: list[StateEntry]) -> Body:
        arn = str(servers[0].values.get("arn")).split(":")
        return {"region": servers[0].values.get("region") or (arn[3] if arn[3:] else None)}

    async def load_balancers(
        self,
        client: Client,
        view: AwsView,
        state: TerraformState,
        nodes: Mapping[str, DiscoveredServer],
    ) -> DiscoveredBalancers:
        return balancers(view, nodes) | await discover_balancers(client, view, state, nodes)

    def namesake(self, view: AwsView, desired: Resource) -> Candidate | None:
        name = cloud_name(view, desired.address)
        groups = view.listing.docs("security_group") if isinstance(desired, SecurityGroup) else {}
        same = (doc for doc in groups.values() if doc["GroupName"] == name)
        return next(
            (Candidate("security_group", "", d["GroupId"], split(d)[0]) for d in same), None
        )

    async def as_state(self, client: Client, view: AwsView, chosen: Chosen) -> list[StateEntry]:
        return await as_state(client, view, chosen)

    async def networks(
        self, client: Client, view: AwsView, state: TerraformState
    ) -> dict[Address, Candidate]:
        return await discover_networks(client, view, state)

    async def discover(self, client: Client, view: AwsView, state: TerraformState) -> Discovery:
        return await discovery.discover(client, view, state)


BRIDGE = AwsBridge()
