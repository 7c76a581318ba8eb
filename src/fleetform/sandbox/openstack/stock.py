"""Adds what a fleet file names."""

from typing import Any

from fleetform.sandbox.openstack.cloud import Cloud


def stock(cloud: Cloud, fleet: Any) -> None:
    pass
