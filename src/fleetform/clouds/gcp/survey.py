"""Chooses a zone, a machine type, an image and a network from what the project can see."""

from fleetform.clouds.gcp.client.compute import Client
from fleetform.clouds.gcp.names import name_of, region_of
from fleetform.clouds.survey import OWN_NETWORK, Survey, Wishes
from fleetform.engine.calls import CloudError
from fleetform.model.problems import suggest

_FLAVORS = ("e2-small", "n2-standard-2", "n1-standard-1")
# Ubuntu's run cloud-init, and Debian's do not.
_FAMILIES = ("ubuntu-2404-lts-amd64", "ubuntu-2204-lts")
_USUAL_REGION = "us-central1"


async def survey(client: Client, wishes: Wishes) -> Survey:
    project, zone = client.project, await _zone(client, wishes)
    flavor = await _first(client, f"{project}/zones/{zone}/machineTypes", _FLAVORS)
    family = await _first(client, "projects/ubuntu-os-cloud/global/images/family", _FAMILIES)
    # The network `default` gives private nodes no way out, so the fleet gets one of its own.
    return Survey(
        head={"project": client.session.project, "region": region_of(zone)},
        network={"cidr": "10.20.0.0/16", "gateway": True},
        defaults={
            "flavor": flavor,
            "image": f"ubuntu-os-cloud/{family}",
            "zone": zone,
            "nics": [{"network": OWN_NETWORK}],
        },
        floating_ip=True,
    )


async def _zone(client: Client, wishes: Wishes) -> str:
    wanted = wishes.zone
    regions = await client.pages(f"{client.project}/regions")
    zones = sorted(name_of(zone) for region in regions for zone in region["zones"])
    if wanted and wanted not in zones:
        raise CloudError(f"the project has no zone {wanted}", fix=suggest(wanted, zones))
    region = wishes.region or _USUAL_REGION
    near = [zone for zone in zones if region_of(zone) == region]
    if not (wanted or near):
        raise CloudError(f"the project has no zone in {region}", fix="Name one with --zone.")
    return wanted or near[0]


async def _first(client: Client, collection: str, names: tuple[str, ...]) -> str:
    for name in names:
        if await client.find(f"{collection}/{name}"):
            return name
    fix = "Run `fleetform init` without --from-cloud, and fill in the file."
    raise CloudError(f"{collection} has none of {', '.join(names)}", fix=fix)
