"""One package of resource kinds for each cloud. SDKs load only when a cloud is used."""

from importlib import import_module

from fleetform.engine.calls import Calls
from fleetform.engine.cloud import Cloud
from fleetform.model.problems import FleetError, Problem
from fleetform.spec import Fleet


def connect(fleet: Fleet, calls: Calls, sandbox: str | None = None) -> Cloud:
    """Return the fleet's cloud. Given a sandbox's URL, no credential or proxy is ever read."""
    try:
        module = import_module(f"fleetform.clouds.{fleet.cloud}.cloud")
        cloud: Cloud = module.connect(fleet, calls, sandbox)
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("fleetform"):
            raise
        raise FleetError(
            Problem(
                f"Support for {fleet.cloud} is not installed",
                f"Python cannot find {error.name}.",
                f"Install fleetform again with its extra: pip install '.[{fleet.cloud}]'",
            )
        ) from None
    return cloud
