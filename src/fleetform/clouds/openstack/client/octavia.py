"""Octavia's API, whose writes must not be repeated blindly."""

from typing import Any

from fleetform.clouds.openstack.client.service import Json, Service
from fleetform.engine.calls import CloudError, Failure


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
