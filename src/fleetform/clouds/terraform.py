"""The words in which a cloud says how its kinds look in Terraform. A plan never imports this."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any, ClassVar, Generic, TypeVar

from fleetform.engine.cloud import Cloud
from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.resource import Resource
from fleetform.model.values import digest
from fleetform.spec.node import Node

Body = dict[str, Any]
C = TypeVar("C", bound=Cloud)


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


class Code:
    """An expression, with `{}` for each value."""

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
    # From field to argument, for the values that pass as they are.
    same: Mapping[str, str] = field(default_factory=dict)
    # The other arguments, or None to leave the resource out.
    rest: Callable[[Any, Any], Body | None] = lambda export, resource: {}
    # Arguments that the provider's import does not read back. Each is ignored if it is set.
    lost: tuple[str, ...] = ()
    # Whatever else differs after an import, such as the place of the mark.
    differs: Callable[[Any, Any], Iterable[str]] = lambda export, resource: ()
    # What Terraform keeps as resources of their own, such as attachments.
    beside: Callable[[Any, Any], Iterable[ExportedResource]] = lambda export, resource: ()
    import_id: Callable[[Any, Any], str] = lambda export, found: found.id
    # What `release` must say of a mark that stays, and whether it cannot even be overruled.
    stays: str = ""
    fixed: bool = False

    def items(self, export: "Export[Any]", resource: Resource) -> Iterator[ExportedResource]:
        if (rest := self.rest(export, resource)) is not None:
            yield self._item(export, resource, rest)
        yield from self.beside(export, resource)

    def _item(self, export: "Export[Any]", resource: Resource, rest: Body) -> ExportedResource:
        same = {name: _plain(getattr(resource, own)) for own, name in self.same.items()}
        # A reader looks for the name first.
        body = {"name": None} | same | rest
        if not (found := export.cloud.live.get(resource.address)):
            return ExportedResource(self.type, resource.address, body)
        lost = (name for name in self.lost if _is_set(body.get(name)))
        ignore = (*lost, *self.differs(export, found))
        return ExportedResource(
            self.type, resource.address, body, self.import_id(export, found), ignore
        )


def _is_set(value: Any) -> bool:
    if isinstance(value, UserData):
        return bool(value.node.user_data_identity)
    return value not in (None, [], {})


def _plain(value: Any) -> Any:
    if isinstance(value, Address):
        return Attr(value)
    return (sorted(value) if isinstance(value, frozenset) else value) or None


def keys_of(argument: str, keys: Iterable[str]) -> list[str]:
    """Name some keys of a map, as ExportedResource.ignore takes them."""
    return [f"{argument}[{key}" for key in keys]


@dataclass
class Export(Generic[C]):
    """One export. Offline, `cloud.live` is empty and the earlier pins stand in for it."""

    cloud: C
    earlier: Mapping[str, Any]
    desired: Mapping[Address, Any] = field(default_factory=dict)
    pins: dict[str, Any] = field(default_factory=dict)

    def pin(self, address: Address, name: str, read: Callable[[Any], Any], asked: Any = "") -> Any:
        """Return what the cloud chose, as read from the Observed or else from the last export.

        The pin lapses when the file changes what it `asked` for.
        """
        key, question = f"{address} {name}", digest(asked, "pin", 6)
        if found := self.cloud.live.get(address):
            value = read(found)
        else:
            was, value = self.earlier.get(key, ("", None))
            value = value if was == question else None
        if value:
            self.pins[key] = [question, value]
        return value or None

    def keep(self, address: Address, name: str, value: Any) -> None:
        self.pins[f"{address} {name}"] = ["", value]

    def recall(self, address: Address, name: str) -> Any:
        return self.earlier.get(f"{address} {name}", ("", None))[1]

    def node(self, resource: Resource) -> Node:
        return self.cloud.nodes[resource.address.node]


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
    head: Body
    servers: list[DiscoveredServer]
    notes: list[str] = field(default_factory=list)


@dataclass
class DiscoveredBalancers:
    """The balancers of a state: their settings, and their parts under the drafted addresses."""

    settings: Body = field(default_factory=dict)
    parts: list[tuple[Address, Candidate]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Bridge(ABC, Generic[C]):
    """What one cloud's `terraform` package offers, as BRIDGE."""

    provider: ClassVar[str]
    source: ClassVar[str]
    version: ClassVar[str]
    forms: ClassVar[Mapping[str, TerraformMapping]]  # By Address.kind.
    # Types that only join two things, each with the attributes that name what it goes with.
    attachments: ClassVar[Mapping[str, tuple[str, ...]]]

    @abstractmethod
    def imagine(self, export: Export[C]) -> None:
        """Give the cloud a catalog in which all that the file names exists. Makes no request."""

    @abstractmethod
    def provider_settings(self, export: Export[C]) -> Body: ...

    @abstractmethod
    def private_ips(self, export: Export[C], node: Node) -> list[Any]: ...

    @abstractmethod
    def floating_ips(self, export: Export[C], node: Node) -> list[Any]: ...

    @abstractmethod
    def balancer_address(self, export: Export[C], name: str) -> Any: ...

    @abstractmethod
    def listener_port(self, listener: Address) -> Any: ...

    @abstractmethod
    def head(self, servers: list[StateEntry]) -> Body:
        """Return the region and project that a state's servers are in, as far as it tells."""

    @abstractmethod
    async def survey(self, cloud: C, state: TerraformState) -> Discovery:
        """Read the state's servers from a cloud that has been observed. Skip those gone."""

    async def fronts(
        self, cloud: C, state: TerraformState, nodes: Mapping[str, DiscoveredServer]
    ) -> DiscoveredBalancers:
        """Read the balancers that lead to these nodes, under the names that the file has."""
        return DiscoveredBalancers()


def bridge_for(cloud: str) -> Bridge[Any]:
    bridge: Bridge[Any] = import_module(f"fleetform.clouds.{cloud}.terraform").BRIDGE
    return bridge


def word(text: str) -> str:
    """Return the nearest name that a fleet file takes."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-")[:50] or "unnamed"


def unique(wanted: str, taken: Iterable[str]) -> str:
    """Return the word, numbered if it is taken."""
    used = set(taken)
    numbered = (f"{wanted}-{number}" for number in range(2, len(used) + 3))
    return next(word for word in (wanted, *numbered) if word not in used)
