"""The plan is a value: a request, the steps that write it, and the rolls that pace those."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from fleetform.engine.plan.groups import GroupPlan
from fleetform.engine.plan.nodes import NodePlan
from fleetform.engine.plan.request import Request
from fleetform.engine.plan.steps import Step
from fleetform.model.address import Address
from fleetform.model.effects import NONE, Effect
from fleetform.model.plan import Action, Intent, Quota
from fleetform.model.verdicts import Verdict


@dataclass(frozen=True, kw_only=True, repr=False)
class Plan(Request):
    intent: Intent  # For making the plan again, and for the user's consents.
    steps: tuple[Step, ...] = ()  # Each comes after those that it waits for.
    rolls: tuple[GroupPlan, ...] = ()
    sick: frozenset[str] = frozenset()  # The nodes that failed `healthy` as the plan was made.
    leaders: frozenset[str] = frozenset()  # And those that passed `leader`.
    quotas: tuple[Quota, ...] = ()
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)  # Those of `heal`.
    stale: str = ""  # Why the file is older than what was last applied, if it is.

    @cached_property
    def created(self) -> frozenset[Address]:
        return frozenset(c.address for c in self.changes if c.action is Action.CREATE)

    @cached_property
    def turns(self) -> dict[str, NodePlan]:
        return {node: turn for roll in self.rolls for node, turn in roll.turns.items()}

    def __repr__(self) -> str:
        return f"<Plan for {self.fleet}: {len(self.changes)} changes>"

    @property
    def fleet(self) -> str:
        return self.seen.fleet.name

    @property
    def is_empty(self) -> bool:
        return not self.changes

    @property
    def effect(self) -> Effect:
        return max((change.effect for change in self.changes), default=NONE)

    @property
    def is_new(self) -> bool:
        return not self.seen.observed

    @property
    def summary(self) -> dict[str, int]:
        counts = {action.word: 0 for action in Action}
        for change in self.changes:
            counts[change.action.word] += 1
        return counts
