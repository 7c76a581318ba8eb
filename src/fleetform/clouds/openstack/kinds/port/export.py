"""A port in Terraform."""

import json
from collections.abc import Iterator
from typing import Any

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.data_sources import (
    findable_id,
    id_of,
    loans,
    network_id,
    subnet_id,
    texts,
    with_others,
)
from fleetform.clouds.openstack.kinds.addressing import held_ips
from fleetform.clouds.openstack.kinds.port.resource import Port
from fleetform.clouds.openstack.settings import settings_of
from fleetform.clouds.terraform import Attr, Blocks, Body, Export, Pinned, TerraformMapping, block
from fleetform.model.resource import Observed


def _port(export: Export[Catalog], port: Port) -> Body:
    nic = next(n for n in settings_of(export.node(port)).nics if n.key == port.address.key)
    asked = [(entry.subnet, entry.ip) for entry in nic.fixed_ips]

    def held(found: Observed[Port]) -> list[Any]:
        answers = port.ips.among(held_ips(found.raw)) if port.ips else []
        return [[each.subnet.id, each.ip] for each in answers if each and each.subnet]

    pinned = export.pin(port.address, "ips", held, [nic.network, asked])
    fixed = pinned or [[subnet_id(export, nic.network, *each), each[1]] for each in asked]
    if port.network.own and not nic.no_fixed_ip:
        # Naming the subnet is what makes Terraform create the port after it.
        fixed = [[subnet_id(export, nic.network, None), ip] for _, ip in fixed or [(None, None)]]
    groups = [
        findable_id(export, "security_group", each)
        for each in sorted(port.security_groups, key=str)
    ]
    profile = nic.binding and nic.binding.profile
    return {
        "network_id": network_id(export, nic.network, asked[0][0] if asked else None),
        "mac_address": port.mac,
        "dns_name": nic.dns_name and nic.dns_name.lower(),
        "admin_state_up": not port.disabled,
        "port_security_enabled": nic.port_security,
        "security_group_ids": groups or None,
        "no_security_groups": (not groups and nic.security_groups is not None) or None,
        "no_fixed_ip": nic.no_fixed_ip or None,
        "qos_policy_id": id_of("qos_policy", port.qos_policy),
        "value_specs": texts(port.value_specs) or None,
        "tags": with_others(export, port, "tags"),
        "fixed_ip": Blocks({"subnet_id": id_, "ip_address": Pinned(ip)} for id_, ip in fixed),
        "allowed_address_pairs": Blocks(
            {"ip_address": ip, "mac_address": mac}
            for ip, mac in sorted(port.address_pairs, key=str)
        ),
        "extra_dhcp_option": Blocks(
            {"name": name, "value": value, "ip_version": version}
            for (name, version), value in port.dhcp_options.items()
        ),
        "binding": block(
            host_id=nic.binding and nic.binding.host_id,
            vnic_type=port.vnic_type,
            profile=json.dumps(profile) if profile else None,
        ),
    }


def _port_differs(export: Export[Catalog], found: Observed[Port]) -> Iterator[str]:
    yield "description"
    wanted, held = export.desired[found.address], found.resource
    if held.address_pairs != wanted.address_pairs:
        yield "allowed_address_pairs"
    if held.dhcp_options != wanted.dhcp_options:
        yield "extra_dhcp_option"


PORT_MAPPING = TerraformMapping(
    "openstack_networking_port_v2",
    arguments=_port,
    unread_on_import=(
        *("fixed_ip", "no_fixed_ip", "security_group_ids", "no_security_groups"),
        *("value_specs", "tags"),
    ),
    ignored_after_import=_port_differs,
    companions=lambda export, port: loans(export, port, Attr(port.address), port.borrowed_to),
)
