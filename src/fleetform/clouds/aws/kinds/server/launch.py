"""Launches an instance exactly once, even across a crash."""

import re
from collections.abc import Collection
from itertools import count

from fleetform.clouds import passthrough
from fleetform.clouds.aws.catalog import Catalog
from fleetform.clouds.aws.client import Client, present
from fleetform.clouds.aws.kinds.server.instance import ENDED, Instance
from fleetform.clouds.aws.kinds.volume import USUAL_TYPE
from fleetform.clouds.aws.settings import Settings
from fleetform.clouds.aws.tags import specification
from fleetform.engine.calls import CloudError
from fleetform.engine.listing import Doc
from fleetform.engine.run import Run
from fleetform.model.address import Address, Lookup
from fleetform.model.marks import Mark
from fleetform.model.values import digest
from fleetform.spec.cloud_init import packed

SPENT = ("IdempotentInstanceTerminated", "IdempotentParameterMismatch")
MOST_TOKENS = 500
# A dry run's success, and the refusals that may end with the instance that is still there.
HARMLESS = (
    "DryRunOperation",
    "InvalidNetworkInterface.InUse",
    "InsufficientInstanceCapacity",
    "MaxSpotInstanceCountExceeded",
    "VcpuLimitExceeded",
)


async def launch(
    run: Run[Client, Catalog], desired: Instance, mark: Mark, ended: Collection[str]
) -> str:
    """Send the request under a token that any run can work out from the request itself.

    While the instance of a token lives, EC2 answers with that instance. Once it has ended, the
    token is spent, and we count on to the next: so a replacement gets a new one.
    """
    nics = [{"NetworkInterfaceId": run.id_of(nic)} for nic in desired.nics]
    # Peers' addresses may differ after a crash, and the mark has the user data's digest anyway.
    stable = _request(run, desired, mark, nics)
    request = stable | {
        "UserData": packed(run.user_data(desired) or "", Settings.user_data_limit) or None
    }
    for number in count():
        token = digest([stable, number], run.owner.salt, 40)
        try:
            reply = await run.client.create("ec2:RunInstances", ClientToken=token, **request)
        except CloudError as error:
            if error.code not in SPENT or number == MOST_TOKENS:
                raise
            continue
        [doc] = reply["Instances"]
        if doc["State"]["Name"] not in ENDED and doc["InstanceId"] not in ended:
            return str(doc["InstanceId"])
        if number == MOST_TOKENS:
            break
    raise CloudError(f"EC2 answered {MOST_TOKENS} launches with an instance that had ended")


async def rehearse(run: Run[Client, Catalog], desired: Instance) -> None:
    """Send a successor's launch as a dry run, and raise what would stop the real one."""
    live = [run.live.get(nic) for nic in desired.nics]
    nics = [{"NetworkInterfaceId": nic.id} for nic in live if nic and nic.id not in run.deletions]
    if desired.subnet and len(nics) < len(live):
        nics = [{"SubnetId": run.id_of(desired.subnet)}]  # Its interfaces are yet to be made.
    request = _request(run, desired, run.owner.mark(desired), nics)
    try:
        await run.client.read("ec2:RunInstances", DryRun=True, **request)
    except CloudError as error:
        if error.code not in HARMLESS:
            message = f"it was kept, as EC2 would not launch its successor: {error}"
            raise CloudError(message, fix=error.fix) from None


def profile_of(desired: Instance) -> Doc | None:
    if desired.profile_arn:
        return {"Arn": desired.profile_arn}
    return {"Name": desired.instance_profile} if desired.instance_profile else None


def _request(run: Run[Client, Catalog], desired: Instance, mark: Mark, nics: list[Doc]) -> Doc:
    group = (
        run.live.get(desired.server_group) if isinstance(desired.server_group, Address) else None
    )
    price = {"MaxPrice": desired.spot_max_price} if desired.spot_max_price else None
    tags = specification(
        "instance", mark, desired.default_tags, {"Name": desired.name, **desired.metadata}
    )
    tags += specification("volume", None, desired.default_tags, desired.metadata)
    tags += (
        specification("spot-instances-request", None, desired.default_tags) if desired.spot else []
    )
    return present(
        MinCount=1,
        MaxCount=1,
        ImageId=desired.image.id,
        InstanceType=desired.flavor.id,
        KeyName=desired.key_pair.id if isinstance(desired.key_pair, Lookup) else None,
        NetworkInterfaces=[{"DeviceIndex": index, **nic} for index, nic in enumerate(nics)],
        Placement=present(
            AvailabilityZone=desired.zone, GroupName=group and group.raw["GroupName"]
        ),
        BlockDeviceMappings=_devices(desired, run.catalog.images[desired.image.id]),
        IamInstanceProfile=profile_of(desired),
        InstanceMarketOptions=present(MarketType="spot", SpotOptions=price)
        if desired.spot
        else None,
        TagSpecifications=tags,
        **passthrough.to_request(desired),
    )


def _devices(desired: Instance, image: Doc) -> list[Doc] | None:
    if not (own := root_of(image)):
        return None
    ebs = present(
        VolumeSize=desired.root_size or own.get("VolumeSize"),
        VolumeType=desired.root_type or _usual_type(own),
        Iops=desired.root_iops,
        Throughput=desired.root_throughput,
        Encrypted=desired.encrypts or None,
        KmsKeyId=desired.root_kms_key,
        # It bears no mark, so it must go with its instance, whatever the image says.
        DeleteOnTermination=True,
    )
    # An image of a node maps that node's data volumes. The real ones take their place.
    own_devices = set(map(slot, desired.volumes.values()))
    mappings = [{"DeviceName": image["RootDeviceName"], "Ebs": ebs}]
    for each in image["BlockDeviceMappings"]:
        if (name := each["DeviceName"]) == image["RootDeviceName"]:
            continue
        if slot(name) in own_devices:
            mappings.append({"DeviceName": name, "NoDevice": ""})
        elif extra := each.get("Ebs"):
            ebs = present(
                VolumeSize=extra.get("VolumeSize"),
                VolumeType=_usual_type(extra),
                Encrypted=desired.encrypts or None,
                DeleteOnTermination=extra.get("DeleteOnTermination"),
            )
            mappings.append({"DeviceName": name, "Ebs": ebs})
    return mappings


def _usual_type(ebs: Doc) -> str | None:
    """An image's choice of any type but the old general ones stands."""
    return USUAL_TYPE if ebs.get("VolumeType", "gp2") in ("gp2", "standard") else None


def image_devices(image: Doc) -> list[str]:
    """Return the devices that an image maps, beside its root."""
    names = (each["DeviceName"] for each in image.get("BlockDeviceMappings", []))
    return [name for name in names if name != image.get("RootDeviceName")]


def slot(device: str) -> str:
    """EC2 takes /dev/sdf and /dev/xvdf for one place."""
    return re.sub(r"^(/dev/)?(sd|xvd)", "", device)


def root_of(image: Doc) -> Doc:
    mappings = image.get("BlockDeviceMappings", [])
    by_device = {each["DeviceName"]: each.get("Ebs", {}) for each in mappings}
    return dict(by_device.get(image.get("RootDeviceName"), {}))
