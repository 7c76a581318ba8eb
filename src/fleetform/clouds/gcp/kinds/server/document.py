"""Converts between Compute's document of an instance and a Server."""

import secrets
from collections.abc import Mapping

from fleetform.clouds import passthrough
from fleetform.clouds.gcp.catalog import Catalog
from fleetform.clouds.gcp.client.compute import Client
from fleetform.clouds.gcp.documents import boot_disk, data_disks, metadata_of
from fleetform.clouds.gcp.kinds.server.resource import (
    EPHEMERAL,
    Account,
    Gpus,
    Nic,
    Nics,
    Public,
    Server,
    Uses,
)
from fleetform.clouds.gcp.names import (
    lookup,
    name_of,
    named,
    path_of,
    slug,
    tag_prefix,
)
from fleetform.clouds.gcp.relations import (
    disk_at,
    path_to,
    place,
    private_ip,
    ref_to,
    reservation,
    reserved,
)
from fleetform.engine.listing import Doc
from fleetform.engine.observation import View
from fleetform.engine.run import Run
from fleetform.model.address import Address, Lookup
from fleetform.model.marks import Mark, from_text, to_text

MARK, SSH_KEYS, USER_DATA = "fleetform", "ssh-keys", "user-data"
POWER = {"TERMINATED": "stopped", "STOPPED": "stopped", "SUSPENDED": "suspended"}


def items(metadata: dict[str, str]) -> list[Doc]:
    return [{"key": key, "value": value} for key, value in metadata.items()]


def key_lines(metadata: dict[str, str]) -> list[str]:
    return [line.strip() for line in metadata.get(SSH_KEYS, "").splitlines() if line.strip()]


def _identity(doc: Doc) -> tuple[str, str, str]:
    disk = boot_disk(doc)
    disk_name = name_of(disk.get("source", "")) or disk.get("initializeParams", {}).get("diskName")
    return name_of(doc["zone"]), doc["name"], disk_name or "-"


def mark_text(mark: Mark, doc: Doc) -> str:
    """The mark also says which instance it is for, since copies inherit metadata."""
    return to_text(mark, " ".join(_identity(doc)))


def mark_of(doc: Doc) -> Mark | None:
    """A renamed instance keeps its boot disk, and a repaired one its name. A copy has neither."""
    mark, rest = from_text(metadata_of(doc).get(MARK))
    if not mark or len(meant := rest.split()) != 3:
        return None
    zone, name, disk = _identity(doc)
    return mark if zone == meant[0] and (name == meant[1] or disk == meant[2]) else None


def read(view: View[Catalog], doc: Doc, address: Address) -> Server:
    metadata, boot = metadata_of(doc), boot_disk(doc)
    disk = disk_at(view, boot.get("source", ""))
    tags = frozenset(doc.get("tags", {}).get("items", []))
    own_tags = frozenset(tag for tag in tags if tag.startswith(tag_prefix(view.owner)))
    nics = Nics(
        Nic(place(view.listing, nic.get("subnetwork", "")), nic.get("networkIP"))
        for nic in doc["networkInterfaces"]
    )
    held = (reserved(view, nic.ip or "", nic.subnet.id) for nic in nics)
    accounts = doc.get("serviceAccounts", [])
    policies = [ref_to(view, link) for link in doc.get("resourcePolicies", [])]
    scheduling, flavor = doc.get("scheduling", {}), named(doc["machineType"])
    gpus = (
        Gpus(named(each["acceleratorType"]), each["acceleratorCount"])
        for each in doc.get("guestAccelerators", ())
    )
    kept_boot = ref_to(view, boot.get("source", ""))
    return Server(
        **passthrough.from_document(Server, doc),
        address=address,
        name=doc["name"],
        zone=name_of(doc["zone"]),
        flavor=flavor,
        cpus=view.catalog.cpus(flavor.id),
        service_account=next(
            (Account(each["email"], frozenset(each.get("scopes", []))) for each in accounts), None
        ),
        image=lookup(disk["sourceImage"]) if "sourceImage" in disk else None,
        boot_size=max(int(disk.get("sizeGb", 0)), int(boot.get("diskSizeGb", 0))),
        boot_type=named(disk["type"]) if disk else None,
        local_ssds=sum(each.get("type") == "SCRATCH" for each in doc.get("disks", [])),
        nics=nics,
        addresses=Uses(ref for ref in held if isinstance(ref, Address)),
        floating_ip=_public(view, doc),
        volumes={ref_to(view, each["source"]): each["deviceName"] for each in data_disks(doc)},
        server_group=next((ref for ref in policies if isinstance(ref, Address)), None),
        spot=scheduling.get("provisioningModel") == "SPOT" or bool(scheduling.get("preemptible")),
        ssh_keys=frozenset(key_lines(metadata)),
        metadata={k: v for k, v in metadata.items() if k not in (MARK, SSH_KEYS, USER_DATA)},
        labels=doc.get("labels", {}),
        tags=tags - own_tags,
        firewall_tags=own_tags,
        firewalls=Uses(filter(None, map(view.listing.address, sorted(own_tags)))),
        power_state=POWER.get(doc["status"], "running"),
        running=doc["status"] not in POWER,
        boot_disk=Uses([kept_boot] if isinstance(kept_boot, Address) else []),
        keeps_boot_disk=not boot.get("autoDelete") or None,
        gpus=next(gpus, None),
        boot_labels={} if isinstance(kept_boot, Address) else _boot_labels(view, disk),
        has_outside_rules=any(
            path_of(nic.get("network", "")) in view.catalog.open_networks
            for nic in doc["networkInterfaces"]
        ),
    )


def _boot_labels(view: View[Catalog], disk: Doc) -> Mapping[str, str]:
    """A disk that is newer than the listing has the labels that this run asked for."""
    return disk.get("labels", {}) if disk else view.fleet.default_tags


def _public(view: View[Catalog], doc: Doc) -> Public | None:
    for nic in doc["networkInterfaces"]:
        for config in nic.get("accessConfigs", []):
            return Public(nic["name"], reserved(view, config.get("natIP", "")) or EPHEMERAL)
    return None


def access_config(run: Run[Client, Catalog], public: Public) -> Doc:
    config = {"type": "ONE_TO_ONE_NAT", "name": "external-nat"}
    if isinstance(public.address, str):
        return config
    held = reservation(run, public.address)
    return config | {"natIP": held["address"], "networkTier": held.get("networkTier", "PREMIUM")}


def account(desired: Account | None) -> Doc:
    return {"email": desired.email, "scopes": sorted(desired.scopes)} if desired else {"scopes": []}


def write(run: Run[Client, Catalog], server: Server) -> Doc:
    zone = f"{run.client.project}/zones/{server.zone}"
    metadata = dict(server.metadata)
    if server.ssh_keys:
        metadata[SSH_KEYS] = "\n".join(sorted(server.ssh_keys))
    if (user_data := run.user_data(server)) is not None:
        metadata[USER_DATA] = user_data
    body: Doc = {
        **passthrough.to_request(server),
        "name": server.name,
        "zone": zone,
        "machineType": f"{zone}/machineTypes/{server.flavor.id}",
        "disks": _disks(run, server, zone),
        "networkInterfaces": [_nic(run, server, index) for index in range(len(server.nics))],
        "metadata": {"items": items(metadata)},
        "labels": dict(server.labels),
        "tags": {"items": sorted(server.tags | server.firewall_tags)},
    }
    if server.service_account:
        body["serviceAccounts"] = [account(server.service_account)]
    if server.server_group:
        body["resourcePolicies"] = [path_to(run, server.server_group)]
    if gpus := server.gpus:
        link = f"{zone}/acceleratorTypes/{gpus.type.id}"
        body["guestAccelerators"] = [{"acceleratorType": link, "acceleratorCount": gpus.cards}]
    if gpus or server.bundled_gpus:
        body["scheduling"] = {"onHostMaintenance": "TERMINATE"}  # GPUs cannot migrate.
    if server.spot:
        body["scheduling"] = {
            "provisioningModel": "SPOT",
            "instanceTerminationAction": "STOP",
            "automaticRestart": False,
            "onHostMaintenance": "TERMINATE",
        }
    return body


def _disks(run: Run[Client, Catalog], server: Server, zone: str) -> list[Doc]:
    assert isinstance(server.image, Lookup)
    # If a disk of this name existed, Compute would boot from that one, whoever it belongs to.
    boot: Doc = {"diskName": f"{slug(server.name, 49)}-boot-{secrets.token_hex(4)}"}
    boot["sourceImage"] = server.image.id
    if server.boot_labels:
        boot["labels"] = dict(server.boot_labels)
    if server.boot_size:
        boot["diskSizeGb"] = str(server.boot_size)
    if server.boot_type:
        boot["diskType"] = f"{zone}/diskTypes/{server.boot_type.id}"
    ssd = {
        "type": "SCRATCH",
        "interface": "NVME",
        "autoDelete": True,
        "initializeParams": {"diskType": f"{zone}/diskTypes/local-ssd"},
    }
    kept = [{"autoDelete": False, "source": path_to(run, disk)} for disk in server.boot_disk]
    return [
        {"boot": True, **(kept[0] if kept else {"autoDelete": True, "initializeParams": boot})},
        *[ssd] * (0 if server.bundled_ssds else server.local_ssds),  # Compute adds those itself.
        *(attachment(path_to(run, disk), device) for disk, device in server.volumes.items()),
    ]


def attachment(path: str, device: str) -> Doc:
    return {"source": path, "deviceName": device, "autoDelete": False}


def _nic(run: Run[Client, Catalog], server: Server, index: int) -> Doc:
    nic, public = server.nics[index], server.floating_ip
    ip = nic.ip or reservation(run, private_ip(server.address.node, nic.subnet))["address"]
    body: Doc = {"subnetwork": nic.subnet.id, "networkIP": ip}
    if public and public.nic == f"nic{index}":
        body["accessConfigs"] = [access_config(run, public)]
    return body
