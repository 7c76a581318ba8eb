"""Launches an instance exactly once, even across a crash."""

from collections.abc import Collection
from itertools import count

from fleetform.clouds import passthrough
from fleetform.clouds.aws.catalog import Catalog
from fleetform.clouds.aws.client import Client, present
from fleetform.clouds.aws.kinds.server.instance import ENDED, Instance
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


async def launch(
    run: Run[Client, Catalog], desired: Instance, mark: Mark, ended: Collection[str]
) -> str:
    """Send the request under a token that any run can work out from the request itself.

    While the instance of a token lives, EC2 answers with that instance. Once it has ended, the
    token is spent, and we count on to the next: so a replacement gets a new one.
    """
    request = _request(run, desired, mark)
    # Peers' addresses may differ after a crash, and the mark has the user data's digest anyway.
    stable = {key: value for key, value in request.items() if key != "UserData"}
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


def profile_of(desired: Instance) -> Doc | None:
    if desired.profile_arn:
        return {"Arn": desired.profile_arn}
    return {"Name": desired.instance_profile} if desired.instance_profile else None


def _request(run: Run[Client, Catalog], desired: Instance, mark: Mark) -> Doc:
    group = desired.server_group
    return present(
        MinCount=1,
        MaxCount=1,
        ImageId=desired.image.id,
        InstanceType=desired.flavor.id,
        KeyName=desired.key_pair.id if isinstance(desired.key_pair, Lookup) else None,
        NetworkInterfaces=[
            {"DeviceIndex": index, "NetworkInterfaceId": run.id_of(nic)}
            for index, nic in enumerate(desired.nics)
        ],
        Placement=present(
            AvailabilityZone=desired.zone,
            GroupName=run.live[group].raw["GroupName"] if isinstance(group, Address) else None,
        ),
        BlockDeviceMappings=_root(desired, run.catalog.images[desired.image.id]),
        IamInstanceProfile=profile_of(desired),
        InstanceMarketOptions={"MarketType": "spot"} if desired.spot else None,
        UserData=packed(run.user_data(desired) or "", Settings.user_data_limit) or None,
        TagSpecifications=specification(
            "instance", mark, {"Name": desired.name, **desired.metadata}
        ),
        **passthrough.to_request(desired),
    )


def _root(desired: Instance, image: Doc) -> list[Doc] | None:
    if not (own := root_of(image)):
        return None
    ebs = present(
        VolumeSize=desired.root_size or own.get("VolumeSize"),
        VolumeType=desired.root_type,
        Iops=desired.root_iops,
        Throughput=desired.root_throughput,
        Encrypted=desired.root_encrypted,
        # It bears no mark, so it must go with its instance, whatever the image says.
        DeleteOnTermination=True,
    )
    return [{"DeviceName": image["RootDeviceName"], "Ebs": ebs}]


def root_of(image: Doc) -> Doc:
    mappings = image.get("BlockDeviceMappings", [])
    by_device = {each["DeviceName"]: each.get("Ebs", {}) for each in mappings}
    return dict(by_device.get(image.get("RootDeviceName"), {}))
