"""Reads the parts of Compute's documents that several kinds need."""

from fleetform.clouds.gcp.names import path_of
from fleetform.engine.listing import Doc

# Our own key in a document, for the operation that is still running on it.
PENDING = "pendingOperation"


def with_pending(doc: Doc, pending: dict[str, Doc]) -> Doc:
    return doc | {PENDING: pending[doc["id"]]} if doc["id"] in pending else doc


def link_of(doc: Doc) -> str:
    return path_of(doc["selfLink"])


def id_path(doc: Doc) -> str:
    """Return the path by id, which outlasts a renaming and never reaches a namesake."""
    return f"{link_of(doc).rpartition('/')[0]}/{doc['id']}"


def ip_key(ip: str, subnet: str = "") -> str:
    """Name an address. A private one is unique only within its subnet."""
    return f"{ip} {path_of(subnet)}"


def reserved_key(address: Doc) -> str:
    return ip_key(address.get("address", ""), address.get("subnetwork", ""))


def metadata_of(doc: Doc) -> dict[str, str]:
    return {item["key"]: item.get("value", "") for item in doc.get("metadata", {}).get("items", [])}


def boot_disk(doc: Doc) -> Doc:
    return next((disk for disk in doc.get("disks", []) if disk.get("boot")), {})


def data_disks(doc: Doc) -> list[Doc]:
    return [disk for disk in doc.get("disks", []) if "source" in disk and not disk.get("boot")]


def nat_ips(doc: Doc) -> list[str]:
    configs = (each for nic in doc["networkInterfaces"] for each in nic.get("accessConfigs", []))
    return [config["natIP"] for config in configs if config.get("natIP")]
