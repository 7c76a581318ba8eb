"""For each safety rule, a patch that turns it off, and the moves that the rule is there for."""

from dataclasses import dataclass, replace
from operator import methodcaller as move
from unittest.mock import patch

from fleetform.engine.plan import (
    comparison,
    dependencies,
    operations,
    protection,
    retention,
    safety,
)
from fleetform.model.effects import NONE
from fleetform.model.plan import Change
from fleetform.model.resource import FieldRule, PublicAddress
from fleetform.spec.secrets import Secrets

GATE = {"ready": "true", "timeout": "40s"}


@dataclass(frozen=True)
class Switch:
    patches: list  # Each is an owner, a name and a value.
    script: list
    finds: str  # The start of the broken promise.
    cloud: str = "openstack"

    def turn_off(self, stack):
        for owner, name, value in self.patches:
            stack.enter_context(patch.object(owner, name, value))


def _only_servers_are_paced(change, *more, is_paced=operations._is_paced):
    return change.address.kind == "server" and change.removes and is_paced(change, *more)


def _old_disk_first(changes, *more, with_successions=comparison.with_successions):
    for change in with_successions(changes, *more):
        yield replace(change, builds_first=False, keeps_old=False)


def _only_disks_are_retained(found, *more, is_retained=retention.is_retained):
    return not isinstance(found.resource, PublicAddress) and is_retained(found, *more)


def nothing(*_):
    return ()


SWITCHES = {
    "what interrupts goes through the roll": Switch(
        [(operations, "_is_paced", _only_servers_are_paced)],
        [[move("set", "db", rollout=GATE, volumes={"dtaa": {"size": 10}})]],
        "batch",
        "gcp",
    ),
    "build before you break": Switch(
        [(comparison, "with_successions", _old_disk_first), (safety, "_undeletable", nothing)],
        [[move("meddle", "snapshot")] * 4 + [move("set", "db", image="ipxe")]],
        "stranded",
    ),
    "a node that cannot be deleted loses nothing else": Switch(
        [(dependencies.Graph, "_link_servers", nothing), (safety, "_undeletable", nothing)],
        [[move("meddle", "lock")] * 8 + [move("set", "app", count=0)]],
        "order",
    ),
    "a public address outlives its line": Switch(
        [(retention, "is_retained", _only_disks_are_retained)],
        [[move("set", "app", floating_ip=False)]],
        "consent",
        "gcp",
    ),
    "protect covers the whole node": Switch(
        [(protection, "_detaches_data", lambda _: False)],
        [[move("set", "db", protect=True)], [move("set", "db", volumes={})]],
        "protect",
    ),
    "--max-effect refuses anything stronger": Switch(
        [(safety, "check_effect", nothing)],
        [[move("set", "app", flavor="small"), move("limit_effect", "none")]],
        "max-effect",
    ),
    "the plan tells the whole truth": Switch(
        [(Change, "effect_of", lambda *_: NONE)],
        [[move("set", "app", flavor="n1-standard-4")]],
        "effect",
        "gcp",
    ),
    "every state has a way out": Switch(
        [(protection, "_guards_node", lambda found, plan: found.address.node in ("db-1", "db-2"))],
        [[move("set", "db", protect=True)], [move("meddle", "fail")] * 4],
        "no way out",
    ),
    "a secret is known by where it came from": Switch(
        [(Secrets, "add_setting", nothing)],
        [[move("set", "app", metadata={"a": "{{ vars.token | reverse }}"})]],
        "secret",
    ),
    "ignore_changes holds its setting back": Switch(
        [(FieldRule, "is_ignored", lambda *_: False)],
        [[move("set", "app", ignore_changes=["image"], image="ipxe")]],
        "identity",
    ),
}
