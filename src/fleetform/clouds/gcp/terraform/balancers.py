"""A proxy Network Load Balancer as resources of the Google provider."""

from fleetform.clouds.gcp.balancers import CAPACITY, SCHEME
from fleetform.clouds.gcp.resources import Backend, EndpointGroup, HealthCheck, Listener, Member
from fleetform.clouds.gcp.terraform import lookups
from fleetform.clouds.gcp.terraform.forms import STAYS, form, reserved
from fleetform.clouds.gcp.terraform.lookups import Job
from fleetform.clouds.terraform import Attr, Blocks, Body, Pinned, TerraformMapping, block
from fleetform.model.address import Address
from fleetform.model.resource import Observed


def _health_check(export: Job, check: HealthCheck) -> Body:
    port = {
        "port_specification": "USE_FIXED_PORT" if check.port else "USE_SERVING_PORT",
        "port": check.port or None,
    }
    if check.path:
        return {"http_health_check": block(**port, request_path=check.path)}
    return {"tcp_health_check": block(**port)}


def _endpoint_group(export: Job, group: EndpointGroup) -> Body:
    return {
        "network": lookups.network(export, export.cloud.catalog.network_of(group.subnet)),
        "subnetwork": lookups.subnet(export, group.subnet),
    }


def _member(export: Job, member: Member) -> Body:
    group = export.desired[member.group]
    return {
        "network_endpoint_group": Attr(member.group, "name"),
        "zone": group.zone,
        "instance": Attr(member.server, "name"),
        "ip_address": lookups.private_ip(export, member.address.node, group.subnet),
        "port": group.port,
    }


def _member_id(export: Job, found: Observed[Member]) -> str:
    group = export.desired[found.resource.group]
    ip = export.cloud.ip_in_use(found.address.node, group.subnet)
    return f"{lookups.path(export, found)}/{found.resource.instance}/{ip}/{group.port}"


def _backend(export: Job, backend: Backend) -> Body:
    assert isinstance(backend.health_check, Address)
    limit = {
        "balancing_mode": CAPACITY["balancingMode"],
        "max_connections_per_endpoint": CAPACITY["maxConnectionsPerEndpoint"],
    }
    groups = sorted(group for group in backend.groups if isinstance(group, Address))
    draining = export.pin(backend.address, "draining", lambda found: [_draining(found)])
    return {
        "protocol": "TCP",
        "load_balancing_scheme": SCHEME,
        "connection_draining_timeout_sec": draining[0] if draining else None,
        "health_checks": [Attr(backend.health_check, "self_link")],
        "backend": Blocks({"group": Attr(group, "self_link"), **limit} for group in groups),
    }


def _draining(found: Observed[Backend]) -> int:
    """The provider's default is not Compute's."""
    return int(found.raw.get("connectionDraining", {}).get("drainingTimeoutSec", 0))


def _listener(export: Job, listener: Listener) -> Body:
    return {
        "ip_address": lookups.public_ip(listener.balancer),
        "ip_protocol": "TCP",
        "port_range": Pinned(str(listener.port)),
        "load_balancing_scheme": SCHEME,
    }


FORMS = {
    "load_balancer": form("global_address", {}, reserved, stays=STAYS),
    "health_check": form("health_check", {}, _health_check),
    "endpoint_group": form(
        "network_endpoint_group", {"zone": "zone", "port": "default_port"}, _endpoint_group
    ),
    "member": TerraformMapping(
        "google_compute_network_endpoint", rest=_member, import_id=_member_id
    ),
    "backend": form("backend_service", {"idle_timeout": "timeout_sec"}, _backend),
    "proxy": form("target_tcp_proxy", {"backend": "backend_service"}, lambda export, proxy: {}),
    "listener": form("global_forwarding_rule", {"proxy": "target"}, _listener),
}
