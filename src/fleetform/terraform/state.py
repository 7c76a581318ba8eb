"""Reads a Terraform state, from its file or from `show -json`. Errors never quote its values."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fleetform.model.problems import FleetError, Location, Problem
from fleetform.spec.source import read_text

_LIMIT = 2**29
_PULL = "Run `terraform show -json > state.json`, and give that file."
_CALL = re.compile(r'module\.([^.\[]+)(?:\[([0-9]+|"(?:[^"\\]|\\.)*")\])?')
# Providers mark these as sensitive, which older states do not record.
_SECRET_NAME = re.compile(
    r"admin_pass|.*(password|secret|token|private_key|private_key_pem)|bcrypt_hash"
)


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


Read = Iterator[tuple[StateEntry | None, list[Any]]]  # An entry, if managed, and what is sensitive.


def read(path: Path) -> TerraformState:
    def refusal(summary: str, cause: str, fix: str = _PULL, *place: int) -> FleetError:
        return FleetError(Problem(summary, cause, fix, Location(str(path), *place)))

    try:
        data = json.loads(read_text(path, _LIMIT))
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')}. It may be cut off, or be another kind of file."
        raise refusal("The state is not JSON", cause, _PULL, error.lineno, error.colno) from None
    except (RecursionError, ValueError):
        raise refusal("The state is not JSON", "It is beyond what can be read.") from None
    data = data if isinstance(data, dict) else {}
    if "encrypted_data" in data:
        raise refusal("The state is encrypted", "Only OpenTofu can open it.")
    if "planned_values" in data:
        raise refusal("This is a plan, not a state", "It tells what would be, not what is.")
    if "backend" in data:
        raise refusal("This only points to the state", "The state is in a remote backend.")
    try:
        if "format_version" in data:
            found = list(_shown(data.get("values", {}).get("root_module", {})))
        elif data.get("version") == 4:
            found = list(_stored(data.get("resources", [])))
        elif data.get("version") in (1, 2, 3) and "modules" in data:
            cause = "Terraform 0.11 or earlier wrote it."
            fix = "Refresh it with a later Terraform, or run `fleetform adopt --from-cloud`."
            raise refusal("The state is too old", cause, fix)
        else:
            raise refusal(
                "Not a Terraform state", "It is not as Terraform 0.12 or later writes it."
            )
    except (AttributeError, KeyError, IndexError, TypeError, ValueError, RecursionError):
        raise refusal("The state is damaged", "A resource in it lacks its usual fields.") from None
    entries = tuple(entry for entry, _ in found if entry and entry.id)
    return TerraformState(
        entries, frozenset(text for _, hidden in found for text in _texts(hidden) if text)
    )


def address_of(entry: StateEntry, indexed: bool = True) -> str:
    def index(value: str | int | None) -> str:
        return f"[{json.dumps(value, ensure_ascii=False)}]" if indexed and value is not None else ""

    calls = "".join(f"module.{name}{index(key)}." for name, key in entry.modules)
    return f"{calls}{entry.type}.{entry.name}{index(entry.index)}"


def _stored(resources: list[Any]) -> Read:
    for resource in resources:
        for instance in resource["instances"]:
            values, hidden = instance["attributes"], []
            for steps in instance.get("sensitive_attributes") or ():
                value = values
                for step in steps:
                    key = step["value"] if step["type"] == "get_attr" else step["value"]["value"]
                    value = _inside(value, key)
                hidden.append(value)
            current = resource["mode"] == "managed" and "deposed" not in instance
            entry = _entry(resource.get("module", ""), resource, instance.get("index_key"), values)
            yield entry if current else None, [hidden, *_named_secrets(values)]


def _shown(module: dict[str, Any]) -> Read:
    for resource in module.get("resources", ()):
        values = resource["values"]
        current = resource["mode"] == "managed" and "deposed_key" not in resource
        entry = _entry(module.get("address", ""), resource, resource.get("index"), values)
        hidden = _flagged(values, resource.get("sensitive_values"))
        yield entry if current else None, [*hidden, *_named_secrets(values)]
    for child in module.get("child_modules", ()):
        yield from _shown(child)


def _entry(module: str, resource: dict[str, Any], index: Any, values: dict[str, Any]) -> StateEntry:
    calls = tuple((name, json.loads(key) if key else None) for name, key in _CALL.findall(module))
    words = (resource["type"], resource["name"], *(name for name, _ in calls))
    if not all(re.fullmatch(r"[\w-]+", word) for word in words):
        raise ValueError
    if not isinstance(index, str | int | None):
        raise TypeError
    return StateEntry(calls, resource["type"], resource["name"], index, values)


def _inside(value: Any, key: Any) -> Any:
    if isinstance(value, list) and isinstance(key, int):
        return value[key] if key < len(value) else None
    # A set's members have no index, so all of it counts.
    return value.get(key) if isinstance(value, dict) else value


def _flagged(value: Any, flags: Any) -> Iterator[Any]:
    if flags is True:
        yield value
    elif isinstance(flags, dict | list):
        for key, inner in flags.items() if isinstance(flags, dict) else enumerate(flags):
            yield from _flagged(_inside(value, key), inner)


def _named_secrets(values: dict[str, Any]) -> Iterator[Any]:
    return (v for name, v in values.items() if isinstance(v, str) and _SECRET_NAME.fullmatch(name))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value
