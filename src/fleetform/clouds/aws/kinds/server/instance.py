"""An EC2 instance as a resource, and how to read one from EC2's document."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleetform.clouds import passthrough
from fleetform.clouds.aws.catalog import AwsView, ref
from fleetform.clouds.aws.default_tags import Taggable, read_default_tags
from fleetform.clouds.aws.kinds.floating_ip import public_claim
from fleetform.clouds.aws.kinds.volume import Volume
from fleetform.clouds.aws.settings import settings_of
from fleetform.clouds.aws.tags import split
from fleetform.engine.listing import Doc
from fleetform.model.address import Address, Lookup, Ref
from fleetform.model.effects import NONE, if_dropped
from fleetform.model.marks import Mark
from fleetform.model.resource import (
    Machine,
    cannot_shrink,
    power_state_field,
    replaces,
    updates,
    user_data_field,
)

# The families that count towards the "standard" vCPU quotas start with one of these letters.
STANDARD = "acdhimrtz"
NOT_STANDARD = ("dl", "hpc", "inf", "mac", "trn")
ENDED = ("shutting-down", "terminated")


@dataclass(frozen=True, kw_only=True)
class Instance(Machine, Taggable):
    image: Lookup = replaces(remembered="text", setting="image")
    key_pair: Lookup | str = replaces("", setting="key_pair")
    user_data: str | None = user_data_field()
    nics: tuple[Address, ...] = replaces((), setting="nics")
    hot_nics: frozenset[Address] = updates(frozenset(), effect=if_dropped, setting="nics")
    # To the device.
    volumes: Mapping[Ref, str] = updates({}, effect=if_dropped, shared=True, setting="volumes")
    metadata: Mapping[str, str] = updates({}, effect=NONE, shared=True, setting="metadata")
    power_state: str = power_state_field("running")
    instance_profile: str = updates(
        "",
        effect=if_dropped,
        shared=True,
        setting="iam_instance_profile",
        terraform="iam_instance_profile",
    )
    ephemeral_ip: bool = updates(False, effect=if_dropped, shared=True, setting="floating_ip")
    server_group: Address | str = replaces("", setting="server_group")
    spot: bool = replaces(False, setting="spot")
    # A spot instance cannot stop, so it cannot be resized either.
    spot_flavor: str | None = replaces(None, setting="flavor")
    imds_tokens: str = updates(
        "required",
        effect=NONE,
        setting="imds.tokens",
        api="MetadataOptions.HttpTokens",
        terraform="metadata_options.http_tokens",
    )
    imds_hop_limit: int | None = updates(
        None,
        effect=NONE,
        setting="imds.hop_limit",
        api="MetadataOptions.HttpPutResponseHopLimit",
        terraform="metadata_options.http_put_response_hop_limit",
    )
    root_size: int | None = updates(None, effect=NONE, setting="boot_volume", refuse=cannot_shrink)
    root_type: str | None = updates(None, effect=NONE, setting="boot_volume")
    root_iops: int | None = updates(None, effect=NONE, setting="boot_volume")
    root_throughput: int | None = updates(None, effect=NONE, setting="boot_volume")
    root_encrypted: bool | None = replaces(None, setting="boot_volume")
    root_kms_key: str | None = replaces(None, setting="boot_volume")
    spot_max_price: str = replaces("", remembered="text", setting="spot_max_price")
    # Only ever wanted as False. Otherwise the subnet decides.
    auto_public_ip: bool | None = updates(None, effect=if_dropped, setting="auto_public_ip")
    termination_protection: bool | None = updates(
        None,
        effect=NONE,
        setting="termination_protection",
        api="DisableApiTermination",
        terraform="disable_api_termination",
    )

    subnet: Lookup | None = None  # Its primary interface's.
    encrypts: bool = False  # The volumes that its launch makes. Those that exist are left alone.
    vcpus: int = 0
    profile_arn: str = ""  # If the file gives one.
    has_store: bool = False
    nic_order: tuple[Address, ...] = ()  # All of its NICs, as the file lists them.

    def loss(self) -> str:
        return super().loss() + (" and its instance store" if self.has_store else "")

    def is_preemptible(self) -> bool:
        return self.spot

    def can_stop(self) -> bool:
        return not self.spot

    def lost_on_stop(self) -> str:
        return "its instance store" if self.has_store else ""

    def claims(self) -> tuple[str, ...]:
        borrowed = (volume_claim(ref.id) for ref in self.volumes if isinstance(ref, Lookup))
        public = [public_claim(self.nics[0])] if self.ephemeral_ip and self.nics else []
        return (*super().claims(), *borrowed, *public)

    def usage(self) -> dict[str, int]:
        quota = quota_of(self.flavor.id, self.spot)
        return {quota: self.vcpus} if quota and self.running else {}

    def root(self) -> Volume:
        return Volume(
            address=self.address,
            zone=self.zone or "",
            size=self.root_size,
            type=self.root_type,
            iops=self.root_iops,
            throughput=self.root_throughput,
        )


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


def profile_name(doc: Doc) -> str:
    return str(doc.get("IamInstanceProfile", {}).get("Arn", "").rpartition("/")[2])


def parse_instance(view: AwsView, doc: Doc, mark: Mark) -> Instance:
    tags, root = split(doc)[1], doc.get("RootVolume", {})
    ids = (nic["NetworkInterfaceId"] for nic in interfaces(doc))
    ours = {id_: address for id_ in ids if (address := view.listing.address(id_))}
    hot = frozenset(nic for id_, nic in ours.items() if _is_hotplugged(view, nic, id_))
    running = doc["State"]["Name"] in ("pending", "running")
    key_pair, flavor = doc.get("KeyName"), doc["InstanceType"]
    defaults = read_default_tags(view, doc, mark)

    def is_only_default(key: str) -> bool:
        return key in defaults and not view.owner.has_added(mark, "metadata", key)

    return Instance(
        address=mark.address,
        name=tags.pop("Name", ""),
        zone=doc["Placement"]["AvailabilityZone"],
        running=running,
        flavor=Lookup(flavor, flavor),
        vcpus=view.catalog.vcpus(flavor),
        has_store=view.catalog.flavors.get(flavor, {}).get("InstanceStorageSupported", False),
        image=Lookup(doc["ImageId"], doc["ImageId"]),
        key_pair=Lookup(key_pair, key_pair) if key_pair else "",
        nics=tuple(address for address in ours.values() if address not in hot),
        hot_nics=hot,
        volumes={
            ref(view, ebs["VolumeId"]): device
            for device, ebs in disks(doc).items()
            if device != doc.get("RootDeviceName")
        },
        metadata={key: value for key, value in tags.items() if not is_only_default(key)},
        power_state="running" if running else "stopped",
        instance_profile=profile_name(doc),
        ephemeral_ip=_has_ephemeral_ip(view, doc, mark),
        server_group=view.listing.address(doc["Placement"].get("GroupName", "")) or "",
        spot=is_spot(doc),
        spot_flavor=flavor,
        root_size=root.get("Size"),
        root_type=root.get("VolumeType"),
        root_iops=root.get("Iops"),
        root_throughput=root.get("Throughput"),
        root_encrypted=root.get("Encrypted"),
        root_kms_key=root.get("KmsKeyId"),
        auto_public_ip=_has_ephemeral_ip(view, doc, mark),
        **passthrough.from_document(Instance, doc),
    )


def _is_hotplugged(view: AwsView, nic: Address, id_: str) -> bool:
    """The file decides, so that changing `hotplug` alone replaces nothing."""
    node = view.nodes.get(nic.node)
    in_file = {each.key: each.hotplug for each in settings_of(node).nics} if node else {}
    return in_file.get(nic.key, "hotplug" in view.listing.marks("nic")[id_].notes)


def _has_ephemeral_ip(view: AwsView, doc: Doc, mark: Mark) -> bool:
    """A stop or an Elastic IP hides the setting, and then we go by what we last asked for."""
    ip = doc.get("PublicIpAddress", "")
    if (
        doc["State"]["Name"] != "running"
        or ip in view.catalog.elastic_ips
        or view.listing.address(ip)
    ):
        return "ephemeral_ip" in mark.notes
    return bool(ip)
