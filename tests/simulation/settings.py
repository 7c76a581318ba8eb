"""Every setting of a fleet file, read from the models, so that a new one joins by itself."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

from fleetform.clouds import PROVIDERS
from fleetform.spec.settings.layout import Group
from tests.simulation import values

EACH = "*"  # In a path, any entry of a list or a map.
SECTIONS = ("load_balancers", "networks")


@dataclass(frozen=True)
class Setting:
    path: tuple[str, ...]  # From a group, unless it starts with one of SECTIONS.
    values: tuple

    def __str__(self):
        return ".".join(self.path)


@cache
def settings_of(cloud):
    """Return the settings by name. Those that the table of values lacks have none."""
    dialect = PROVIDERS[cloud]
    table = values.COMMON | values.BY_CLOUD[cloud]
    fields = [
        *_fields(Group, ()),
        *_fields(dialect.settings, ()),
        (("load_balancers", EACH), None),
        *_fields(dialect.balancer, ("load_balancers", EACH)),
        (("networks", EACH), None),
        *_fields(dialect.network, ("networks", EACH)),
    ]
    found = {}
    for path, annotation in fields:
        name = ".".join(path)
        if not name.startswith(tuple(values.LEFT_OUT)):
            found[name] = Setting(path, tuple(_given(table, name) or _choices(annotation)))
    return found


def _given(table, name):
    """The values of a data volume also serve a boot volume, and those of a NIC its defaults."""
    like = name.replace("boot_volume.", "volumes.*.").replace("nic_defaults.", "nics.*.")
    return table.get(name) or table.get(like) or table.get(like.replace("per_node", "services"))


def _fields(model, path) -> Iterator:
    for name, field in model.model_fields.items():
        here = (*path, field.alias or name)
        yield here, field.annotation
        for inner, is_many in dict(_models(field.annotation)).items():
            if is_many:
                yield (*here, EACH), None
            yield from _fields(inner, (*here, EACH) if is_many else here)


def _models(annotation, is_many=False) -> Iterator:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation, is_many
    for argument in get_args(annotation):
        yield from _models(argument, is_many or get_origin(annotation) in (tuple, dict))


def _choices(annotation):
    """Return all values of a switch or a choice."""
    if annotation is bool:
        return [True, False]
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [value for argument in get_args(annotation) for value in _choices(argument)]
