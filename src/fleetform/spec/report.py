"""Collects a file's problems, and turns pydantic's errors into ours."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fleetform.model.problems import FleetError, Location, Problem, suggest
from fleetform.spec.secrets import redactor
from fleetform.spec.settings.base import Fault, KeyPath, Model, Refusal
from fleetform.spec.settings.common import NodeSettings
from fleetform.spec.settings.layout import CLOUDS, Group, settings_model
from fleetform.spec.tree import Item

M = TypeVar("M", bound=Model)

_MAP = "a map of keys and values", "Indent its keys below it, or write {KEY: VALUE}."
_WHOLE = "a whole number", "Write digits only, with no unit."
_EXPECTED = {
    "string": ("text", "Write one value, in quotes if it holds brackets."),
    "int": _WHOLE,
    "float": ("a number", "Write digits only."),
    "bool": ("true or false", "Write one of the two."),
    "tuple": ("a list", "Write [A, B], or start each entry with '- '."),
    "dict": _MAP,
    "model": _MAP,
}


class Report:
    """The problems found so far, each once."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.problems: list[Problem] = []
        self.secrets = set(secrets)
        self.unreadable: set[Location] = set()
        """Values that are already reported, and about which nothing more can be said."""
        self._seen: set[Hashable] = set()

    def add(self, summary: str, cause: str, fix: str, at: Location, once: Hashable = None) -> None:
        """Add a problem. Of those with the same place and `once`, only the first is kept."""
        key = at, once or (summary, cause)
        if key not in self._seen and at not in self.unreadable:
            self._seen.add(key)
            self.problems.append(Problem(summary, cause, fix, at))

    def fault(self, fault: Fault, within: Item, once: Hashable = None) -> None:
        parts = [fault.summary, fault.cause, fault.fix]
        item, _ = within.find(fault.path)
        if item.origin == "env" and item.text:
            parts = list(map(redactor([item.text, item.text.lower()], shortest=1), parts))
        self.add(parts[0], parts[1], parts[2], within.locate(*fault.path), once)

    def unknown_key(self, key: str, known: Iterable[str], at: Location, what: str) -> None:
        fix = suggest(key, known)
        if ":" in key:
            key, fix = key.partition(":")[0] + ":...", "Put a space after the colon."
        self.add(f"Unknown key {key}", f"{what} has no such setting.", fix, at, once="key")

    def entries(self, item: Item, what: str) -> dict[str, Item]:
        """Return the entries of what must be a map, or be left empty."""
        if item.value is not None and not isinstance(item.value, dict):
            self.add(f"Invalid {what}", f"It must be {_MAP[0]}.", _MAP[1], item.at)
        return item.map

    def validate(
        self, model: type[M], item: Item, zone: str | None = None, partial: bool = False
    ) -> M | None:
        """Return the model, or report why not. A partial check passes what may be set later."""
        try:
            return model.model_validate(item.data(), context={"zone": zone})
        except ValidationError as failure:
            for error in failure.errors(include_url=False):
                if error["type"] == "extra_forbidden":
                    self._extra(model, item, error["loc"])
                elif not (partial and error["type"] in ("missing", "value_error")):
                    for fault in _faults(error):
                        self.fault(fault, item)
            return None

    def _extra(self, model: type[Model], item: Item, path: KeyPath) -> None:
        key, (_, at) = str(path[-1]), item.find(path)
        holder = _model_at(model, path[:-1]) or model
        on_node = issubclass(model, NodeSettings)
        others = [
            other.cloud_title
            for other in map(settings_model, CLOUDS if on_node else ())
            if key in _keys(_model_at(other, path[:-1]))
        ]
        if key in holder.refused:
            self.add(f"{key} is not supported", *holder.refused[key], at)
        elif others and issubclass(model, NodeSettings):
            cause = f"It is a setting on {' and '.join(others)}."
            self.add(f"{model.cloud_title} has no {key}", cause, "Remove it.", at)
        elif holder is model and on_node and key in {*Group.model_fields, "nodes"}:
            self.add(f"{key} does not go here", "It is a group's setting.", "Move it there.", at)
        else:
            known = _keys(holder)
            if holder is model and on_node:
                known += [*Group.model_fields, "nodes"]
            what = _label(path[:-1]) or ("A node" if on_node else "This part of the file")
            self.unknown_key(key, known, at, what)

    def raise_any(self, files: Iterable[str] = ()) -> None:
        if not self.problems:
            return
        order = {file: index for index, file in enumerate(files)}
        redact = redactor(self.secrets)

        def position(problem: Problem) -> tuple[int, Location]:
            at = problem.at or Location("")
            return order.get(at.file, len(order)), at

        def clean(text: str) -> str:
            shown = redact(text)[:400]
            return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown)

        raise FleetError(
            *(
                Problem(clean(p.summary), clean(p.cause), clean(p.fix), p.at)
                for p in sorted(self.problems, key=position)
            )
        )


def _faults(error: ErrorDetails) -> Iterator[Fault]:
    path, kind, given = error["loc"], error["type"], error["input"]
    context, label = error.get("ctx", {}), _label(error["loc"]) or "value"
    if isinstance(refusal := context.get("error"), Refusal):
        yield from (replace(fault, path=path + fault.path) for fault in refusal.faults)
    elif kind == "missing":
        yield Fault(f"Missing {label}", "It has no default.", f"Add {label}.", path)
    elif kind == "literal_error":
        choices = context["expected"].replace("'", "")
        fix = suggest(str(given), choices.replace(" or ", ", ").split(", "))
        yield Fault(f"Invalid {label}", f"It must be {choices}.", fix, path)
    elif expected := _EXPECTED.get(kind.partition("_")[0]):
        yield Fault(f"Invalid {label}", f"It must be {expected[0]}.", expected[1], path)
    else:
        cause = error["msg"].replace("Input should", "It must") + "."
        yield Fault(f"Invalid {label}", cause, "Change the value.", path)


def _label(path: KeyPath) -> str:
    return next((s for s in reversed(path) if isinstance(s, str) and s[:1] not in "<["), "")


def _keys(model: type[Model] | None) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()] if model else []


def _model_at(model: type[Model], path: KeyPath) -> type[Model] | None:
    """Return the model that checks the map at `path`."""
    steps = iter(path)
    for step in steps:
        field = model.model_fields.get(step) if isinstance(step, str) else None
        inner = _model_in(field.annotation) if field else None
        if field is None or inner is None:
            return None
        if getattr(field.annotation, "__origin__", None) in (dict, tuple) or step == "ready":
            next(steps, None)  # An entry's name or position, or which kind of check it is.
        model = inner
    return model


def _model_in(annotation: Any) -> type[Model] | None:
    if not get_args(annotation):
        return (
            annotation if isinstance(annotation, type) and issubclass(annotation, Model) else None
        )
    return next(filter(None, map(_model_in, get_args(annotation))), None)
