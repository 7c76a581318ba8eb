"""Which keys go where, as the models have it."""

from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from typing import Any, NamedTuple, get_args, get_origin

from fleetform.model.problems import Location
from fleetform.spec.settings.base import Model
from fleetform.spec.tree import Item

OnUnknown = Callable[[type[Model], tuple[str, ...], Location, Item], None]


class Inner(NamedTuple):
    model: type[Model] | None
    """The model of the field's value, or of its entries."""
    by_name: bool


@cache
def fields(model: type[Model]) -> dict[str, Inner]:
    return {
        field.alias or name: Inner(
            _model_in(field.annotation), get_origin(field.annotation) is dict
        )
        for name, field in model.model_fields.items()
    }


def has_setting(model: type[Model] | None, path: tuple[str, ...]) -> bool:
    inner = fields(model).get(path[0]) if model else None
    return inner is not None and (len(path) == 1 or has_setting(inner.model, path[1:]))


def prune(model: type[Model], item: Item, found: OnUnknown, path: tuple[str, ...] = ()) -> Item:
    """Pass each unknown key to `found`, and return the item without them.

    A near miss stands in for the key that it resembles, or that would be reported missing too.
    """
    if isinstance(item.value, list):
        return replace(item, value=[prune(model, entry, found, path) for entry in item.value])
    if not item.map:
        return item
    known, children, keys = fields(model), {}, item.keys
    for key, child in item.map.items():
        if key not in known:
            found(model, (*path, key), item.keys.get(key, child).at, child)
            near = get_close_matches(key, known.keys() - item.map.keys(), n=1)
            if not near or child.value is None:
                continue
            key, keys = near[0], {**keys, near[0]: item.keys.get(key, child)}
        inner, below = known[key], (*path, key)
        if inner.model and inner.by_name and child.map:
            entries = child.map.items()
            child = child.having({k: prune(inner.model, v, found, below) for k, v in entries})
        elif inner.model and not inner.by_name:
            child = prune(inner.model, child, found, below)
        children[key] = child
    return replace(item, value=children, keys=keys)


def _model_in(annotation: Any) -> type[Model] | None:
    if get_args(annotation):
        return next(filter(None, map(_model_in, get_args(annotation))), None)
    return annotation if isinstance(annotation, type) and issubclass(annotation, Model) else None
