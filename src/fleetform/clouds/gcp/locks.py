"""Leases and roll records, kept in health checks: free, global, and unique by name."""

from collections.abc import Iterable

from fleetform.clouds.gcp.client.compute import CONFLICT, Client
from fleetform.clouds.gcp.names import slug
from fleetform.engine.calls import CloudError
from fleetform.engine.driver import LockStore
from fleetform.engine.listing import Doc
from fleetform.model.marks import Mark, from_text, to_text
from fleetform.model.plan import LEASE, ROLL, Record
from fleetform.model.values import digest


class HealthCheckLocks(LockStore):
    usage = {"HEALTH_CHECKS": 1}  # noqa: RUF012

    def __init__(self, client: Client, fleet: str) -> None:
        self._client, self._fleet = client, fleet
        self._path = f"{client.project}/global/healthChecks"
        # The fleet's id is left out, so that two fleets of one name meet at one lease.
        self._prefix = f"fleetform-{digest(fleet, 'records', 8)}-"

    async def fetch(self) -> list[Record]:
        ours = f'name eq "{self._prefix}.*"'
        return self.among(await self._client.pages(self._path, urgent=True, filter=ours))

    def among(self, health_checks: Iterable[Doc]) -> list[Record]:
        marks = ((doc["id"], from_text(doc.get("description"))[0]) for doc in health_checks)
        return [
            Record(id_, mark)
            for id_, mark in marks
            if mark and mark.fleet == self._fleet and mark.address.kind in (LEASE, ROLL)
        ]

    async def add(self, mark: Mark) -> None:
        what = str(mark.address)
        body = {
            "name": f"{self._prefix}{slug(what, 35)}-{digest(what, 'records', 8)}",
            "description": to_text(mark),
            "type": "TCP",
            "tcpHealthCheck": {"port": 1},
        }
        try:
            await self._client.write("POST", self._path, body, urgent=True)
        except CloudError as error:
            if error.code != CONFLICT:
                raise

    async def rewrite(self, record: Record, mark: Mark) -> None:
        body = {"description": to_text(mark)}
        await self._client.write("PATCH", f"{self._path}/{record.id}", body, urgent=True)

    async def remove(self, record: Record) -> None:
        await self._client.delete(f"{self._path}/{record.id}", urgent=True)
