"""Snapshots, and how often one can be taken or restored."""

import time

from fleetform.sandbox import Doc
from fleetform.sandbox.gcp.catalog import prepare_image
from fleetform.sandbox.gcp.rules import OperationError
from fleetform.sandbox.gcp.state import Compute, Kind, collection_of

EACH_HOUR = 6


def check_rate(cloud: Compute, doc: Doc) -> None:
    """Count a new snapshot of a disk, or a new disk from a snapshot in its zone."""
    sources = {"snapshots": "sourceDiskId", "disks": "sourceSnapshotId"}
    if not (source := doc.get(sources.get(collection_of(doc["selfLink"]), ""))):
        return
    key, now = f"{source} {doc.get('zone', '')}", time.time()
    recent = [at for at in (cloud.store.get("rates", key) or {}).get("at", ()) if at > now - 3600]
    if len(recent) >= EACH_HOUR:
        link = doc.get("sourceSnapshot") or doc["sourceDisk"]
        message = f"Operation rate exceeded for resource '{link}'. Too frequent operations."
        raise OperationError("RESOURCE_OPERATION_RATE_EXCEEDED", message, 403)
    cloud.store.put("rates", key, {"at": [*recent, now]})


def _prepare(cloud: Compute, doc: Doc) -> None:
    prepare_image(cloud, doc)
    doc["_captured"] = time.time() + cloud.settings.transition_time


def _status(cloud: Compute, doc: Doc) -> Doc:
    """The content is fixed long before the operation ends."""
    is_captured = doc["status"] == "CREATING" and time.time() >= doc.get("_captured", 0)
    return {"status": "UPLOADING"} if is_captured else {}


KINDS = {
    "snapshots": Kind(
        singular="snapshot",
        scopes=("global",),
        prepare=_prepare,
        usage=lambda doc: {"SNAPSHOTS": 1},
        derive=_status,
        states=("CREATING", "READY", "DELETING"),
        labelled=True,
    )
}
