"""Google Cloud in Terraform's words, for `export` and `adopt`."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from fleetform.clouds.gcp import data_sources, own_networks
from fleetform.clouds.gcp.catalog import Catalog, offline_catalog
from fleetform.clouds.gcp.data_sources import Job
from fleetform.clouds.gcp.driver import GoogleDriver
from fleetform.clouds.gcp.kinds import KINDS
from fleetform.clouds.gcp.names import region_of
from fleetform.clouds.terraform import (
    Attr,
    Body,
    Bridge,
    Choices,
    Code,
)
from fleetform.engine.listing import MutableListing
from fleetform.engine.observation import View
from fleetform.model.address import Address
from fleetform.model.marks import Mark, to_text
from fleetform.model.reference import Reference
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node


class GoogleBridge(Bridge[Catalog]):
    provider, source, version = "google", "hashicorp/google", "~> 7.0"
    driver = GoogleDriver
    mappings: ClassVar = {kind.name: kind.terraform for kind in KINDS}
    attachments: ClassVar = {
        "google_compute_attached_disk": ("instance",),
        "google_compute_router_nat": ("router",),
        "google_compute_network_endpoint": ("network_endpoint_group",),
        "google_compute_network_endpoints": ("network_endpoint_group",),
    }

    def offline_catalog(
        self, references: Sequence[Reference], view: View[None], choices: Choices
    ) -> Catalog:
        borrowed = offline_catalog(references, view, choices)
        return own_networks.offline(view.fleet, references, choices, borrowed)

    def offline_listing(
        self, fleet: Fleet, nodes: Mapping[str, Node], choices: Choices, listing: MutableListing
    ) -> None:
        wanted: dict[Address, Any] = {
            Address(key, "floating_ip"): n.settings for key, n in nodes.items()
        }
        wanted |= {Address("", "load_balancer", key): b for key, b in fleet.load_balancers.items()}
        for own, settings in wanted.items():
            if ip := settings.floating_ip and settings.floating_ip.address:
                doc = dict.fromkeys(("id", "selfLink", "address"), ip)
                if own.node:
                    doc["region"] = region_of(settings.zone)
                # The file may have written down the address that the fleet was given.
                if choices.recall(own, "address") == ip:
                    doc["description"] = to_text(Mark(fleet.name, fleet.id or "", own))
                listing.add(self.driver.kind(own.kind), [doc])

    def provider_settings(self, export: Job) -> Body:
        # The provider's own label would be a change to everything that it imports.
        return {"project": export.view.fleet.project, "add_terraform_attribution_label": False}

    def private_ips(self, export: Job, node: Node) -> list[Any]:
        server = export.desired[Address(node.key, "server")]
        return [data_sources.private_ip(export, node.key, nic.subnet) for nic in server.nics]

    def floating_ips(self, export: Job, node: Node) -> list[Any]:
        server = export.desired[Address(node.key, "server")]
        if not (public := server.floating_ip):
            return []
        index = public.nic.removeprefix("nic")
        return [Attr(server.address, f"network_interface[{index}].access_config[0].nat_ip")]

    def balancer_address(self, export: Job, name: str) -> Any:
        wanted = export.view.fleet.load_balancers[name].floating_ip
        return (wanted and wanted.address) or Attr(Address("", "load_balancer", name), "address")

    def listener_port(self, listener: Address) -> Any:
        return Code('tonumber(split("-", {})[0])', Attr(listener, "port_range"))

    def head(self, server: Mapping[str, Any]) -> Body:
        return {"project": server.get("project") or None}


BRIDGE = GoogleBridge()
