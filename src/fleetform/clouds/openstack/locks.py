"""Leases and rolls, as empty security groups: any member can make one, and all can see it."""

from collections.abc import Iterable

from fleetform.clouds.openstack.client.client import Client
from fleetform.clouds.openstack.client.service import Json
from fleetform.clouds.openstack.endpoints import SECURITY_GROUPS
from fleetform.engine.driver import LockStore
from fleetform.model import marks
from fleetform.model.marks import Mark
from fleetform.model.plan import LEASE, ROLL, Record

_PATH = SECURITY_GROUPS.path


class SecurityGroupLocks(LockStore):
    def __init__(self, client: Client) -> None:
        self.client, self.name = client, f"fleetform-{client.fleet.name}-run"
        self.usage = {"security groups": 1}

    def among(self, groups: Iterable[Json]) -> list[Record]:
        own = (raw for raw in groups if raw["project_id"] == self.client.project_id)
        found = ((raw["id"], SECURITY_GROUPS.mark_of(raw)) for raw in own)
        return [
            Record(id_, mark)
            for id_, mark in found
            if mark and mark.fleet == self.client.fleet.name and mark.address.kind in (LEASE, ROLL)
        ]

    async def fetch(self) -> list[Record]:
        await self.client.open()
        return self.among(await SECURITY_GROUPS.query(self.client, urgent=True, name=self.name))

    async def add(self, mark: Mark) -> None:
        body = {"security_group": {"name": self.name, "description": marks.to_text(mark)}}
        await self.client.neutron.post(_PATH, body, urgent=True)

    async def rewrite(self, record: Record, mark: Mark) -> None:
        body = {"security_group": {"description": marks.to_text(mark)}}
        await self.client.neutron.put(f"{_PATH}/{record.id}", body, urgent=True)

    async def remove(self, record: Record) -> None:
        await self.client.neutron.delete(f"{_PATH}/{record.id}", urgent=True)
