"""What the guests' network reads from Neutron's ports. It carries IPv4 only."""

from fleetform.sandbox import Doc, Store


def tap_name(port_id: str) -> str:
    return f"tap{port_id[:11]}"


def is_ipv4(address: str | None) -> bool:
    return bool(address) and ":" not in str(address)


def fixed_ipv4(port: Doc) -> list[Doc]:
    return [fixed for fixed in port["fixed_ips"] if is_ipv4(fixed["ip_address"])]


def addresses(*ports: Doc) -> list[str]:
    return [fixed["ip_address"] for port in ports for fixed in fixed_ipv4(port)]


def server_ports(store: Store) -> list[Doc]:
    return [port for port in store.scan("port") if port["device_owner"].startswith("compute:")]
