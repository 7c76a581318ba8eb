"""Node settings on Google Cloud."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import AfterValidator, Field

from fleetform.spec.settings import common
from fleetform.spec.settings.base import Fault, Identifier, Many, Model, OrFalse, Word, refuse

_NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
_NAME_RULE = "Google Cloud takes up to 63 lower-case letters, digits and '-', from a letter on."
_ZONE = re.compile(r"[a-z]+(-[a-z]+)+[0-9]+-[a-z][a-z0-9]*")


def _zone(value: str) -> str:
    if _ZONE.fullmatch(value):
        return value
    mended = re.sub(r"[_ .]", "-", value.lower())
    mended = re.sub(r"-?([0-9]+)-?([a-z])$", r"\1-\2", mended)
    fix = f"Did you mean {mended}?" if _ZONE.fullmatch(mended) else "Write it like us-east1-b."
    raise refuse(f"Invalid zone {value}", "A zone is a region, a hyphen and a letter.", fix)


class DataVolume(common.DataVolume):
    """A persistent disk, which outlives its node and returns to it."""


class ServiceAccount(Model):
    """The identity that the instance runs as. A lone value is the email address."""

    shorthand = "email"

    email: Word
    """The service account's email address, or `default`."""
    scopes: Many[Word] = ("https://www.googleapis.com/auth/cloud-platform",)
    """OAuth scopes. By default all, so that IAM alone decides."""


class Settings(common.NodeSettings):
    """A node on Google Cloud."""

    cloud_title = "Google Cloud"
    user_data_limit = 256 * 1024
    keys_in_user_data = False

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

    def rendered_faults(self) -> Iterator[Fault]:
        if not _NAME.fullmatch(self.name):
            fix = "Change the name template, or the names that go into it."
            yield Fault(f"Invalid instance name {self.name}", _NAME_RULE, fix, ("name",))
        for index, tag in enumerate(self.tags):
            if not _NAME.fullmatch(tag):
                yield Fault(f"Invalid network tag {tag}", _NAME_RULE, "Change it.", ("tags", index))
        for key, value in self.labels.items():
            fits = re.fullmatch(r"[^\W\d_][\w-]{0,62}=[\w-]{0,63}", f"{key}={value}")
            if not fits or key + value != (key + value).lower():
                yield Fault(
                    f"Invalid label {key}",
                    "Keys and values take up to 63 lower-case letters, digits, '_' and '-'. "
                    "Keys start with a letter.",
                    "Change it, or use metadata.",
                    ("labels", key),
                )
        yield from common.length_faults("metadata", self.metadata, 128, 256 * 1024)
