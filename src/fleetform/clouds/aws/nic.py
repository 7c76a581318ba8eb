"""Network interfaces. Each is made before its server, and keeps the address through a rebuild."""

from dataclasses import dataclass

from fleetform.clouds.aws.api import Doc
from fleetform.clouds.aws.kind import Ec2Kind
from fleetform.clouds.aws.tags import specification, tags_of
from fleetform.engine.calls import CloudError
from fleetform.engine.cloud import Update
from fleetform.model.address import Lookup, Ref
from fleetform.model.marks import Mark
from fleetform.model.resource import Observed, Resource, State, noted, replaces, updates


@dataclass(frozen=True, kw_only=True)
class Nic(Resource):
    setting = "nics"

    subnet: Lookup = replaces(setting="nics")
    ip: str | None = replaces(None, setting="nics")
    name: str = updates("", shared=True, setting="nics")
    description: str = updates("", shared=True, setting="nics")
    security_groups: frozenset[Ref] = updates(shared=True, setting="security_groups")
    hotplug: bool = noted(False)

    def claims(self) -> tuple[str, ...]:
        return (ip_claim(self.ip, self.subnet.id),) if self.ip else ()


def ip_claim(ip: str, subnet_id: str) -> str:
    return f"the address {ip} in {subnet_id}"


def instance_of(doc: Doc) -> str:
    attachment = doc.get("Attachment") or {}
    return "" if attachment.get("Status") == "detached" else attachment.get("InstanceId", "")


class Nics(Ec2Kind[Nic]):
    name = "nic"
    action, key = "ec2:DescribeNetworkInterfaces", "NetworkInterfaces"
    id_key, id_filter = "NetworkInterfaceId", "network-interface-id"

    def read(self, doc: Doc, mark: Mark) -> Observed[Nic]:
        nic = Nic(
            address=mark.address,
            subnet=self.cloud.catalog.subnet_by_id(doc["SubnetId"]),
            ip=doc.get("PrivateIpAddress"),
            name=tags_of(doc).get("Name", ""),
            description=doc.get("Description", ""),
            security_groups=frozenset(self.cloud.ref(g["GroupId"]) for g in doc.get("Groups", [])),
            hotplug="hotplug" in mark.notes,
        )
        state = State.BUSY if doc["Status"] == "pending" else State.READY
        attached = bool(instance_of(doc))
        return self.found(nic, doc, mark, state=state, status=doc["Status"], attached=attached)

    async def create(self, desired: Nic, mark: Mark) -> Observed[Nic]:
        tags = specification(
            "network-interface", mark, {"Name": desired.name} if desired.name else {}
        )
        reply = await self.create_once(
            "ec2:CreateNetworkInterface",
            desired.address,
            SubnetId=desired.subnet.id,
            PrivateIpAddress=desired.ip,
            Description=desired.description or None,
            Groups=sorted(map(self.cloud.id_of, desired.security_groups)),
            TagSpecifications=tags,
        )
        doc = reply["NetworkInterface"] | {"TagSet": tags[0]["Tags"]}
        self.among([doc])
        return self.read(doc, mark)

    async def change(self, update: Update[Nic]) -> None:
        id_, diffs = update.found.id, update.diffs
        if diff := diffs.get("name"):
            await self.retag(
                id_, {"Name": diff.new} if diff.new else {}, [] if diff.new else ["Name"]
            )
        if diff := diffs.get("description"):
            await self.modify(id_, Description={"Value": diff.new})
        if diff := diffs.get("security_groups"):
            await self.modify(id_, Groups=sorted(map(self.cloud.id_of, diff.new)))

    async def modify(self, id_: str, **attribute: object) -> None:
        action = "ec2:ModifyNetworkInterfaceAttribute"
        await self.api.write(action, NetworkInterfaceId=id_, **attribute)

    async def detach(self, id_: str, attachment: Doc) -> None:
        action = "ec2:DetachNetworkInterface"
        await self.api.remove(action, AttachmentId=attachment["AttachmentId"])
        await self.wait(id_, lambda found: not found.attached, "be detached")

    async def delete(self, found: Observed[Nic]) -> None:
        # What the plan saw attached has mostly been let go since.
        doc = (found.attached and (await self.current(found.id) or found).raw) or found.raw
        if (instance := instance_of(doc)) and doc["Attachment"]["DeviceIndex"]:
            if instance not in self.cloud.addresses:
                raise CloudError(f"{found.id} is attached to {instance}, which is not ours")
            await self.detach(found.id, doc["Attachment"])
        await self.api.remove("ec2:DeleteNetworkInterface", NetworkInterfaceId=found.id)
