"""Balancers and their parts as resources of the OpenStack provider."""

from typing import Any

from fleetform.clouds.openstack.balancer.resources import Balancer, HealthCheck, Listener, Member
from fleetform.clouds.openstack.catalog import settings_of
from fleetform.clouds.openstack.terraform import lookups
from fleetform.clouds.openstack.terraform.lookups import Job
from fleetform.clouds.terraform import Attr, Body, Pinned, TerraformMapping
from fleetform.model.address import Address
from fleetform.model.resource import Observed


def _named(export: Job, part: Any) -> Body:
    """An adopted part has kept its name."""
    held = export.pin(part.address, "name", lambda found: [found.raw["name"]])
    return {"name": (held[0] if held else part.name) or None}


def _balancer(export: Job, balancer: Balancer) -> Body:
    wanted = export.cloud.fleet.load_balancers[balancer.address.key]
    place = [wanted.network, wanted.subnet]
    return _named(export, balancer) | {
        "vip_network_id": None if wanted.subnet else lookups.network_id(*place),
        "vip_subnet_id": wanted.subnet and lookups.subnet_id(wanted.network, wanted.subnet),
        "vip_address": export.pin(balancer.address, "ip", lambda f: f.raw["vip_address"], place),
    }


def _listener(export: Job, listener: Listener) -> Body:
    idle = listener.idle_timeout and listener.idle_timeout * 1000
    order = export.pin(listener.address, "allow", lambda f: f.raw["allowed_cidrs"], listener.allow)
    return _named(export, listener) | {
        "protocol_port": Pinned(listener.port),
        "allowed_cidrs": order or sorted(listener.allow) or None,
        "timeout_client_data": idle,
        "timeout_member_data": idle,
    }


def _pool(export: Job, pool: Any) -> Body:
    method = export.pin(pool.address, "method", lambda found: found.raw["lb_algorithm"])
    # An import ties a pool to its listener, where it has one.
    listener = Attr(pool.address._replace(kind="listener"))
    return _named(export, pool) | {"listener_id": listener, "lb_method": method or "ROUND_ROBIN"}


def _member(export: Job, member: Member) -> Body:
    port = member.nic
    assert port
    nic = next(n for n in settings_of(export.node(member)).nics if n.key == port.key)
    subnet, ip = (nic.fixed_ips[0].subnet, nic.fixed_ips[0].ip) if nic.fixed_ips else (None, None)
    held = export.pins.get(f"{port} ips")
    return {
        "address": lookups.first_ip(export, port),
        "subnet_id": held[1][0][0] if held else lookups.subnet_id(nic.network, subnet, ip),
    }


def _member_id(export: Job, found: Observed[Member]) -> str:
    return f"{found.raw['pool_id']}/{found.id}"


def _monitor(export: Job, check: HealthCheck) -> Body:
    usual = export.cloud.balancing.health_checks.body(check, export.cloud.owner.mark(check))
    names = ("delay", "timeout", "max_retries", "max_retries_down", "expected_codes")
    held = export.pin(check.address, "pace", lambda f: {n: f.raw[n] for n in names}, check.protocol)
    return held or {name: usual[name] for name in names}


def _marked(*arguments: str) -> Any:
    return lambda export, found: arguments


def _vip(balancer: Address) -> Attr:
    return Attr(balancer, "vip_port_id")


FORMS = {
    "load_balancer": TerraformMapping(
        "openstack_lb_loadbalancer_v2",
        rest=_balancer,
        differs=_marked("description"),
        beside=lambda export, balancer: lookups.loans(export, balancer, _vip(balancer.address)),
    ),
    "listener": TerraformMapping(
        "openstack_lb_listener_v2",
        {"balancer": "loadbalancer_id", "protocol": "protocol"},
        _listener,
        differs=_marked("description"),
    ),
    "pool": TerraformMapping(
        "openstack_lb_pool_v2", {"protocol": "protocol"}, _pool, differs=_marked("description")
    ),
    "member": TerraformMapping(
        "openstack_lb_member_v2",
        {"pool": "pool_id", "target_port": "protocol_port", "health_port": "monitor_port"},
        _member,
        differs=_marked("name"),
        import_id=_member_id,
    ),
    "health_check": TerraformMapping(
        "openstack_lb_monitor_v2",
        {"pool": "pool_id", "protocol": "type", "path": "url_path"},
        _monitor,
        differs=_marked("name"),
    ),
}
