"""Floating IPs."""

from typing import ClassVar

from fleetform.sandbox import Doc, HttpError
from fleetform.sandbox.openstack.cloud import Cloud, event, indexed, public
from fleetform.sandbox.openstack.neutron.networks import OPERATORS_ROUTER, address_key, allocate
from fleetform.sandbox.openstack.neutron.ports import DNS_NAME, DNS_ZONE
from fleetform.sandbox.openstack.neutron.resource import Resource, forbidden
from fleetform.sandbox.openstack.neutron.routers import router_between
from fleetform.sandbox.openstack.rules import ADDRESS, UUID, Rules, optional

PORT_DETAILS = (
    "name",
    "network_id",
    "mac_address",
    "admin_state_up",
    "status",
    "device_id",
    "device_owner",
)

indexed(
    "floatingip",
    *("id", "port_id", "floating_ip_address", "description", "tags"),
    extra=lambda doc: [address_key(doc["_subnet_id"], doc["floating_ip_address"])],
)


class FloatingIps(Resource):
    kind, path = "floatingip", "/floatingips"
    required = ("floating_network_id",)
    defaults: ClassVar[Doc] = {
        **dict.fromkeys(("port_id", "fixed_ip_address", "router_id", "qos_policy_id")),
        **dict.fromkeys(("dns_name", "dns_domain"), ""),
        "status": "DOWN",
    }
    fixed: ClassVar[Rules] = {
        "floating_network_id": UUID,
        "subnet_id": optional(UUID),
        "floating_ip_address": optional(ADDRESS),
        "dns_name": DNS_NAME,
        "dns_domain": DNS_ZONE,
    }
    editable: ClassVar[Rules] = {
        **dict.fromkeys(("port_id", "qos_policy_id"), optional(UUID)),
        "fixed_ip_address": optional(ADDRESS),
    }

    def apply(self, cloud: Cloud, doc: Doc, body: Doc, old: Doc | None) -> None:
        if old is None:
            self._allocate(cloud, doc)
        if doc["qos_policy_id"]:
            cloud.need("qos_policy", doc["qos_policy_id"])
        if body.get("fixed_ip_address") and not body.get("port_id"):
            raise HttpError(400, "fixed_ip_address cannot be specified without a port_id.")
        if body.get("port_id"):
            self._associate(cloud, doc, body.get("fixed_ip_address"))
        elif "port_id" in body or not body:  # An empty update also clears the association.
            doc.update(port_id=None, fixed_ip_address=None, router_id=None, status="DOWN")

    def _allocate(self, cloud: Cloud, doc: Doc) -> None:
        if doc.get("floating_ip_address") and not cloud.stocking:
            raise forbidden("rule:create_floatingip:floating_ip_address")
        network = cloud.need("network", doc["floating_network_id"])
        if not network["router:external"]:
            raise HttpError(400, f"Network {network['id']} is not a valid external network.")
        wish = {
            "subnet_id": doc.pop("subnet_id", None),
            "ip_address": doc.get("floating_ip_address"),
        }
        fixed = allocate(cloud, network, wish, [], version=4)
        doc.update(floating_ip_address=fixed["ip_address"], _subnet_id=fixed["subnet_id"])

    def _associate(self, cloud: Cloud, doc: Doc, wish: str | None) -> None:
        port = cloud.need("port", doc["port_id"])
        addresses = [fixed["ip_address"] for fixed in port["fixed_ips"]]
        choices = [each for each in addresses if "." in each and wish in (None, each)]
        if len(choices) != 1:
            message = (
                f"Port {port['id']} has {len(choices)} fixed IPv4 addresses that fit, not one."
            )
            raise HttpError(400, message, "BadRequest")
        router = router_between(cloud, port["network_id"], doc["floating_network_id"])
        if not (router or cloud.need("network", port["network_id"])["_routed"]):
            message = (
                f"External network {doc['floating_network_id']} is not reachable from the port."
            )
            raise HttpError(404, message, "ExternalGatewayForFloatingIPNotFound")
        doc.update(fixed_ip_address=choices[0], router_id=router or OPERATORS_ROUTER)
        for other in cloud.store.find(self.kind, f"port_id={port['id']}"):
            same = all(
                other[key] == doc[key] for key in ("fixed_ip_address", "floating_network_id")
            )
            if same and other["id"] != doc["id"]:
                message = f"Fixed IP {choices[0]} of port {port['id']} already has a floating IP."
                raise HttpError(409, message, "FloatingIPPortAlreadyAssociated")
        cloud.later(activate_floating_ip, self.kind, doc)

    def view(self, cloud: Cloud, doc: Doc) -> Doc:
        port = doc["port_id"] and cloud.need("port", doc["port_id"])
        details = port and {key: port[key] for key in PORT_DETAILS}
        return {**public(doc), "port_details": details}


@event
def activate_floating_ip(cloud: Cloud, doc: Doc) -> None:
    if doc["port_id"]:
        FLOATING_IPS.touch(cloud, doc, status="ACTIVE")


FLOATING_IPS = FloatingIps()
FLOATING_IPS.serve()
