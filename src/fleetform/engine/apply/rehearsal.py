"""A run in a sandbox without guests touches nothing real.

Its hooks would act on production under the same node names, and its addresses may be those of
real machines on the user's network.
"""

import os
from ipaddress import ip_address

from fleetform.engine.driver import AnyDriver
from fleetform.spec.ssh import GUESTS_VARIABLE

HOOKS_VARIABLE = "FLEETFORM_SANDBOX_HOOKS"


def is_rehearsal(driver: AnyDriver) -> bool:
    return driver.in_sandbox and GUESTS_VARIABLE not in os.environ


def runs_commands(driver: AnyDriver) -> bool:
    return not is_rehearsal(driver) or allows(None)


def allows(host: str | None) -> bool:
    """Whether a rehearsal may connect to this host or, for None, run a local command."""
    return os.environ.get(HOOKS_VARIABLE) == "1" and (host is None or _is_loopback(host))


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
