"""OpenStack in Terraform's words, for `export` and `adopt`."""

from collections.abc import Mapping
from typing import Any, ClassVar

from fleetform.clouds.openstack.cloud import OpenStack
from fleetform.clouds.openstack.terraform import balancers, forms, fronts, lookups, offline, survey
from fleetform.clouds.terraform import (
    Attr,
    Body,
    Bridge,
    DiscoveredBalancers,
    DiscoveredServer,
    Discovery,
    Export,
    StateEntry,
    TerraformState,
)
from fleetform.model.address import Address
from fleetform.spec.node import Node


class OpenStackBridge(Bridge[OpenStack]):
    provider, source, version = "openstack", "terraform-provider-openstack/openstack", ">= 1.31"
    forms = forms.FORMS | balancers.FORMS
    attachments: ClassVar = {
        "openstack_compute_interface_attach_v2": ("instance_id",),
        "openstack_compute_volume_attach_v2": ("instance_id",),
        "openstack_compute_floatingip_associate_v2": ("instance_id",),
        "openstack_networking_floatingip_associate_v2": ("id", "port_id"),
        "openstack_networking_port_secgroup_associate_v2": ("port_id",),
        "openstack_lb_members_v2": ("pool_id",),
    }

    def imagine(self, export: Export[OpenStack]) -> None:
        offline.imagine(export)

    def provider_settings(self, export: Export[OpenStack]) -> Body:
        fleet = export.cloud.fleet
        project = "tenant_id" if lookups.is_id(fleet.project or "") else "tenant_name"
        return {"cloud": fleet.profile, "region": fleet.region, project: fleet.project}

    def private_ips(self, export: Export[OpenStack], node: Node) -> list[Any]:
        return lookups.private_ips(export, node)

    def floating_ips(self, export: Export[OpenStack], node: Node) -> list[Any]:
        if (address := Address(node.key, "floating_ip")) in export.desired:
            return [Attr(address, "address")]
        return [wanted.address] if (wanted := node.settings.floating_ip) else []

    def balancer_address(self, export: Export[OpenStack], name: str) -> Any:
        if (address := Address("", "floating_ip", name)) in export.desired:
            return Attr(address, "address")
        wanted = export.cloud.fleet.load_balancers[name].floating_ip
        return wanted.address if wanted else Attr(Address("", "load_balancer", name), "vip_address")

    def listener_port(self, listener: Address) -> Any:
        return Attr(listener, "protocol_port")

    def head(self, servers: list[StateEntry]) -> Body:
        return {"region": servers[0].values.get("region") or None}

    async def survey(self, cloud: OpenStack, state: TerraformState) -> Discovery:
        return await survey.survey(cloud, state)

    async def fronts(
        self, cloud: OpenStack, state: TerraformState, nodes: Mapping[str, DiscoveredServer]
    ) -> DiscoveredBalancers:
        return await fronts.read(cloud, state, nodes)


BRIDGE = OpenStackBridge()
