"""Google Cloud: Compute Engine and its proxy Network Load Balancers."""

from fleetform.clouds.provider import Provider

PROVIDER = Provider(
    name="gcp",
    title="Google Cloud",
    package=__name__,
    refused={"profile": "It uses application default credentials."},
    zone_outside_region="Remove `region` to let the fleet span several.",
    starter_place="project: my-project",
    starter_defaults=(
        "flavor: e2-small",
        "image: ubuntu-os-cloud/ubuntu-2204-lts",
        "zone: us-central1-a",
        "nics: [{network: default}]",
    ),
    server_type="google_compute_instance",
)
