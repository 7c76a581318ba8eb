"""Persistent disks."""

from fleetform.sandbox import Doc, Request
from fleetform.sandbox.gcp import catalog
from fleetform.sandbox.gcp.rules import invalid, required
from fleetform.sandbox.gcp.state import Compute, Kind, name_of

PERFORMANCE = {
    "provisionedIops": ("pd-extreme", "hyperdisk-balanced", "hyperdisk-extreme"),
    "provisionedThroughput": ("hyperdisk-balanced", "hyperdisk-throughput"),
}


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
        doc |= {key: source[key] for key in ("architecture", "guestOsFeatures") if key in source}
        if source.get("deprecated", {}).get("state") in ("OBSOLETE", "DELETED"):
            raise invalid("resource.sourceImage", link, "The referenced image is obsolete.")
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
    doc |= {"sizeGb": str(size), "physicalBlockSizeBytes": "4096", "_blank": True}
    _take_performance(doc, doc)
    if type == "hyperdisk-balanced":
        doc.setdefault("provisionedIops", str(3000 + 6 * size))
        doc.setdefault("provisionedThroughput", str(140 + 3 * size // 2))


def _take_performance(doc: Doc, asked: Doc) -> None:
    for key, types in PERFORMANCE.items():
        if key in asked:
            if name_of(doc["type"]) not in types:
                raise invalid(f"resource.{key}", asked[key], "The disk type does not take it.")
            doc[key] = str(asked[key])


def _update(cloud: Compute, doc: Doc, request: Request) -> None:
    """Only the fields that the mask names are changed."""
    named = {*request.arg("updateMask").split(","), *request.query.get("paths", ())}
    asked = {key: value for key, value in request.json().items() if key in named}
    if not name_of(doc["type"]).startswith("hyperdisk-"):
        raise invalid("resource.type", name_of(doc["type"]), "Only a Hyperdisk can be updated.")
    _take_performance(doc, asked)


def _resize(cloud: Compute, doc: Doc, request: Request) -> None:
    size = int(required(request.json(), "sizeGb"))
    if size <= int(doc["sizeGb"]):
        raise invalid("sizeGb", size, f"It must be larger than the existing {doc['sizeGb']} GB.")
    doc["sizeGb"] = str(size)


def _usage(doc: Doc) -> dict[str, int]:
    own = {"pd-standard": "DISKS_TOTAL_GB", "hyperdisk-balanced": "HDB_TOTAL_GB"}
    return {own.get(name_of(doc["type"]), "SSD_TOTAL_GB"): int(doc["sizeGb"])}


def _use(cloud: Compute, doc: Doc) -> Doc:
    users = [user["selfLink"] for user in cloud.users(doc["selfLink"], "instances")]
    # Stored data that does not say whether a disk was ever attached must not pass it off as blank.
    unknown = {} if "_blank" in doc else {"lastAttachTimestamp": doc["creationTimestamp"]}
    return {"users": users, **unknown}


KINDS = {
    "disks": Kind(
        singular="disk",
        scopes=("zones",),
        prepare=_prepare,
        usage=_usage,
        derive=_use,
        update=_update,
        actions={"resize": _resize},
        states=("CREATING", "READY", "DELETING"),
        labelled=True,
    )
}
