"""A port, as the file wants it and as Neutron shows it."""

from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from typing import Any, ClassVar, NamedTuple

from fleetform.clouds import passthrough
from fleetform.clouds.networks import own_or
from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.kinds.addressing import FixedIp, FixedIps, held_ips, resolve_nic
from fleetform.clouds.openstack.kinds.loans import floating_claim, lent_to, to_borrow, was_allocated
from fleetform.clouds.openstack.kinds.security_group import find_group, group_ref
from fleetform.clouds.openstack.settings import settings_of
from fleetform.clouds.openstack.settings_nic import Binding, Nic
from fleetform.clouds.shared import failed, held_groups, nic_basics
from fleetform.engine.observation import View
from fleetform.model import marks
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.effects import INTERRUPTS, NONE, Effect, if_dropped, if_set
from fleetform.model.marks import Mark
from fleetform.model.problems import Problem
from fleetform.model.resource import Observed, Resource, replaces, updates
from fleetform.spec.node import Node


class Pair(NamedTuple):
    ip: str
    mac: str | None  # None for the port's own.


class DhcpOption(NamedTuple):
    name: str
    ip_version: int


def _if_fewer(old: str, new: int, port: "Port") -> Effect:
    return INTERRUPTS if new < int(old or 0) else NONE


@dataclass(frozen=True, kw_only=True)
class Port(Resource):
    """Its DNS name is a field of its server: Nova overwrites that on attaching the port."""

    removal = INTERRUPTS

    setting: ClassVar[str] = "nics"

    name: str = updates(effect=NONE, setting="name", terraform="name")
    network: Lookup = replaces(setting="nics")
    ips: FixedIps | None = updates(None, effect=INTERRUPTS, setting="nics")
    # How many addresses the file asks for, if several, so that dropping one is noticed.
    ip_count: int = updates(0, effect=_if_fewer, remembered="text", setting="nics")
    mac: str | None = replaces(None, setting="nics.mac", api="mac_address")
    security_groups: frozenset[Ref] = updates(
        frozenset(), effect=if_dropped, paced=False, shared=True, setting="security_groups"
    )
    # "on" or "off".
    port_security: str | None = updates(None, effect=INTERRUPTS, shared=True, setting="nics")
    disabled: bool = updates(False, effect=if_set, setting="nics")
    description: str = updates("", effect=NONE, setting="nics", terraform="description")
    address_pairs: frozenset[Pair] = updates(
        frozenset(), effect=if_dropped, shared=True, setting="nics"
    )
    dhcp_options: dict[DhcpOption, str] = updates({}, effect=NONE, shared=True, setting="nics")
    qos_policy: Lookup | None = updates(None, effect=NONE, shared=True, setting="nics")
    tags: frozenset[str] = updates(frozenset(), effect=NONE, shared=True, setting="nics")
    vnic_type: str | None = replaces(None, remembered="text", setting="nics")  # None is normal.
    # Nova writes its own host here, and adds keys of its own to the profile.
    host: str | None = updates(None, effect=INTERRUPTS, remembered="digest", setting="nics")
    profile: Json = updates({}, effect=INTERRUPTS, shared=True, setting="nics")
    value_specs: Json = replaces({}, remembered="digest", setting="nics")
    # Floating IPs that the user holds: we point them here, and never release them.
    borrowed_ips: frozenset[Lookup] = updates(
        frozenset(), effect=if_dropped, shared=True, setting="floating_ip"
    )
    borrowed_to: str | None = updates(
        None, effect=if_dropped, remembered="text", setting="floating_ip"
    )
    # In no security group at all, rather than in those that Neutron would choose.
    bare: bool = False
    # Reported with the rest of the plan's problems.
    problems: tuple[Problem, ...] = ()

    @property
    def pinned(self) -> list[str]:
        return [entry.ip for entry in self.ips.entries if entry.ip] if self.ips else []

    def awaits_address(self, catalog: Catalog) -> tuple[Address, ...]:
        """Return its server, if the port gets an address only when that boots."""
        left_to_neutron = self.ips == FixedIps((FixedIp(),))
        routed = left_to_neutron and catalog.is_routed(self.network)
        return (Address(self.address.node, "server"),) if routed else ()

    def claims(self) -> tuple[str, ...]:
        floating = [f"the floating IP {address}" for address in self.borrowed_ips]
        floating.append(floating_claim(self.address))
        return (*address_claims(self.network, self.pinned, self.mac), *floating)

    def shown_to_peers(self) -> bool:
        return True

    def usage(self) -> dict[str, int]:
        return {"ports": 1}


def subnets_of(catalog: Catalog, port: Port) -> list[Json]:
    """Return the subnets from which a port's first address may come."""
    known = catalog.subnets_of.get(port.network.id)
    if not (known and port.ips and port.ips.entries):
        return []
    subnet, ip = port.ips.entries[0]
    return [
        raw
        for id_, raw in known.raw.items()
        if (not subnet or subnet.id == id_)
        and (not ip or ip_address(ip) in ip_network(raw["cidr"], strict=False))
    ]


def address_claims(network: Lookup, ips: list[str], mac: str | None) -> tuple[str, ...]:
    held = [f"the address {ip}" for ip in ips] + ([f"the MAC {mac}"] if mac else [])
    return tuple(f"{each} on network {network.id}" for each in held)


def is_filtered(view: View[Catalog], nic: Nic, network: Lookup) -> bool:
    """Whether the port has port security, by its own word or its network's."""
    inherited = view.catalog.networks.raw.get(network.id, {}).get("port_security_enabled", True)
    return bool(inherited if nic.port_security is None else nic.port_security)


def build_port(
    view: View[Catalog], node: Node, index: int, own_groups: frozenset[Ref], has_rules: bool
) -> Port:
    """`own_groups` are the fleet's own. A node that has no rules is in `default` too."""
    catalog, nic = view.catalog, settings_of(node).nics[index]
    address = Address(node.key, "port", nic.key)
    live: Port | None = found.resource if (found := view.live.get(address)) else None
    network, ips, problems = resolve_nic(catalog, node, index, nic, live.network if live else None)
    groups: frozenset[Ref] = frozenset()
    filtered = is_filtered(view, nic, network)
    if filtered and nic.takes_security_groups and (ips or network.problem):
        named = [
            find_group(view, name, node, "nics", index, "security_groups")
            for name in nic.security_groups or ()
        ]
        held = held_groups(view, node, index, address)
        # `default` comes and goes with the node's rules, unless the file names groups.
        if held is not None and (nic.security_groups is not None or held - catalog.default_groups):
            named = list(held)
        problems += [group.problem for group in named if group.problem]
        groups = own_groups | frozenset(named)
        if nic.security_groups is None and not has_rules and not named:
            groups |= catalog.default_groups
    elif not filtered and (nic.security_groups or nic.allowed_address_pairs):
        what = "security_groups" if nic.security_groups else "allowed_address_pairs"
        cause = f"Network {network} has port security off."
        fix = "Set port_security: true on the NIC, or remove them."
        problem = Problem(f"Unusable {what}", cause, fix, node.locate("nics", index, what))
        groups = frozenset({Lookup("", what, problem)})  # So that an existing port differs too.
    binding, own_mac = nic.binding or Binding(), nic.mac or (live.mac if live else None)
    fields = nic_basics(view, node)
    if nic.name is not None:  # Then its name is part of `nics`, and does not follow the node's.
        fields["ignored"] -= {"name"}
        fields["ignored"] |= {"name"} if "nics" in fields["ignored"] else set()
    return Port(
        address=address,
        name=f"{node.name}-{nic.key}" if nic.name is None else nic.name,
        network=network,
        ips=ips,
        ip_count=len(nic.fixed_ips) if len(nic.fixed_ips) > 1 else 0,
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
        bare=nic.security_groups is not None
        and filtered
        and "security_group" not in catalog.absent,
        problems=tuple(problems),
        **_borrowed(view, node, nic.key),
        **passthrough.from_settings(Port, nic, "nics"),
        **fields,
    )


def _borrowed(view: View[Catalog], node: Node, nic: str) -> dict[str, Any]:
    """Return the fields for the floating IP that the node borrows."""
    wanted, own = settings_of(node).floating_ip, Address(node.key, "floating_ip")
    if not (wanted and wanted.address and wanted.nic == nic) or was_allocated(
        view, own, wanted.address
    ):
        return {}
    address = to_borrow(view, wanted.address, node, "floating_ip", "address")
    if wanted.network and not address.problem:
        raw = view.listing.docs("floating_ip")[address.id]
        home = view.catalog.networks.by_id(raw["floating_network_id"])
        if wanted.network not in (home.id, home.name):
            summary, at = f"{address} is not on {wanted.network}", node.locate("floating_ip")
            address = failed(wanted.address, summary, f"It is on {home}.", "Remove network.", at)
    return {"borrowed_ips": frozenset({address}), "borrowed_to": wanted.fixed_ip}


def parse_port(view: View[Catalog], raw: Json, mark: Mark) -> Observed[Port]:
    catalog = view.catalog
    security, qos = raw.get("port_security_enabled"), raw.get("qos_policy_id")
    port = Port(
        address=mark.address,
        name=raw["name"],
        network=own_or(view.listing, catalog.networks.by_id(raw["network_id"])),
        ips=held_ips(raw),
        security_groups=frozenset(group_ref(view, id_) for id_ in raw.get("security_groups") or ()),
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
        borrowed_ips=lent_to(view, raw["id"]),
        **passthrough.from_document(Port, raw),
    )
    return Observed(
        resource=port,
        id=raw["id"],
        mark=mark,
        created=raw.get("created_at", ""),
        attached=bool(raw["device_id"]),
        ips=tuple(each["ip_address"] for each in raw["fixed_ips"]),
        raw=raw,
    )


def _pair(ip: str, mac: str | None, own_mac: str | None) -> Pair:
    return Pair(ip, None if mac == own_mac else mac)
