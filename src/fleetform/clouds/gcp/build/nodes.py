"""From nodes to the resources that they should have."""

from collections.abc import Iterator
from ipaddress import ip_address, ip_network

from fleetform.clouds import passthrough
from fleetform.clouds.gcp.build.firewall import FirewallBuilder
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.documents import ip_key
from fleetform.clouds.gcp.kinds.boot_volume import BootVolume
from fleetform.clouds.gcp.kinds.floating_ip import FloatingIp
from fleetform.clouds.gcp.kinds.private_ip import PrivateIp
from fleetform.clouds.gcp.kinds.server.resource import (
    EPHEMERAL,
    Account,
    DefaultAccount,
    Gpus,
    Nic,
    Nics,
    Public,
    Server,
    Uses,
)
from fleetform.clouds.gcp.kinds.server_group import ServerGroup
from fleetform.clouds.gcp.kinds.volume import Volume
from fleetform.clouds.gcp.names import name_of, named, region_of, slug
from fleetform.clouds.gcp.relations import ip_in_use, private_ip, reserved
from fleetform.clouds.gcp.series import default_disk
from fleetform.clouds.gcp.settings import ALL_SCOPES, DEFAULT_SCOPES, settings_of
from fleetform.clouds.shared import basics, failed, machine_basics
from fleetform.engine.observation import Observation
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.problems import Problem
from fleetform.model.reference import Reference
from fleetform.model.resource import Resource
from fleetform.spec.node import Node


class NodeBuilder:
    """One node. `parts` are the resources that must exist before its instance does."""

    def __init__(self, seen: Observation[Catalog], node: Node, problems: list[Problem]) -> None:
        self.seen, self.catalog = seen, seen.catalog
        self.node, self.problems = node, problems
        self.settings = settings_of(node)
        self.region = region_of(self.settings.zone)
        self.basics = basics(seen.fleet, node)
        self.parts: list[Resource] = []
        live = seen.live.get(Address(node.key, "server"))
        self.live: Server | None = live.resource if live else None
        self.nics = Nics(self._nic(index) for index in range(len(self.settings.nics)))
        self.volumes = dict(self._volumes())
        self.boot_disk = self._kept_boot_disk()
        self.public = self._public()
        self.server_group = self._server_group()
        self._check()

    @property
    def family(self) -> str:
        return self.node.group or self.node.key

    @property
    def has_all_scopes(self) -> bool:
        """Whether its instance has them by the default account, as earlier releases gave them."""
        account = self.live.service_account if self.live else None
        return Account("default", frozenset({ALL_SCOPES})).matches(account)

    def server(self, firewall: FirewallBuilder, keeps_all_scopes: bool) -> Server:
        node, settings, boot = self.node, self.settings, self.settings.boot_volume
        flavor = self._in_zone("flavor", settings.flavor, "flavor")
        machine = self.catalog.machine_type(settings.flavor, settings.zone)
        bundled_ssds = machine.get("bundledLocalSsds", {}).get("partitionCount", 0)
        if bundled_ssds and settings.local_ssds not in (0, bundled_ssds):
            summary = f"{flavor} cannot have {settings.local_ssds} local SSDs"
            cause, at = f"It comes with {bundled_ssds}.", node.locate("local_ssds")
            self.problems.append(Problem(summary, cause, "Remove local_ssds.", at))
        bundled_gpus = (
            Gpus(named(each["guestAcceleratorType"]), each["guestAcceleratorCount"])
            for each in machine.get("accelerators", ())
        )
        held = "flavor" in settings.ignore_changes and self.live and self.live.flavor != flavor
        fields = machine_basics(node)
        if (held or not flavor.id) and not settings.local_ssds:
            fields["ignored"] |= {"local_ssds"}  # They may have come with the type that it has.
        gpus = settings.gpus
        boot = None if self.boot_disk else boot
        return Server(
            **fields,
            **passthrough.from_settings(Server, settings),
            address=Address(node.key, "server"),
            flavor=flavor,
            cpus=self.catalog.cpus(settings.flavor),
            service_account=self._account(keeps_all_scopes),
            image=self.catalog.find(Reference("image", settings.image), node, "image"),
            boot_size=boot.size if boot else None,
            boot_type=self._disk_type(boot.type if boot else None, "boot_volume"),
            boot_disk=self.boot_disk,
            keeps_boot_disk=bool(self.boot_disk) or None,
            local_ssds=bundled_ssds or settings.local_ssds,
            bundled_ssds=bundled_ssds,
            gpus=Gpus(self._in_zone("GPU type", gpus.type, "gpus"), gpus.count) if gpus else None,
            bundled_gpus=next(bundled_gpus, None),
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
            labels={**self.seen.fleet.default_tags, **settings.labels},
            boot_labels={} if self.boot_disk else self.seen.fleet.default_tags,
            tags=frozenset(settings.tags),
            firewall_tags=frozenset(firewall.tags[node.key]),
            firewalls=Uses(sorted(firewall.guarding[node.key])),
            power_state=settings.power_state,
            running=settings.power_state == "running",
        )

    def _account(self, keeps_all_scopes: bool) -> Account | None:
        account = self.settings.service_account
        if account and account.takes_default_scopes:
            scopes = frozenset({ALL_SCOPES}) if keeps_all_scopes else DEFAULT_SCOPES
            return DefaultAccount(account.email, scopes)
        return Account(account.email, frozenset(account.scopes)) if account else None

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
        in_use = ip_in_use(self.seen, self.node.key, subnet)
        held = ip or in_use
        if isinstance(reserved(self.seen, held, subnet.id), Lookup):
            return Nic(subnet, held)
        address = private_ip(self.node.key, subnet)
        # An adopted instance holds its address by itself. It is reserved for the successor.
        deferred = bool(in_use) and held == in_use and address not in self.seen.live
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

    def _in_zone(self, sort: str, name: str, *path: str) -> Lookup:
        return self.catalog.find(Reference(sort, name, self.settings.zone), self.node, *path)

    def _disk_type(self, name: str | None, *path: str) -> Lookup | None:
        return self._in_zone("disk type", name, *path, "type") if name else None

    def _volumes(self) -> Iterator[tuple[Ref, str]]:
        attached = self.live.volumes if self.live else {}
        for name, volume in self.settings.volumes.items():
            disk: Ref
            if volume.id:
                disk = self._in_zone("disk", volume.id, "volumes", name, "id")
                if own := self.seen.listing.address(disk.id):
                    cause = f"It is {own}, which --delete-data would delete."
                    fix = "Give it to that node under its old name, or copy it to a new disk."
                    at = self.node.locate("volumes", name, "id")
                    disk = failed(volume.id, f"Cannot borrow the disk {disk}", cause, fix, at)
            else:
                disk, source = (
                    Address(self.node.key, "volume", name),
                    Reference("snapshot", volume.snapshot or ""),
                )
                self.parts.append(
                    Volume(
                        **self.basics,
                        **passthrough.from_settings(Volume, volume, "volumes"),
                        address=disk,
                        zone=self.settings.zone,
                        size=volume.size,
                        type=self._disk_type(volume.type, "volumes", name),
                        default_type=default_disk(self.settings.flavor),
                        snapshot=self.catalog.find(source, self.node, "volumes", name, "snapshot")
                        if volume.snapshot
                        else None,
                        source_size=int(self.catalog.doc(source).get("diskSizeGb", 0)),
                        iops=volume.iops,
                        throughput=volume.throughput,
                        keep=True,
                        protect=self.settings.protect,
                    )
                )
            yield disk, volume.device or attached.get(disk) or slug(name)

    def _kept_boot_disk(self) -> Uses:
        if not (wanted := self.settings.boot_volume) or wanted.delete_on_termination:
            return Uses()
        image = Reference("image", self.settings.image)
        disk = BootVolume(
            **self.basics,
            address=Address(self.node.key, "boot_volume"),
            zone=self.settings.zone,
            size=wanted.size,
            type=self._disk_type(wanted.type, "boot_volume"),
            default_type=default_disk(self.settings.flavor),
            image=self.catalog.find(image, self.node, "image"),
            source_size=int(self.catalog.doc(image).get("diskSizeGb", 0)),
            keep=True,
            protect=self.settings.protect,
        )
        self.parts.append(disk)
        return Uses([disk.address])

    def _public(self) -> Public | None:
        if not (wanted := self.settings.floating_ip):
            return None
        keys = [nic.key for nic in self.settings.nics]
        nic = f"nic{keys.index(self.settings.nic_key(wanted.nic) or keys[0])}"
        if wanted.ephemeral:
            return Public(nic, EPHEMERAL)
        own = Address(self.node.key, "floating_ip")
        if (ip := wanted.address) and (held := reserved(self.seen, ip)) != own:
            region = name_of(self.catalog.reservations.get(ip_key(ip), {}).get("region", ""))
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
        topology, live = self.seen.topology, self.live
        if live and live.zone == self.settings.zone and topology.keeps(self.node, "server_group"):
            address = live.server_group
        elif address := topology.placement(self.node):
            # A policy serves one region.
            address = address._replace(key=f"{address.key}/{self.region}".removeprefix("/"))
        if not isinstance(address, Address):
            return None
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
