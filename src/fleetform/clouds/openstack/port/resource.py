"""A port, as the file wants it and as Neutron shows it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from fleetform.clouds.openstack.addressing import FixedIps, held_ips, resolve
from fleetform.clouds.openstack.catalog import settings_of
from fleetform.clouds.openstack.service import Json
from fleetform.clouds.openstack.settings_nic import Binding, Nic
from fleetform.clouds.shared import basics
from fleetform.model import marks
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.marks import Mark
from fleetform.model.problems import Problem
from fleetform.model.resource import Observed, Resource, noted, replaces, updates
from fleetform.spec.node import Node

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack


class Pair(NamedTuple):
    ip: str
    mac: str | None  # None for the port's own.


class DhcpOption(NamedTuple):
    name: str
    ip_version: int


@dataclass(frozen=True, kw_only=True)
class Port(Resource):
    """Its DNS name is a field of its server: Nova overwrites that on attaching the port."""

    setting: ClassVar[str] = "nics"

    name: str = updates(setting="nics")
    network: Lookup = replaces(setting="nics")
    ips: FixedIps | None = updates(None, setting="nics", disrupts=True)
    # How many addresses the file asks for, if several, so that dropping one is noticed.
    ip_count: int = noted(0, "nics")
    mac: str | None = replaces(None, setting="nics")
    security_groups: frozenset[Ref] = updates(frozenset(), shared=True, setting="security_groups")
    port_security: str | None = updates(None, shared=True, setting="nics")  # on or off
    disabled: bool = updates(False, setting="nics")
    description: str = updates("", setting="nics")
    address_pairs: frozenset[Pair] = updates(frozenset(), shared=True, setting="nics")
    dhcp_options: dict[DhcpOption, str] = updates({}, shared=True, setting="nics")
    qos_policy: Lookup | None = updates(None, shared=True, setting="nics")
    tags: frozenset[str] = updates(frozenset(), shared=True, setting="nics")
    vnic_type: str | None = replaces(None, remembered="text", setting="nics")  # None is normal.
    # Nova writes its own host here, and adds keys of its own to the profile.
    host: str | None = updates(None, remembered="digest", setting="nics")
    profile: Json = updates({}, shared=True, setting="nics")
    value_specs: Json = replaces({}, remembered="digest", setting="nics")
    # Floating IPs that the user holds: we point them here, and never release them.
    borrowed_ips: frozenset[Lookup] = updates(frozenset(), shared=True, setting="floating_ip")
    borrowed_to: str | None = updates(None, remembered="text", setting="floating_ip")
    # In no security group at all, rather than in those that Neutron would choose.
    bare: bool = False
    # Reported with the rest of the plan's problems.
    problems: tuple[Problem, ...] = ()

    @property
    def pinned(self) -> list[str]:
        return [entry.ip for entry in self.ips.entries if entry.ip] if self.ips else []

    def claims(self) -> tuple[str, ...]:
        floating = [f"the floating IP {address}" for address in self.borrowed_ips]
        floating.append(floating_claim(self.address))
        return (*address_claims(self.network, self.pinned, self.mac), *floating)

    def usage(self) -> dict[str, int]:
        return {"ports": 1}


def address_claims(network: Lookup, ips: list[str], mac: str | None) -> tuple[str, ...]:
    held = [f"the address {ip}" for ip in ips] + ([f"the MAC {mac}"] if mac else [])
    return tuple(f"{each} on network {network.id}" for each in held)


def floating_claim(port: Ref) -> str:
    """A floating IP that is being released would be in the way of its port's changes."""
    return f"the public address of {port}"


def is_filtered(cloud: "OpenStack", nic: Nic, network: Lookup) -> bool:
    """Whether the port has port security, by its own word or its network's."""
    inherited = cloud.catalog.networks.raw.get(network.id, {}).get("port_security_enabled", True)
    return bool(inherited if nic.port_security is None else nic.port_security)


def desire_port(cloud: "OpenStack", node: Node, index: int, own_groups: frozenset[Ref]) -> Port:
    catalog, nic = cloud.catalog, settings_of(node).nics[index]
    address = Address(node.key, "port", nic.key)
    live: Port | None = found.resource if (found := cloud.live.get(address)) else None
    network, ips, problems = resolve(catalog, node, index, nic, live.network if live else None)
    groups: frozenset[Ref] = frozenset()
    filtered = is_filtered(cloud, nic, network)
    if filtered and nic.takes_security_groups and (ips or network.problem):
        named = [
            cloud.security_groups.find(name, node, "nics", index, "security_groups")
            for name in nic.security_groups or ()
        ]
        problems += [group.problem for group in named if group.problem]
        groups = own_groups | frozenset(named)
        if nic.security_groups is None and not node.settings.allow:
            groups |= cloud.security_groups.default
    elif not filtered and (nic.security_groups or nic.allowed_address_pairs):
        what = "security_groups" if nic.security_groups else "allowed_address_pairs"
        cause = f"Network {network} has port security off."
        fix = "Set port_security: true on the NIC, or remove them."
        problem = Problem(f"Unusable {what}", cause, fix, node.locate("nics", index, what))
        groups = frozenset({Lookup("", what, problem)})  # So that an existing port differs too.
    binding, own_mac = nic.binding or Binding(), nic.mac or (live.mac if live else None)
    return Port(
        address=address,
        name=f"{node.name}-{nic.key}" if nic.name is None else nic.name,
        network=network,
        ips=ips,
        ip_count=len(nic.fixed_ips) if len(nic.fixed_ips) > 1 else 0,
        mac=nic.mac,
        security_groups=groups,
        port_security={True: "on", False: "off", None: None}[nic.port_security],
        disabled=not nic.admin_state_up,
        description=nic.description or "",
        address_pairs=frozenset(
            _pair(pair.ip, pair.mac, own_mac) for pair in nic.allowed_address_pairs
        ),
        dhcp_options={DhcpOption(o.name, o.ip_version): o.value for o in nic.extra_dhcp_options},
        qos_policy=catalog.qos_policies.find(nic.qos_policy, node, "nics", index, "qos_policy")
        if nic.qos_policy
        else None,
        tags=frozenset(nic.tags),
        vnic_type=None if binding.vnic_type == "normal" else binding.vnic_type,
        host=binding.host_id,
        profile=binding.profile or {},
        value_specs=nic.value_specs,
        bare=nic.security_groups is not None and filtered,
        problems=tuple(problems),
        **cloud.floating_ips.borrowed(node, nic.key),
        **basics(cloud.fleet, node),
    )


def read_port(cloud: "OpenStack", raw: Json, mark: Mark) -> Observed[Port]:
    catalog, security, qos = (
        cloud.catalog,
        raw.get("port_security_enabled"),
        raw.get("qos_policy_id"),
    )
    port = Port(
        address=mark.address,
        name=raw["name"],
        network=catalog.networks.by_id(raw["network_id"]),
        ips=held_ips(raw),
        mac=raw["mac_address"],
        security_groups=frozenset(map(cloud.security_groups.ref, raw.get("security_groups") or ())),
        port_security=None if security is None else "on" if security else "off",
        disabled=not raw["admin_state_up"],
        description=marks.from_text(raw["description"])[1],
        address_pairs=frozenset(
            _pair(each["ip_address"], each["mac_address"], raw["mac_address"])
            for each in raw.get("allowed_address_pairs") or ()
        ),
        dhcp_options={
            DhcpOption(each["opt_name"], int(each["ip_version"])): each["opt_value"]
            for each in raw.get("extra_dhcp_opts") or ()
        },
        qos_policy=catalog.qos_policies.by_id(qos) if qos else None,
        tags=frozenset(raw.get("tags") or ()),
        vnic_type=raw.get("binding:vnic_type"),
        profile=raw.get("binding:profile") or {},
        borrowed_ips=cloud.floating_ips.lent_to(raw["id"]),
    )
    return Observed(
        resource=port,
        id=raw["id"],
        mark=mark,
        created=raw.get("created_at", ""),
        attached=bool(raw["device_id"]),
        raw=raw,
    )


def _pair(ip: str, mac: str | None, own_mac: str | None) -> Pair:
    return Pair(ip, None if mac == own_mac else mac)
