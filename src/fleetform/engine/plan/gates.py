"""The checks and hooks around a node's turn, as its `rollout` and the command have them."""

from dataclasses import dataclass, replace

from fleetform.spec.settings.checks import Hook, Probe, Ready, listed
from fleetform.spec.settings.layout import Rollout


@dataclass(frozen=True, kw_only=True)
class Gates:
    """In the order in which a turn meets them."""

    timeout: float
    pause: float = 0
    healthy: Ready | None = None  # The node must pass this before another goes down.
    has_own_healthy: bool = True  # Otherwise `ready` stands in.
    before: Hook | None = None
    boot: bool = False  # Its console must show a clean boot. This stands in for `ready`.
    ready: Ready | None = None
    pools: bool = False  # Each pool that checks the node's health must have it in service.
    after: Hook | None = None
    recheck: Ready | None = None

    @property
    def knows_only_the_boot(self) -> bool:
        return self.boot and not self.recheck


def usual_gates(rollout: Rollout) -> Gates:
    """`ready` and `healthy` stand in for each other."""
    healthy = rollout.health_check
    # A node may be healthy only once `after` has run, as with a cordon.
    ready = rollout.ready or (None if rollout.after else healthy)
    return Gates(
        timeout=rollout.timeout,
        pause=rollout.pause or 0,
        healthy=healthy if rollout.healthy else _lasting(rollout.ready),
        has_own_healthy=bool(healthy),
        before=rollout.before,
        boot=not ready,
        ready=ready,
        pools=True,
        after=rollout.after,
        recheck=None if healthy == ready and not rollout.after else healthy,
    )


def without_a_boot(gates: Gates, goes_down: bool) -> Gates:
    """For a turn that changes only what is inside a running node."""
    return replace(gates, ready=_lasting(gates.ready), after=gates.after if goes_down else None)


def _lasting(ready: Ready | None) -> Ready | None:
    """A boot may scroll out of the console log, and says nothing about the node today."""
    return tuple(c for c in listed(ready) if not (isinstance(c, Probe) and c.cloud_init)) or None


def no_gates(rollout: Rollout) -> Gates:
    return Gates(timeout=rollout.timeout)


def repair_gates(rollout: Rollout) -> Gates:
    """A broken node has nothing to hand over, and need not wait for its group to be well."""
    return replace(usual_gates(rollout), pause=0, healthy=None, before=None)
