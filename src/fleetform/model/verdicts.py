"""What `heal` finds of a node, and what it does about that."""

from dataclasses import dataclass
from enum import StrEnum


class Health(StrEnum):
    HEALTHY = "healthy"
    RUNNING = "running"  # It has no check.
    OFF = "off"  # The file wants it so.
    STARTING = "starting"  # It still has time to come up.
    UNKNOWN = "unknown"
    SICK = "sick"
    REPAIRED = "repaired"


class Repair(StrEnum):
    RESTART = "restart"
    REBUILD = "rebuild"
    FINISH = "finish"  # An earlier pass did the repair, and never saw the node come back.


@dataclass(frozen=True)
class Verdict:
    health: Health
    reason: str = ""  # It follows the node's name: "has no server".
    repair: Repair | None = None
    left_alone: str = ""  # Why the node gets no repair.
    # The cloud itself says that the server is gone or preempted, so no check can have erred.
    is_certain: bool = False

    @property
    def needs_attention(self) -> bool:
        return self.health in (Health.SICK, Health.UNKNOWN)

    def __str__(self) -> str:
        return self.reason + (f", and is left alone: {self.left_alone}" if self.left_alone else "")
