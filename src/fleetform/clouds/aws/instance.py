"""An EC2 instance as a value, and how to read one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fleetform.clouds.aws.api import Doc
from fleetform.clouds.aws.elastic_ip import public_claim
from fleetform.clouds.aws.tags import split
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.marks import Mark
from fleetform.model.resource import Machine, cannot_shrink, replaces, updates

if TYPE_CHECKING:
    from fleetform.clouds.aws.cloud import Aws

# The families that count towards the "standard" vCPU quotas start with one of these letters.
STANDARD = "acdhimrtz"
NOT_STANDARD = ("dl", "hpc", "inf", "mac", "trn")


@dataclass(frozen=True, kw_only=True)
class Instance(Machine):
    flavor: Lookup = updates(disrupts=True, setting="flavor")
    image: Lookup = replaces(remembered="text", setting="image")
    key_pair: Lookup | str = replaces("", setting="key_pair")
    user_data: str | None = replaces(None, remembered="digest", secret=True, setting="user_data")
    nics: tuple[Address, ...] = replaces((), setting="nics")
    hot_nics: frozenset[Address] = updates(frozenset(), setting="nics")
    volumes: Mapping[Ref, str] = updates({}, shared=True, setting="volumes")  # To the device.
    metadata: Mapping[str, str] = updates({}, shared=True, setting="metadata")
    power_state: str = updates("running", setting="power_state")
    instance_profile: str = updates("", shared=True, setting="iam_instance_profile")
    ephemeral_ip: bool = updates(False, shared=True, setting="floating_ip")
    server_group: Address | str = replaces("", setting="server_group")
    spot: bool = replaces(False, setting="spot")
    # A spot instance cannot stop, so it cannot be resized either.
    spot_flavor: str | None = replaces(None, setting="flavor")
    imds_tokens: str = updates("required", setting="imds")
    imds_hop_limit: int | None = updates(None, setting="imds")
    root_size: int | None = updates(None, setting="boot_volume", refuse=cannot_shrink)
    root_type: str | None = updates(None, setting="boot_volume")
    root_iops: int | None = updates(None, setting="boot_volume")
    root_throughput: int | None = updates(None, setting="boot_volume")
    root_encrypted: bool | None = replaces(None, setting="boot_volume")

    vcpus: int = 0
    profile_arn: str = ""  # If the file gives one.
    has_store: bool = False

    def loss(self) -> str:
        return super().loss() + (" and its instance store" if self.has_store else "")

    def claims(self) -> tuple[str, ...]:
        borrowed = (volume_claim(ref.id) for ref in self.volumes if isinstance(ref, Lookup))
        public = [public_claim(self.nics[0])] if self.ephemeral_ip and self.nics else []
        return (*super().claims(), *borrowed, *public)

    def usage(self) -> dict[str, int]:
        quota = quota_of(self.flavor.id, self.spot)
        return {quota: self.vcpus} if quota and self.running else {}


def volume_claim(id_: str) -> str:
    return f"the volume {id_}"


def quota_of(flavor: str, spot: bool) -> str:
    if not flavor or flavor[0] not in STANDARD or flavor.startswith(NOT_STANDARD):
        return ""
    return "spot vcpus" if spot else "vcpus"


def is_spot(doc: Doc) -> bool:
    return doc.get("InstanceLifecycle") == "spot"


def interfaces(doc: Doc) -> list[Doc]:
    """Return the interfaces that are attached, or will be, in the order that the guest sees."""
    nics = (nic for nic in doc.get("NetworkInterfaces", []) if _holds(nic.get("Attachment")))
    return sorted(nics, key=lambda nic: nic["Attachment"]["DeviceIndex"])


def disks(doc: Doc) -> dict[str, Doc]:
    """Return the attachments of EBS volumes, by device."""
    mappings = doc.get("BlockDeviceMappings", [])
    return {each["DeviceName"]: each["Ebs"] for each in mappings if _holds(each.get("Ebs"))}


def _holds(attachment: Doc | None) -> bool:
    return attachment is not None and attachment.get("Status") != "detached"


def root_volume_id(doc: Doc) -> str | None:
    return disks(doc).get(doc.get("RootDeviceName", ""), {}).get("VolumeId")


def public_ips(doc: Doc) -> list[str]:
    return [ip for nic in interfaces(doc) if (ip := nic.get("Association", {}).get("PublicIp"))]


def read(cloud: "Aws", doc: Doc, mark: Mark) -> Instance:
    tags, root = split(doc)[1], doc.get("RootVolume", {})
    ours = [a for nic in interfaces(doc) if (a := cloud.addresses.get(nic["NetworkInterfaceId"]))]
    hot = frozenset(address for address in ours if cloud.is_hotplugged(address))
    running = doc["State"]["Name"] in ("pending", "running")
    options, key_pair, flavor = (
        doc.get("MetadataOptions", {}),
        doc.get("KeyName"),
        doc["InstanceType"],
    )
    return Instance(
        address=mark.address,
        name=tags.pop("Name", ""),
        zone=doc["Placement"]["AvailabilityZone"],
        running=running,
        flavor=Lookup(flavor, flavor),
        vcpus=cloud.catalog.vcpus(flavor),
        has_store=cloud.catalog.flavors.get(flavor, {}).get("InstanceStorageSupported", False),
        image=Lookup(doc["ImageId"], doc["ImageId"]),
        key_pair=Lookup(key_pair, key_pair) if key_pair else "",
        nics=tuple(address for address in ours if address not in hot),
        hot_nics=hot,
        volumes={
            cloud.ref(ebs["VolumeId"]): device
            for device, ebs in disks(doc).items()
            if device != doc.get("RootDeviceName")
        },
        metadata=tags,
        power_state="running" if running else "stopped",
        instance_profile=doc.get("IamInstanceProfile", {}).get("Arn", "").rpartition("/")[2],
        ephemeral_ip=_has_ephemeral_ip(cloud, doc, mark),
        server_group=cloud.addresses.get(doc["Placement"].get("GroupName", ""), ""),
        spot=is_spot(doc),
        spot_flavor=flavor,
        imds_tokens=options.get("HttpTokens", "optional"),
        imds_hop_limit=options.get("HttpPutResponseHopLimit"),
        root_size=root.get("Size"),
        root_type=root.get("VolumeType"),
        root_iops=root.get("Iops"),
        root_throughput=root.get("Throughput"),
        root_encrypted=root.get("Encrypted"),
    )


def _has_ephemeral_ip(cloud: "Aws", doc: Doc, mark: Mark) -> bool:
    """A stop or an Elastic IP hides the setting, and then we go by what we last asked for."""
    ip = doc.get("PublicIpAddress")
    if doc["State"]["Name"] != "running" or ip in cloud.catalog.elastic_ips:
        return "ephemeral_ip" in mark.notes
    return bool(ip)
