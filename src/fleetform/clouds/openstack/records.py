"""Leases and rolls, as empty security groups: any member can make one, and all can see it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fleetform.clouds.openstack.service import Json
from fleetform.engine.cloud import LockStore
from fleetform.model import marks
from fleetform.model.marks import Mark
from fleetform.model.plan import LEASE, ROLL, Record

if TYPE_CHECKING:
    from fleetform.clouds.openstack.cloud import OpenStack

_PATH = "/security-groups"


class GroupRecords(LockStore):
    def __init__(self, cloud: "OpenStack") -> None:
        self.cloud, self.name = cloud, f"fleetform-{cloud.fleet.name}-run"
        self.usage = {"security groups": 1}

    def among(self, groups: Iterable[Json]) -> list[Record]:
        found = ((raw["id"], self.cloud.security_groups.mark_of(raw)) for raw in groups)
        return [
            Record(id_, mark)
            for id_, mark in found
            if mark and mark.fleet == self.cloud.fleet.name and mark.address.kind in (LEASE, ROLL)
        ]

    async def fetch(self) -> list[Record]:
        await self.cloud.open()
        neutron = self.cloud.neutron
        return self.among(await neutron.list(_PATH, "security_groups", urgent=True, name=self.name))

    async def add(self, mark: Mark) -> None:
        body = {"security_group": {"name": self.name, "description": marks.to_text(mark)}}
        await self.cloud.neutron.post(_PATH, body, urgent=True)

    async def rewrite(self, record: Record, mark: Mark) -> None:
        body = {"security_group": {"description": marks.to_text(mark)}}
        await self.cloud.neutron.put(f"{_PATH}/{record.id}", body, urgent=True)

    async def remove(self, record: Record) -> None:
        await self.cloud.neutron.delete(f"{_PATH}/{record.id}", urgent=True)
