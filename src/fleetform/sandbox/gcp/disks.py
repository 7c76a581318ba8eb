"""Persistent disks."""

from fleetform.sandbox import Doc, Request
from fleetform.sandbox.gcp import catalog
from fleetform.sandbox.gcp.rules import invalid, required
from fleetform.sandbox.gcp.state import Compute, Kind, name_of


def _prepare(cloud: Compute, doc: Doc) -> None:
    type = "pd-standard"
    if doc.get("type"):
        type = catalog.in_zone(doc, "resource.type", doc["type"], "diskTypes")
    if type not in catalog.DISK_TYPES:
        raise invalid("resource.type", type, "The referenced diskType resource cannot be found.")
    doc["type"] = f"{doc['zone']}/diskTypes/{type}"

    source = None
    if link := doc.get("sourceImage"):
        source = catalog.image(cloud, doc, link)
        doc |= {"sourceImage": source["selfLink"], "sourceImageId": source["id"]}
    elif link := doc.get("sourceSnapshot"):
        source = cloud.refer(doc, "resource.sourceSnapshot", link, "snapshots")
        doc |= {"sourceSnapshot": source["selfLink"], "sourceSnapshotId": source["id"]}
    elif link := doc.get("sourceDisk"):
        disk = cloud.refer(doc, "resource.sourceDisk", link, "disks")
        doc |= {"sourceDisk": disk["selfLink"], "sourceDiskId": disk["id"]}
        source = {"diskSizeGb": disk["sizeGb"]}
    least = int(source["diskSizeGb"]) if source else 1
    size = int(doc.get("sizeGb") or (least if source else 500))
    if not least <= size <= 65536:
        raise invalid("resource.sizeGb", size, f"The size must be from {least} to 65536 GB.")
    doc |= {"sizeGb": str(size), "physicalBlockSizeBytes": "4096"}


def _resize(cloud: Compute, doc: Doc, request: Request) -> None:
    size = int(required(request.json(), "sizeGb"))
    if size <= int(doc["sizeGb"]):
        raise invalid("sizeGb", size, f"It must be larger than the existing {doc['sizeGb']} GB.")
    doc["sizeGb"] = str(size)


def _usage(doc: Doc) -> dict[str, int]:
    metric = "DISKS_TOTAL_GB" if name_of(doc["type"]) == "pd-standard" else "SSD_TOTAL_GB"
    return {metric: int(doc["sizeGb"])}


def _users(cloud: Compute, doc: Doc) -> Doc:
    return {"users": [user["selfLink"] for user in cloud.users(doc["selfLink"], "instances")]}


KINDS = {
    "disks": Kind(
        singular="disk",
        scopes=("zones",),
        prepare=_prepare,
        usage=_usage,
        derive=_users,
        actions={"resize": _resize},
        states=("CREATING", "READY", "DELETING"),
        labelled=True,
    )
}
