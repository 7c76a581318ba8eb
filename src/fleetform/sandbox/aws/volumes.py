"""EBS volumes and their snapshots."""

from functools import partial
from typing import Any

from moto.ec2.models.elastic_block_store import Snapshot

from fleetform.sandbox.aws.interfaces import Interfaces, check_settled
from fleetform.sandbox.aws.layer import refusal

COPY_STEPS = 10
INITIALIZATION_RATES = range(100, 301)


class PendingSnapshot(Snapshot):
    progress = "0%"


def _copied(snapshot: Any, step: int) -> None:
    snapshot.progress = f"{100 * step // COPY_STEPS}%"
    if step == COPY_STEPS:
        snapshot.status = "completed"


class Volumes(Interfaces):
    def create_volume(self) -> Any:
        if not self.ec2.get_zone_by_name(zone := self.params.get("AvailabilityZone")):
            raise refusal("InvalidZone.NotFound", f"The zone '{zone}' does not exist.")

        rate = self.params.get("VolumeInitializationRate")
        if rate and not (self.params.get("SnapshotId") and rate in INITIALIZATION_RATES):
            message = "VolumeInitializationRate needs a snapshot, and a value from 100 to 300."
            raise refusal("InvalidParameterValue", message)

        def create() -> Any:
            # moto has not heard of the adaptive types, which behave as their namesakes.
            type_ = self.params.get("VolumeType", "gp2")
            self.params["VolumeType"] = type_.removesuffix("a")
            result = self.moto("create_volume")
            result.result.volume_type, result.result.volume_initialization_rate = type_, rate
            return result

        return self.once(create)

    def attach_volume(self) -> Any:
        volume = self.ec2.get_volume(self.params.get("VolumeId"))
        instance = self.ec2.get_instance(self.params.get("InstanceId"))
        check_settled(instance, "IncorrectState")
        if volume.attachment:
            raise refusal("VolumeInUse", f"{volume.id} is already attached to an instance")
        if volume.availability_zone != instance.availability_zone:
            message = f"The volume '{volume.id}' is not in the same zone as '{instance.id}'"
            raise refusal("InvalidVolume.ZoneMismatch", message)
        if (device := self.params.get("Device")) in instance.block_device_mapping:
            raise refusal("InvalidParameterValue", f"Attachment point {device} is already in use")
        result = self.moto("attach_volume")
        self.stamp(volume.attachment, instance.block_device_mapping[device])
        return result

    def detach_volume(self) -> Any:
        volume = self.ec2.get_volume(self.params.get("VolumeId"))
        if not volume.attachment:
            raise refusal("IncorrectState", f"Volume '{volume.id}' is in the 'available' state.")
        self.params.setdefault("InstanceId", volume.attachment.instance.id)
        return self.moto("detach_volume")

    def modify_volume(self) -> Any:
        volume = self.ec2.get_volume(self.params.get("VolumeId"))
        if self.params.get("Size", volume.size) < volume.size:
            raise refusal("InvalidParameterValue", "New size cannot be smaller than existing size")
        return self.moto("modify_volume")

    def describe_volumes(self) -> Any:
        if self.params.get("VolumeIds"):
            return self.moto("describe_volumes")
        return self.listing("Volumes", self.ec2.volumes, "volume-id")

    def create_snapshot(self) -> Any:
        volume = self.ec2.get_volume(self.params.get("VolumeId"))
        if self.refuses_once("throttled", f"snapshot of {volume.id}"):
            message = "The maximum per volume CreateSnapshot request rate has been exceeded."
            raise refusal("SnapshotCreationPerVolumeRateExceeded", message)
        snapshots = self.ec2.snapshots.values()
        pending = sum(each.volume is volume and each.status == "pending" for each in snapshots)
        if pending >= (1 if volume.volume_type in ("st1", "sc1") else 5):
            message = "Maximum allowed in-progress snapshots for a single volume exceeded."
            raise refusal("ConcurrentSnapshotLimitExceeded", message)
        result = self.moto("create_snapshot")
        if seconds := self.account.write.get("copy_time"):
            snapshot = result.result
            snapshot.__class__, snapshot.status = PendingSnapshot, "pending"
            for step in range(1, COPY_STEPS + 1):
                self.account.later(seconds * step / COPY_STEPS, partial(_copied, snapshot, step))
        return result
