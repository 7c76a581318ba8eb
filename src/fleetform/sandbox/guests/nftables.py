"""Security groups, floating IPs and listeners, written as nftables rules."""

from collections.abc import Iterable, Iterator

from fleetform.sandbox import Doc, Store
from fleetform.sandbox.guests.ports import addresses, is_ipv4, server_ports, tap_name

_ANYWHERE = "0.0.0.0/0"


def rules(store: Store) -> str:
    """Return a script that replaces the whole table in one step."""
    floating = {
        each["floating_ip_address"]: each["fixed_ip_address"]
        for each in store.scan("floatingip")
        if is_ipv4(each["fixed_ip_address"])
    }
    inward: list[str] = []
    outward: list[str] = []
    for balancer in store.scan("loadbalancer"):
        if is_ipv4(vip := balancer["vip_address"]) and balancer["admin_state_up"]:
            fronts = _set([vip, *(public for public, fixed in floating.items() if fixed == vip)])
            for listener in store.find("listener", f"_balancer={balancer['id']}"):
                inward += [f"ip daddr {fronts} {rule}" for rule in _listener(store, listener)]
            outward.append(f"ct original ip daddr {fronts} snat to {vip}")
    inward += [f"ip daddr {public} dnat to {fixed}" for public, fixed in floating.items()]
    chains = [
        _chain("nat", "prerouting", -100, inward),
        _chain("nat", "output", -100, inward),
        _chain("nat", "postrouting", 100, outward),
        _chain("filter", "prerouting", -300, _source_checks(store)),
        # After the translation, so that a node sees the balancer as the source.
        _chain("filter", "postrouting", 200, _security_groups(store)),
    ]
    return f"table ip guests\ndelete table ip guests\ntable ip guests {{\n{''.join(chains)}}}\n"


def _chain(kind: str, hook: str, priority: int, body: Iterable[str]) -> str:
    lines = [f"type {kind} hook {hook} priority {priority};", *body]
    return f"chain {kind}_{hook} {{\n" + "".join(f"{line}\n" for line in lines) + "}\n"


def _set(members: Iterable[str]) -> str:
    """nftables has no empty set, so an address that nobody has stands for one."""
    return f"{{ {', '.join(members) or '0.0.0.0'} }}"


def _listener(store: Store, listener: Doc) -> Iterator[str]:
    """Give new connections in turn to the members that are healthy."""
    members = [
        f"{member['address']} . {member['protocol_port']}"
        for member in store.find("member", f"_pool={listener['default_pool_id']}")
        if member["operating_status"] == "ONLINE"
        and member["weight"]
        and is_ipv4(member["address"])
    ]
    if members and listener["admin_state_up"]:
        turns = ", ".join(f"{turn}: {member}" for turn, member in enumerate(members))
        protocol = "udp" if listener["protocol"] == "UDP" else "tcp"
        yield (
            f"ip saddr {_set(listener['allowed_cidrs'] or [_ANYWHERE])}"
            f" {protocol} dport {listener['protocol_port']}"
            f" dnat ip addr . port to numgen inc mod {len(members)} map {{ {turns} }}"
        )


def _source_checks(store: Store) -> Iterator[str]:
    for port in server_ports(store):
        tap = tap_name(port["id"])
        if not port["admin_state_up"]:
            yield f"iifname {tap} drop"
        elif port["port_security_enabled"]:
            pairs = filter(is_ipv4, (pair["ip_address"] for pair in port["allowed_address_pairs"]))
            yield f"iifname {tap} ip saddr != {_set([*addresses(port), *pairs])} drop"


def _security_groups(store: Store) -> Iterator[str]:
    """Ingress rules only."""
    yield "ct state established,related accept"
    for port in server_ports(store):
        if not port["port_security_enabled"]:
            continue
        tap = tap_name(port["id"])
        for group in port["security_groups"]:
            for rule in store.find("security_group_rule", f"security_group_id={group}"):
                if (rule["direction"], rule["ethertype"]) == ("ingress", "IPv4"):
                    yield f"oifname {tap} {_match(store, rule)} accept"
        yield f"oifname {tap} drop"


def _match(store: Store, rule: Doc) -> str:
    sources = [rule["normalized_cidr"] or _ANYWHERE]
    if remote := rule["remote_group_id"]:
        sources = addresses(*store.find("port", f"security_groups={remote}"))
    match = f"ip saddr {_set(sources)}"
    if rule["protocol"]:
        match += f" ip protocol {rule['protocol']}"
    if rule["port_range_min"] and rule["protocol"] in ("tcp", "udp", "6", "17"):
        match += f" th dport {rule['port_range_min']}-{rule['port_range_max']}"
    return match
