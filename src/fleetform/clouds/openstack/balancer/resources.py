"""A balancer and its parts. What serves one node alone is addressed under that node."""

from dataclasses import dataclass, field
from typing import ClassVar

from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.resource import Resource, replaces, updates


@dataclass(frozen=True, kw_only=True)
class Named(Resource):
    # Given at creation and never compared, so that an adopted balancer keeps its names.
    name: str = ""


@dataclass(frozen=True, kw_only=True)
class Balancer(Named):
    """Its address is Address("", "load_balancer", NAME), and its parts' keys are NAME/ENTRY."""

    network: Lookup = replaces()
    subnet: Lookup | None = replaces(None)
    # Floating IPs that the user holds: we point them here, and never release them.
    borrowed_ips: frozenset[Lookup] = updates(frozenset(), shared=True)
    # What a new balancer is made with.
    parts: tuple[Named, ...] = field(default=(), repr=False, compare=False)

    def claims(self) -> tuple[str, ...]:
        # A VIP takes one floating IP, so our own must go before a borrowed one comes.
        place = (f"the public address of {self.address}",) if self.borrowed_ips else ()
        return place + tuple(f"the floating IP {address}" for address in self.borrowed_ips)

    def usage(self) -> dict[str, int]:
        return {"load balancers": 1}


@dataclass(frozen=True, kw_only=True)
class Pool(Named):
    balancer: Ref = replaces()
    protocol: str = replaces()

    def usage(self) -> dict[str, int]:
        return {"pools": 1}


@dataclass(frozen=True, kw_only=True)
class Listener(Named):
    balancer: Ref = replaces()
    protocol: str = replaces()
    port: int = replaces()
    pool: Ref | None = updates()
    allow: frozenset[str] = updates(frozenset())
    idle_timeout: int | None = updates(None, shared=True)  # Seconds. None is the cloud's default.

    def claims(self) -> tuple[str, ...]:
        return (port_claim(self.balancer, self.protocol, self.port),)

    def usage(self) -> dict[str, int]:
        return {"listeners": 1}


@dataclass(frozen=True, kw_only=True)
class HealthCheck(Named):
    pool: Ref = replaces()
    protocol: str = replaces()
    path: str | None = updates(None)

    def usage(self) -> dict[str, int]:
        return {"health monitors": 1}


@dataclass(frozen=True, kw_only=True)
class Member(Named):
    """The far end of a node's own port. It stays while the node is replaced."""

    pool: Ref = replaces()
    nic: Address | None = replaces()
    ip: str | None = replaces()  # None until the NIC's port is made.
    target_port: int = replaces()
    # The one bulk read of members does not show it.
    health_port: int | None = updates(None, remembered="text")

    def claims(self) -> tuple[str, ...]:
        return (member_claim(self.pool, self.ip, self.target_port),) if self.ip else ()

    def usage(self) -> dict[str, int]:
        return {"pool members": 1}


@dataclass(frozen=True, kw_only=True)
class SharedMember(Member):
    """A node's place in a service's pool."""

    serves: ClassVar[bool] = True

    # It joins once this is up, and not at all if this fails.
    server: Address | None = None

    def references(self) -> set[Address]:
        return super().references() | ({self.server} if self.server else set())


def balancer_address(part: Address) -> Address:
    return Address("", "load_balancer", part.key.partition("/")[0])


def port_claim(balancer: Ref, protocol: str, port: int) -> str:
    return f"{protocol if protocol in ('UDP', 'SCTP') else 'TCP'} port {port} of {balancer}"


def member_claim(pool: Ref, ip: str, port: int) -> str:
    return f"port {port} of {ip} in {pool}"
