"""A parsed file: maps, lists and text, each value knowing where it was typed."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import Any

from fleetform.model.problems import Location
from fleetform.spec.settings.base import KeyPath, Unquoted


@dataclass(slots=True, eq=False)
class Item:
    """One value. Scalars stay text, so that `no`, `010` and `22.10` reach their field as typed."""

    value: "dict[str, Item] | list[Item] | str | None" = field(repr=False)
    at: Location
    keys: "dict[str, Item]" = field(default_factory=dict, repr=False)
    """For a map, its keys as they were typed."""
    start: int = 0
    end: int = 0
    """Offsets into the file's text, for editing."""
    style: str = ""
    """A scalar's quote or block sign, or `flow` for `{}` and `[]`."""
    alias: bool = False
    """Whether it was typed elsewhere, and came here by `*name` or `<<`."""
    origin: str = ""
    """The value's source, if it was not typed in place: `file`, `env` or `vars`."""
    long: "Item | None" = None
    """A shorthand spelled out, for a later layer to merge into."""

    @property
    def map(self) -> "dict[str, Item]":
        return self.value if isinstance(self.value, dict) else {}

    @property
    def items(self) -> "list[Item]":
        """The entries of a list. A lone text stands for a list of one."""
        if isinstance(self.value, str):
            return [self]
        return self.value if isinstance(self.value, list) else []

    @property
    def text(self) -> str | None:
        return str(self.value) if isinstance(self.value, str) else None

    def get(self, key: str) -> "Item":
        return self.map.get(key) or Item(None, self.at)

    def having(self, children: "dict[str, Item]") -> "Item":
        return replace(self, value=children)

    def only(self, keys: Container[str]) -> "Item":
        return self.having({key: item for key, item in self.map.items() if key in keys})

    def without(self, *keys: str) -> "Item":
        return self.having({key: item for key, item in self.map.items() if key not in keys})

    def data(self) -> Any:
        """Return plain data. What was cleared with null is left out."""
        if isinstance(self.value, dict):
            return {key: item.data() for key, item in self.value.items() if item.value is not None}
        if isinstance(self.value, list):
            return [item.data() for item in self.value]
        if self.value is None or self.style or self.origin:
            return self.value
        return Unquoted(self.value)

    def find(self, path: KeyPath) -> "tuple[Item, Location]":
        """Follow a path as far as it goes. Return the value there, and the place of its key."""
        item, key_at = self, self.at
        for step in path:
            if isinstance(step, str) and step in item.map:
                key_at = item.keys.get(step, item.map[step]).at
                item = item.map[step]
            elif isinstance(step, int) and 0 <= step < len(item.items):
                item = item.items[step]
                key_at = item.at
            elif step != "<probe>":
                break
        return item, key_at

    def locate(self, *path: str | int) -> Location:
        item, key_at = self.find(path)
        return item.at if isinstance(item.value, str) else key_at


def merge(base: Item, over: Item) -> Item:
    """Maps merge, and anything else replaces. A null is kept, so it clears every layer below."""
    base = base.long or base
    if not (isinstance(base.value, dict) and isinstance(over.value, dict)):
        return over
    if base.origin or over.origin:
        return over
    children = dict(base.value)
    for key, item in over.value.items():
        children[key] = merge(children[key], item) if key in children else item
    return replace(over, value=children, keys={**base.keys, **over.keys})


def layered(at: Location, *layers: Item) -> Item:
    """Merge the layers that are maps into one that stands at the given place."""
    merged = Item({}, at)
    for layer in layers:
        if layer.map:
            merged = merge(merged, layer)
    return replace(merged, at=at)
