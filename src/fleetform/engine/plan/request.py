"""What a command asks of a fleet. From here on, nothing knows which command that was."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fleetform.engine.observation import Observation
from fleetform.engine.plan.gates import Gates, usual_gates
from fleetform.model.address import Address
from fleetform.model.marks import Mark
from fleetform.model.plan import Change
from fleetform.model.resource import Disk, Machine, Observed, PublicAddress, Resource
from fleetform.model.roll import Operation
from fleetform.spec.settings.layout import Rollout


@dataclass(frozen=True, kw_only=True, repr=False)
class Request:
    seen: Observation[Any]
    desired: Mapping[Address, Resource]
    changes: tuple[Change, ...] = ()
    left_out: tuple[Change, ...] = ()  # What the file also asks for, and this run leaves undone.
    is_partial: bool = False  # `--target` or `--limit` has left changes for a later apply.
    retained: tuple[Observed[Resource], ...] = ()
    notes: tuple[str, ...] = ()
    # A node without an operation takes no turn: its changes, if any, are made at once.
    operations: Mapping[str, Operation] = field(default_factory=dict)
    gates_of: Callable[[Rollout], Gates] = usual_gates
    may_surge: bool = True
    repairs: frozenset[str] = frozenset()  # The nodes whose turn counts as a repair.
    spared: Mapping[str, str] = field(default_factory=dict)  # Why a node gets no repair.
    # Marks to write before anything else, by which a later run carries the request on.
    reminders: tuple[tuple[Observed[Resource], Mark], ...] = ()

    @property
    def live(self) -> Mapping[Address, Observed[Resource]]:
        return self.seen.live

    @cached_property
    def by_node(self) -> Mapping[str, list[Change]]:
        changes = defaultdict(list)
        for change in self.changes:
            changes[change.address.node].append(change)
        return dict(changes)

    @cached_property
    def members(self) -> Mapping[str, tuple[Resource, ...]]:
        """The places in pools that each node is to have. A node with none is not listed."""
        members: dict[str, tuple[Resource, ...]] = {}
        for address, resource in self.desired.items():
            if resource.serves:
                members[address.node] = (*members.get(address.node, ()), resource)
        return members

    @cached_property
    def lacking(self) -> set[str]:
        """The nodes that have a disk, NIC or address which is not attached, and should be."""
        parts = (found for address, found in self.live.items() if address in self.desired)
        loose = {
            found.address.node
            for found in parts
            if isinstance(found.resource, Disk | PublicAddress) or found.resource.setting == "nics"
            if not found.attached
        }
        return loose & {change.address.node for change in (*self.changes, *self.left_out)}

    @cached_property
    def restored_together(self) -> set[str]:
        """The nodes that are restored along with another of their group."""
        restored = {node for node, each in self.operations.items() if each is Operation.RESTORE}
        by_group = (restored.intersection(own) for own in self.seen.groups.values() if restored)
        return {node for nodes in by_group if len(nodes) > 1 for node in nodes}

    def should_run(self, node: str) -> bool:
        desired = self.desired.get(Address(node, "server"))
        return isinstance(desired, Machine) and desired.running
