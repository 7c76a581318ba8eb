"""What the shared tests need of a cloud. A backend reads through a client of its own."""

import re
from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module
from typing import ClassVar
from unittest.mock import patch

import pytest

from fleetform import Timing
from fleetform.sandbox import Sandbox, Settings, variants_of

QUICK = Timing(
    request=20,
    wait=30,
    backoff=0.005,
    poll=0.005,
    poll_limit=0.05,
    settle=0.05,
    retry=0.3,
    patience=6,
)


@dataclass(frozen=True)
class Server:
    id: str
    zone: str
    flavor: str  # As in Backend.flavors.
    running: bool
    ips: tuple[str, ...]  # The private ones, sorted.
    floating_ips: tuple[str, ...]
    volumes: frozenset[str]  # The ids of the attached disks, without the one that it boots from.
    metadata: dict[str, str]  # Marks may be in it.


@dataclass(frozen=True)
class Network:
    ranges: list[str]  # Of its subnets, sorted.
    routed: bool  # Whether it has a way out.


class Backend(ABC):
    cloud: str
    timing = QUICK
    is_direct = False
    head: ClassVar[dict] = {}  # Further top-level keys, such as the region.
    defaults: ClassVar[dict] = {}  # Further node settings that this cloud requires.

    # Values for fleet files.
    flavors: tuple[str, str]  # The second is larger.
    images: tuple[str, str]
    zones: tuple[str, str]
    nics: tuple[dict, dict]  # Each works in both zones.
    floating_ip: object  # An address that the node keeps.
    gateway: object  # The way out of a network of the fleet's own.
    server_group: str
    balancer: ClassVar[dict]  # A balancer's network or subnet, and its floating_ip.

    # Arguments of a Fault that picks out these requests.
    creating_a_server: ClassVar[dict]
    deleting_a_server: ClassVar[dict]
    listing_servers: ClassVar[dict]

    def __init__(self, variant=""):
        self.variant, self._patches = variant, ExitStack()
        self.lacks = variants_of(self.cloud)[variant].lacks if variant else ()

    def __enter__(self):
        settings = Settings(boot_time=0.02, transition_time=0.005, variant=self.variant)
        self.sandbox = Sandbox(self.cloud, settings=settings)
        self.sandbox.__enter__()
        return self

    def __exit__(self, *_):
        self._patches.close()
        self.sandbox.__exit__()

    def await_balancers(self, fleet):  # noqa: B027
        """Return once the fleet's balancers show every change that the cloud has accepted."""

    def await_listings(self):  # noqa: B027
        """Return once the cloud's lists show what has been made, where they can lag."""

    def skip_if_lacking(self, text):
        """Skip a test whose fleet file has a key that the variant cannot serve."""
        for key in self.lacks:
            if re.search(rf'\b{key}"?:', text):
                pytest.skip(f"the variant has no {key}")

    def connect_directly(self):
        """Until the end, have every driver of this process reach this sandbox without HTTP."""

        def replace(owner, name, value):
            self._patches.enter_context(patch.object(owner, name, value))

        self.is_direct = True
        module = import_module(f"tests.support.direct.{self.cloud}")
        module.connect(self.sandbox, replace, lambda request, _: self.sandbox._respond(request))

    @abstractmethod
    def servers(self, fleet):
        """Return a Server by cloud name for each that exists. Fail if two have one name."""

    @abstractmethod
    def resource_counts(self, fleet):
        """Return a Counter, by sort, of everything that a run may have made, marked or not.

        It includes records, with "history" as a sort of its own, and leaves out the stock.
        """

    @abstractmethod
    def forwards(self, fleet):
        """Return, for each port of its balancers, the set of (private IP, port) behind it."""

    @abstractmethod
    def snapshots(self, fleet):
        """Return, by id, the id of the volume that each snapshot was taken of."""

    @abstractmethod
    def origin(self, volume):
        """Return the id of the snapshot that a volume was made from."""

    @abstractmethod
    def create_foreign_snapshot(self, volume, name):
        """Take a snapshot without marks, and return its id once it is ready."""

    @abstractmethod
    def delete_snapshot(self, id_):
        """Return once it is gone."""

    @abstractmethod
    def image(self, server):
        """Return the id of the image that its root disk was made from."""

    @abstractmethod
    def user_data(self, server):
        """Return the text that it booted with."""

    @abstractmethod
    def open_ports(self, server):
        """Return the TCP ports that its firewall rules open to some address range."""

    @abstractmethod
    def delete_server(self, server):
        """Delete it as a colleague would, and return once it is gone."""

    @abstractmethod
    def stop_server(self, server):
        """Shut it down, and return once it has stopped."""

    @abstractmethod
    def set_metadata(self, server, key, value):
        """Set one key as other software would, keeping the rest."""

    @abstractmethod
    def create_foreign_server(self, name):
        """Make a server without marks."""
