"""The steps of an apply. Each knows the steps that it waits for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.plan import Change
from fleetform.model.resource import Machine, Observed, Resource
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
class Stage(ChangeStep):
    """Makes a disk under a spare address, while the one that it replaces is still in use."""

    verb = "create"
    desired: Resource


@dataclass(eq=False, repr=False)
class Swap(ChangeStep):
    """Moves the old resource, if any, to a spare address, and gives the successor its place."""

    verb = "swap"
    desired: Resource


class Dispose(Delete):
    """Deletes what a `Swap` has put aside."""


@dataclass(eq=False, repr=False)
class Prepare(Step):
    """Renders a successor's user data with the real peers, while the old server still runs."""

    verb = "prepare"
    server: Machine


@dataclass(eq=False, repr=False)
class Stop(ChangeStep):
    """Shuts a server down, so that its disks are at rest. Its own change ends that."""

    verb = "stop"
    found: Observed[Resource]


class Capture(ChangeStep):
    """Begins a snapshot, and ends once its volume may be written again."""

    verb = "capture"


@dataclass(eq=False, repr=False)
class Begin(Step):
    """Records that a node is in mid-roll, so that a later run checks it first."""

    verb = "begin"
    notes: dict[str, str] = field(default_factory=dict)  # More for the record to hold.


@dataclass(eq=False, repr=False)
class Gate(Step):
    rollout: Rollout


@dataclass(eq=False, repr=False)
class Healthy(Step):
    """Makes sure that the rest of the group can do without a batch."""

    verb = "healthy"
    batch: tuple[str, ...]
    size: int
    rollouts: Mapping[str, Rollout]  # For each node of the group.


class Before(Gate):
    verb = "before"


class Ready(Gate):
    verb = "ready"


@dataclass(eq=False, repr=False)
class Rejoin(Gate):
    """Waits until each pool that checks the node's health has it in service again."""

    verb = "rejoin"
    members: tuple[Address, ...]


class After(Gate):
    verb = "after"


class Recheck(Gate):
    """Waits until a repaired node passes `healthy`, which `ready` need not imply."""

    verb = "recheck"


class Pause(Gate):
    verb = "pause"


class Finish(Step):
    """Removes the record that `Begin` made."""

    verb = "finish"


@dataclass(eq=False, repr=False)
class Recover(Step):
    """Puts a node back into its pools if it could not be taken down after all."""

    members: tuple[Resource, ...]
    downing: tuple[Step, ...]  # It acts only if none of these has succeeded.
