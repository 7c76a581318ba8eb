"""How a cloud describes its kinds to `export`, and what it gives `adopt`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Generic

from fleetform.engine.driver import AnyDriver
from fleetform.engine.listing import MutableListing
from fleetform.engine.observation import CatalogT, View
from fleetform.engine.run import ClientT
from fleetform.model.address import Address, referent
from fleetform.model.marks import Mark
from fleetform.model.reference import Reference
from fleetform.model.resource import Resource, rules
from fleetform.model.values import digest
from fleetform.spec.fleet import Fleet
from fleetform.spec.node import Node

Body = dict[str, Any]


# Values, beside plain data. None leaves an argument out.


@dataclass(frozen=True)
class Attr:
    """An attribute of an exported resource."""

    address: Address
    name: str = "id"


@dataclass(frozen=True)
class Data:
    """An attribute of a data source."""

    type: str
    label: str
    arguments: Body
    name: str = "id"


@dataclass(init=False)
class Code:
    """An expression, with `{}` for each value."""

    template: str
    values: tuple[Any, ...]

    def __init__(self, template: str, *values: Any) -> None:
        self.template, self.values = template, values


@dataclass(frozen=True)
class UserData:
    """What a node boots with."""

    node: Node


@dataclass(frozen=True)
class Pinned:
    """A value that goes into the map of nodes, even if all nodes share it."""

    value: Any


class Blocks(list[Body]):
    """Nested blocks of one type."""


def block(**body: Any) -> Blocks:
    """Return one block, or none if it would be empty."""
    return Blocks([body] if any(value is not None for value in body.values()) else [])


@dataclass(frozen=True)
class ExportedResource:
    """One instance of a Terraform resource."""

    type: str
    address: Address
    body: Body
    id: str = ""  # What to import it by, if it exists.
    ignore: Iterable[str] = ()  # What would show as a change after that import.


@dataclass(frozen=True)
class TerraformMapping:
    """One kind in Terraform. `export` writes this type, and `adopt` looks for it."""

    type: str
    # The argument for each inherited field. A kind's own fields give theirs as `terraform=`.
    inherited_arguments: Mapping[str, str] = field(default_factory=dict)
    # Returns the arguments that no field declares, or None to leave the resource out.
    arguments: Callable[[Any, Any], Body | None] = lambda export, resource: {}
    # Arguments that the provider's import does not read back. Those that are set get ignored.
    unread_on_import: tuple[str, ...] = ()
    # Returns the other arguments that differ after an import, such as the place of the mark.
    ignored_after_import: Callable[[Any, Any], Iterable[str]] = lambda export, found: ()
    # Returns what Terraform keeps as separate resources, such as attachments.
    companions: Callable[[Any, Any], Iterable[ExportedResource]] = lambda export, resource: ()
    import_id: Callable[[Any, Any], str] = lambda export, found: found.id
    # What `release` tells the user if the cloud cannot take this kind's mark off.
    release_note: str = ""

    def items(self, export: "Export[Any]", resource: Resource) -> Iterator[ExportedResource]:
        if (arguments := self.arguments(export, resource)) is not None:
            yield self._item(export, resource, arguments)
        yield from self.companions(export, resource)

    def _item(self, export: "Export[Any]", resource: Resource, arguments: Body) -> ExportedResource:
        paths = {name: rule.terraform for name, rule in rules(type(resource)).items()}
        declared: Body = {}
        for name, path in {**paths, **self.inherited_arguments}.items():
            if path:
                _put(declared, path.split("."), _plain(getattr(resource, name)))
        # A reader looks for the name first.
        body = {"name": None} | declared | arguments
        if not (found := export.view.live.get(resource.address)):
            return ExportedResource(self.type, resource.address, body)
        unread = (name for name in self.unread_on_import if _is_set(body.get(name)))
        ignore = (*unread, *self.ignored_after_import(export, found))
        return ExportedResource(
            self.type, resource.address, body, self.import_id(export, found), ignore
        )


def _put(body: Body, path: list[str], value: Any) -> None:
    """In an argument's path, each word but the last names a nested block."""
    if len(path) == 1:
        body[path[0]] = value
    elif value is not None:
        _put(body.setdefault(path[0], Blocks([{}]))[0], path[1:], value)


def _is_set(value: Any) -> bool:
    if isinstance(value, UserData):
        return bool(value.node.user_data_identity)
    return value not in (None, [], {})


def _plain(value: Any) -> Any:
    if address := referent(value):
        return Attr(address)
    return (sorted(value) if isinstance(value, frozenset) else value) or None


def keys_of(argument: str, keys: Iterable[str]) -> list[str]:
    """Name some keys of a map, as ExportedResource.ignore takes them."""
    return [f"{argument}[{key}" for key in keys]


@dataclass
class Choices:
    """What the cloud chose, such as a zone or an address, kept from one export to the next."""

    earlier: Mapping[str, Any]
    pins: dict[str, Any]

    def keep(self, address: Address, name: str, value: Any) -> None:
        self.pins[f"{address} {name}"] = ["", value]

    def recall(self, address: Address, name: str) -> Any:
        return self.earlier.get(f"{address} {name}", ("", None))[1]


@dataclass
class Export(Choices, Generic[CatalogT]):
    """One export. Offline, `view.live` is empty and the earlier pins stand in for it."""

    view: View[CatalogT]
    desired: Mapping[Address, Any]
    # Release 0.2.0 or earlier first wrote the folder. Terraform may run what that described, and
    # would change or replace it for a newer default.
    keeps_early_defaults: bool = False

    def pin(self, address: Address, name: str, read: Callable[[Any], Any], asked: Any = "") -> Any:
        """Return what the cloud chose, as read from the Observed or else from the last export.

        The pin lapses when the file changes what it `asked` for.
        """
        key, question = f"{address} {name}", digest(asked, "pin", 6)
        if found := self.view.live.get(address):
            value = read(found)
        else:
            was, value = self.earlier.get(key, ("", None))
            value = value if was == question else None
        if value:
            self.pins[key] = [question, value]
        return value or None

    def node(self, resource: Resource) -> Node:
        return self.view.nodes[resource.address.node]


# What `adopt` reads, and what a cloud makes of it.


@dataclass(frozen=True)
class StateEntry:
    """One instance of a managed resource in a Terraform state."""

    modules: tuple[tuple[str, str | int | None], ...]  # Each call's name and index.
    type: str
    name: str
    index: str | int | None
    values: Mapping[str, Any] = field(repr=False, compare=False)

    @property
    def id(self) -> str:
        return str(self.values.get("id") or "")


# Says of a server, given its name and its mark, whether it is meant.
Chosen = Callable[[str, Mark | None], bool]


def entry_of(mapping: TerraformMapping, name: str, id_: str, **values: Any) -> StateEntry:
    return StateEntry((), mapping.type, name, None, {"id": id_, **values})


@dataclass(frozen=True)
class TerraformState:
    entries: tuple[StateEntry, ...]
    secrets: frozenset[str] = field(repr=False)

    def of(self, type_: str) -> dict[str, StateEntry]:
        """Return the entries of one type, by id."""
        return self._by_type.get(type_, {})

    @cached_property
    def _by_type(self) -> dict[str, dict[str, StateEntry]]:
        entries: dict[str, dict[str, StateEntry]] = {}
        for entry in self.entries:
            entries.setdefault(entry.type, {})[entry.id] = entry
        return entries


@dataclass(frozen=True)
class Candidate:
    """Something in the cloud that could bear a mark."""

    kind: str
    key: str  # As the drafted file has it.
    id: str
    mark: Mark | None  # The one that it bears now.
    # Values of the kind's fields: those that a desired resource must match, and that it may.
    needs: Mapping[str, Any] = field(default_factory=dict)
    hints: Mapping[str, Any] = field(default_factory=dict)
    state_id: str = ""  # If Terraform knows it by another.


@dataclass
class DiscoveredServer:
    """A server of the state, as the cloud shows it."""

    entry: StateEntry
    own: Candidate
    settings: Body  # In the fleet file's spelling.
    group: str | None = None
    parts: list[Candidate] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)  # Settings that may hold secrets.
    unspoken: list[str] = field(default_factory=list)  # Arguments that the file has no word for.


@dataclass
class Discovery:
    servers: list[DiscoveredServer]
    notes: list[str] = field(default_factory=list)


@dataclass
class DiscoveredBalancers:
    """The balancers of a state: their settings, and their parts under the drafted addresses."""

    settings: Body = field(default_factory=dict)
    parts: list[tuple[Address, Candidate]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __or__(self, other: "DiscoveredBalancers") -> "DiscoveredBalancers":
        return DiscoveredBalancers(
            self.settings | other.settings, self.parts + other.parts, self.notes + other.notes
        )


class Bridge(ABC, Generic[ClientT, CatalogT]):
    """What one cloud's module `terraform` offers, as BRIDGE."""

    provider: ClassVar[str]
    source: ClassVar[str]
    version: ClassVar[str]
    driver: ClassVar[type[AnyDriver]]
    mappings: ClassVar[Mapping[str, TerraformMapping]]  # By Address.kind.
    # Types that only join two things, each with the attributes that name what it goes with.
    attachments: ClassVar[Mapping[str, tuple[str, ...]]]
    # Arguments that only steer the provider. Ignored, they would stay off, so they never are,
    # even if an earlier export's pins list them.
    switches: ClassVar[frozenset[str]] = frozenset()
    # By type, the arguments that are ignored on whatever is imported, also in an offline export.
    always_ignored: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    @abstractmethod
    def offline_catalog(
        self, references: Sequence[Reference], view: View[None], choices: Choices
    ) -> CatalogT:
        """Return a catalog in which all that the file names exists."""

    def offline_listing(
        self, fleet: Fleet, nodes: Mapping[str, Node], choices: Choices, listing: MutableListing
    ) -> None:
        """Add documents for what `build` looks for in the listing, such as a borrowed address."""
        return

    def provider_version(self, export: Export[CatalogT]) -> str:
        return self.version

    @abstractmethod
    def provider_settings(self, export: Export[CatalogT]) -> Body: ...

    def checks(self, export: Export[CatalogT]) -> list[Data]:
        """Return data sources that nothing refers to, whose conditions guard each plan."""
        return []

    @abstractmethod
    def private_ips(self, export: Export[CatalogT], node: Node) -> list[Any]: ...

    @abstractmethod
    def floating_ips(self, export: Export[CatalogT], node: Node) -> list[Any]: ...

    @abstractmethod
    def balancer_address(self, export: Export[CatalogT], name: str) -> Any: ...

    @abstractmethod
    def listener_port(self, listener: Address) -> Any: ...

    @abstractmethod
    def head(self, servers: list[StateEntry]) -> Body:
        """Return the region and project that a state's servers are in, as far as it tells."""

    @abstractmethod
    async def discover(
        self, client: ClientT, view: View[CatalogT], state: TerraformState
    ) -> Discovery:
        """Read the state's servers from the cloud. Skip those that are gone."""

    async def networks(
        self, client: ClientT, view: View[CatalogT], state: TerraformState
    ) -> dict[Address, Candidate]:
        """Find in the state the networks that the file declares, and their parts."""
        return {}

    @abstractmethod
    def namesake(self, view: View[CatalogT], desired: Resource) -> Candidate | None:
        """Find a firewall by the name that this fleet would give it, as an export leaves one."""

    @abstractmethod
    async def as_state(
        self, client: ClientT, view: View[CatalogT], chosen: Chosen
    ) -> list[StateEntry]:
        """Return what a Terraform state of the chosen servers would hold, for `adopt --from-cloud`.

        A server's entry has its name in the cloud. A part of a marked server is in it only if it is
        marked too, and then has its key for a name.
        """

    @abstractmethod
    async def load_balancers(
        self,
        client: ClientT,
        view: View[CatalogT],
        state: TerraformState,
        nodes: Mapping[str, DiscoveredServer],
    ) -> DiscoveredBalancers:
        """Read the balancers that lead to these nodes, under the names that the file has."""


def word(text: str) -> str:
    """Return the nearest name that a fleet file takes."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-")[:50] or "unnamed"


def unique(wanted: str, taken: Iterable[str]) -> str:
    """Return the word, numbered if it is taken."""
    used = set(taken)
    numbered = (f"{wanted}-{number}" for number in range(2, len(used) + 3))
    return next(word for word in (wanted, *numbered) if word not in used)
