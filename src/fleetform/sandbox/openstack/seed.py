"""What a new sandbox holds, and the means to add more. Each function is safe to repeat."""

import base64
from ipaddress import ip_network

from fleetform.sandbox import Doc
from fleetform.sandbox.openstack import glance
from fleetform.sandbox.openstack.cloud import OPERATOR, Cloud, new_id
from fleetform.sandbox.openstack.neutron.networks import NETWORKS, SUBNETS
from fleetform.sandbox.openstack.neutron.security import GROUPS, RULES
from fleetform.sandbox.openstack.nova import key_pairs
from fleetform.sandbox.openstack.rules import UUID

FLAVORS = {  # vCPUs, RAM in MiB, disk in GiB
    "m1.xs": (1, 1024, 10),
    "small": (1, 2048, 20),
    "m1.small": (1, 2048, 20),
    "m1.large": (4, 8192, 80),
}
RANGES = {
    "dv": "10.0.100.0/24",
    "mgmt": "10.0.101.0/24",
    "be": "10.0.102.0/24",
    "private": "10.10.0.0/16",
    "floating": "203.0.113.0/24",
}
# Well formed, but nobody has its private half.
KEY_BLOB = b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + b"fleetform sandbox".ljust(32, b".")
PUBLIC_KEY = f"ssh-ed25519 {base64.b64encode(KEY_BLOB).decode()}"


def identity(name: str) -> Doc:
    """A UUID becomes the id. It is the name too, so that every stocked thing has one."""
    return {"id": name if UUID(name) else new_id(), "name": name}


def flavor(cloud: Cloud, name: str) -> None:
    if not cloud.named("flavor", name):
        vcpus, ram, disk = FLAVORS.get(name, (2, 4096, 40))
        cloud.save("flavor", {**identity(name), "vcpus": vcpus, "ram": ram, "disk": disk})


def balancer_flavor(cloud: Cloud, name: str) -> None:
    if not cloud.named("balancer_flavor", name):
        cloud.save("balancer_flavor", {**identity(name), "enabled": True})


def image(cloud: Cloud, name: str) -> Doc:
    if not (found := cloud.named("image", name)):
        formats = {"disk_format": "raw", "container_format": "bare", "visibility": "public"}
        found = glance.add_image(cloud, {**identity(name), **formats})
        glance.fill(cloud, found, name.encode().ljust(65536, b"\0"))
    return found


def zone(cloud: Cloud, name: str) -> None:
    cloud.save("zone", {"id": name})


def volume_zone(cloud: Cloud, name: str) -> None:
    cloud.save("volume_zone", {"id": name})


def server_group(cloud: Cloud, name: str) -> None:
    if not cloud.named("server_group", name):
        facts = {"policy": "soft-anti-affinity", "rules": {}, "user_id": OPERATOR["project_id"]}
        cloud.save("server_group", {**identity(name), **facts})


def volume_type(cloud: Cloud, name: str) -> None:
    if not cloud.named("volume_type", name):
        facts: Doc = {
            "description": None,
            "extra_specs": {},
            "os-volume-type-access:is_public": True,
        }
        cloud.save("volume_type", {**identity(name), "is_public": True, **facts})


def consistency_group(cloud: Cloud, name: str) -> None:
    if not cloud.named("consistency_group", name):
        cloud.save("consistency_group", identity(name))


def key_pair(cloud: Cloud, name: str) -> None:
    if not cloud.store.has("key_pair", f"name={name}"):
        key_pairs.add_key_pair(cloud, key_pairs.EVERYONE, name, PUBLIC_KEY)


def security_group(cloud: Cloud, name: str) -> Doc:
    return cloud.named("security_group", name) or GROUPS.add(cloud, identity(name))


def qos_policy(cloud: Cloud, name: str) -> None:
    if not cloud.named("qos_policy", name):
        facts = {"description": "", "shared": True, "is_default": False, "rules": [], "tags": []}
        cloud.save("qos_policy", {**identity(name), **OPERATOR, **facts})


def network(cloud: Cloud, name: str, *, external: bool = False) -> Doc:
    outside = {**OPERATOR, "router:external": True} if external else {}
    return cloud.named("network", name) or NETWORKS.add(cloud, {**identity(name), **outside})


def subnet(cloud: Cloud, parent: Doc, name: str, cidr: str, **options: object) -> Doc:
    place = {"network_id": parent["id"], "cidr": cidr, "ip_version": ip_network(cidr).version}
    return SUBNETS.add(cloud, {**identity(name), **place, **options})


def basics(cloud: Cloud) -> None:
    """The same things as the project's OpenStack lab, so that one test suite runs on both."""
    for name in FLAVORS:
        flavor(cloud, name)
    for name in "ipxe", "ubuntu-22.04":
        image(cloud, name)
    for name in "nova", "az2":
        zone(cloud, name)
        volume_zone(cloud, name)
    for name in "ceph-ssd", "ceph-hdd":
        volume_type(cloud, name)
    for name, cidr in RANGES.items():
        subnet(cloud, network(cloud, name, external=name == "floating"), name, cidr)
    key_pair(cloud, "my_key_pair")
    GROUPS.add(cloud, {"name": "default", "description": "Default security group"})
    group = security_group(cloud, "permit_all")
    for family in "IPv4", "IPv6":
        rule = {"security_group_id": group["id"], "direction": "ingress", "ethertype": family}
        RULES.add(cloud, rule)
