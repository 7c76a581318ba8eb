"""Ports. We make them before their server, so addresses outlive it."""

import asyncio
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple
from urllib.parse import quote

from fleetform.clouds.openstack.addressing import FixedIps, held_ips, resolve
from fleetform.clouds.openstack.catalog import settings_of
from fleetform.clouds.openstack.kind import ApiKind, given
from fleetform.clouds.openstack.service import Json, Service
from fleetform.clouds.shared import basics
from fleetform.engine.calls import CloudError
from fleetform.engine.cloud import Update
from fleetform.model import marks
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.marks import Mark
from fleetform.model.plan import Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Found, Resource, noted, replaces, updates
from fleetform.spec import Node

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack

# The fields that a cloud has only with an extension.
_EXTENSIONS = {
    "port_security": "port-security",
    "address_pairs": "allowed-address-pairs",
    "dhcp_options": "extra_dhcp_opt",
    "dns_name": "dns-integration",
    "tags": "standard-attr-tag",
    "vnic_type": "binding",
}


class Pair(NamedTuple):
    ip: str
    mac: str | None  # None for the port's own.


class DhcpOption(NamedTuple):
    name: str
    ip_version: int


@dataclass(frozen=True, kw_only=True)
class Port(Resource):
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
    dns_name: str | None = updates(None, shared=True, setting="nics")
    qos_policy: Lookup | None = updates(None, shared=True, setting="nics")
    tags: frozenset[str] = updates(frozenset(), shared=True, setting="nics")
    vnic_type: str | None = replaces(None, setting="nics")
    binding: Json = updates({}, remembered="digest", setting="nics")
    value_specs: Json = replaces({}, remembered="digest", setting="nics")
    # Floating IPs that the user holds: we point them here, and never release them.
    borrowed_ips: frozenset[Lookup] = updates(frozenset(), shared=True, setting="floating_ip")
    borrowed_to: str | None = updates(None, remembered="text", setting="floating_ip")
    # In no security group at all, rather than in those that Neutron would choose.
    bare: bool = False

    def claims(self) -> tuple[str, ...]:
        ips = [entry.ip for entry in self.ips.entries if entry.ip] if self.ips else []
        return _claims(self.network, ips, self.mac) + tuple(
            f"the floating IP {address}" for address in self.borrowed_ips
        )

    def usage(self) -> dict[str, int]:
        return {"ports": 1}


def _claims(network: Lookup, ips: list[str], mac: str | None) -> tuple[str, ...]:
    held = [f"the address {ip}" for ip in ips] + ([f"the MAC {mac}"] if mac else [])
    return tuple(f"{each} on network {network.id}" for each in held)


class Ports(ApiKind[Port]):
    kinds, path, singular = ("port",), "/ports", "port"

    def __init__(self, cloud: "OpenStack", service: Service) -> None:
        super().__init__(cloud, service)
        self._borrowing = asyncio.Lock()
        self._freed: dict[tuple[Address, Lookup], FixedIps] = {}

    def desire(self, node: Node, index: int, own_groups: frozenset[Ref]) -> Port:
        catalog, nic = self.cloud.catalog, settings_of(node).nics[index]
        network, ips = resolve(catalog, node, index, nic)
        groups: frozenset[Ref] = frozenset()
        secured = catalog.networks.raw.get(network.id, {}).get("port_security_enabled", True)
        if nic.takes_security_groups and ips and (secured or nic.port_security):
            groups = own_groups | {
                catalog.security_groups.find(name, node, "nics", index, "security_groups")
                for name in nic.security_groups or ()
            }
            if nic.security_groups is None and not node.settings.allow:
                groups |= self.cloud.security_groups.default
        elif nic.security_groups and not secured:
            cause = f"Network {network} has port security off, so it would ignore them."
            fix = "Set port_security: true on the NIC, or remove its security groups."
            at = node.locate("nics", index)
            groups = frozenset(
                {Lookup("", "", Problem("Unusable security groups", cause, fix, at))}
            )
        binding = nic.binding
        return Port(
            address=Address(node.key, "port", nic.key),
            name=nic.name or f"{node.name}-{nic.key}",
            network=network,
            ips=ips,
            ip_count=len(nic.fixed_ips) if len(nic.fixed_ips) > 1 else 0,
            mac=nic.mac,
            security_groups=groups,
            port_security={True: "on", False: "off", None: None}[nic.port_security],
            disabled=not nic.admin_state_up,
            description=nic.description or "",
            address_pairs=frozenset(
                self._pair(node, nic.key, pair.ip, pair.mac) for pair in nic.allowed_address_pairs
            ),
            dhcp_options={
                DhcpOption(o.name, o.ip_version): o.value for o in nic.extra_dhcp_options
            },
            dns_name=nic.dns_name and nic.dns_name.lower(),
            qos_policy=catalog.qos_policies.find(nic.qos_policy, node, "nics", index, "qos_policy")
            if nic.qos_policy
            else None,
            tags=frozenset(nic.tags),
            vnic_type=binding.vnic_type if binding else None,
            binding=given({"binding:host_id": binding.host_id, "binding:profile": binding.profile})
            if binding
            else {},
            value_specs=nic.value_specs,
            bare=nic.security_groups is not None and bool(secured),
            **self.cloud.floating_ips.borrowed(node, nic.key),
            **basics(self.cloud.fleet, node),
        )

    def read(self, raw: Json, mark: Mark) -> Found[Port]:
        catalog, security = self.cloud.catalog, raw.get("port_security_enabled")
        port = Port(
            address=mark.address,
            name=raw["name"],
            network=catalog.networks.by_id(raw["network_id"]),
            ips=held_ips(raw),
            mac=raw["mac_address"],
            security_groups=frozenset(
                map(self.cloud.security_groups.ref, raw.get("security_groups") or ())
            ),
            port_security=None if security is None else "on" if security else "off",
            disabled=not raw["admin_state_up"],
            description=marks.from_text(raw["description"])[1],
            address_pairs=frozenset(
                Pair(
                    p["ip_address"],
                    None if p["mac_address"] == raw["mac_address"] else p["mac_address"],
                )
                for p in raw.get("allowed_address_pairs") or ()
            ),
            dhcp_options={
                DhcpOption(each["opt_name"], int(each["ip_version"])): each["opt_value"]
                for each in raw.get("extra_dhcp_opts") or ()
            },
            dns_name=raw.get("dns_name") or None,
            qos_policy=catalog.qos_policies.by_id(qos)
            if (qos := raw.get("qos_policy_id"))
            else None,
            tags=frozenset(raw.get("tags") or ()),
            vnic_type=raw.get("binding:vnic_type"),
            borrowed_ips=self.cloud.floating_ips.lent_to(raw["id"]),
        )
        attached = bool(raw["device_id"])
        created = raw.get("created_at", "")
        return Found(
            resource=port, id=raw["id"], mark=mark, created=created, attached=attached, raw=raw
        )

    def foreign_claims(self, raw: Json) -> Iterable[str]:
        ips = [each["ip_address"] for each in raw["fixed_ips"]]
        return _claims(Lookup(raw["network_id"]), ips, raw["mac_address"])

    async def create(self, desired: Port, mark: Mark) -> Found[Port]:
        body = self._body(desired, {k: value for k, value in vars(desired).items() if value}, None)
        body |= {
            "network_id": desired.network.id,
            "description": marks.to_text(mark, desired.description),
            "mac_address": desired.mac,
            "binding:vnic_type": desired.vnic_type,
        }
        if desired.bare:
            body.setdefault("security_groups", [])
        if desired.ips:
            # A port that is made again, for a new MAC say, keeps its addresses.
            held = self._freed.get((desired.address, desired.network), FixedIps(()))
            if (asked := desired.ips.request(held)) != [{}]:
                body["fixed_ips"] = asked
        return await self.post(given(body) | desired.value_specs)

    async def change(self, update: Update[Port]) -> None:
        desired, found, diffs = update.desired, update.found, update.diffs
        body = self._body(desired, {name: diff.new for name, diff in diffs.items()}, found.resource)
        if "description" in diffs:
            body["description"] = marks.to_text(update.interim_mark, desired.description)
        fewer = "ip_count" in diffs and desired.ip_count < int(diffs["ip_count"].old or 0)
        if desired.ips and ("ips" in diffs or fewer):
            first = {
                "subnet_id": next(iter(self.cloud.catalog.subnets_of[desired.network.id].raw), "")
            }
            body["fixed_ips"] = [each or first for each in desired.ips.request(held_ips(found.raw))]
        if body:
            await self.put(found.id, body)
        if tags := diffs.get("tags"):
            for tag in sorted(tags.old ^ tags.new):
                send = self.service.put if tag in tags.new else self.service.delete
                await send(f"/ports/{found.id}/tags/{quote(tag, safe='')}")
        if "borrowed_ips" in diffs or "borrowed_to" in diffs:
            held = found.resource.borrowed_ips
            kept = diffs["borrowed_ips"].new if "borrowed_ips" in diffs else held
            # An address may be moving between two of our ports.
            async with self._borrowing:
                for address in held - kept:
                    await self.cloud.floating_ips.withdraw(address.id, found.id)
                for address in desired.borrowed_ips:
                    await self.cloud.floating_ips.point(address.id, found.id, desired.borrowed_to)

    async def delete(self, found: Found[Port]) -> None:
        raw = (
            await self.fetch_one(found.id) if self.raw.get(found.id, {}).get("device_id") else None
        )
        if raw and (device := raw["device_id"]):
            if device in self.cloud.servers.ours:
                await self.cloud.servers.attachments.detach_port(device, found.id)
            elif await self.cloud.servers.fetch_one(device):
                raise CloudError(f"someone attached it to server {device}; detach it there first")
        await super().delete(found)
        self._freed[found.address, found.resource.network] = held_ips(found.raw)

    def check(self, change: Change) -> Iterator[Problem]:
        yield from super().check(change)
        node = self.cloud.nodes[change.address.node]
        for name, extension in _EXTENSIONS.items():
            if getattr(change.desired, name) and extension not in self.cloud.extensions:
                cause = f"Its Neutron lacks the extension {extension}."
                fix = "Remove the setting."
                yield Problem(f"This cloud has no {name} on ports", cause, fix, node.locate("nics"))

    def _pair(self, node: Node, key: str, ip: str, mac: str | None) -> Pair:
        port = self.cloud.live.get(Address(node.key, "port", key))
        fixed = next(nic.mac for nic in settings_of(node).nics if nic.key == key)
        return Pair(ip, None if mac == (fixed or (port and port.resource.mac)) else mac)

    def _body(self, desired: Port, new: dict[str, Any], old: Port | None) -> Json:
        """Return the part of a request that sets the fields in `new`."""
        body: Json = {}
        if "name" in new:
            body["name"] = new["name"]
        if "disabled" in new:
            body["admin_state_up"] = not new["disabled"]
        if "security_groups" in new:
            body["security_groups"] = sorted(map(self.cloud.id_of, new["security_groups"]))
        if "port_security" in new:
            network = self.cloud.catalog.networks.raw.get(desired.network.id, {})
            default = network.get("port_security_enabled", True)
            body["port_security_enabled"] = {"on": True, "off": False}.get(
                new["port_security"], default
            )
            if not body["port_security_enabled"]:
                body["security_groups"] = []
        if "address_pairs" in new:
            body["allowed_address_pairs"] = [
                given({"ip_address": ip, "mac_address": mac})
                for ip, mac in sorted(new["address_pairs"], key=str)
            ]
        if "dhcp_options" in new:
            # Neutron merges these, and drops an option whose value is null.
            options = dict.fromkeys(old.dhcp_options if old else ()) | new["dhcp_options"]
            body["extra_dhcp_opts"] = [
                {"opt_name": name, "opt_value": value, "ip_version": version}
                for (name, version), value in options.items()
            ]
        if "dns_name" in new:
            body["dns_name"] = new["dns_name"] or ""
        if "qos_policy" in new:
            body["qos_policy_id"] = new["qos_policy"] and new["qos_policy"].id
        return {**body, **new.get("binding", {})}
