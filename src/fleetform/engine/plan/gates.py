"""The checks and hooks around a node's turn, as its `rollout` and the command have them."""

from dataclasses import dataclass

from fleetform.spec.settings.checks import Hook, Ready
from fleetform.spec.settings.layout import Rollout


@dataclass(frozen=True, kw_only=True)
class Gates:
    """In the order in which a turn meets them."""

    timeout: float
    pause: float = 0
    healthy: Ready | None = None  # The node must pass this before another goes down.
    before: Hook | None = None
    ready: Ready | None = None
    pools: bool = False  # Each pool that checks the node's health must have it in service.
    after: Hook | None = None
    recheck: Ready | None = None


def usual_gates(rollout: Rollout) -> Gates:
    return Gates(
        timeout=rollout.timeout,
        pause=rollout.pause or 0,
        healthy=rollout.healthy,
        before=rollout.before,
        ready=rollout.ready,
        pools=True,
        after=rollout.after,
    )


def no_gates(rollout: Rollout) -> Gates:
    return Gates(timeout=rollout.timeout)


def repair_gates(rollout: Rollout) -> Gates:
    """A broken node has nothing to hand over, and its repair has helped only if it is healthy."""
    return Gates(
        timeout=rollout.timeout,
        ready=rollout.ready or rollout.healthy,
        pools=True,
        after=rollout.after,
        recheck=rollout.healthy,
    )
