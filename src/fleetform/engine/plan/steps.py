"""The steps of an apply. Each knows the steps that it waits for."""

from dataclasses import dataclass, field
from typing import ClassVar

from fleetform.model.address import Address
from fleetform.model.plan import Change
from fleetform.model.resource import Observed, Resource
from fleetform.spec.settings.layout import Rollout


@dataclass(eq=False, repr=False)
class Step:
    verb: ClassVar[str] = ""  # Its word in events.

    address: Address
    needs: list["Step"] = field(default_factory=list, kw_only=True)  # These must succeed first.
    follows: list["Step"] = field(default_factory=list, kw_only=True)  # These must merely end.


class Junction(Step):
    """Does nothing. Many steps wait for it in place of waiting for many others."""


@dataclass(eq=False, repr=False)
class ChangeStep(Step):
    change: Change


@dataclass(eq=False, repr=False)
class Create(ChangeStep):
    verb = "create"
    desired: Resource


@dataclass(eq=False, repr=False)
class Update(ChangeStep):
    verb = "update"
    desired: Resource
    found: Observed[Resource]


@dataclass(eq=False, repr=False)
class Delete(ChangeStep):
    verb = "delete"
    found: Observed[Resource]


class Begin(Step):
    """Records that a node is in mid-roll, so that a later run checks it first."""

    verb = "begin"


@dataclass(eq=False, repr=False)
class Before(Step):
    verb = "before"
    rollout: Rollout


@dataclass(eq=False, repr=False)
class Ready(Step):
    verb = "ready"
    rollout: Rollout


class Finish(Step):
    """Removes the record that `Begin` made."""

    verb = "finish"
