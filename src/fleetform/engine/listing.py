"""The cloud's own documents, by kind and id, and which of them bear the fleet's mark."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.renames import Renames

Doc = dict[str, Any]
# No fleet can have this name. A driver that lists by the fleet's name then lists every fleet.
ANY_FLEET = "*"


class Listed(Protocol):
    """What a listing needs of a kind."""

    @property
    def name(self) -> str: ...

    def id_of(self, doc: Doc) -> str: ...

    def aliases(self, doc: Doc) -> Iterable[str]: ...

    def mark_of(self, doc: Doc) -> Mark | None: ...


class Listing:
    def __init__(
        self,
        fleet: str,
        assumed: Mapping[str, Mark] = {},
        renames: Renames | None = None,
        fixed_kinds: frozenset[str] = frozenset(),
    ) -> None:
        self.fleet = fleet
        # Marks are read as `was:` has them, also those of the kinds that cannot be marked anew.
        self.renames, self.fixed_kinds = renames or Renames(), fixed_kinds
        self.pinned: set[str] = set()  # The ids of those that will never bear their new address.
        self.other_fleets: set[tuple[str, str]] = set()  # The names and ids in others' marks.
        # By id, the marks that `adopt` is about to write. They are read as if written.
        self.assumed = assumed
        self._docs: dict[str, dict[str, Doc]] = defaultdict(dict)
        self._marks: dict[str, dict[str, Mark]] = defaultdict(dict)
        self._addresses: dict[str, Address] = {}
        self._by_node: dict[tuple[str, str], dict[str, Doc]] = defaultdict(dict)

    def docs(self, kind: str) -> Mapping[str, Doc]:
        """Return, by id, all that was listed of a kind, whoever owns it."""
        return self._docs.get(kind, {})

    def marks(self, kind: str) -> Mapping[str, Mark]:
        """Return, by id, the marks of what bears the fleet's name."""
        return self._marks.get(kind, {})

    def ours(self, kind: str) -> Iterator[tuple[Doc, Mark]]:
        return ((self._docs[kind][id_], mark) for id_, mark in self.marks(kind).items())

    def theirs(self, kind: str) -> Iterator[Doc]:
        return (doc for id_, doc in self.docs(kind).items() if id_ not in self.marks(kind))

    def of_node(self, kind: str, node: str) -> Mapping[str, Doc]:
        return self._by_node.get((kind, node), {})

    def address(self, id_or_alias: str) -> Address | None:
        """Return the address of a resource, if it is ours."""
        return self._addresses.get(id_or_alias)

    def our_mark(self, kind: Listed, doc: Doc) -> Mark | None:
        """Return a document's mark, if it is this fleet's and of this kind."""
        mark = self.assumed.get(kind.id_of(doc)) or kind.mark_of(doc)
        if not mark or (mark.fleet, mark.address.kind) != (self.fleet, kind.name):
            return None
        is_fixed = kind.name in self.fixed_kinds
        return self.renames.mark(mark, is_fixed=is_fixed) if self.renames else mark

    def copy(self) -> "MutableListing":
        """Return a listing to change. It shares the documents: replace, never edit, them."""
        other = MutableListing(self.fleet, self.assumed, self.renames, self.fixed_kinds)
        other._docs.update((key, dict(each)) for key, each in self._docs.items())
        other._marks.update((key, dict(each)) for key, each in self._marks.items())
        other._by_node.update((key, dict(each)) for key, each in self._by_node.items())
        other._addresses.update(self._addresses)
        return other


class MutableListing(Listing):
    """A listing while it is being read, or kept current by a run."""

    def add(self, kind: Listed, docs: Iterable[Doc]) -> None:
        for doc in docs:
            id_, mark = kind.id_of(doc), self.our_mark(kind, doc)
            if self.marks(kind.name).get(id_, mark) != mark:
                self.disown(kind, id_)
            self._docs[kind.name][id_] = doc
            if not mark and (other := kind.mark_of(doc)) and other.fleet != self.fleet:
                self.other_fleets.add((other.fleet, other.id))
            if mark and kind.name in self.fixed_kinds and mark != kind.mark_of(doc):
                self.pinned.add(id_)
            if mark:
                self._marks[kind.name][id_] = mark
                self._by_node[kind.name, mark.address.node][id_] = doc
                self._addresses |= dict.fromkeys((id_, *kind.aliases(doc)), mark.address)

    def disown(self, kind: Listed, id_: str) -> None:
        """Treat a document as somebody else's, although it bears the fleet's mark."""
        if mark := self._marks[kind.name].pop(id_, None):
            doc = self._by_node[kind.name, mark.address.node].pop(id_)
            for name in (id_, *kind.aliases(doc)):
                self._addresses.pop(name, None)

    def remove(self, kind: Listed, id_: str) -> None:
        self.disown(kind, id_)
        self._docs[kind.name].pop(id_, None)
