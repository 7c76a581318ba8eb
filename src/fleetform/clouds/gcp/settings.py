"""Node settings on Google Cloud."""

import re
from collections.abc import Iterator
from typing import Annotated, cast

from pydantic import AfterValidator, Field

from fleetform.model.problems import Problem
from fleetform.model.reference import Reference
from fleetform.spec.node import Node
from fleetform.spec.settings import balancer, common
from fleetform.spec.settings.base import Identifier, Many, Model, OrFalse, Word, refuse
from fleetform.spec.settings.network import DividedNetwork

_NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
_NAME_RULE = "Google Cloud takes up to 63 lower-case letters, digits and '-', from a letter on."
_ZONE = re.compile(r"[a-z]+(-[a-z]+)+[0-9]+-[a-z][a-z0-9]*")
_SCOPE = "https://www.googleapis.com/auth/"
# gcloud's short names, where they differ from the scope's own.
_SCOPES = {
    "compute-ro": "compute.readonly",
    "compute-rw": "compute",
    "logging-write": "logging.write",
    "monitoring-write": "monitoring.write",
    "service-control": "servicecontrol",
    "service-management": "service.management.readonly",
    "sql-admin": "sqlservice.admin",
    "storage-full": "devstorage.full_control",
    "storage-ro": "devstorage.read_only",
    "storage-rw": "devstorage.read_write",
    "trace": "trace.append",
    "userinfo-email": "userinfo.email",
}
_OWN_METADATA = {
    "fleetform": ("It holds the owner mark.", "Choose another key."),
    "ssh-keys": ("The fleet manages it line by line.", "Use ssh_keys: {USER: KEY}."),
    "user-data": ("It holds the user data.", "Use user_data."),
}
# Checked here because Compute would refuse only once the old instance is gone.
_LOCAL_SSDS = {
    "e2": (0,),
    "n1": (*range(9), 16, 24),
    "n2": (0, 1, 2, 4, 8, 16, 24),
    "n2d": (0, 1, 2, 4, 8, 16, 24),
}
_FEWEST_SSDS = {"n2": {12: 2, 22: 4, 42: 8, 82: 16}, "n2d": {32: 2, 64: 4, 96: 8}}  # From vCPUs.


def _scope(value: str) -> str:
    return value if "://" in value else _SCOPE + _SCOPES.get(value, value)


def _zone(value: str) -> str:
    if _ZONE.fullmatch(value):
        return value
    mended = re.sub(r"[_ .]", "-", value.lower())
    mended = re.sub(r"-?([0-9]+)-?([a-z])$", r"\1-\2", mended)
    fix = f"Did you mean {mended}?" if _ZONE.fullmatch(mended) else "Write it like us-east1-b."
    raise refuse(f"Invalid zone {value}", "A zone is a region, a hyphen and a letter.", fix)


class DataVolume(common.DataVolume):
    """A persistent disk, which outlives its node and returns to it."""

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.device and not _NAME.fullmatch(self.device):
            fix = "Write a name such as data, which Linux shows as /dev/disk/by-id/google-data."
            yield Problem(f"Invalid device {self.device}", _NAME_RULE, fix, path=("device",))


class ServiceAccount(Model):
    """The identity that the instance runs as. A lone value is the email address."""

    shorthand = "email"

    email: Word
    """The service account's email address, or `default`."""
    scopes: Many[Annotated[Word, AfterValidator(_scope)]] = (f"{_SCOPE}cloud-platform",)
    """OAuth scopes, as URLs or short names. By default all, so that IAM alone decides."""


class Settings(common.NodeSettings):
    """A node on Google Cloud."""

    cloud_title = "Google Cloud"
    user_data_limit = 256 * 1024
    keys_in_user_data = takes_gzip = False

    image: Word
    """The image or image family, as NAME or PROJECT/NAME."""
    zone: Annotated[Word, AfterValidator(_zone)]
    """The zone, such as us-east1-b. One fleet may span regions."""
    volumes: dict[Identifier, DataVolume] = Field(default_factory=dict)
    """Data disks, by name."""
    floating_ip: Annotated[common.PublicIp | None, OrFalse] = None
    """`true` for a static external address, `ephemeral`, or `nic` and `address`."""
    server_group: common.Spread | None = None
    """A spread placement policy that the fleet makes."""
    tags: Many[str] = ()
    """Network tags. They are templates."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Labels on the instance. The values are templates."""
    power_state: common.RunningOrStopped = "running"
    """The state to keep the instance in."""
    local_ssds: Annotated[int, Field(ge=0, le=32)] = 0
    """How many local NVMe disks of 375 GiB. Their data goes with the instance."""
    service_account: ServiceAccount | None = None
    """The service account to run as: its email address, or `email` and `scopes`."""
    spot: bool = False
    """Run on spare capacity, which Google may take back."""

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        for key in self.metadata:
            if key in _OWN_METADATA:
                cause, fix = _OWN_METADATA[key]
                yield Problem(f"Metadata {key} is reserved", cause, fix, path=("metadata", key))
            elif not re.fullmatch(r"[-\w]*", key, re.ASCII):
                cause = "Keys take letters, digits, '-' and '_'."
                yield Problem(
                    f"Invalid metadata key {key}", cause, "Change it.", path=("metadata", key)
                )
        for setting, entries in ("labels", self.labels), ("tags", self.tags):
            if len(entries) > 64:
                yield Problem(
                    f"Too many {setting}", "An instance takes 64.", "Drop some.", path=(setting,)
                )
        if "zone" in self.ignore_changes:
            cause = "A node's addresses, disks and balancer entries all follow from its zone."
            fix = "Give the node its present zone, or list zones on its group."
            yield Problem("Cannot ignore zone", cause, fix, path=("ignore_changes",))
        if self.local_ssds not in (counts := self._ssd_counts()):
            yield Problem(
                f"{self.flavor} cannot have {self.local_ssds} local SSDs",
                f"It takes {', '.join(map(str, counts))}.",
                "Change the count or the flavor.",
                path=("local_ssds",),
            )

    def references(self) -> Iterator[Reference]:
        yield Reference("flavor", self.flavor, self.zone)
        yield Reference("image", self.image)
        yield from (self.subnet_of(nic)._replace(ip=nic.ip or "") for nic in self.nics)
        for disk in filter(None, (self.boot_volume, *self.volumes.values())):
            yield Reference("disk type", disk.type or "", self.zone)
        yield from (Reference("disk", each.id or "", self.zone) for each in self.volumes.values())
        if self.floating_ip:
            yield Reference("address", self.floating_ip.address or "", self.zone)

    def subnet_of(self, nic: common.Nic) -> Reference:
        if nic.subnet:
            return Reference("subnet", nic.subnet, self.zone, parent=nic.network or "")
        return Reference("network", nic.network or "", self.zone)

    def _ssd_counts(self) -> list[int]:
        series, *rest = self.flavor.split("-")
        cpus = next((int(part) for part in rest if part.isdecimal()), 0)
        steps = _FEWEST_SSDS.get(series, {})
        fewest = max((count for size, count in steps.items() if cpus >= size), default=0)
        return [n for n in _LOCAL_SSDS.get(series, (self.local_ssds,)) if not n or n >= fewest]

    def rendered_problems(self) -> Iterator[Problem]:
        if not _NAME.fullmatch(self.name):
            fix = "Change the name template, or the names that go into it."
            yield Problem(f"Invalid instance name {self.name}", _NAME_RULE, fix, path=("name",))
        for index, tag in enumerate(self.tags):
            if not _NAME.fullmatch(tag):
                yield Problem(
                    f"Invalid network tag {tag}", _NAME_RULE, "Change it.", path=("tags", index)
                )
        for key, value in self.labels.items():
            fits = re.fullmatch(r"[^\W\d_][\w-]{0,62}=[\w-]{0,63}", f"{key}={value}")
            if not fits or key + value != (key + value).lower():
                yield Problem(
                    f"Invalid label {key}",
                    "Keys and values take up to 63 lower-case letters, digits, '_' and '-'. "
                    "Keys start with a letter.",
                    "Change it, or use metadata.",
                    path=("labels", key),
                )
        yield from common.length_problems("metadata", self.metadata, 128, 256 * 1024)


class Network(DividedNetwork):
    """A VPC network that the fleet makes and deletes, with a subnet in each region."""


def settings_of(node: Node) -> Settings:
    return cast(Settings, node.settings)


class LoadBalancer(balancer.LoadBalancer):
    """A global proxy Network Load Balancer."""

    def references(self) -> Iterator[Reference]:
        if self.floating_ip:
            yield Reference("address", self.floating_ip.address or "")

    def cloud_problems(self, targets: balancer.Targets) -> Iterator[Problem]:
        if not self.floating_ip:
            cause = "On Google Cloud, fleetform makes public balancers only."
            yield Problem("The balancer needs floating_ip", cause, "Add floating_ip: true.")
        if self.allow or any(entry.allow for _, entry in self.entries()):
            cause = "Google's proxies take every connection, and hide its source from firewalls."
            fix = "Remove allow, and attach a Cloud Armor policy to the backend services."
            yield Problem("A balancer takes no allow on Google Cloud", cause, fix, path=("allow",))
        yield from super().cloud_problems(targets)
