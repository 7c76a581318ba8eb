"""boto3 clients, from the usual credentials or, for a sandbox, from nothing at all."""

import os
import threading
from functools import cache
from typing import Any

import boto3  # type: ignore[import-untyped]
import botocore.loaders  # type: ignore[import-untyped]
import botocore.session  # type: ignore[import-untyped]
from botocore.config import Config  # type: ignore[import-untyped]
from botocore.configprovider import (  # type: ignore[import-untyped]
    BOTOCORE_DEFAUT_SESSION_VARIABLES,
)

from fleetform.engine.calls import Timing
from fleetform.spec.fleet import Fleet

# From the prefix of an action to boto3's name for the service.
SERVICES = {
    "ec2": "ec2",
    "elb": "elbv2",
    "iam": "iam",
    "sts": "sts",
    "servicequotas": "service-quotas",
}


class Session:
    def __init__(self, fleet: Fleet, timing: Timing, sandbox: str | None) -> None:
        self._fleet, self._timing, self.sandbox = fleet, timing, sandbox
        self._session: Any = None
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()  # Clients are safe to share; making them is not.

    def client(self, service: str) -> Any:
        with self._lock:
            if service not in self._clients:
                self._session = self._session or self._open()
                config = Config(
                    # botocore would also send again what must not be sent twice.
                    retries={"mode": "standard", "total_max_attempts": 1},
                    connect_timeout=min(15, self._timing.request),
                    read_timeout=self._timing.request,
                    max_pool_connections=self._timing.parallelism + 4,
                    proxies={} if self.sandbox else None,
                    user_agent_extra="fleetform",
                )
                self._clients[service] = self._session.client(
                    SERVICES[service], endpoint_url=self.sandbox, config=config
                )
            return self._clients[service]

    @property
    def region(self) -> str:
        return str(self.client("ec2").meta.region_name)

    @property
    def may_be_emulated(self) -> bool:
        host: str = self.client("ec2").meta.endpoint_url
        return not host.rstrip("/").endswith((".amazonaws.com", ".amazonaws.com.cn", ".api.aws"))

    @property
    def is_bare_emulator(self) -> bool:
        """Such as plain moto, whose default VPC has no gateway."""
        return self.may_be_emulated and not self.sandbox

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def _open(self) -> Any:
        fleet = self._fleet
        core = botocore.session.Session(_deaf() if self.sandbox else None)
        core.register_component("data_loader", _loader(core.get_config_variable("data_path")))
        # Times are only ever sorted, and parsing them is a large part of reading a listing.
        core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        if not self.sandbox:
            # boto3 by itself knows only AWS_DEFAULT_REGION, unlike the other AWS tools.
            region = fleet.region or os.environ.get("AWS_REGION") or None
            return boto3.Session(
                botocore_session=core, profile_name=fleet.profile, region_name=region
            )
        zones = (node.zone[:-1] for node in fleet.nodes().values() if node.zone)
        region = fleet.region or next(zones, "us-east-1")
        return boto3.Session("sandbox", "sandbox", region_name=region, botocore_session=core)


@cache
def _loader(path: str | None) -> Any:
    """EC2's description is large, so a process that connects many times reads it once."""
    return botocore.loaders.create_loader(path)


def _deaf() -> dict[str, tuple[Any, ...]]:
    """Return botocore's settings, each cut off from the environment and from the files."""
    files = {"config_file": os.devnull, "credentials_file": os.devnull}
    return {
        name: (None, None, files.get(name, default), convert)
        for name, (_, _, default, convert) in BOTOCORE_DEFAUT_SESSION_VARIABLES.items()
    }
