"""The calls for instances."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import TYPE_CHECKING

from fleetform.clouds.aws import instance
from fleetform.clouds.aws.api import Doc
from fleetform.clouds.aws.instance import Instance, disks, interfaces, root_volume_id
from fleetform.clouds.aws.kind import Ec2Kind
from fleetform.clouds.aws.launch import launch, metadata_options, profile_of
from fleetform.clouds.aws.volume import ELASTIC, UNMOUNTED, shows
from fleetform.clouds.shared import copied, kept_twin
from fleetform.engine.calls import CloudError, Failure
from fleetform.engine.cloud import Update
from fleetform.model.marks import Mark
from fleetform.model.plan import Change
from fleetform.model.problems import Problem
from fleetform.model.resource import Observed, State
from fleetform.model.values import item_digest

if TYPE_CHECKING:
    from fleetform.clouds.aws.cloud import Aws

STATES = {"running": State.READY, "stopped": State.READY, "shutting-down": State.GOING}


class Servers(Ec2Kind[Instance]):
    name = "server"
    action, key = "ec2:DescribeInstances", "Reservations"
    id_key, id_filter = "InstanceId", "instance-id"

    def __init__(self, cloud: "Aws") -> None:
        super().__init__(cloud)
        self.ended: set[str] = set()
        # A launch that fails just ends. Only for these does that mean failure, not absence.
        self._launching: set[str] = set()

    def mark_of(self, doc: Doc) -> Mark | None:
        if doc["State"]["Name"] == "terminated":
            self.ended.add(doc["InstanceId"])
            if doc["InstanceId"] not in self._launching:
                return None
        return super().mark_of(doc)

    async def complete(self, docs: list[Doc]) -> None:
        """Read the root volumes that the file says something about, and no others."""
        roots = {
            id_: doc
            for doc in docs
            if self.cloud.addresses[doc["InstanceId"]].node in self.cloud.catalog.with_boot_volume
            and (id_ := root_volume_id(doc))
        }
        for volume in await self.cloud.volumes.where("volume-id", roots):
            roots[volume["VolumeId"]]["RootVolume"] = volume
        # Without its root volume, an instance would seem to need another.
        for id_, doc in roots.items():
            if "RootVolume" not in doc and STATES.get(doc["State"]["Name"]) is State.READY:
                reply = await self.api.read("ec2:DescribeVolumes", VolumeIds=[id_])
                doc["RootVolume"] = reply["Volumes"][0]

    def read(self, doc: Doc, mark: Mark) -> Observed[Instance]:
        status = doc["State"]["Name"]
        failed = doc["InstanceId"] in self._launching and status in ("shutting-down", "terminated")
        resource = instance.read(self.cloud, doc, mark)
        return self.found(
            resource,
            doc,
            mark,
            state=State.FAILED if failed else STATES.get(status, State.BUSY),
            status=status,
            fault=doc.get("StateReason", {}).get("Message", "") if failed else "",
            created=doc.get("LaunchTime", ""),
            attached=bool(resource.nics),
        )

    def check_removal(self, change: Change) -> Iterator[Problem]:
        """We launch only on the node's interface, which one instance at a time can have."""
        found, kept = change.found, kept_twin(self.cloud, change)
        if found and kept and not found.attached:
            yield copied(change.address, (found.id, kept.id), "fleetform: tags")

    async def create(self, desired: Instance, mark: Mark) -> Observed[Instance]:
        if desired.ephemeral_ip:
            await self._assign_public_ip(self.cloud.id_of(desired.nics[0]), True)
        id_ = await launch(self.cloud, desired, mark)
        self._launching.add(id_)
        try:
            return await self.settled(id_)
        finally:
            self._launching.discard(id_)

    async def change(self, update: Update[Instance]) -> None:
        desired, found, diffs = update.desired, update.found, update.diffs
        id_, doc = found.id, found.raw
        await self._change_tags(update)
        if diffs.keys() & {"imds_tokens", "imds_hop_limit"}:
            action = "ec2:ModifyInstanceMetadataOptions"
            await self.api.write(action, InstanceId=id_, **metadata_options(desired))
        if "instance_profile" in diffs:
            await self._change_profile(found, desired)
        if any(f"root_{name}" in diffs for name in ELASTIC):
            await self.cloud.volumes.modify(root_volume_id(doc) or "", desired, diffs, "root_")
            await self._until(
                id_, lambda now: shows(now, diffs, "root_"), "show its new root volume"
            )

        # A stop comes first, as a volume may not let go of a running guest.
        running = found.resource.running
        runs = desired.running if "power_state" in diffs else running
        if running and ("flavor" in diffs or not runs):
            await self._power(id_, on=False)
            running = False
        await self._detach(update)
        if "flavor" in diffs:
            await self._resize(id_, desired.flavor.id, restart=found.resource.running and runs)
        await self._attach(update)
        if "ephemeral_ip" in diffs:
            primary = interfaces(doc)[0]["NetworkInterfaceId"]
            await self._assign_public_ip(primary, desired.ephemeral_ip)
        if runs and not running:
            now = await self._power(id_, on=True)
            if "flavor" in diffs and now.resource.flavor != desired.flavor:
                raise CloudError(f"it came back as {now.resource.flavor}, not as {desired.flavor}")

    async def _resize(self, id_: str, flavor: str, *, restart: bool) -> None:
        action = "ec2:ModifyInstanceAttribute"
        try:
            await self.api.write(action, InstanceId=id_, InstanceType={"Value": flavor})
        except CloudError as error:
            if restart and error.failure is Failure.FINAL:  # A refusal must not leave it down.
                await self._power(id_, on=True)
            raise

    async def _change_tags(self, update: Update[Instance]) -> None:
        put, drop = {}, []
        if diff := update.diffs.get("metadata"):
            put = {key: value for key, value in diff.new.items() if diff.old.get(key) != value}
            drop = [key for key in diff.old if key not in diff.new]
        if "name" in update.diffs:
            put["Name"] = update.desired.name
        await self.retag(update.found.id, put, drop)

    async def _change_profile(self, found: Observed[Instance], desired: Instance) -> None:
        action, key = "ec2:DescribeIamInstanceProfileAssociations", "IamInstanceProfileAssociations"
        listed = await self.api.where(action, key, "instance-id", [found.id])
        old = next((a["AssociationId"] for a in listed if a["State"].startswith("assoc")), None)
        new = profile_of(desired)
        if old and new and found.resource.running:
            action = "ec2:ReplaceIamInstanceProfileAssociation"
            await self.api.create(action, AssociationId=old, IamInstanceProfile=new)
        else:
            if old:
                await self.api.remove("ec2:DisassociateIamInstanceProfile", AssociationId=old)
            if new:
                action = "ec2:AssociateIamInstanceProfile"
                await self.api.create(action, InstanceId=found.id, IamInstanceProfile=new)

    async def _assign_public_ip(self, nic: str, wanted: bool) -> None:
        # A launch can ask for one only on an interface that it makes itself.
        await self.cloud.nics.modify(nic, AssociatePublicIpAddress=wanted)

    async def _power(self, id_: str, *, on: bool) -> Observed[Instance]:
        await self.api.write("ec2:StartInstances" if on else "ec2:StopInstances", InstanceIds=[id_])
        goal = "running" if on else "stopped"
        return await self.wait(id_, lambda found: found.status == goal, f"be {goal}")

    async def _until(self, id_: str, holds: Callable[[Instance], bool], what: str) -> None:
        await self.wait(id_, lambda found: holds(found.resource), what)

    async def _detach(self, update: Update[Instance]) -> None:
        id_, now, ref = update.found.id, update.found.resource, self.cloud.ref
        if "hot_nics" in update.diffs:
            for nic in interfaces(update.found.raw):
                if ref(nic["NetworkInterfaceId"]) in now.hot_nics - update.desired.hot_nics:
                    await self.cloud.nics.detach(nic["NetworkInterfaceId"], nic["Attachment"])
        if diff := update.diffs.get("volumes"):
            leaving = {key: name for key, name in now.volumes.items() if diff.new.get(key) != name}
            for device in leaving.values():
                await self.cloud.volumes.detach(disks(update.found.raw)[device]["VolumeId"], id_)
            if leaving:
                await self._until(id_, lambda each: not leaving.keys() & each.volumes, UNMOUNTED)

    async def _attach(self, update: Update[Instance]) -> None:
        """These requests are not repeated blindly: a second would fail on the first one's work."""
        id_, now, cloud = update.found.id, update.found.resource, self.cloud
        nics = update.desired.hot_nics - now.hot_nics if "hot_nics" in update.diffs else set()
        used = {nic["Attachment"]["DeviceIndex"] for nic in interfaces(update.found.raw)}
        free = (index for index in count(1) if index not in used)
        for nic in sorted(nics, key=list(cloud.catalog.hotplug).index):
            action, nic_id = "ec2:AttachNetworkInterface", cloud.id_of(nic)
            await self.api.create(
                action, InstanceId=id_, NetworkInterfaceId=nic_id, DeviceIndex=next(free)
            )
        wanted = update.diffs["volumes"].new if "volumes" in update.diffs else {}
        volumes = {ref: device for ref, device in wanted.items() if now.volumes.get(ref) != device}
        for ref, device in volumes.items():
            action, volume = "ec2:AttachVolume", cloud.id_of(ref)
            await self.api.create(action, InstanceId=id_, VolumeId=volume, Device=device)

        def attached(found: Observed[Instance]) -> bool:
            has = found.resource
            busy = any(ebs.get("Status") == "attaching" for ebs in disks(found.raw).values())
            return nics <= has.hot_nics and volumes.keys() <= has.volumes.keys() and not busy

        if nics or volumes:
            await self.wait(id_, attached, "show what was attached")

    async def delete(self, found: Observed[Instance]) -> None:
        """EC2 shuts the guest down before it detaches anything, so no volume is pulled away."""
        now = await self.current(found.id) or found
        if now.state is not State.GOING:
            await self._spare_parts(now)
            await self.api.remove("ec2:TerminateInstances", InstanceIds=[found.id])
        await self.gone(found.id)
        self.ended.add(found.id)

    async def _spare_parts(self, found: Observed[Instance]) -> None:
        """An instance that others launched may be set to take its node's parts along."""
        doc, ours = found.raw, self.cloud.addresses
        for nic in interfaces(doc):
            attachment = nic["Attachment"]
            if attachment.get("DeleteOnTermination") and nic["NetworkInterfaceId"] in ours:
                stay = {"AttachmentId": attachment["AttachmentId"], "DeleteOnTermination": False}
                await self.cloud.nics.modify(nic["NetworkInterfaceId"], Attachment=stay)
        # Only the mark knows the borrowed volumes of a node that has left the file.
        named, noted = self.cloud.catalog.volumes, found.mark.notes.get("volumes", "")
        mappings = [
            {"DeviceName": device, "Ebs": {"DeleteOnTermination": False}}
            for device, ebs in disks(doc).items()
            if ebs.get("DeleteOnTermination")
            and (
                (id_ := ebs["VolumeId"]) in ours
                or id_ in named
                or item_digest(id_, self.cloud.owner.salt) in noted
            )
        ]
        if mappings:
            action = "ec2:ModifyInstanceAttribute"
            await self.api.write(action, InstanceId=found.id, BlockDeviceMappings=mappings)
