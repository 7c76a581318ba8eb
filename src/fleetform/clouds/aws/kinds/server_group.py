"""Spread placement groups."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from fleetform.clouds.aws.catalog import AwsView
from fleetform.clouds.aws.client import Client
from fleetform.clouds.aws.data_sources import foreign_tags, pinned_name
from fleetform.clouds.aws.default_tags import Taggable
from fleetform.clouds.aws.kinds.base import Ec2Kind
from fleetform.clouds.aws.tags import FLEET_FILTER, specification
from fleetform.clouds.terraform import TerraformMapping
from fleetform.engine.calls import CloudError
from fleetform.engine.listing import Doc, Listing
from fleetform.model.effects import NONE
from fleetform.model.marks import Mark
from fleetform.model.resource import Observed, State, replaces

STATES = {"pending": State.BUSY, "deleting": State.GOING}


@dataclass(frozen=True, kw_only=True)
class Placement(Taggable):
    removal = NONE
    setting = "server_group"

    policy: str = replaces("spread", setting="server_group", terraform="strategy")


class Placements(Ec2Kind[Placement]):
    name, resource = "server_group", Placement
    action, key = "ec2:DescribePlacementGroups", "PlacementGroups"
    id_key = "GroupId"
    name_key = "GroupName"
    terraform = TerraformMapping(
        "aws_placement_group",
        arguments=lambda export, group: {"name": pinned_name(export, group, "GroupName")},
        ignored_after_import=foreign_tags,
        import_id=lambda export, found: found.raw["GroupName"],
    )

    @classmethod
    async def describe(
        cls, client: Client, listing: Listing, ids: Collection[str] | None = None
    ) -> list[Doc]:
        filters = [{"Name": FLEET_FILTER, "Values": [listing.fleet]}]
        send = client.request(cls.action, {"Filters": filters} if ids is None else {})

        def listed() -> list[Doc]:
            try:
                return list(send().get(cls.key, []))
            except CloudError as error:
                # Plain moto has no placement groups, and fails without one of EC2's error codes.
                if error.code == "500" and client.session.may_be_emulated:
                    return []
                raise

        return await client.calls.read(listed)

    @classmethod
    def aliases(cls, doc: Doc) -> Iterable[str]:
        return (doc["GroupName"],)  # Instances know it by name.

    @classmethod
    def mark_of(cls, doc: Doc) -> Mark | None:
        return None if doc["State"] == "deleted" else super().mark_of(doc)

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: AwsView) -> Observed[Placement]:
        group = Placement(address=mark.address, policy=doc["Strategy"])
        state = STATES.get(doc["State"], State.READY)
        return cls.observed(group, doc, mark, view, state=state, status=doc["State"])

    async def create(self, desired: Placement, mark: Mark) -> str:
        reply = await self.create_named(
            "ec2:CreatePlacementGroup",
            GroupName=self.free_name(desired.address),
            Strategy=desired.policy,
            TagSpecifications=specification("placement-group", mark, desired.default_tags),
        )
        return str(reply["PlacementGroup"]["GroupId"])

    async def delete(self, found: Observed[Placement]) -> None:
        await self.client.remove("ec2:DeletePlacementGroup", GroupName=found.raw["GroupName"])
        await self.gone(found.id)
