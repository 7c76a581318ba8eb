"""Spread placement groups."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from fleetform.clouds.aws.api import Doc
from fleetform.clouds.aws.kind import Ec2Kind
from fleetform.clouds.aws.tags import FLEET_FILTER, specification
from fleetform.engine.calls import CloudError
from fleetform.model.marks import Mark
from fleetform.model.resource import Observed, Resource, State, replaces

STATES = {"pending": State.BUSY, "deleting": State.GOING}


@dataclass(frozen=True, kw_only=True)
class Placement(Resource):
    setting = "server_group"

    policy: str = replaces("spread", setting="server_group")


class Placements(Ec2Kind[Placement]):
    name = "server_group"
    action, key = "ec2:DescribePlacementGroups", "PlacementGroups"
    id_key = "GroupId"

    async def fetch(self, ids: Collection[str] | None) -> list[Doc]:
        filters = [{"Name": FLEET_FILTER, "Values": [self.cloud.fleet.name]}]
        send = self.api.request(self.action, {"Filters": filters} if ids is None else {})
        return await self.cloud.calls.read(partial(self._listed, send))

    def _listed(self, send: Callable[[], Doc]) -> list[Doc]:
        try:
            return list(send().get(self.key, []))
        except CloudError as error:
            # Plain moto has no placement groups, and fails without one of EC2's error codes.
            if error.code == "500" and self.api.session.may_be_emulated:
                return []
            raise

    def mark_of(self, doc: Doc) -> Mark | None:
        return None if doc["State"] == "deleted" else super().mark_of(doc)

    def read(self, doc: Doc, mark: Mark) -> Observed[Placement]:
        self.cloud.addresses[doc["GroupName"]] = mark.address  # Instances know it by name.
        group = Placement(address=mark.address, policy=doc["Strategy"])
        state = STATES.get(doc["State"], State.READY)
        return self.found(group, doc, mark, state=state, status=doc["State"])

    async def create(self, desired: Placement, mark: Mark) -> str:
        reply = await self.create_named(
            "ec2:CreatePlacementGroup",
            GroupName=self.cloud_name(desired.address),
            Strategy=desired.policy,
            TagSpecifications=specification("placement-group", mark),
        )
        return str(reply["PlacementGroup"]["GroupId"])

    async def delete(self, found: Observed[Placement]) -> None:
        await self.api.remove("ec2:DeletePlacementGroup", GroupName=found.raw["GroupName"])
        await self.gone(found.id)
