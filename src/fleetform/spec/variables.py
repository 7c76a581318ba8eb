"""Puts `vars` into each setting in which braces cannot be meant literally.

The models tell which those are: all but the fields that take any text, typed as a bare `str`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import Tag

from fleetform.spec.dialect import Dialect
from fleetform.spec.overlay import spell_out_shorthands
from fleetform.spec.report import Report
from fleetform.spec.settings.base import Model, ValidationError, Word
from fleetform.spec.settings.common import NodeSettings
from fleetform.spec.settings.layout import Group, Head
from fleetform.spec.templates import compiled, is_template, reached
from fleetform.spec.tree import Item

# Words that are left as typed: `dns_name` is rendered for each node, and `ssh` is a command.
_LEFT_ALONE = frozenset({"dns_name", "ssh"})


@dataclass(frozen=True)
class Variables:
    values: Mapping[str, Any]
    """What the templates see."""
    report: Report

    def fill_head(self, root: Item) -> Item:
        head = root.only(Head.model_fields).without("vars").map
        return root.having(root.map | {k: self._fill(v, Word, k) for k, v in head.items()})

    def fill_sections(self, root: Item, dialect: Dialect) -> Item:
        node: Any = dialect.settings | Group
        balancer: Any = dialect.balancer
        sections = {"defaults": node, "groups": dict[str, node], "nodes": dict[str, node]}
        sections["load_balancers"] = dict[str, balancer]
        network: Any = dialect.network
        sections["networks"] = dict[str, network]
        filled = {k: self._fill(v, sections[k], "") for k, v in root.only(sections).map.items()}
        return spell_out_shorthands(root.having(root.map | filled))

    def _fill(self, item: Item, annotation: Any, setting: str) -> Item:
        if item.origin or not _has_template(item):
            return item
        if item.text is not None:
            return item if _takes_any_text(annotation) else self._render(item, setting)
        if isinstance(item.value, list):
            entry = _entry_of(annotation)
            return replace(item, value=[self._fill(each, entry, setting) for each in item.value])
        children = {
            key: self._fill(child, _value_of(annotation, key), key)
            for key, child in item.map.items()
        }
        return item.having(children)

    def _render(self, item: Item, setting: str) -> Item:
        report = self.report
        try:
            template = compiled(item.text or "")
            pieces = template.pieces(self.values, report.secrets, report.template_budget)
            whole = template.lone_value and reached(self.values, template.lone_value)
            if isinstance(whole, list | dict):
                return _as_item(whole, item)
        except ValidationError as error:
            report.add_within(error.problems[0], item)
            report.unreadable.add(item.at)
            pieces = [""]
        report.secrets.add_setting(pieces, setting)
        return replace(item, value="".join(pieces), origin="vars", long=None)


def _has_template(item: Item) -> bool:
    if item.text is not None:
        return is_template(item.text)
    return any(map(_has_template, (*item.map.values(), *item.items)))


def _as_item(value: Any, given: Item) -> Item:
    """Return a variable's value as if it were typed where `given` stands."""
    if isinstance(value, dict):
        return Item({key: _as_item(each, given) for key, each in value.items()}, given.at)
    if isinstance(value, list):
        return Item([_as_item(each, given) for each in value], given.at, origin="vars")
    if isinstance(value, int):  # Or a switch. With no origin, free-form data gets its type back.
        return Item(str(value).lower(), given.at)
    return Item(value, given.at, origin="vars")


def _forms(annotation: Any) -> Iterator[Any]:
    """Yield the alternatives of a type. Text with a check on it counts as a Word."""
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        is_checked = args[0] is str and not all(isinstance(note, Tag) for note in args[1:])
        yield from [Word] if is_checked else _forms(args[0])
    elif origin in (Union, UnionType):
        yield from (form for arg in args for form in _forms(arg))
    else:
        yield annotation


def _takes_any_text(annotation: Any) -> bool:
    forms = list(_forms(annotation))
    is_text = bytes in forms or (str in forms and int not in forms)
    # A lone text stands for a list of one.
    lists = (get_args(form)[0] for form in forms if get_origin(form) is tuple)
    return Any in forms or is_text or any(map(_takes_any_text, lists))


def _entry_of(annotation: Any) -> Any:
    """Return the type of a list's or a map's entries. A Word may be given for each zone."""
    for form in _forms(annotation):
        if get_origin(form) in (tuple, dict):
            return get_args(form)[0 if get_origin(form) is tuple else 1]
    return annotation


def _value_of(annotation: Any, key: str) -> Any:
    """Return the type of what stands under a key. An unknown key is reported later."""
    models = [f for f in _forms(annotation) if isinstance(f, type) and issubclass(f, Model)]
    if not models:
        return _entry_of(annotation)
    if key == "nodes" and Group in models:
        return dict[str, annotation]
    for model in models:
        for name, field in model.model_fields.items():
            if key == (field.alias or name):
                is_text = key in _LEFT_ALONE and not issubclass(model, NodeSettings)
                return Any if is_text else field.rebuild_annotation()
    return Any
