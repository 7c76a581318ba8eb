"""AWS: EC2 and Network Load Balancers."""

from fleetform.clouds.provider import Provider

PROVIDER = Provider(
    name="aws",
    title="AWS",
    package=__name__,
    refused={"project": "The credentials or the profile choose the account."},
    zone_outside_region="Change one of them.",
    starter_place="region: us-east-1",
    starter_defaults=(
        "flavor: t3.small",
        "image: ami-0123456789abcdef0",
        "nics: [{subnet: private}]",
    ),
    server_type="aws_instance",
)
