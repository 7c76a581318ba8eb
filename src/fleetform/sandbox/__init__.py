"""Local clouds that speak the real HTTP APIs on loopback.

The modules here know no cloud. Each subpackage emulates one, and offers an `App`.
"""

from fleetform.sandbox.faults import Fault
from fleetform.sandbox.runner import App, Sandbox
from fleetform.sandbox.settings import Settings
from fleetform.sandbox.store import Doc, Store, StoreError
from fleetform.sandbox.variants import Variant, variants_of
from fleetform.sandbox.web import HttpError, Request, Response, Router

__all__ = [
    "App",
    "Doc",
    "Fault",
    "HttpError",
    "Request",
    "Response",
    "Router",
    "Sandbox",
    "Settings",
    "Store",
    "StoreError",
    "Variant",
    "variants_of",
]
