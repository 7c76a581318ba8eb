"""Octavia's API, and the states that all its objects share."""

from typing import Any

from fleetform.clouds.openstack.service import Json, Service
from fleetform.engine.calls import CloudError, Failure
from fleetform.engine.cloud import R
from fleetform.model.marks import Mark
from fleetform.model.resource import Observed, State

_STATES = {
    "ACTIVE": State.READY,
    "ERROR": State.FAILED,
    "PENDING_DELETE": State.GOING,
    "DELETED": State.GOING,
}


class NotNowError(CloudError):
    """A write was turned away undone: look at the balancer again, then decide what to send."""


class Octavia(Service):
    async def write(self, method: str, path: str, body: Json | None = None, **query: Any) -> Json:
        """Send once. The usual retries could send a list of members that is no longer true."""
        refusals: list[CloudError] = []

        def send() -> Json:
            if refusals:
                raise NotNowError(str(refusals[0]))
            try:
                return self._send(method, path, 0, json=body, params=query)
            except CloudError as error:
                if method == "DELETE" and error.failure is Failure.MISSING:
                    return {}
                refusals.append(error)
                raise

        return await self.calls.write(send, repeatable=False)


def state_of(raw: Json) -> State:
    return _STATES.get(raw["provisioning_status"], State.BUSY)


def found(resource: R, raw: Json, mark: Mark, *, attached: bool = False) -> Observed[R]:
    return Observed(
        resource=resource,
        id=raw["id"],
        mark=mark,
        state=state_of(raw),
        status=raw["provisioning_status"],
        created=raw.get("created_at") or "",
        attached=attached,
        raw=raw,
    )
