"""What Google provides: regions, zones, machine types, images and quotas."""

import re

from fleetform.sandbox import Doc
from fleetform.sandbox.gcp.rules import invalid, not_found
from fleetform.sandbox.gcp.series import GPUS, features
from fleetform.sandbox.gcp.state import LINK, Compute, Kind, name_of, path_of, project_of, scope_of

ZONES = {"us-central1": "abcf", "us-east1": "bcd", "us-west1": "abc", "europe-west1": "bcd"}
SIZES = {
    "n1": (1, 2, 4, 8, 16, 32, 64, 96),
    "n2": (2, 4, 8, 16, 32, 48, 64, 80, 96, 128),
    "n2d": (2, 4, 8, 16, 32, 48, 64, 80, 96, 128),
    "e2": (2, 4, 8, 16, 32),
}
CPUS = {f"{series}-standard-{n}": n for series, sizes in SIZES.items() for n in sizes} | {
    "e2-micro": 2,
    "e2-small": 2,
    "e2-medium": 2,
}
DISK_TYPES = (
    "pd-standard",
    "pd-balanced",
    "pd-ssd",
    "pd-extreme",
    "hyperdisk-balanced",
    "hyperdisk-extreme",
    "hyperdisk-throughput",
)
# The most of each that an instance can have.
ACCELERATORS = {"nvidia-tesla-t4": 4, "nvidia-tesla-v100": 8, **dict.fromkeys(GPUS.values(), 8)}
REGION_QUOTAS = (
    "INSTANCES",
    "CPUS",
    "N2_CPUS",
    "N2D_CPUS",
    "DISKS_TOTAL_GB",
    "SSD_TOTAL_GB",
    "HDB_TOTAL_GB",
    "NVIDIA_T4_GPUS",
    "NVIDIA_L4_GPUS",
    "LOCAL_SSD_TOTAL_GB",
    "IN_USE_ADDRESSES",
    "STATIC_ADDRESSES",
    "INTERNAL_ADDRESSES",
    "NETWORK_ENDPOINT_GROUPS",
    "RESOURCE_POLICIES",
    "REGIONAL_INTERNAL_LB_BACKEND_SERVICES",
)
PROJECT_QUOTAS = (
    "CPUS_ALL_REGIONS",
    "GPUS_ALL_REGIONS",
    "GLOBAL_EXTERNAL_PROXY_LB_BACKEND_SERVICES",
    "FIREWALLS",
    "NETWORKS",
    "SUBNETWORKS",
    "ROUTERS",
    "SNAPSHOTS",
    "STATIC_ADDRESSES",
    "HEALTH_CHECKS",
    "BACKEND_SERVICES",
    "TARGET_TCP_PROXIES",
    "GLOBAL_EXTERNAL_MANAGED_FORWARDING_RULES",
)
NO_LIMIT = 1_000_000_000


def zone_names(cloud: Compute) -> list[str]:
    built_in = [f"{region}-{letter}" for region, letters in ZONES.items() for letter in letters]
    return sorted({*built_in, *(doc["name"] for doc in cloud.store.scan("zones"))})


def region_names(cloud: Compute) -> list[str]:
    return sorted({zone.rpartition("-")[0] for zone in zone_names(cloud)})


def check_scope(cloud: Compute, scope: str) -> None:
    for word, names in ("zone", zone_names), ("region", region_names):
        if f"/{word}s/" in scope and name_of(scope) not in names(cloud):
            raise invalid(word, name_of(scope), f"Unknown {word}.")


def _entry(kind: str, path: str, **fields: object) -> Doc:
    return {"kind": f"compute#{kind}", "name": name_of(path), "selfLink": LINK + path, **fields}


def _quotas(cloud: Compute, scope: str, metrics: tuple[str, ...]) -> list[Doc]:
    return [
        {
            "metric": metric,
            "limit": cloud.settings.quotas.get(metric, NO_LIMIT),
            "usage": cloud.store.counter(f"{scope} {metric}"),
        }
        for metric in metrics
    ]


def project(cloud: Compute, path: str) -> Doc:
    return _entry("project", path, quotas=_quotas(cloud, f"{path}/global", PROJECT_QUOTAS))


def regions(cloud: Compute, project: str) -> list[Doc]:
    zones = zone_names(cloud)
    return [
        _entry(
            "region",
            f"{project}/regions/{name}",
            status="UP",
            zones=[f"{LINK}{project}/zones/{z}" for z in zones if z.startswith(f"{name}-")],
            quotas=_quotas(cloud, f"{project}/regions/{name}", REGION_QUOTAS),
        )
        for name in region_names(cloud)
    ]


def zones(cloud: Compute, project: str) -> list[Doc]:
    region = f"{LINK}{project}/regions/"
    return [
        _entry("zone", f"{project}/zones/{z}", status="UP", region=region + z.rpartition("-")[0])
        for z in zone_names(cloud)
    ]


def _cpus(cloud: Compute) -> dict[str, int]:
    return CPUS | {doc["name"]: doc["cpus"] for doc in cloud.store.scan("machineTypes")}


def _machine_type(zone: str, name: str, cpus: int) -> Doc:
    path = f"{zone}/machineTypes/{name}"
    size = {"guestCpus": cpus, "memoryMb": cpus * 4096}
    return _entry("machineType", path, zone=name_of(zone), **size, **features(name, cpus))


def machine_types(cloud: Compute, zone: str) -> list[Doc]:
    return [_machine_type(zone, name, cpus) for name, cpus in _cpus(cloud).items()]


def machine_type(cloud: Compute, zone: str, name: str) -> Doc | None:
    """Custom shapes can be read, though they are never listed."""
    custom = re.fullmatch(r"(?:\w+-)?custom-(\d+)-\d+(?:-ext)?", name)
    cpus = int(custom[1]) if custom else _cpus(cloud).get(name)
    return _machine_type(zone, name, cpus) if cpus else None


def disk_types(cloud: Compute, zone: str) -> list[Doc]:
    return [_entry("diskType", f"{zone}/diskTypes/{name}") for name in (*DISK_TYPES, "local-ssd")]


def accelerator_types(cloud: Compute, zone: str) -> list[Doc]:
    return [
        _entry("acceleratorType", f"{zone}/acceleratorTypes/{name}", maximumCardsPerInstance=most)
        for name, most in ACCELERATORS.items()
    ]


def newest_in_family(cloud: Compute, project: str, family: str) -> Doc:
    for image in cloud.store.scan("images", key=project, newest_first=True):
        if image.get("family") == family and not image.get("_busy"):
            return image
    raise not_found(f"{project}/global/images/family/{family}")


def image(cloud: Compute, source: Doc, link: str) -> Doc:
    if "/images/family/" not in link:
        return cloud.refer(source, "sourceImage", link, "images")
    owner = project_of(link if "projects/" in link else source["selfLink"])
    return newest_in_family(cloud, owner, name_of(link))


def in_zone(source: Doc, field: str, link: str, collection: str) -> str:
    """The name in a link to a machine type or disk type, which must be of the source's zone."""
    tail = f"zones/{name_of(scope_of(source['selfLink']))}/{collection}/{name_of(link)}"
    if not path_of(link).endswith(tail):
        raise invalid(field, link, "The URL is malformed, or names another zone.")
    return name_of(link)


def prepare_image(cloud: Compute, doc: Doc) -> None:
    if link := doc.get("sourceDisk"):
        disk = cloud.refer(doc, "resource.sourceDisk", link, "disks")
        doc |= {"sourceDisk": disk["selfLink"], "sourceDiskId": disk["id"]}
        doc["diskSizeGb"] = disk["sizeGb"]
    doc["diskSizeGb"] = str(doc.get("diskSizeGb", 10))


KINDS = {
    "images": Kind(
        singular="image",
        scopes=("global",),
        prepare=prepare_image,
        states=("PENDING", "READY", "DELETING"),
        labelled=True,
    )
}
