"""Chooses an instance type, an image and a zone from what the region offers."""

from fleetform.clouds.aws.client import Client
from fleetform.clouds.survey import OWN_NETWORK, Survey, Wishes
from fleetform.engine.calls import CloudError

_FLAVORS = ("t3.small", "t3a.small", "t2.small", "m7i.large", "m6i.large", "m5.large")
# Canonical's account, and then Amazon's own.
IMAGES = (
    {"name": "ubuntu/images/hvm-ssd*/ubuntu-noble-24.04-amd64-server-*", "owner": "099720109477"},
    {"name": "al2023-ami-2023.*-x86_64", "owner": "amazon"},
)


async def survey(client: Client, wishes: Wishes) -> Survey:
    await client.identity()
    flavor, zones = await _flavor(client, wishes.zone)
    # In the default VPC, a node either has a public address or no way out.
    return Survey(
        head={"region": client.session.region},
        network={"cidr": "10.20.0.0/16", "gateway": True},
        defaults={
            "flavor": flavor,
            "image": await _image(client),
            "zone": zones[0],
            "nics": [{"network": OWN_NETWORK}],
        },
        floating_ip=True,
    )


async def _flavor(client: Client, zone: str | None) -> tuple[str, list[str]]:
    """Return a small instance type, and the zones that offer it."""
    offers = await client.pages(
        "ec2:DescribeInstanceTypeOfferings",
        "InstanceTypeOfferings",
        LocationType="availability-zone",
        Filters=[{"Name": "instance-type", "Values": list(_FLAVORS)}],
    )
    for flavor in _FLAVORS:
        zones = {doc["Location"] for doc in offers if doc["InstanceType"] == flavor}
        # A longer name is a Local Zone's.
        if chosen := sorted(zones & {zone} if zone else zones, key=lambda each: (len(each), each)):
            return flavor, chosen
    where = zone or client.session.region
    raise CloudError(f"{where} offers none of {', '.join(_FLAVORS)}", fix="Check region and zone.")


async def _image(client: Client) -> dict[str, str]:
    for image in IMAGES:
        named = [{"Name": "name", "Values": [image["name"]]}]
        if await client.pages(
            "ec2:DescribeImages", "Images", Filters=named, Owners=[image["owner"]]
        ):
            return image
    fix = "Run `fleetform init` without --from-cloud, and fill in an image."
    raise CloudError("the region shows no image of Ubuntu 24.04 or Amazon Linux 2023", fix=fix)
