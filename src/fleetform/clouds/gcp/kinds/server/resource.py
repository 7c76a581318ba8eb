"""An instance's fields, and what a change to each means."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from fleetform.clouds.gcp.kinds.volume import disk_usage
from fleetform.clouds.gcp.names import (
    is_denying,
    region_of,
)
from fleetform.clouds.gcp.series import default_disk, series_of
from fleetform.clouds.gcp.settings import ALL_SCOPES, BUILT_IN_ACCOUNT, DEFAULT_SCOPES
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.effects import INTERRUPTS, NONE, Effect, if_dropped, stops_server
from fleetform.model.resource import (
    Machine,
    cannot_shrink,
    power_state_field,
    replaces,
    updates,
    user_data_field,
)

EPHEMERAL = "ephemeral"
LOCAL_SSD_GIB = 375
USUAL_SHIELDING = {"secure_boot": False, "vtpm": True, "integrity_monitoring": True}
# These series count against the plain CPUS quota; each other series has its own.
_PLAIN_SERIES = ("N1", "E2", "F1", "G1")


class Uses(tuple[Address, ...]):
    """References that only put steps in order. What they stand for is compared elsewhere."""

    def matches(self, other: object) -> bool:
        return True


class Nic(NamedTuple):
    subnet: Lookup
    ip: str | None


class Nics(tuple[Nic, ...]):
    def matches(self, other: "Nics") -> bool:
        return len(self) == len(other) and all(
            new.subnet.matches(old.subnet) and new.ip in (None, old.ip)
            for new, old in zip(self, other, strict=True)
        )


class Public(NamedTuple):
    nic: str
    address: Ref | str  # Ours, a borrowed one by its IP, or EPHEMERAL.


class Gpus(NamedTuple):
    type: Lookup
    cards: int


class Account(NamedTuple):
    email: str
    scopes: frozenset[str]

    def matches(self, other: object) -> bool:
        if not isinstance(other, Account) or other.scopes != self.scopes:
            return False
        is_built_in = bool(BUILT_IN_ACCOUNT.fullmatch(other.email))
        return other.email == self.email or (self.email == "default" and is_built_in)


class DefaultAccount(Account):
    """The default account, where the file names no scopes. An instance keeps either usual set."""

    def matches(self, other: object) -> bool:
        usual = DEFAULT_SCOPES, frozenset({ALL_SCOPES})
        return any(Account(self.email, scopes).matches(other) for scopes in usual)


def _if_shut_out(old: frozenset[str], new: frozenset[str], server: "Server") -> Effect:
    """Losing the tag of an allow rule cuts traffic, and so may gaining that of a deny rule."""
    loses = not all(map(is_denying, old - new))
    gains = server.has_outside_rules and any(map(is_denying, new - old))
    return INTERRUPTS if loses or gains else NONE


@dataclass(frozen=True, kw_only=True)
class Server(Machine):
    """An instance, with the boot disk and local SSDs that live and die with it."""

    # Compute renames, resizes and changes the account of stopped instances only.
    name: str = updates(effect=stops_server, setting="name")
    service_account: Account | None = updates(
        None, effect=stops_server, setting="service_account", shared=True
    )
    image: Lookup | None = replaces(None, setting="image", remembered="text")
    boot_size: int | None = updates(None, effect=NONE, setting="boot_volume", refuse=cannot_shrink)
    boot_type: Lookup | None = replaces(None, setting="boot_volume")
    local_ssds: int = replaces(0, setting="local_ssds")
    nics: Nics = replaces(setting="nics")
    addresses: Uses = replaces(Uses(), setting="nics")
    floating_ip: Public | None = updates(
        None, effect=if_dropped, setting="floating_ip", shared=True
    )
    volumes: Mapping[Ref, str] = updates(
        {}, effect=if_dropped, setting="volumes", shared=True
    )  # Disk -> device.
    server_group: Ref | None = replaces(None, setting="server_group", remembered="text")
    spot: bool = replaces(False, setting="spot")
    user_data: str | None = user_data_field()
    ssh_keys: frozenset[str] = updates(frozenset(), effect=NONE, setting="ssh_keys", shared=True)
    metadata: Mapping[str, str] = updates({}, effect=NONE, setting="metadata", shared=True)
    labels: Mapping[str, str] = updates(
        {}, effect=NONE, setting="labels", terraform="labels", shared=True
    )
    tags: frozenset[str] = updates(
        frozenset(), effect=if_dropped, paced=False, setting="tags", shared=True
    )
    firewall_tags: frozenset[str] = updates(frozenset(), effect=_if_shut_out, paced=False)
    firewalls: Uses = updates(Uses(), effect=NONE)
    power_state: str = power_state_field("running")
    # A boot disk that outlives the instance, and whether Compute has been told to leave it.
    boot_disk: Uses = replaces(Uses(), setting="boot_volume")
    keeps_boot_disk: bool | None = updates(None, effect=NONE, setting="boot_volume", shared=True)
    gpus: Gpus | None = replaces(None, setting="gpus", remembered="text")
    ip_forward: bool | None = updates(
        None,
        effect=if_dropped,
        setting="ip_forward",
        api="canIpForward",
        terraform="can_ip_forward",
    )
    deletion_protection: bool | None = updates(
        None,
        effect=NONE,
        setting="deletion_protection",
        api="deletionProtection",
        terraform="deletion_protection",
    )
    secure_boot: bool | None = updates(
        None,
        effect=stops_server,
        setting="shielded.secure_boot",
        api="shieldedInstanceConfig.enableSecureBoot",
    )
    vtpm: bool | None = updates(
        None,
        effect=stops_server,
        setting="shielded.vtpm",
        api="shieldedInstanceConfig.enableVtpm",
    )
    integrity_monitoring: bool | None = updates(
        None,
        effect=stops_server,
        setting="shielded.integrity_monitoring",
        api="shieldedInstanceConfig.enableIntegrityMonitoring",
    )
    boot_labels: Mapping[str, str] = updates({}, effect=NONE, shared=True)
    # Whether a network of its has rules that `deny_others` would override.
    has_outside_rules: bool = False
    # What comes with the machine type.
    cpus: int = 0
    bundled_ssds: int = 0
    bundled_gpus: Gpus | None = None

    def loss(self) -> str:
        ssds = "its local SSDs" if self.local_ssds else ""
        root = "" if self.boot_disk else super().loss()
        return " and ".join(filter(None, (root, ssds)))

    def claims(self) -> tuple[str, ...]:
        held = (ip_claim(nic.ip, nic.subnet) for nic in self.nics if nic.ip)
        disks = (f"the disk {disk.id}" for disk in self.volumes if isinstance(disk, Lookup))
        public = self.floating_ip.address if self.floating_ip else None
        borrowed = [f"the address {public.id}"] if isinstance(public, Lookup) else []
        return (*super().claims(), *held, *disks, *borrowed)

    def is_preemptible(self) -> bool:
        return self.spot

    def usage(self) -> Mapping[str, int]:
        series, gpus = series_of(self.flavor.id).upper(), self.gpus or self.bundled_gpus
        used, everywhere = {"INSTANCES": 1}, {}
        if self.running:
            used["IN_USE_ADDRESSES"] = int(self.floating_ip is not None)
        # Spot instances draw on quotas of their own where a project has been granted any.
        if self.running and not self.spot:
            used["CPUS" if series in _PLAIN_SERIES else f"{series}_CPUS"] = self.cpus
            used["LOCAL_SSD_TOTAL_GB"] = LOCAL_SSD_GIB * self.local_ssds
            everywhere["CPUS_ALL_REGIONS"] = self.cpus
            if gpus:
                model = gpus.type.name.replace("-tesla", "").replace("-", "_").upper()
                used[f"{model}_GPUS"] = everywhere["GPUS_ALL_REGIONS"] = gpus.cards
        region = region_of(self.zone or "")
        regional = {f"{metric} in {region}": amount for metric, amount in used.items()}
        disk = {} if self.boot_disk else disk_usage(self.zone, self.boot_type_name, self.boot_size)
        return regional | everywhere | disk

    @property
    def boot_type_name(self) -> str:
        return self.boot_type.name if self.boot_type else default_disk(self.flavor.id)


def ip_claim(ip: str, subnet: Lookup) -> str:
    return f"the address {ip} in {subnet.id}"
