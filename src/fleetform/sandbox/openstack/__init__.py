"""OpenStack as an ordinary project member sees it.

`cloud` holds the documents, the clock and the quotas. Each service adds its routes when imported.
"""

from fleetform.sandbox.openstack.app import App
from fleetform.sandbox.openstack.variants import VARIANTS

__all__ = ["VARIANTS", "App"]
