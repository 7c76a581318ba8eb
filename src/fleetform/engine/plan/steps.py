"""The writes of an apply. Each step knows the steps that the cloud needs done first."""

from dataclasses import dataclass, field
from typing import ClassVar

from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.plan import Change
from fleetform.model.resource import Observed, Resource


@dataclass(eq=False, repr=False)
class Step:
    verb: ClassVar[str] = ""  # Its word in events.

    address: Address
    needs: list["Step"] = field(default_factory=list, kw_only=True)  # These must succeed first.
    follows: list["Step"] = field(default_factory=list, kw_only=True)  # These must merely end.


class Junction(Step):
    """Does nothing. Many steps wait for a junction in place of waiting for many others."""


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


@dataclass(eq=False, repr=False)
class Retain(ChangeStep):
    """Detaches a resource that the file has dropped, and gives it the mark that it is to keep."""

    verb = "update"
    found: Observed[Resource]
    mark: Mark


@dataclass(eq=False, repr=False)
class Restart(ChangeStep):
    verb = "restart"
    found: Observed[Resource]


@dataclass(eq=False, repr=False)
class CancelRestart(ChangeStep):
    verb = "update"
    found: Observed[Resource]


@dataclass(eq=False, repr=False)
class Stage(ChangeStep):
    """Makes a disk under a spare address, while the disk that it replaces is still in use."""

    verb = "create"
    desired: Resource


@dataclass(eq=False, repr=False)
class Swap(ChangeStep):
    """Moves the old resource, if any, to a spare address, and gives the successor its place."""

    verb = "swap"
    desired: Resource


class Dispose(Delete):
    """Deletes what a `Swap` has put aside."""
