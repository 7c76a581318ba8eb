"""Google Cloud in Terraform's words, for `export` and `adopt`."""

from typing import Any, ClassVar

from fleetform.clouds.gcp.cloud import Google
from fleetform.clouds.gcp.terraform import balancers, forms, lookups, offline, survey
from fleetform.clouds.terraform import (
    Attr,
    Body,
    Bridge,
    Code,
    Discovery,
    Export,
    StateEntry,
    TerraformState,
)
from fleetform.model.address import Address
from fleetform.spec.node import Node


class GoogleBridge(Bridge[Google]):
    provider, source, version = "google", "hashicorp/google", "~> 7.0"
    forms = forms.FORMS | balancers.FORMS
    attachments: ClassVar = {"google_compute_attached_disk": ("instance",)}

    def imagine(self, export: Export[Google]) -> None:
        offline.imagine(export)

    def provider_settings(self, export: Export[Google]) -> Body:
        # The provider's own label would be a change to everything that it imports.
        return {"project": export.cloud.fleet.project, "add_terraform_attribution_label": False}

    def private_ips(self, export: Export[Google], node: Node) -> list[Any]:
        server = export.desired[Address(node.key, "server")]
        return [lookups.private_ip(export, node.key, nic.subnet) for nic in server.nics]

    def floating_ips(self, export: Export[Google], node: Node) -> list[Any]:
        server = export.desired[Address(node.key, "server")]
        if not (public := server.floating_ip):
            return []
        index = public.nic.removeprefix("nic")
        return [Attr(server.address, f"network_interface[{index}].access_config[0].nat_ip")]

    def balancer_address(self, export: Export[Google], name: str) -> Any:
        wanted = export.cloud.fleet.load_balancers[name].floating_ip
        return (wanted and wanted.address) or Attr(Address("", "load_balancer", name), "address")

    def listener_port(self, listener: Address) -> Any:
        return Code('tonumber(split("-", {})[0])', Attr(listener, "port_range"))

    def head(self, servers: list[StateEntry]) -> Body:
        return {"project": servers[0].values.get("project") or None}

    async def survey(self, cloud: Google, state: TerraformState) -> Discovery:
        return await survey.survey(cloud, state)


BRIDGE = GoogleBridge()
