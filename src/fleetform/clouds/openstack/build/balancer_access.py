"""Opens the nodes' `allow` to the fleet's own balancers, on the ports that those use.

An amphora connects from addresses in the node's subnet. They change at a failover, and are in no
group that a member may name, so the subnet is the narrowest source that works. OVN passes the
client's own address on.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_network
from typing import Any

from fleetform.clouds.openstack.catalog import Catalog
from fleetform.clouds.openstack.kinds.load_balancer import Balancer
from fleetform.clouds.openstack.kinds.member import Member
from fleetform.clouds.openstack.kinds.octavia import balancer_address
from fleetform.clouds.openstack.kinds.port.resource import subnets_of
from fleetform.clouds.openstack.kinds.security_group import (
    OTHERS,
    BalancerRule,
    Ingress,
    SecurityGroup,
    UnknownRange,
    held_rules,
)
from fleetform.clouds.openstack.settings import settings_of
from fleetform.engine.observation import View
from fleetform.model.address import Address, Lookup
from fleetform.model.problems import Problem, some_of
from fleetform.model.resource import Resource

Desired = Mapping[Any, Any]  # The resources, by address.
_PRIVATE = [ip_network(each) for each in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")]


@dataclass(frozen=True)
class _Need:
    """A port of a member that the node's rules keep closed to its balancer."""

    member: Member
    group: Address  # The security group that holds the node's `allow`.
    rule: BalancerRule
    # The rule would let in other projects' servers, which cannot reach that port otherwise.
    is_too_wide: bool


def admit_balancers(view: View[Catalog], resources: Sequence[Resource]) -> list[Resource]:
    """Return the resources, with the missing rules in their security groups."""
    desired: dict[Address, Any] = {each.address: each for each in resources}
    needs = list(_needs(view, desired))
    rules: dict[Address, set[BalancerRule]] = defaultdict(set)
    for need in needs:
        found = view.live.get(need.group)
        is_held = found and need.rule in found.resource.balancer_rules
        if is_held or (not need.is_too_wide and _is_new(view, desired, need)):
            rules[need.group].add(need.rule)
    for group in [each for each in resources if isinstance(each, SecurityGroup)]:
        desired[group.address] = _with_rules(view, group, frozenset(rules.get(group.address, ())))
    # A run that is killed must not leave a member whose rule is still to come.
    for need in (need for need in needs if need.rule in rules.get(need.group, ())):
        for address in need.member.address, balancer_address(need.member.address):
            waiting = desired[address]
            if need.group not in waiting.waits_for and _is_written(view, need, waiting):
                desired[address] = replace(waiting, waits_for=(*waiting.waits_for, need.group))
    return list(desired.values())


def _with_rules(
    view: View[Catalog], group: SecurityGroup, added: frozenset[Ingress]
) -> SecurityGroup:
    """A rule that passes between `allow` and a balancer stays as it is. Neutron takes no twin."""
    found = view.live.get(group.address)
    ours, balancers = (
        (found.resource.rules, found.resource.balancer_rules)
        if found
        else (frozenset(), frozenset())
    )
    return replace(
        group,
        rules=(group.rules - balancers) | {rule for rule in ours if rule in added},
        balancer_rules=(added - ours) | {rule for rule in balancers if rule in group.rules},
    )


def shut_out(view: View[Catalog], desired: Desired) -> tuple[list[Problem], list[str]]:
    """Refuse a new member that no safe rule admits, and note those that exist already."""
    closed: dict[tuple[str, Address, BalancerRule, bool], list[str]] = defaultdict(list)
    for need in _needs(view, desired):
        if need.rule not in desired[need.group].balancer_rules:
            address = need.member.address
            closed[
                balancer_address(address).key, need.group, need.rule, address in view.live
            ].append(address.node)
    problems, notes = [], []
    for (name, _, rule, exists), keys in closed.items():
        nodes, protocol = (
            some_of(list(dict.fromkeys(keys)), 5),
            ", protocol: udp" * (rule.protocol == "udp"),
        )
        fix = f"Add {{port: {rule.ports}{protocol}, from: {rule.source}}}."
        if exists:
            notes.append(
                f"{nodes}: `allow` shuts out the balancer {name}, "
                f"which connects from their subnet. {fix}"
            )
        else:
            cause = (
                "It connects from their subnet, where a rule lets in other projects' servers too."
            )
            at = view.nodes[keys[0]].locate("allow")
            fix = f"{fix} Or move the nodes to a network of this project's own."
            problems.append(
                Problem(f"The allow of {nodes} shuts out the balancer {name}", cause, fix, at)
            )
    return problems, notes


def _is_new(view: View[Catalog], desired: Desired, need: _Need) -> bool:
    """An upgrade alone opens nothing: the rule comes with a change to the member or to `allow`."""
    group = view.live.get(need.group)
    return (
        not group
        or group.resource.rules != desired[need.group].rules
        or _is_moving(view, need.member)
    )


def _is_moving(view: View[Catalog], member: Member) -> bool:
    if not (found := view.live.get(member.address)):
        return True
    held = found.resource.nic, found.resource.target_port, found.mark.notes.get("health_port", "")
    return held != (member.nic, member.target_port, str(member.health_port or ""))


def _is_written(view: View[Catalog], need: _Need, waiting: Resource) -> bool:
    """A new balancer brings its members along."""
    return (
        waiting.address not in view.live
        if isinstance(waiting, Balancer)
        else _is_moving(view, need.member)
    )


def _needs(view: View[Catalog], desired: Desired) -> Iterator[_Need]:
    admitting: dict[object, list[Ingress]] = {}  # By a port's security groups.
    for member in (each for each in desired.values() if isinstance(each, Member)):
        port = desired.get(member.nic)
        own = (each for each in (port.security_groups if port else ()) if isinstance(each, Address))
        group = next((each for each in own if not each.key.endswith("/members")), None)
        if not (port and group):
            continue
        if port.security_groups not in admitting:
            admitting[port.security_groups] = list(_rules_in(view, desired, port.security_groups))
        balancer, pool = desired[balancer_address(member.address)], desired[member.pool]
        is_public = bool(view.fleet.load_balancers[balancer.address.key].floating_ip)
        is_ovn = pool.algorithm == "SOURCE_IP_PORT"
        network = view.catalog.networks.raw.get(port.network.id, {})
        is_shared = network.get("shared") or network.get("router:external")
        is_open = not desired[pool.address._replace(kind="listener")].allow and (
            is_public or balancer.network == port.network
        )
        for protocol, number in _ports(desired, member):
            for source in ["0.0.0.0/0"] if is_ovn and is_public else _ranges(view, port):
                family = (
                    "IPv6" if ":" in source and not isinstance(source, UnknownRange) else "IPv4"
                )
                rule = BalancerRule(protocol, str(number), source, family)
                rules = (
                    each for each in admitting[port.security_groups] if _covers_port(each, rule)
                )
                # OVN has no `allow` of its own, so any rule for the port is the user's choice.
                if not any(is_ovn or _covers_range(each, rule) for each in rules):
                    yield _Need(member, group, rule, bool(is_shared) and not is_open)


def _ports(desired: Desired, member: Member) -> list[tuple[str, int]]:
    pool = desired[member.pool]
    ports = {("udp" if pool.protocol == "UDP" else "tcp", member.target_port)}
    if pool.address._replace(kind="health_check") in desired:
        ports.add(("tcp", member.health_port or member.target_port))
    return sorted(ports)


def _ranges(view: View[Catalog], port: Any) -> list[str]:
    """Return where the address that gets the traffic may be. IPv4 comes before IPv6."""
    subnets = subnets_of(view.catalog, port)
    version = min((raw["ip_version"] for raw in subnets), default=4)
    ranges = [raw["cidr"] for raw in subnets if raw["ip_version"] == version]
    if not any(cidr.endswith("/0") for cidr in ranges):
        return ranges
    nics = settings_of(view.nodes[port.address.node]).nics
    nic = next(each for each in nics if each.key == port.address.key)
    return [UnknownRange(nic.network, nic.fixed_ips[0].subnet if nic.fixed_ips else None)]


def _rules_in(view: View[Catalog], desired: Desired, groups: Iterable[Any]) -> Iterator[Ingress]:
    """Yield the file's rules in these groups, and other people's."""
    for group in groups:
        if isinstance(group, Lookup):
            raw = view.catalog.security_groups.raw.get(group.id, {})
        else:
            own: SecurityGroup = desired[group]
            yield from own.rules
            raw = view.live[group].raw if group in view.live else {}
        if "security_group_rules" in raw:
            yield from held_rules(view, raw, OTHERS)


def _covers_port(rule: Ingress, needed: Ingress) -> bool:
    low, _, high = rule.ports.partition("-")
    has_port = not low or int(low) <= int(needed.ports) <= int(high or low)
    return rule.protocol in (needed.protocol, "all") and has_port


def _covers_range(rule: Ingress, needed: Ingress) -> bool:
    if not isinstance(rule.source, str) or rule.family != needed.family:
        return False
    block: Any = ip_network(rule.source, strict=False)
    if isinstance(needed.source, UnknownRange):  # A private range is taken to be meant for it.
        return any(map(block.overlaps, _PRIVATE))
    return bool(block.supernet_of(ip_network(str(needed.source), strict=False)))
