"""The bridge to Terraform's AWS provider, for `export` and `adopt`."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from fleetform.clouds.aws import catalog, own_networks
from fleetform.clouds.aws.catalog import Catalog
from fleetform.clouds.aws.data_sources import AwsExport, private_ip
from fleetform.clouds.aws.default_tags import exporting_default_tags
from fleetform.clouds.aws.driver import AwsDriver
from fleetform.clouds.aws.kinds import KINDS
from fleetform.clouds.terraform import (
    Attr,
    Body,
    Bridge,
    Choices,
    block,
)
from fleetform.engine.observation import View
from fleetform.model.address import Address
from fleetform.model.marks import TAG_PREFIX
from fleetform.model.reference import Reference
from fleetform.spec.node import Node


class AwsBridge(Bridge[Catalog]):
    provider, source, version = "aws", "hashicorp/aws", "~> 6.10"
    driver = AwsDriver
    mappings: ClassVar = {kind.name: exporting_default_tags(kind.terraform) for kind in KINDS}
    attachments: ClassVar = {
        "aws_volume_attachment": ("instance_id",),
        "aws_network_interface_attachment": ("network_interface_id",),
        "aws_network_interface_sg_attachment": ("network_interface_id",),
        "aws_lb_target_group_attachment": ("target_group_arn",),
        "aws_route": ("gateway_id", "nat_gateway_id"),
        "aws_route_table_association": ("route_table_id",),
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

    def head(self, server: Mapping[str, Any]) -> Body:
        arn = str(server.get("arn")).split(":")
        return {"region": server.get("region") or (arn[3] if arn[3:] else None)}


BRIDGE = AwsBridge()
