"""An instance's disks and network interfaces."""

from fleetform.sandbox import Doc, Request
from fleetform.sandbox.gcp import catalog
from fleetform.sandbox.gcp.networks import (
    HOLDERS,
    allocate,
    check_inside,
    ip_key,
    reservation,
)
from fleetform.sandbox.gcp.rules import (
    OperationError,
    check_name,
    check_unique,
    in_use,
    invalid,
    not_ready,
    required,
)
from fleetform.sandbox.gcp.series import REFUSED_DISKS, default_disk, series_of
from fleetform.sandbox.gcp.state import (
    Action,
    Compute,
    name_of,
    path_of,
    region_of,
    scope_of,
    timestamp,
)

# The counts of local SSDs that a series takes, and the least for so many vCPUs or more.
LOCAL_SSDS: dict[str, tuple[set[int], dict[int, int]]] = {
    "n1": ({*range(1, 9), 16, 24}, {}),
    "n2": ({1, 2, 4, 8, 16, 24}, {12: 2, 22: 4, 42: 8, 82: 16}),
    "n2d": ({1, 2, 4, 8, 16, 24}, {32: 2, 64: 4, 96: 8}),
    **{series: (set(), {}) for series in ("e2", "n4", "t2a", "t2d", "c3", "c3d", "c4", "c4a")},
}


def local_ssds(doc: Doc) -> int:
    return sum(disk["type"] == "SCRATCH" for disk in doc["disks"])


def bundled_ssds(cloud: Compute, doc: Doc) -> int:
    machine = catalog.machine_type(cloud, scope_of(doc["selfLink"]), name_of(doc["machineType"]))
    return int((machine or {}).get("bundledLocalSsds", {}).get("partitionCount", 0))


def check_fit(cloud: Compute, doc: Doc) -> None:
    """The machine type must suit the devices."""
    machine, count = name_of(doc["machineType"]), local_ssds(doc)
    for disk in (cloud.need(each["source"]) for each in doc["disks"] if "source" in each):
        if (type := name_of(disk["type"])) in REFUSED_DISKS.get(series_of(machine), ()):
            why = f"{type} disk type cannot be used by {machine} machine type."
            raise invalid("resource.disks", disk["name"], why)
        if len({disk.get("architecture"), doc.get("_architecture")} - {None}) > 1:
            why = f"The disk's architecture is not compatible with machine type {machine}."
            raise invalid("resource.disks", disk["name"], why)
    if bundled := bundled_ssds(cloud, doc):
        if count != bundled:
            raise invalid("resource.disks", count, f"{machine} comes with {bundled} local SSDs.")
    elif count and (limits := LOCAL_SSDS.get(machine.partition("-")[0])):
        least = max((n for cpus, n in limits[1].items() if doc["_cpus"] >= cpus), default=1)
        allowed = [0, *sorted(n for n in limits[0] if n >= least)]
        if count not in allowed:
            why = f"Number of local SSDs for an instance of type {machine} should be one of"
            raise invalid("resource.disks", count, f"{why} {allowed}.")
    most = min(max(doc["_cpus"], 2), 10)
    if (nics := len(doc["networkInterfaces"])) > most:
        raise invalid("resource.networkInterfaces", nics, f"{machine} takes at most {most}.")


def add_disk(cloud: Compute, doc: Doc, asked: Doc) -> None:
    index, scope = len(doc["disks"]), scope_of(doc["selfLink"])
    fresh = asked.get("initializeParams", {})
    disk: Doc = {
        "kind": "compute#attachedDisk",
        "type": asked.get("type", "PERSISTENT"),
        "mode": asked.get("mode", "READ_WRITE"),
        "boot": asked.get("boot", False),
        "autoDelete": asked.get("autoDelete", False),
        "interface": asked.get("interface", "SCSI"),
        "index": index,
    }
    if disk["boot"] != (index == 0):
        raise invalid("resource.disks", index, "The boot disk must be the first, and the only one.")
    if disk["type"] == "SCRATCH":
        type = catalog.in_zone(doc, "diskType", fresh.get("diskType", ""), "diskTypes")
        if type != "local-ssd" or not disk["autoDelete"]:
            raise invalid("resource.disks", type, "A scratch disk is a local-ssd with autoDelete.")
        disk |= {"diskSizeGb": "375", "deviceName": f"local-ssd-{local_ssds(doc)}"}
    else:
        if fresh:
            name = fresh.get("diskName") or doc["name"] + (f"-{index}" if index else "")
            # A disk of that name is taken as it is, whoever made it.
            if not cloud.get(f"{scope}/disks/{name}"):
                renamed = {"diskType": "type", "diskSizeGb": "sizeGb", "diskName": "name"}
                body = {renamed.get(key, key): value for key, value in fresh.items()}
                body.setdefault("type", f"{scope}/diskTypes/{default_disk(doc['machineType'])}")
                made = cloud.create(scope, "disks", body | {"name": name})
                doc.setdefault("_made", []).append(made["selfLink"])
        link = f"{scope}/disks/{name}" if fresh else required(asked, "source")
        source = cloud.refer(doc, "resource.disks.source", link, "disks")
        if scope_of(source["selfLink"]) != scope:
            raise invalid("resource.disks.source", link, "The disk is in another zone.")
        for user in cloud.users(source["selfLink"], "instances"):
            raise in_use(path_of(source["selfLink"]), path_of(user["selfLink"]))
        cloud.save(source | {"lastAttachTimestamp": timestamp(), "_blank": False})
        disk |= {"source": source["selfLink"], "diskSizeGb": source["sizeGb"]}
        disk["deviceName"] = f"persistent-disk-{index}"
    disk["deviceName"] = asked.get("deviceName") or disk["deviceName"]
    check_name("resource.disks.deviceName", disk["deviceName"])
    doc["disks"].append(disk)
    check_unique("resource.disks.deviceName", (each["deviceName"] for each in doc["disks"]))


def add_nic(cloud: Compute, doc: Doc, asked: Doc) -> None:
    field, region = "resource.networkInterfaces", region_of(doc["selfLink"])
    network = None
    if asked.get("network") or not asked.get("subnetwork"):
        link = asked.get("network") or "global/networks/default"
        network = cloud.refer(doc, f"{field}.network", link, "networks")
    if not (link := asked.get("subnetwork")):
        if not network or not network["autoCreateSubnetworks"]:
            raise invalid(field, "", "Subnetwork should be specified for custom subnetmode network")
        link = f"{region}/subnetworks/{network['name']}"
    subnet = cloud.refer(doc, f"{field}.subnetwork", link, "subnetworks")
    if name_of(subnet["region"]) != name_of(region):
        raise invalid(f"{field}.subnetwork", link, "It is not in the instance's region.")
    if network and network["selfLink"] != subnet["network"]:
        raise invalid(f"{field}.subnetwork", link, "It is not part of the given network.")
    if ip := asked.get("networkIP"):
        check_inside(f"{field}.networkIP", ip, subnet)
        _check_free(cloud, ip, subnet["network"])
    nic: Doc = asked | {
        "kind": "compute#networkInterface",
        "name": f"nic{len(doc['networkInterfaces'])}",
        "network": subnet["network"],
        "subnetwork": subnet["selfLink"],
        "networkIP": ip or allocate(cloud, subnet),
        "stackType": asked.get("stackType", "IPV4_ONLY"),
        "fingerprint": cloud.fingerprint(),
    }
    for access in nic.pop("accessConfigs", []):
        _add_access(cloud, doc, nic, access)
    doc["networkInterfaces"].append(nic)
    check_unique(f"{field}.network", (each["network"] for each in doc["networkInterfaces"]))


def _check_free(cloud: Compute, ip: str, network: str = "") -> None:
    if (held := reservation(cloud, ip, network)) and held.get("_busy"):
        raise not_ready(path_of(held["selfLink"]))
    if cloud.users(ip_key(ip, network), *HOLDERS):
        message = f"IP '{ip}' is already being used by another resource."
        raise OperationError("IP_IN_USE_BY_ANOTHER_RESOURCE", message)


def _add_access(cloud: Compute, doc: Doc, nic: Doc, asked: Doc) -> None:
    if nic.get("accessConfigs"):
        raise invalid("accessConfigs", nic["name"], "At most one access config is supported.")
    access = {
        "kind": "compute#accessConfig",
        "type": "ONE_TO_ONE_NAT",
        "name": "external-nat",
        "networkTier": "PREMIUM",
    } | {key: value for key, value in asked.items() if value}
    if ip := access.get("natIP"):
        held = reservation(cloud, ip)
        if not held or region_of(held["selfLink"]) != region_of(doc["selfLink"]):
            raise invalid("natIP", ip, "The external IP address was not found in this region.")
        _check_free(cloud, ip)
    elif doc["status"] != "TERMINATED":
        access["natIP"] = allocate(cloud)
    nic["accessConfigs"] = [access]


def access_configs(doc: Doc) -> list[Doc]:
    return [access for nic in doc["networkInterfaces"] for access in nic.get("accessConfigs", [])]


def _pick(items: list[Doc], key: str, request: Request, parameter: str) -> Doc:
    for item in items:
        if item[key] == request.arg(parameter):
            return item
    raise invalid(parameter, request.arg(parameter), "The instance has none of that name.")


def _attach_disk(cloud: Compute, doc: Doc, request: Request) -> None:
    required(request.json(), "source")
    add_disk(cloud, doc, request.json())
    check_fit(cloud, doc)


def _detach_disk(cloud: Compute, doc: Doc, request: Request) -> None:
    disk = _pick(doc["disks"], "deviceName", request, "deviceName")
    if disk["boot"] or disk["type"] == "SCRATCH":
        raise invalid("deviceName", disk["deviceName"], "Only a data disk can be detached.")
    doc["disks"].remove(disk)
    for index, each in enumerate(doc["disks"]):
        each["index"] = index


def _set_auto_delete(cloud: Compute, doc: Doc, request: Request) -> None:
    disk = _pick(doc["disks"], "deviceName", request, "deviceName")
    disk["autoDelete"] = request.arg("autoDelete") == "true"


def _add_access_config(cloud: Compute, doc: Doc, request: Request) -> None:
    nic = _pick(doc["networkInterfaces"], "name", request, "networkInterface")
    _add_access(cloud, doc, nic, request.json())


def _delete_access_config(cloud: Compute, doc: Doc, request: Request) -> None:
    nic = _pick(doc["networkInterfaces"], "name", request, "networkInterface")
    _pick(nic.get("accessConfigs", []), "name", request, "accessConfig")
    del nic["accessConfigs"]


ACTIONS: dict[str, Action] = {
    "attachDisk": _attach_disk,
    "detachDisk": _detach_disk,
    "setDiskAutoDelete": _set_auto_delete,
    "addAccessConfig": _add_access_config,
    "deleteAccessConfig": _delete_access_config,
}
