"""EBS data volumes. Their server attaches them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fleetform.clouds.aws.api import Doc
from fleetform.clouds.aws.kind import Ec2Kind
from fleetform.clouds.aws.tags import specification
from fleetform.clouds.shared import copied, kept_twin
from fleetform.engine.calls import CloudError
from fleetform.engine.cloud import Update
from fleetform.model.marks import Mark
from fleetform.model.plan import Change, Diff
from fleetform.model.problems import Problem
from fleetform.model.resource import Disk, Observed, State, cannot_shrink, noted, replaces, updates

# From our fields to EC2's, for what ModifyVolume changes.
ELASTIC = {"size": "Size", "type": "VolumeType", "iops": "Iops", "throughput": "Throughput"}
STATES = {"creating": State.BUSY, "deleting": State.GOING, "error": State.FAILED}


@dataclass(frozen=True, kw_only=True)
class Volume(Disk):
    setting = "volumes"

    zone: str = replaces(setting="zone")
    size: int | None = updates(None, setting="volumes", refuse=cannot_shrink)
    type: str | None = updates(None, setting="volumes")
    iops: int | None = updates(None, setting="volumes")
    throughput: int | None = updates(None, setting="volumes")
    encrypted: bool | None = replaces(None, setting="volumes")
    device: str = noted()  # So that it returns under the same name.


def holders(doc: Doc) -> list[str]:
    return [
        each["InstanceId"] for each in doc.get("Attachments", []) if each["State"] != "detached"
    ]


class Volumes(Ec2Kind[Volume]):
    name = "volume"
    action, key = "ec2:DescribeVolumes", "Volumes"
    id_key, id_filter = "VolumeId", "volume-id"

    def mark_of(self, doc: Doc) -> Mark | None:
        return None if doc["State"] == "deleted" else super().mark_of(doc)

    def read(self, doc: Doc, mark: Mark) -> Observed[Volume]:
        volume = Volume(
            address=mark.address,
            zone=doc["AvailabilityZone"],
            encrypted=doc.get("Encrypted", False),
            size=doc.get("Size"),
            type=doc.get("VolumeType"),
            iops=doc.get("Iops"),
            throughput=doc.get("Throughput"),
        )
        return self.found(
            volume,
            doc,
            mark,
            state=STATES.get(doc["State"], State.READY),
            status=doc["State"],
            created=doc.get("CreateTime", ""),
            attached=bool(holders(doc)),
        )

    def check_removal(self, change: Change) -> Iterator[Problem]:
        """We make only empty volumes, so one from a snapshot was not left by a lost reply."""
        if change.found and (kept := kept_twin(self.cloud, change)):
            twins = change.found, kept
            if any(each.raw.get("SnapshotId") for each in twins):
                yield copied(change.address, (each.id for each in twins), "fleetform: tags")

    async def create(self, desired: Volume, mark: Mark) -> str:
        name = f"{self.cloud.fleet.name}-{desired.address.node}-{desired.address.key}"
        reply = await self.create_once(
            "ec2:CreateVolume",
            desired.address,
            AvailabilityZone=desired.zone,
            Encrypted=desired.encrypted,
            TagSpecifications=specification("volume", mark, {"Name": name}),
            **{key: getattr(desired, name) for name, key in ELASTIC.items()},
        )
        return str(reply["VolumeId"])

    async def change(self, update: Update[Volume]) -> None:
        if ELASTIC.keys() & update.diffs.keys():
            await self.modify(update.found.id, update.desired, update.diffs)
            await self.wait(
                update.found.id, lambda found: shows(found.resource, update.diffs), "be modified"
            )

    async def modify(
        self, id_: str, desired: object, diffs: Mapping[str, Diff], prefix: str = ""
    ) -> None:
        # A new type starts from its own defaults, unless the request repeats what the file sets.
        retyped = f"{prefix}type" in diffs
        changes = {
            key: getattr(desired, prefix + name)
            for name, key in ELASTIC.items()
            if prefix + name in diffs or (retyped and name != "size")
        }
        await self.api.create("ec2:ModifyVolume", VolumeId=id_, **changes)

    async def detach(self, id_: str, instance: str) -> None:
        """Never by force: a mounted volume stays, and the wait for it says so."""
        await self.api.remove(
            "ec2:DetachVolume", "IncorrectState", VolumeId=id_, InstanceId=instance
        )

    async def delete(self, found: Observed[Volume]) -> None:
        now = await self.current(found.id)
        for instance in holders(now.raw) if now else ():
            if instance not in self.cloud.addresses:
                raise CloudError(f"{found.id} is attached to {instance}, which is not ours")
            await self.detach(found.id, instance)
            await self.wait(found.id, lambda each: not each.attached, UNMOUNTED)
        if not now or now.state is not State.GOING:
            await self.api.remove("ec2:DeleteVolume", "IncorrectState", VolumeId=found.id)
        await self.gone(found.id)


UNMOUNTED = "be detached (is it still mounted?)"


def shows(resource: object, diffs: Mapping[str, Diff], prefix: str = "") -> bool:
    """Whether a modification has come far enough to be seen."""
    names = (prefix + name for name in ELASTIC)
    return all(getattr(resource, name) == diffs[name].new for name in names if name in diffs)
