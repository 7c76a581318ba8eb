"""What people call each setting in their own variables.

A target is a setting's path in the fleet file. One that starts with "@" is no setting: `nodes`
or `networks` works settings out from it. The fleet file's own spellings need no entry.
"""

import re
from collections import Counter
from collections.abc import Iterator

from fleetform.spec.tree import Item

_NODE = {
    "@name": "name label",
    "@hostname": "hostname host_name fqdn display_name",
    "@fleet": "fleet cluster cluster_name stack_name prefix name_prefix",
    "@group": "group role group_name pool_name",
    "@count": "count replicas number num quantity amount instances nodes servers vms "
    "desired_count desired_size desired_capacity pool_size group_size cluster_size "
    "target_size",
    "@zones": "zones azs az_list availability_zones",
    "@region": "region region_name",
    "@project": "project project_name project_id tenant tenant_name tenant_id",
    "@profile": "profile",
    "flavor": "flavour flavor_name flavor_id flavor_ref flavour_name instance_type machine_type",
    "image": "ami ami_id image_name image_id image_ref image_type image_family image_uuid os "
    "source_image source_image_family",
    "zone": "az availability_zone zone_name",
    "key_pair": "keypair key_name key_pair_name keypair_name ssh_key_name ssh_key_pair ssh_keypair",
    "@ssh_key": "ssh_key ssh_public_key public_key ssh_pub_key public_key_path ssh_key_file "
    "ssh_public_key_path ssh_public_key_file",
    "@ssh_user": "ssh_user ssh_username admin_user admin_username",
    "nics": "ports interfaces network_interfaces network_interface",
    "@nic.network": "network networks net nets net_type net_name net_id network_name network_id "
    "network_names network_ids network_uuid vpc vpc_id vpc_name",
    "@nic.subnet": "subnet subnets subnet_id subnet_ids subnet_name subnet_names subnetwork "
    "net_subnet",
    "@nic.ip": "ip ips net_ip net_ips ip_address ip_addresses private_ip private_ips fixed_ip "
    "fixed_ips fixed_ip_v4 network_ip internal_ip ipv4_address",
    "@nic.mac": "mac macs net_mac net_macs mac_address mac_addresses",
    "security_groups": "security_group secgroup secgroups sec_groups net_secgroup net_secgroups "
    "security_group_id security_group_ids security_group_names vpc_security_group_ids sg sgs",
    "boot_volume": "boot_disk root_volume root_disk root_block_device",
    "boot_volume.size": "disk disk_size volume_size root_size boot_size boot_disk_size "
    "root_disk_size boot_volume_size root_volume_size os_disk_size",
    "boot_volume.type": "disk_type volume_type boot_disk_type root_disk_type boot_volume_type "
    "root_volume_type",
    "boot_volume.snapshot": "snapshot_id",
    "volumes": "data_volumes data_disks extra_volumes extra_disks additional_volumes "
    "additional_disks ebs_volumes ebs_block_device ebs_block_devices disks",
    "@data.size": "data_disk_size data_volume_size extra_disk_size extra_volume_size",
    "@data.type": "data_disk_type data_volume_type extra_disk_type extra_volume_type",
    "@public": "floating_ip fip assign_floating_ip create_floating_ip eip create_eip elastic_ip",
    "@ephemeral": "public_ip external_ip assign_public_ip associate_public_ip "
    "associate_public_ip_address",
    "@pool": "floating_ip_pool floatingip_pool fip_pool floating_ip_network floating_network "
    "public_ip_network public_network external_network external_network_name",
    "server_group": "server_group_policy affinity_policy",
    "scheduler_hints.group": "server_group_id",
    "user_data": "userdata cloud_init cloudinit cloud_config",
    "@user_data_file": "user_data_file user_data_path cloud_init_file",
    "@startup_script": "startup_script metadata_startup_script",
    "@tags": "tags network_tags",
    "@labels": "labels",
    "metadata": "properties",
    "admin_pass": "admin_password",
    "iam_instance_profile": "instance_profile iam_profile",
    "local_ssds": "nvme_count local_ssd_count ssd_count scratch_disks scratch_disk_count",
    "service_account": "service_account_email",
    "spot": "use_spot",
    "protect": "deletion_protection disable_api_termination prevent_destroy",
}
_VOLUME = {"size": "volume_size disk_size", "type": "volume_type disk_type"}
_SCOPES = {
    "": _NODE,
    "nics": {
        "network": "net net_type network_name network_id uuid vpc vpc_id",
        "subnet": "subnet_id subnet_name subnetwork",
        "ip": "ip_address address private_ip fixed_ip fixed_ip_v4 network_ip net_ip",
        "mac": "mac_address net_mac",
        "security_groups": "security_group_ids secgroups",
        "port_security": "port_security_enabled",
    },
    "nics.fixed_ips": {"ip": "ip_address", "subnet": "subnet_id"},
    "nics.allowed_address_pairs": {"ip": "ip_address", "mac": "mac_address"},
    "boot_volume": _VOLUME | {"@image": "image image_name image_id source_image"},
    "volumes": _VOLUME | {"@name": "name", "id": "volume_id", "device": "device_name"},
}
TARGETS = {
    scope: {word: target for target, words in table.items() for word in words.split()}
    for scope, table in _SCOPES.items()
}
_PREFIX = re.compile(
    r"^((instance|vm|node|server|machine)s?|compute|default|common|os|openstack|aws|ec2|gcp|gce"
    r"|num|number_of)_"
)
_MACHINES = re.compile(
    r"(^|_)(servers|nodes|instances|vms|machines|hosts|hostnames|workers|masters|agents"
    r"|(node|instance|vm|worker|agent)_?(groups|pools|names))$|^server_names$"
)
_ROLE = re.compile(
    r"(^|_)(node|instance|server|vm|machine|host|master|worker|agent|minion|slave|manager|leader"
    r"|follower|control(ler|_?plane)?|cp|compute|storage|etcd|bastion|jump(host|box)?|login|head"
    r"|edge|gateway|ingress|infra|proxy|web|app|api|db|database|frontend|backend|broker|client"
    r"|runner|seed|mon|monitor|osd|gpu_node|zookeeper|kafka|cache)s?$"
)
_OTHER_THINGS = re.compile(
    r"(^|_)(v?cpus?|cores?|ram|memory|disks?|volumes?|ssds?|nvme|subnets?|azs?|zones?|ports?|users?"
    r"|retry|retries|dns|ntp|name_?servers|allowed|known|pods?|days|threads?|bits|shards?|rules?"
    r"|(ip|nic|gpu|accelerator)s?_count|vlan|project)(_|$)"
)
_MAY_BE_A_FLAVOR = {"size": r"[a-zA-Z].*", "type": r"[a-z]+[0-9]\w*[.-].+"}
_CLOUD_KEYS = {
    "openstack": r"flavou?r.*|.*_flavou?r|net_(mac|type)|floating_?ip.*|key_?pair.*|secgroups?"
    r"|tenant.*|openstack_.*",
    "aws": r"ami(_id)?|.*_ami|(.*_)?instance_type|iam_.*|vpc_security_group_ids|(aws|ec2)_.*",
    "gcp": r"(.*_)?machine_type|nvme_count|subnetwork|service_account.*|preemptible|(gcp|gce)_.*",
}
_CLOUD_VALUES = {
    "aws": r"(ami|subnet|sg|vpc)-[0-9a-fx]{5,}|[a-z]{2}-[a-z]+-[0-9][a-z]?",
    "gcp": r"[a-z]{2,}[-_][a-z]+[0-9]-[a-f]|[a-z][0-9]d?-(standard|highmem|highcpu)-[0-9]+",
}


def normal(key: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[- ]", "_", key).lower()


def targets(scope: str, key: str) -> Iterator[str]:
    """Yield what a key may stand for, the likeliest first."""
    word = normal(key)
    plain = re.sub(r"_(in_)?gi?b$", "", word)
    for form in dict.fromkeys((word, plain, _PREFIX.sub("", plain))):
        if target := TARGETS.get(scope, {}).get(form):
            yield target
        if form.isidentifier():
            yield form


def node_target(key: str, item: Item) -> str:
    """Return the target of a node's key, or nothing if no table has it."""
    if pattern := _MAY_BE_A_FLAVOR.get(_PREFIX.sub("", normal(key))):
        return "flavor" if re.fullmatch(pattern, (item.text or "")[:99]) else _first_target(key)
    target = _first_target(key)
    if target == "@nic.network" and (any(entry.map for entry in item.items) or "name" in item.map):
        return "nics"
    return "floating_ip" if target == "@public" and item.map else target


def _first_target(key: str) -> str:
    return next((target for target in targets("", key) if target in _NODE), "")


def names_machines(key: str) -> bool:
    return bool(_MACHINES.search(normal(key))) and not counts_other_things(key)


def is_role(word: str) -> bool:
    """Whether people call a kind of server by this word."""
    return bool(_ROLE.search(normal(word)))


def counts_other_things(key: str) -> bool:
    """Whether a key such as cpu_count or dns_servers is about something else than the servers."""
    return bool(_OTHER_THINGS.search(normal(key)))


def singular(word: str) -> str:
    return re.sub(r"(?<=\w[^siu0-9])s$|(?<=vm|db)s$", "", normal(word))


def cloud_hints(key: str, item: Item) -> Counter[str]:
    """Count what speaks for each cloud. A value says more than a key."""
    hints = Counter(c for c, keys in _CLOUD_KEYS.items() if re.fullmatch(keys, normal(key)[:99]))
    for cloud, values in _CLOUD_VALUES.items():
        hints[cloud] += 2 * bool(re.fullmatch(values, (item.text or "")[:99]))
    children = enumerate(item.value) if isinstance(item.value, list) else item.map.items()
    for name, child in children:
        hints += cloud_hints(str(name), child)
    return hints
