"""From nodes to the resources that they should have."""

from collections.abc import Iterator, Mapping
from ipaddress import ip_address, ip_network
from typing import TYPE_CHECKING, Any, cast

from fleetform.clouds.gcp import instance
from fleetform.clouds.gcp.desire_access import Access
from fleetform.clouds.gcp.desire_balancers import Balancing
from fleetform.clouds.gcp.names import name_of, region_of, slug
from fleetform.clouds.gcp.resources import (
    EPHEMERAL,
    Account,
    FloatingIp,
    Nic,
    Nics,
    PrivateIp,
    Public,
    Server,
    ServerGroup,
    Uses,
    Volume,
)
from fleetform.clouds.gcp.settings import Settings
from fleetform.clouds.shared import basics, failed, machine_basics
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.problems import FleetError, Problem
from fleetform.model.resource import Resource
from fleetform.spec.node import Node

if TYPE_CHECKING:
    from fleetform.clouds.gcp.cloud import Google


def desire(cloud: "Google", nodes: Mapping[str, Node]) -> list[Resource]:
    problems: list[Problem] = []
    access = Access(cloud, nodes, problems)
    balancing = Balancing(cloud, nodes, access, problems)
    machines = [_Machine(cloud, node, problems) for node in nodes.values()]
    # Nodes of one group ask for the same placement policy.
    parts = {part.address: part for machine in machines for part in machine.parts}
    first = [*parts.values(), *balancing.addresses, *access.firewalls.values()]
    peers = tuple(r.address for r in first if r.address.kind in ("private_ip", "load_balancer"))
    servers = [machine.server(access, peers) for machine in machines]
    if problems:
        raise FleetError(*problems)
    return [*first, *servers, *balancing.rest]


class _Machine:
    """One node. `parts` are the resources that must exist before its instance does."""

    def __init__(self, cloud: "Google", node: Node, problems: list[Problem]) -> None:
        self.cloud, self.catalog, self.node, self.problems = cloud, cloud.catalog, node, problems
        self.settings = cast(Settings, node.settings)
        self.region = region_of(self.settings.zone)
        self.basics = basics(cloud.fleet, node)
        self.parts: list[Resource] = []
        live = cloud.live.get(Address(node.key, "server"))
        self.live: Server | None = live.resource if live else None
        self.nics = Nics(self._nic(index) for index in range(len(self.settings.nics)))
        self.volumes = dict(self._volumes())
        self.public = self._public()
        self.server_group = self._server_group()
        self._check()

    def server(self, access: Access, peers: tuple[Address, ...]) -> Server:
        node, settings, boot = self.node, self.settings, self.settings.boot_volume
        account = settings.service_account
        fields: dict[str, Any] = machine_basics(node)
        if "user_data_template" not in settings.ignore_changes:
            # Keys are metadata of their own here, so ignoring them says nothing of user data.
            fields["ignored"] = self.basics["ignored"]
        return Server(
            **fields,
            address=Address(node.key, "server"),
            after=peers if node.reads_peers else (),
            flavor=self.catalog.in_zone("machineTypes", settings.flavor, node, "flavor"),
            cpus=self.catalog.cpus(settings.flavor),
            service_account=Account(account.email, frozenset(account.scopes)) if account else None,
            image=self.catalog.image(node, settings.image),
            boot_size=boot.size if boot else None,
            boot_type=self._disk_type(boot.type if boot else None, "boot_volume"),
            local_ssds=settings.local_ssds,
            nics=self.nics,
            addresses=Uses(part.address for part in self.parts if isinstance(part, PrivateIp)),
            floating_ip=self.public,
            volumes=self.volumes,
            server_group=self.server_group,
            spot=settings.spot,
            user_data=node.user_data_identity,
            ssh_keys=frozenset(
                f"{user}:{key}" for user, keys in settings.ssh_keys.items() for key in keys
            ),
            metadata=settings.metadata,
            labels=settings.labels,
            tags=frozenset(settings.tags),
            firewall_tags=frozenset(access.tags[node.key]),
            firewalls=Uses(access.guarding[node.key]),
            power_state=settings.power_state,
            running=settings.power_state == "running",
        )

    def _nic(self, index: int) -> Nic:
        subnet, ip = self.catalog.subnet(self.node, index), self.settings.nics[index].ip
        if ip and subnet.id:
            cidr = ip_network(self.catalog.range_of(subnet))
            if not int(cidr[2]) <= int(ip_address(ip)) <= int(cidr[-3]):
                cause = f"{subnet} is {cidr}, and Google keeps its first two and last two."
                at = self.node.locate("nics", index, "ip")
                self.problems.append(
                    Problem(f"{ip} is outside subnet {subnet}", cause, "Choose another.", at)
                )
        # An address that somebody else has reserved for this node is borrowed.
        held = ip or self.cloud.ip_in_use(self.node.key, subnet)
        if isinstance(self.cloud.reserved(held, subnet.id), Lookup):
            return Nic(subnet, held)
        address = instance.private_ip(self.node.key, subnet)
        # An adopted instance holds its address by itself. It is reserved for the successor.
        in_use = self.cloud.ip_in_use(self.node.key, subnet)
        deferred = bool(in_use) and held == in_use and address not in self.cloud.live
        self.parts.append(
            PrivateIp(
                **self.basics,
                address=address,
                region=self.region,
                subnet=subnet,
                ip=held if deferred else ip,
                deferred=deferred,
            )
        )
        return Nic(subnet, ip)

    def _disk_type(self, name: str | None, *path: str) -> Lookup | None:
        return self.catalog.in_zone("diskTypes", name, self.node, *path, "type") if name else None

    def _volumes(self) -> Iterator[tuple[Ref, str]]:
        attached = self.live.volumes if self.live else {}
        for name, volume in self.settings.volumes.items():
            disk: Ref
            if volume.id:
                disk = self.catalog.disk(self.node, volume.id, "volumes", name, "id")
                if own := self.cloud.addresses.get(disk.id):
                    cause = f"It is {own}, which --delete-data would delete."
                    fix = "Give it to that node under its old name, or copy it to a new disk."
                    at = self.node.locate("volumes", name, "id")
                    disk = failed(volume.id, f"Cannot borrow the disk {disk}", cause, fix, at)
            else:
                disk = Address(self.node.key, "volume", name)
                self.parts.append(
                    Volume(
                        **self.basics,
                        address=disk,
                        zone=self.settings.zone,
                        size=volume.size,
                        type=self._disk_type(volume.type, "volumes", name),
                        keep=True,
                        protect=self.settings.protect,
                    )
                )
            yield disk, volume.device or attached.get(disk) or slug(name)

    def _public(self) -> Public | None:
        if not (wanted := self.settings.floating_ip):
            return None
        keys = [nic.key for nic in self.settings.nics]
        nic = f"nic{keys.index(self.settings.nic_key(wanted.nic) or keys[0])}"
        if wanted.ephemeral:
            return Public(nic, EPHEMERAL)
        own = Address(self.node.key, "floating_ip")
        if (ip := wanted.address) and (held := self.cloud.reserved(ip)) != own:
            region = name_of((self.catalog.reservation(ip) or {}).get("region", ""))
            if isinstance(held, Lookup) and region == self.region:
                return Public(nic, held)
            cause = f"The project has reserved no such address in {self.region}."
            if isinstance(held, Address):
                cause = f"It is {held}, which the fleet would release."
            fix = "Reserve an address first, or write floating_ip: true."
            at = self.node.locate("floating_ip", "address")
            return Public(nic, failed(ip, f"Cannot borrow the address {ip}", cause, fix, at))
        self.parts.append(FloatingIp(**self.basics, address=own, region=self.region))
        return Public(nic, own)

    def _server_group(self) -> Address | None:
        wanted, live = self.settings.server_group, self.live
        address = Address(self.node.key, "server_group", self.region)
        stays = live and live.zone == self.settings.zone
        if live and stays and "server_group" in self.settings.ignore_changes:
            if not isinstance(live.server_group, Address):
                return None
            address = live.server_group
        elif not wanted:
            return None
        elif self.node.group and wanted.per == "group":
            address = Address("", "server_group", f"{self.node.group}/{self.region}")
        self.parts.append(ServerGroup(address=address, region=self.region))
        return address

    def _check(self) -> None:
        networks = [self.catalog.network_of(nic.subnet) for nic in self.nics if nic.subnet.id]
        if len(set(networks)) < len(networks):
            self.problems.append(
                Problem(
                    "Two NICs are on one network",
                    "Google Cloud wants each NIC of an instance on a network of its own.",
                    "Use subnets of different networks.",
                    self.node.locate("nics"),
                )
            )
