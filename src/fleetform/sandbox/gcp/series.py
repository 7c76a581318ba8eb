"""What each machine series is built with, and which disks it takes."""

import re

from fleetform.sandbox import Doc

ARM = ("t2a", "c4a")
# The types of persistent disk that a series refuses.
REFUSED_DISKS = {
    **dict.fromkeys(("c3", "c3d", "z3", "g2", "a3"), ("pd-standard",)),
    **dict.fromkeys(("n4", "c4", "c4a"), ("pd-standard", "pd-balanced", "pd-ssd", "pd-extreme")),
}
GPUS = {"g2": "nvidia-l4", "a2": "nvidia-tesla-a100", "a3": "nvidia-h100-80gb"}


def series_of(machine_type: str) -> str:
    return machine_type.rpartition("/")[2].partition("-")[0]


def default_disk(machine_type: str) -> str:
    refused = REFUSED_DISKS.get(series_of(machine_type), ())
    return next(t for t in ("pd-standard", "pd-balanced", "hyperdisk-balanced") if t not in refused)


def features(name: str, cpus: int) -> Doc:
    """Return the fields of a machine type that follow from its name."""
    series = series_of(name)
    doc: Doc = {"architecture": "ARM64" if series in ARM else "X86_64"}
    if re.search(r"lssd$|^z3-|^a3-|^a2-ultra", name):
        doc["bundledLocalSsds"] = {"defaultInterface": "NVME", "partitionCount": max(1, cpus // 4)}
    if series in GPUS:
        doc["accelerators"] = [{"guestAcceleratorType": GPUS[series], "guestAcceleratorCount": 1}]
    return doc
