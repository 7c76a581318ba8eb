"""What the engine asks of a cloud."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic

from fleetform.engine.calls import Calls
from fleetform.engine.kind import AnyKind
from fleetform.engine.listing import Doc, Listing, MutableListing
from fleetform.engine.observation import CatalogT, Findings, Observation, View
from fleetform.engine.plan.plan import Plan
from fleetform.engine.run import ClientT
from fleetform.model.address import Ref
from fleetform.model.marks import Mark
from fleetform.model.plan import Record
from fleetform.model.problems import Problem
from fleetform.model.reference import Reference
from fleetform.model.resource import Observed, Resource
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node


class LockStore(ABC):
    """Keeps records: marks on empty objects, which hold the lease, rolls and the history.

    All of its calls are urgent.
    """

    # What one record takes of each quota.
    usage: Mapping[str, int] = {}
    # It keeps a record elsewhere when those quotas are full.
    has_fallback = False
    # A listing may miss a new record, or still show one that is gone.
    lags: ClassVar[bool] = False

    @abstractmethod
    async def fetch(self) -> list[Record]:
        """Return the records that bear the fleet's name."""

    @abstractmethod
    async def add(self, mark: Mark) -> None:
        """Make a record. Where names are unique and this address is taken, do nothing."""

    @abstractmethod
    async def rewrite(self, record: Record, mark: Mark) -> None:
        """Replace a record's mark; fail as MISSING if that very record is gone."""

    @abstractmethod
    async def remove(self, record: Record) -> None:
        """Delete that very record, never a successor of the same name. Safe to repeat."""


class Driver(ABC, Generic[ClientT, CatalogT]):
    """One cloud. An instance holds clients and credentials, and nothing that it has listed.

    The static methods are pure: they need no instance, and make no request.
    """

    # Where one kind is found only by way of another, it comes after that one.
    kinds: ClassVar[Sequence[type[AnyKind]]]
    # Outputs that are null unless the user asks for secrets.
    secret_outputs: ClassVar[tuple[str, ...]] = ()
    # Whether data volumes are attached only after a server has started.
    attaches_volumes_late: ClassVar[bool] = False
    client: ClientT
    locks: LockStore

    def __init__(self, fleet: Fleet, calls: Calls, sandbox: str | None) -> None:
        """Set `client` and `locks`. Given a sandbox's URL, read no credential and no proxy."""
        self.fleet, self.calls, self.in_sandbox = fleet, calls, bool(sandbox)

    @classmethod
    def kind(cls, name: str) -> type[AnyKind]:
        return next(kind for kind in cls.kinds if kind.name == name)

    @abstractmethod
    def close(self) -> None:
        """Drop the connections."""

    # Observing, in the order of the calls.

    @abstractmethod
    async def list_all(self, listing: MutableListing) -> Sequence[Record]:
        """List every kind in bulk, and return the records. A failed or partial listing raises."""

    @staticmethod
    @abstractmethod
    def zone_of(server: Doc) -> str | None: ...

    @abstractmethod
    async def resolve(self, references: Sequence[Reference], listing: Listing) -> CatalogT:
        """Look up what the file names, and whatever else parsing the listing needs."""

    @abstractmethod
    async def inspect(self, view: View[CatalogT]) -> Findings:
        """Say where the fleet is, and what of other people's stands in its way."""

    # Planning.

    @staticmethod
    @abstractmethod
    def build(seen: Observation[CatalogT]) -> Iterable[Resource]:
        """Translate `seen.topology` into the desired resources, in any order."""

    @staticmethod
    @abstractmethod
    def volume_paths(view: View[CatalogT], server: Any) -> Iterable[tuple[Ref, tuple[str, ...]]]:
        """Return a desired server's data volumes in the file's order, with GuestDisk.patterns."""

    async def preflight(self, plan: Plan) -> tuple[list[Problem], list[str]]:
        """Ask the cloud about a plan what no listing shows. Return refusals, and warnings."""
        return [], []

    @abstractmethod
    async def free_quota(
        self, names: Collection[str], seen: Observation[CatalogT]
    ) -> tuple[Mapping[str, int], list[str]]:
        """Return what is free of the limited quotas, and a warning for each closed to us."""

    # Outputs.

    @abstractmethod
    async def console_log(self, server: Observed[Any]) -> str:
        """Return as much of a server's console log as the cloud keeps, or "" if it has none now."""

    @staticmethod
    @abstractmethod
    def private_ips(view: View[CatalogT], node: Node) -> list[str]:
        """Return the first address of each NIC that has one, in the file's order."""

    @staticmethod
    @abstractmethod
    def node_outputs(view: View[CatalogT], node: Node) -> dict[str, Any]:
        """Return floating_ips, root_volume_id, lb_ports and the cloud's own outputs."""

    @staticmethod
    @abstractmethod
    def balancer_outputs(view: View[CatalogT], name: str) -> dict[str, Any] | None:
        """Return at least `address`, if the balancer exists."""


AnyDriver = Driver[Any, Any]
