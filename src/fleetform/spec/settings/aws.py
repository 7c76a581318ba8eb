"""Node settings on AWS."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from fleetform.spec.settings import common
from fleetform.spec.settings.base import Fault, Identifier, Many, Model, OrFalse, Word


class Image(Model):
    """An AMI. A lone value is its id."""

    shorthand = "id"

    id: Word | None = None
    """The AMI's id."""
    name: Word | None = None
    """The AMI's name, which may hold `*`."""
    owner: Word | None = None
    """The account that publishes it: an id, `self` or `amazon`."""

    def faults(self) -> Iterator[Fault]:
        fix = "Write image: ami-ID, or image: {name: NAME, owner: ACCOUNT}."
        if bool(self.id) == bool(self.name) or (self.id and self.owner):
            yield Fault("Unclear image", "An AMI is given by id, or by name and owner.", fix)
        elif self.id and not re.fullmatch(r"ami-[0-9a-z]+", self.id):
            yield Fault("Invalid AMI id", f"{self.id} does not look like ami-12c6146b.", fix)
        elif self.name and not self.owner:
            yield Fault("The image has no owner", "Anyone can publish an AMI of that name.", fix)


class Nic(common.PortNic):
    """An elastic network interface. Its `network` is a VPC; subnets go by id or Name tag."""

    def faults(self) -> Iterator[Fault]:
        if not self.subnet:
            cause = "On AWS an interface is made in a subnet."
            yield Fault("The NIC has no subnet", cause, "Add subnet, by id or Name tag.")


class Volume(common.Volume):
    """An EBS volume."""

    iops: Annotated[int, Field(ge=1)] | None = None
    """Provisioned I/O operations a second."""
    throughput: Annotated[int, Field(ge=1)] | None = None
    """Provisioned throughput in MiB/s."""
    encrypted: bool | None = None
    """Encrypt the volume. By default the account decides."""


class DataVolume(Volume, common.DataVolume):
    """An EBS data volume, which outlives its node and returns to it."""


class Settings(common.NodeSettings):
    """A node on AWS."""

    cloud_title = "AWS"
    user_data_limit = 16 * 1024

    image: Image
    """The AMI: its id, or `name` and `owner`. Also spelled `ami`."""
    key_pair: Word | None = None
    """An existing key pair."""
    nics: tuple[Nic, ...] = ()
    """The network interfaces. The first is the primary one."""
    nic_defaults: Nic | None = None
    """Settings for each NIC that does not set them itself."""
    security_groups: Many[Word] | None = None
    """Existing security groups, for each NIC that names none."""
    boot_volume: Volume | None = None
    """The root volume. By default as the AMI has it."""
    volumes: dict[Identifier, DataVolume] = Field(default_factory=dict)
    """Data volumes, by name."""
    floating_ip: Annotated[common.PublicIp | None, OrFalse] = None
    """`true` for an Elastic IP, `ephemeral`, or `nic` and `address`."""
    server_group: common.Spread | None = None
    """A spread placement group that the fleet makes."""
    metadata: dict[str, str] = Field(default_factory=dict)
    """EC2 tags. The values are templates."""
    power_state: common.RunningOrStopped = "running"
    """The state to keep the instance in."""
    iam_instance_profile: Word | None = None
    """An instance profile, by name or ARN."""
    spot: bool = False
    """Run on spare capacity, which AWS may take back."""

    def network_faults(self) -> Iterator[Fault]:
        yield from super().network_faults()
        if self.nics and self.nics[0].hotplug:
            cause, path = "It is the primary interface.", ("nics", 0, "hotplug")
            yield Fault("The first NIC cannot be hot-plugged", cause, "Remove hotplug.", path)

    def rendered_faults(self) -> Iterator[Fault]:
        yield from super().rendered_faults()
        yield from common.length_faults("metadata", self.metadata, 127, 256)
        for key in self.metadata:
            if key.lower().startswith("aws:"):
                cause = "AWS keeps the prefix aws: for itself."
                yield Fault(f"Reserved tag {key}", cause, "Rename it.", ("metadata", key))
            elif key == "Name":
                cause = "The Name tag holds the node's name."
                yield Fault("Reserved tag Name", cause, "Set name instead.", ("metadata", key))
