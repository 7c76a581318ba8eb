"""Leases, roll records and the history, kept in health checks: free, global, and unique by name.

Whoever may not make a health check, or has no quota left for one, keeps a record in a placement
policy. Every run reads both. A policy cannot be edited, so a rewrite makes its next version.
"""

import secrets
from collections.abc import Iterable

from fleetform.clouds.gcp.client.compute import CONFLICT, DENIED, Client
from fleetform.clouds.gcp.documents import id_path, link_of
from fleetform.clouds.gcp.names import region_of, slug
from fleetform.clouds.shared import together
from fleetform.engine.calls import CloudError, Failure
from fleetform.engine.driver import LockStore
from fleetform.engine.listing import Doc
from fleetform.model.marks import Mark, from_text, to_text
from fleetform.model.plan import RECORDS, Record
from fleetform.model.values import digest
from fleetform.spec.fleet import Fleet


class Locks(LockStore):
    """A record's id is a health check's id, or a policy's path without its version."""

    usage = {"HEALTH_CHECKS": 1}  # noqa: RUF012
    has_fallback = True

    def __init__(self, client: Client, fleet: Fleet) -> None:
        self._client, self._fleet = client, fleet
        self._checks = f"{client.project}/global/healthChecks"
        # The fleet's id is left out, so that two fleets of one name meet at one lease.
        self._prefix = f"fleetform-{digest(fleet.name, 'records', 8)}-"

    async def fetch(self) -> list[Record]:
        paths = (self._checks, f"{self._client.project}/aggregated/resourcePolicies")
        listed = await together({path: self._named(path, self._prefix) for path in paths})
        return self.among(*listed.values())

    def among(self, health_checks: Iterable[Doc], policies: Iterable[Doc]) -> list[Record]:
        texts = {doc["id"]: doc.get("description") for doc in health_checks}
        for doc in sorted(policies, key=link_of):
            if doc["name"].startswith(self._prefix):
                # A record that 0.2.0 left has its mark after a RECORD mark.
                text = doc.get("description")
                texts[link_of(doc).rpartition("-")[0]] = from_text(text)[1] or text
        marks = ((id_, from_text(text)[0]) for id_, text in texts.items())
        return [
            Record(id_, mark)
            for id_, mark in marks
            if mark and mark.fleet == self._fleet.name and mark.address.kind in RECORDS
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
            await self._client.write("POST", self._checks, body, urgent=True)
        except CloudError as error:
            if error.code == DENIED and error.failure is Failure.FINAL:
                name = f"{self._prefix}{slug(what, 27)}-{secrets.token_hex(4)}"
                await self._add_policy(f"{await self._region()}/resourcePolicies/{name}", 0, mark)
            elif error.code != CONFLICT:
                raise

    async def rewrite(self, record: Record, mark: Mark) -> None:
        if record.id.isdecimal():
            body = {"description": to_text(mark)}
            await self._client.write("PATCH", f"{self._checks}/{record.id}", body, urgent=True)
            return
        if not (versions := await self._versions(record)):
            raise CloudError(f"{record.id} is gone", Failure.MISSING)
        await self._add_policy(record.id, int(versions[-1]["name"].rpartition("-")[2]) + 1, mark)
        try:
            for doc in versions:
                await self._client.write("DELETE", id_path(doc), urgent=True)
        except CloudError as error:
            if error.failure is Failure.MISSING:  # Somebody removed the record meanwhile.
                await self.remove(record)
            raise

    async def remove(self, record: Record) -> None:
        paths = [f"{self._checks}/{record.id}"]
        if not record.id.isdecimal():
            paths = [id_path(doc) for doc in await self._versions(record)]
        try:
            for path in paths:
                await self._client.delete(path, urgent=True)
        except CloudError as error:
            if error.code == DENIED and error.failure is Failure.FINAL:
                error.fix = (
                    f"A run with more rights left the {record.mark.address}. Finish it with those."
                )
            raise

    async def _named(self, collection: str, prefix: str) -> list[Doc]:
        query = {"filter": f'name eq "{prefix}.*"'}
        return await self._client.pages(collection, urgent=True, query=query)

    async def _versions(self, record: Record) -> list[Doc]:
        return sorted(await self._named(*record.id.rsplit("/", 1)), key=link_of)

    async def _region(self) -> str:
        """Prefer one of the fleet's: while that is unreachable, no run gets as far as a write."""
        regions = f"{self._client.project}/regions"
        zone = next((node.zone for node in self._fleet.nodes().values()), None)
        if region := self._fleet.region or region_of(zone or ""):
            return f"{regions}/{region}"
        return link_of((await self._client.pages(regions, urgent=True))[0])

    async def _add_policy(self, id_: str, version: int, mark: Mark) -> None:
        collection, name = id_.rsplit("/", 1)
        body = {
            "name": f"{name}-{version:06}",
            "description": to_text(mark),
            "groupPlacementPolicy": {"availabilityDomainCount": 2},
        }
        try:
            await self._client.write("POST", collection, body, urgent=True)
        except CloudError as error:
            if error.code == DENIED and error.failure is Failure.FINAL:
                error.fix = (
                    f"The {mark.address.kind} needs a health check or a resource policy: the right "
                    "to make either, as in roles/compute.instanceAdmin.v1, and quota for one."
                )
            raise
