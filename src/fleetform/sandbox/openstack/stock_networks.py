"""Makes up networks and subnets in which a fleet file's addresses fit."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from fleetform.model.reference import Reference
from fleetform.sandbox import Doc
from fleetform.sandbox.openstack import seed
from fleetform.sandbox.openstack.cloud import Cloud
from fleetform.sandbox.openstack.neutron.floating_ips import FLOATING_IPS
from fleetform.sandbox.openstack.neutron.networks import subnets_of

Address = IPv4Address | IPv6Address
Block = IPv4Network | IPv6Network
# The lengths to try for a range that holds given addresses, the most usual first.
PREFIXES = {4: (24, *range(25, 31), *range(23, 7, -1)), 6: (64, 56, 48)}


class NetworkStock:
    def __init__(self, cloud: Cloud) -> None:
        self.cloud = cloud
        # By (network, subnet) as the file names them, where either may be None.
        self.ports: Counter[tuple[str | None, str | None]] = Counter()
        # The same, and then by the subnet that each address is asked of.
        self.addresses: dict[tuple[str | None, str | None], dict[str | None, set[Address]]]
        self.addresses = defaultdict(lambda: defaultdict(set))
        self.external: set[str] = set()
        self.held: dict[str, str] = {}

    def want(self, reference: Reference, count: int) -> None:
        """Take note of a reference, if it is to a network or to something on one."""
        sort, name, _, parent, ip = reference
        if sort == "network":
            self._want(name, None, ip, count)
        elif sort == "subnet":
            self._want(parent, name, ip, count)
        elif sort in ("external_network", "external_subnet", "floating_ip"):
            network = name if sort == "external_network" else parent or "floating"
            self.external.add(network)
            subnet = name if sort == "external_subnet" else None
            held = name if sort == "floating_ip" else ""
            self._want(network, subnet, held, count if name == network else 0)
            if held:
                self.held[held] = network

    def _want(self, network: str, subnet: str | None, ip: str, ports: int) -> None:
        place = (None, network[1:]) if network.startswith("/") else (network, None)
        self.ports[place] += ports
        self.addresses[place][subnet].update([ip_address(ip)] if ip else [])

    def add(self) -> None:
        cloud = self.cloud
        ports: Counter[str] = Counter()
        wishes: dict[str, dict[str | None, set[Address]]] = defaultdict(lambda: defaultdict(set))
        homes: dict[str, str] = {}  # Of subnets that are yet to be made.
        for place in sorted(self.ports, key=lambda place: place[0] is None):
            id = self._network(*place, homes)
            ports[id] += self.ports[place]
            for subnet, addresses in self.addresses[place].items():
                wishes[id][subnet] |= addresses
                homes.setdefault(subnet or "", id)
        for id in ports:
            self._fill(id, wishes[id], ports[id])
        for address, name in self.held.items():
            home = seed.network(cloud, name)
            taken = cloud.store.has("floatingip", f"floating_ip_address={address}")
            if home["router:external"] and not taken:
                body = {"floating_network_id": home["id"], "floating_ip_address": address}
                FLOATING_IPS.add(cloud, body)

    def _network(self, network: str | None, subnet: str | None, homes: dict[str, str]) -> str:
        if not network and subnet:
            known = self.cloud.named("subnet", subnet)
            if id := known["network_id"] if known else homes.get(subnet):
                return id
        name = network or f"network-of-{subnet}"
        return str(seed.network(self.cloud, name, external=name in self.external)["id"])

    def _fill(self, id: str, wishes: dict[str | None, set[Address]], ports: int) -> None:
        loose = wishes.pop(None, set())
        for name, addresses in wishes.items():
            if name and not self.cloud.named("subnet", name):
                others = {each for other in wishes if other != name for each in wishes[other]}
                self._subnet(id, name, addresses, others - addresses, loose)
        blocks = self._blocks(id)
        for address in sorted(loose, key=int):
            if not any(address in block for block in blocks):
                self._subnet(id, None, {address}, set(), loose)
                blocks = self._blocks(id)
        if sum(block.num_addresses - 3 for block in blocks) < ports:
            self._subnet(id, None, set(), set(), loose)

    def _blocks(self, id: str) -> list[Block]:
        subnets = subnets_of(self.cloud, self.cloud.need("network", id))
        return [ip_network(subnet["cidr"]) for subnet in subnets]

    def _subnet(
        self,
        id: str,
        name: str | None,
        inside: set[Address],
        outside: set[Address],
        loose: set[Address],
    ) -> None:
        """Adds the first range that fits. If none does, the plan reports the address."""
        network, taken = self.cloud.need("network", id), self._blocks(id)
        for block in self._candidates(inside):
            if (
                all(each in block and each not in (block[0], block[-1]) for each in inside)
                and not any(each in block for each in outside)
                and not any(block.overlaps(other) for other in taken)
            ):
                options: Doc = {"gateway_ip": None} if block[1] in inside | loose else {}
                name = name or f"{network['name']}-subnet-{len(taken) + 1}"
                seed.subnet(self.cloud, network, name, str(block), **options)
                return

    def _candidates(self, inside: set[Address]) -> Iterator[Block]:
        if inside:
            first = min(inside, key=int)
            yield from (ip_network((first, length), False) for length in PREFIXES[first.version])
            return
        for _ in range(128):
            yield ip_network(f"10.{127 + self.cloud.store.counter('ranges', 1) % 128}.0.0/16")
