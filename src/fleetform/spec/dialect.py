"""What the loader must know about a cloud to read a fleet file for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The list of clouds is read at every start, and pydantic is slow to import.
    from fleetform.spec.settings.balancer import LoadBalancer
    from fleetform.spec.settings.common import NodeSettings
    from fleetform.spec.settings.network import Network


@dataclass(frozen=True, kw_only=True)
class Dialect:
    name: str  # The value of `cloud` in a file.
    title: str  # As people write it.
    # The package whose module `settings` defines `Settings`, `LoadBalancer` and `Network`.
    package: str
    # Top-level keys that mean nothing on this cloud, each with the reason.
    refused: Mapping[str, str] = field(default_factory=dict)
    # Where a zone's name starts with its region's: how to mend a zone outside `region`.
    zone_outside_region: str = ""

    @property
    def settings(self) -> "type[NodeSettings]":
        model: type[NodeSettings] = import_module(f"{self.package}.settings").Settings
        return model

    @property
    def balancer(self) -> "type[LoadBalancer]":
        model: type[LoadBalancer] = import_module(f"{self.package}.settings").LoadBalancer
        return model

    @property
    def network(self) -> "type[Network]":
        model: type[Network] = import_module(f"{self.package}.settings").Network
        return model
