"""AWS in Terraform's words, for `export` and `adopt`."""

from typing import Any, ClassVar

from fleetform.clouds.aws.cloud import Aws
from fleetform.clouds.aws.terraform import forms, lookups, offline, survey
from fleetform.clouds.terraform import (
    Attr,
    Body,
    Bridge,
    Discovery,
    Export,
    StateEntry,
    TerraformState,
    block,
)
from fleetform.model.address import Address
from fleetform.model.marks import TAG_PREFIX
from fleetform.spec.node import Node


class AwsBridge(Bridge[Aws]):
    provider, source, version = "aws", "hashicorp/aws", "~> 6.10"
    forms = forms.FORMS
    attachments: ClassVar = {
        "aws_volume_attachment": ("instance_id",),
        "aws_network_interface_attachment": ("network_interface_id",),
        "aws_network_interface_sg_attachment": ("network_interface_id",),
        "aws_eip_association": ("allocation_id",),
        "aws_ec2_instance_state": ("instance_id",),
    }

    def imagine(self, export: Export[Aws]) -> None:
        export.cloud.catalog = offline.Imagined(export)

    def provider_settings(self, export: Export[Aws]) -> Body:
        fleet, marks = export.cloud.fleet, block(key_prefixes=[TAG_PREFIX])
        return {"region": fleet.region, "profile": fleet.profile, "ignore_tags": marks}

    def private_ips(self, export: Export[Aws], node: Node) -> list[Any]:
        nics = (Address(node.key, "nic", nic.key) for nic in node.settings.nics)
        return [lookups.private_ip(export, nic) for nic in nics]

    def floating_ips(self, export: Export[Aws], node: Node) -> list[Any]:
        if not (wanted := node.settings.floating_ip):
            return []
        own = Address(node.key, "floating_ip")
        if own not in export.desired:
            return [Attr(Address(node.key, "server"), "public_ip")]
        return [wanted.address or Attr(own, "public_ip")]

    def balancer_address(self, export: Export[Aws], name: str) -> Any:
        wanted = export.cloud.fleet.load_balancers[name].floating_ip
        return (wanted and wanted.address) or Attr(Address("", "load_balancer", name), "dns_name")

    def listener_port(self, listener: Address) -> Any:
        return Attr(listener, "port")

    def head(self, servers: list[StateEntry]) -> Body:
        arn = str(servers[0].values.get("arn")).split(":")
        return {"region": servers[0].values.get("region") or (arn[3] if arn[3:] else None)}

    async def survey(self, cloud: Aws, state: TerraformState) -> Discovery:
        return await survey.survey(cloud, state)


BRIDGE = AwsBridge()
