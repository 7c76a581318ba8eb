"""Named ways in which a real project is less obliging than the plain sandbox."""

from fleetform.sandbox import Variant
from fleetform.sandbox.gcp.conditions import Conditions
from fleetform.sandbox.gcp.permissions import DOCUMENTED, INSTANCE_ADMIN

VARIANTS = {
    "late-listings": Variant(
        "What is new is missing from lists for a moment", {"listing_lag": 0.1}
    ),
    "throttled": Variant("The rate quota is empty for a minute, from the first launch on"),
    "scarce-capacity": Variant("Each launch and each start is refused twice for lack of capacity"),
    "slow-health": Variant("An endpoint takes ten seconds to turn healthy, and five to drain"),
    "least-privilege": Variant("The credentials hold just the documented permissions"),
    "instance-admin": Variant(
        "The credentials may manage instances, and only read the network's resources",
        lacks=("floating_ip", "allow", "load_balancers"),
    ),
}


def conditions_of(variant: str) -> Conditions:
    return {
        "throttled": Conditions(throttle_time=60),
        "scarce-capacity": Conditions(capacity_refusals=2),
        "slow-health": Conditions(health_time=10, drain_time=5),
        "least-privilege": Conditions(permissions=DOCUMENTED),
        "instance-admin": Conditions(permissions=INSTANCE_ADMIN),
    }.get(variant, Conditions())
