"""EBS data volumes. Their server attaches them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from fleetform.clouds import passthrough
from fleetform.clouds.aws.catalog import AwsObservation, AwsView
from fleetform.clouds.aws.data_sources import (
    AwsExport,
    foreign_tags,
    is_new,
    part_tags,
    subnet_id,
)
from fleetform.clouds.aws.default_tags import Taggable
from fleetform.clouds.aws.kinds.base import Ec2Kind
from fleetform.clouds.aws.tags import specification
from fleetform.clouds.shared import copied, kept_twin, made_together
from fleetform.clouds.terraform import Body, TerraformMapping
from fleetform.engine.calls import CloudError
from fleetform.engine.kind import Update
from fleetform.engine.listing import Doc
from fleetform.model.address import Address, Lookup
from fleetform.model.effects import NONE
from fleetform.model.marks import Mark
from fleetform.model.plan import Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Disk, Observed, State, cannot_shrink, noted, replaces, updates

STATES = {"creating": State.BUSY, "deleting": State.GOING, "error": State.FAILED}
USUAL_TYPE = "gp3"
UNMOUNTED = "be detached (is it still mounted?)"


@dataclass(frozen=True, kw_only=True)
class Volume(Disk, Taggable):
    setting = "volumes"

    zone: str = replaces(setting="zone")
    size: int | None = updates(
        None,
        effect=NONE,
        setting="volumes.size",
        api="Size",
        terraform="size",
        refuse=cannot_shrink,
    )
    type: str | None = updates(
        None, effect=NONE, setting="volumes.type", api="VolumeType", terraform="type"
    )
    iops: int | None = updates(
        None, effect=NONE, setting="volumes.iops", api="Iops", terraform="iops"
    )
    throughput: int | None = updates(
        None, effect=NONE, setting="volumes.throughput", api="Throughput", terraform="throughput"
    )
    encrypted: bool | None = replaces(None, setting="volumes.encrypted", terraform="encrypted")
    device: str = noted()  # So that it returns under the same name.
    kms_key: str | None = replaces(
        None, setting="volumes.kms_key", api="KmsKeyId", terraform="kms_key_id"
    )
    snapshot: Lookup | None = replaces(None, remembered="text", setting="volumes.snapshot")
    # What a new one gets where the file is silent. A volume that exists is left as it is.
    encrypts: bool = False
    usual_type: str = USUAL_TYPE
    initialization_rate: int | None = None
    tags: Mapping[str, str] = field(default_factory=dict)  # The node's metadata, to start with.


def holders(doc: Doc) -> list[str]:
    return [
        each["InstanceId"] for each in doc.get("Attachments", []) if each["State"] != "detached"
    ]


def _sources(doc: Doc) -> dict[str, str | None]:
    return {"snapshot": doc.get("SnapshotId")}


def _arguments(export: AwsExport, volume: Volume) -> Body:
    node = export.node(volume)
    usual = f"{export.view.fleet.name}-{node.key}-{volume.address.key}"
    zone = export.pin(volume.address, "zone", lambda found: found.resource.zone, node.zone)
    subnet = export.desired[Address(node.key, "nic", node.settings.nics[0].key)].subnet
    usual_values = {"type": volume.type or USUAL_TYPE, "encrypted": volume.encrypts or None}
    return {
        **(usual_values if is_new(export, volume.address) else {}),
        "availability_zone": node.zone or zone or subnet_id(export, subnet, "availability_zone"),
        "tags": part_tags(export, volume, usual),
        "snapshot_id": volume.snapshot and volume.snapshot.name,
        "volume_initialization_rate": volume.snapshot and volume.initialization_rate,
    }


def _differs(export: AwsExport, found: Observed[Volume]) -> Iterator[str]:
    yield from foreign_tags(export, found)
    wanted = export.desired[found.address]
    if found.raw.get("VolumeInitializationRate") or wanted.initialization_rate:
        yield "volume_initialization_rate"  # It mattered only while the volume was made.


class Volumes(Ec2Kind[Volume]):
    name, resource = "volume", Volume
    action, key = "ec2:DescribeVolumes", "Volumes"
    id_key, id_filter = "VolumeId", "volume-id"
    terraform = TerraformMapping(
        "aws_ebs_volume", arguments=_arguments, ignored_after_import=_differs
    )

    @classmethod
    def mark_of(cls, doc: Doc) -> Mark | None:
        return None if doc["State"] == "deleted" else super().mark_of(doc)

    @classmethod
    def parse(cls, doc: Doc, mark: Mark, view: AwsView) -> Observed[Volume]:
        volume = Volume(
            address=mark.address,
            zone=doc["AvailabilityZone"],
            origin=Lookup(source) if (source := doc.get("SnapshotId")) else None,
            encrypted=doc.get("Encrypted", False),
            snapshot=Lookup(id_, id_) if (id_ := doc.get("SnapshotId")) else None,
            **passthrough.from_document(Volume, doc),
        )
        return cls.observed(
            volume,
            doc,
            mark,
            view,
            state=STATES.get(doc["State"], State.READY),
            status=doc["State"],
            created=doc.get("CreateTime", ""),
            attached=bool(holders(doc)),
        )

    @classmethod
    def check_removal(cls, change: Change, seen: AwsObservation) -> Iterator[Problem]:
        """A backup restores from a snapshot, so such a twin may not be what a lost reply left."""
        if change.found and (kept := kept_twin(seen, change)):
            twins = change.found, kept
            from_snapshot = any(each.raw.get("SnapshotId") for each in twins)
            if from_snapshot and not made_together(seen, twins, _sources):
                yield copied(change.address, (each.id for each in twins), "fleetform: tags")

    async def create(self, desired: Volume, mark: Mark) -> str:
        key = desired.address.key.partition("@")[0]  # A successor is made under a spare address.
        name = f"{self.run.fleet.name}-{desired.address.node}-{key}"
        source = desired.origin or desired.snapshot  # A restore comes before the file.
        reply = await self.create_once(
            "ec2:CreateVolume",
            desired.address,
            AvailabilityZone=desired.zone,
            SnapshotId=source and source.id,
            VolumeInitializationRate=source and desired.initialization_rate,
            Encrypted=desired.encrypts or None,
            TagSpecifications=specification(
                "volume", mark, desired.default_tags, {"Name": name, **desired.tags}
            ),
            **{"VolumeType": desired.usual_type} | passthrough.to_request(desired),
        )
        return str(reply["VolumeId"])

    async def change(self, update: Update[Volume]) -> None:
        id_, desired = update.found.id, update.desired
        if changed := passthrough.to_request(desired, update.diffs):
            await self.modify(id_, desired, update.diffs)
            await self.wait(id_, lambda found: changed.items() <= found.raw.items(), "be modified")

    async def modify(self, id_: str, desired: Volume, changed: Collection[str]) -> None:
        if "type" in changed:
            # A new type starts from its own defaults, unless the request repeats the file's.
            changed = {*changed, "iops", "throughput"}
        changes = passthrough.to_request(desired, changed)
        await self.client.create("ec2:ModifyVolume", VolumeId=id_, **changes)

    async def detach_from(self, id_: str, instance: str) -> None:
        """Never by force: a mounted volume stays, and the wait for it says so."""
        await self.client.remove(
            "ec2:DetachVolume", "IncorrectState", VolumeId=id_, InstanceId=instance
        )

    async def detach(self, found: Observed[Volume]) -> None:
        await self._detached(found)

    async def _detached(self, found: Observed[Volume]) -> Observed[Volume] | None:
        now = await self.current(found.id)
        for instance in holders(now.raw) if now else ():
            if not self.is_ours(instance):
                raise CloudError(f"{found.id} is attached to {instance}, which is not ours")
            await self.detach_from(found.id, instance)
            await self.wait(found.id, lambda each: not each.attached, UNMOUNTED)
        return now

    async def delete(self, found: Observed[Volume]) -> None:
        now = await self._detached(found)
        if not now or now.state is not State.GOING:
            await self.client.remove("ec2:DeleteVolume", "IncorrectState", VolumeId=found.id)
        await self.gone(found.id)
