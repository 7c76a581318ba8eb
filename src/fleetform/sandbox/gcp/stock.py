"""Fills the sandbox with what a fleet file names and expects to find."""

import re
from contextlib import suppress
from ipaddress import IPv4Network
from typing import Any

from fleetform.model.reference import Reference
from fleetform.sandbox import Doc, HttpError
from fleetform.sandbox.gcp import catalog, networks
from fleetform.sandbox.gcp.state import Compute, name_of, path_of, project_of, region_of
from fleetform.topology.references import references

PROJECT = "sandbox"
STOCK = "Provided by the sandbox"
PUBLIC_IMAGES = ("debian-cloud/debian-12", "ubuntu-os-cloud/ubuntu-2204-lts")


def basics(cloud: Compute, project: str) -> None:
    _ensure(cloud, f"projects/{project}/global/networks/default")
    for image in PUBLIC_IMAGES:
        add_image(cloud, f"projects/{project}", image)


def for_fleet(cloud: Compute, fleet: Any) -> None:
    basics(cloud, fleet.project or PROJECT)
    project = f"projects/{fleet.project or PROJECT}"
    # Fixed addresses come first, because they decide a new subnet's range.
    for reference in sorted(references(fleet, fleet.nodes()), key=lambda each: not each.ip):
        # What Compute would refuse stays missing, and the plan reports it.
        with suppress(HttpError, ValueError), cloud.store.transaction():
            _add(cloud, project, reference)


def _add(cloud: Compute, project: str, reference: Reference) -> None:
    name, zone = reference.name, f"{project}/zones/{reference.zone}"
    if reference.zone:
        cloud.store.put("zones", reference.zone, {"name": reference.zone})
    match reference.sort:
        case "flavor":
            _add_machine_type(cloud, zone, name)
        case "image":
            add_image(cloud, project, name)
        case "network":
            _add_subnet(cloud, region_of(zone), name, None, reference.ip)
        case "subnet":
            _add_subnet(cloud, region_of(zone), reference.parent, name, reference.ip)
        case "disk":
            _add_disk(cloud, zone, name)
        case "snapshot":
            path = (
                path_of(name)
                if "projects/" in name
                else f"{project}/global/snapshots/{name_of(name)}"
            )
            _ensure(cloud, path, description=STOCK)
        case "address":
            _add_address(cloud, region_of(zone) if reference.zone else f"{project}/global", name)


def _ensure(cloud: Compute, path: str, **fields: Any) -> Doc:
    scope, collection, name = path.rsplit("/", 2)
    # It was there all along, so no listing lags behind it.
    return cloud.get(path) or cloud.create(scope, collection, {"name": name, **fields}, born=0)


def _add_machine_type(cloud: Compute, zone: str, name: str) -> None:
    if not catalog.machine_type(cloud, zone, name):
        cpus = re.search(r"-([1-9]\d*)(-|$)", name)
        cloud.store.put("machineTypes", name, {"name": name, "cpus": int(cpus[1]) if cpus else 2})


def add_image(cloud: Compute, project: str, reference: str) -> None:
    """A name that ends with a version is an image, and any other is a family."""
    name = name_of(reference)
    if "projects/" in reference:
        project = project_of(reference)
    elif "/" in reference and not reference.startswith(("global/", "family/")):
        project = f"projects/{reference.partition('/')[0]}"
    exact = f"{project}/global/images/{name}"
    traits = {
        "architecture": "ARM64" if "arm64" in name else "X86_64",
        "guestOsFeatures": [{"type": "UEFI_COMPATIBLE"}, {"type": "GVNIC"}],
    }
    if re.search(r"-v\d+\w?$", name) or reference.endswith(f"images/{name}"):
        _ensure(cloud, exact, **traits)
    elif not cloud.get(exact):
        _ensure(cloud, f"{exact}-v20260101", family=name, **traits)


def _add_subnet(
    cloud: Compute, region: str, network: str | None, subnet: str | None, ip: str | None
) -> None:
    """A network that is named without a subnet gets one of its own name in each region."""
    if subnet and "projects/" in subnet:
        region = region_of(subnet)
    home = project_of(network if network and "projects/" in network else region)
    name = name_of(subnet or network or "")
    path = f"{home}/regions/{name_of(region)}/subnetworks/{name}"
    if cloud.get(path):
        return
    owner = f"{home}/global/networks/{name_of(network or name)}"
    if not (parent := cloud.get(owner)):
        parent = _ensure(cloud, owner, autoCreateSubnetworks=False)
        parent["autoCreateSubnetworks"] = not subnet
        cloud.save(parent)
    if subnet or parent["autoCreateSubnetworks"]:
        cidr = str(IPv4Network(f"{ip}/20", strict=False)) if ip else networks.next_range(cloud)
        _ensure(cloud, path, network=parent["selfLink"], ipCidrRange=cidr, _automatic=not subnet)


def _add_disk(cloud: Compute, zone: str, reference: str) -> None:
    path = path_of(reference) if "projects/" in reference else f"{zone}/disks/{name_of(reference)}"
    _ensure(cloud, path, sizeGb="10", description=STOCK)


def _add_address(cloud: Compute, scope: str, ip: str) -> None:
    if not networks.reservation(cloud, ip):
        name = "held-" + re.sub(r"\W", "-", ip)
        cloud.save(_ensure(cloud, f"{scope}/addresses/{name}", description=STOCK) | {"address": ip})
