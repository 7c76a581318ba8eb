"""Fields whose value passes unchanged between the file, the cloud and Terraform.

Such a field is declared once, with a dotted path for each place:

    imds_hop_limit: int | None = updates(
        None,
        setting="imds.hop_limit",
        api="MetadataOptions.HttpPutResponseHopLimit",
        terraform="metadata_options.http_put_response_hop_limit",
    )

The functions here then serve build, parse, create, update, export and adopt. A field with
`terraform` but no `api` is only exported that way. Anything irregular stays plain code.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import MISSING, fields
from functools import cache
from typing import Any

from fleetform.model.resource import FieldRule, Resource, rules
from fleetform.spec.settings.base import Model


def from_settings(kind: type[Resource], settings: Model, within: str = "") -> dict[str, Any]:
    """Return field values for `build`. `within` is the part of a node that `settings` is.

    A NIC's settings, say, are within "nics", and its fields have paths such as "nics.mac".
    """
    values = {}
    for name, rule, default in _declared(kind):
        value: Any = settings
        for key in _below(within, rule.setting).split("."):
            value = None if value is None else getattr(value, key)
        values[name] = default if value is None else value
    return values


def from_document(kind: type[Resource], doc: Mapping[str, Any]) -> dict[str, Any]:
    """Return field values for `parse`."""
    values = {}
    for name, rule, default in _declared(kind):
        value: Any = doc
        for key in rule.api.split("."):
            value = None if value is None else value.get(key)
        values[name] = default if value is None else value
    return values


def to_request(resource: Resource, only: Collection[str] | None = None) -> dict[str, Any]:
    """Return the body of a create or, given the names of the changed fields, of an update."""
    declared = _declared(type(resource))
    chosen = ((name, rule) for name, rule, _ in declared if only is None or name in only)
    return nested((rule.api, getattr(resource, name)) for name, rule in chosen)


def to_settings(kind: type[Resource], doc: Mapping[str, Any], within: str = "") -> dict[str, Any]:
    """Return, for `adopt`, the settings in which a document differs from the defaults."""
    values = from_document(kind, doc)
    return nested(
        (_below(within, rule.setting), values[name])
        for name, rule, default in _declared(kind)
        if values[name] != default
    )


def nested(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Turn dotted paths and their values into nested dicts. None is left out."""
    root: dict[str, Any] = {}
    for path, value in pairs:
        if value is not None:
            *parents, last = path.split(".")
            holder = root
            for key in parents:
                holder = holder.setdefault(key, {})
            holder[last] = value
    return root


def _below(within: str, setting: str) -> str:
    return setting.removeprefix(f"{within}.") if within else setting


def _declared(kind: type[Resource]) -> list[tuple[str, FieldRule, Any]]:
    untyped: Any = kind  # mypy takes the class of a frozen dataclass for unhashable.
    return _cached(untyped)


@cache
def _cached(kind: Any) -> list[tuple[str, FieldRule, Any]]:
    defaults = {f.name: None if f.default is MISSING else f.default for f in fields(kind)}
    return [(name, rule, defaults[name]) for name, rule in rules(kind).items() if rule.api]
