"""Compute Engine's instances, with their disks and addresses."""

import re
from collections.abc import Mapping

from fleetform.spec.tree import Item
from fleetform.terraform.convert.items import made
from fleetform.terraform.convert.links import (
    Arguments,
    Derived,
    Resource,
    is_set,
    is_true,
    linked,
    listed,
    literal,
    sources,
)
from fleetform.terraform.convert.resources.graph import Graph
from fleetform.terraform.convert.resources.server import Nic, Server, Settings

_DISK = "google_compute_disk"
# The provider finds the project of a public image from the image's name.
_PUBLISHERS = {
    "centos": "centos-cloud",
    "cos": "cos-cloud",
    "debian": "debian-cloud",
    "rhel": "rhel-cloud",
    "rocky": "rocky-linux-cloud",
    "sles": "suse-cloud",
    "ubuntu": "ubuntu-os-cloud",
    "windows": "windows-cloud",
}


def read(server: Server, graph: Graph, provider: Mapping[str, Item]) -> None:
    given, settings = server.resource, server.settings
    given.take_if(
        allow_stopping_for_update="true", desired_status="RUNNING", enable_display="false"
    )
    settings |= given.take_all(
        "name project zone deletion_protection", flavor="machine_type", ip_forward="can_ip_forward"
    )
    settings["zone"] = _zone(server, graph, provider)
    settings["tags"] = listed(given.take("tags"))
    labels, shared = given.take_map("labels"), provider.get("default_labels")
    settings["labels"] = shared.map | labels.map if shared and not labels.origin else labels
    if given.peek("desired_status").text == "TERMINATED":
        given.take("desired_status")
        settings["power_state"] = "stopped"
    settings["gpus"] = given.block("guest_accelerator").take_all("type count")
    settings["shielded"] = given.block("shielded_instance_config").take_all(
        secure_boot="enable_secure_boot",
        vtpm="enable_vtpm",
        integrity_monitoring="enable_integrity_monitoring",
    )
    _read_metadata(server, graph)
    _read_scheduling(server)
    _read_account(server, provider)
    _read_disks(server, graph)
    for index, block in enumerate(given.blocks("network_interface")):
        _read_nic(server, block, index, graph)


def _zone(server: Server, graph: Graph, provider: Mapping[str, Item]) -> Item | None:
    zone = server.settings.get("zone") or provider.get("zone")
    for listing in sources(zone) if zone and zone.origin else ():
        regions = (listing.peek("region"), provider.get("region", listing.peek()))
        region = next(filter(None, map(literal, regions)), "")
        if listing.kind == "google_compute_zones" and region:
            cause = f"Only the cloud can list its zones, so the nodes are put in {region}-b."
            graph.notes.add(
                f"{listing.title} is not read", cause, "Spread them with zones.", listing.at
            )
            return made(f"{region}-b", listing.at)
    return zone


def _read_metadata(server: Server, graph: Graph) -> None:
    given = server.resource.take_map("metadata")
    metadata: Settings = dict(given.map)
    if given.origin:
        graph.notes.unread_argument(server.resource.title, "metadata", server.resource.at)
    metadata |= server.resource.take_all(**{"startup-script": "metadata_startup_script"})
    server.settings["user_data"] = metadata.pop("user-data", None)
    for key in (key for key in ("ssh-keys", "sshKeys") if key in metadata):
        if keys := _ssh_keys(metadata.pop(key)):
            server.settings["ssh_keys"] = server.settings.get("ssh_keys", {}) | keys
        else:
            graph.notes.unread_argument(
                server.resource.title, f"metadata.{key}", server.resource.at
            )
    server.settings["metadata"] = metadata


def _ssh_keys(lines: Item) -> Settings:
    """Read lines of USER:KEY, or one such line whose key comes from a file."""
    if isinstance(lines, Derived):
        files = [each for each in lines.pieces if each.origin]
        if len(files) != 1 or files[0].origin != "file":
            return {}
        around = "".join("\0" if each.origin else each.text or "" for each in lines.pieces)
        user = re.fullmatch(r"\s*([\w.-]+): ?\0[^\n]*\s*", around)
        return {user[1]: files[0]} if user else {}
    keys: Settings = {}
    for line in literal(lines).strip().splitlines():
        name, colon, key = line.strip().partition(":")
        if not colon:
            return {}
        keys.setdefault(name, []).append(made(key.strip(), lines.at))
    return keys


def _read_scheduling(server: Server) -> None:
    scheduling = server.resource.block("scheduling")
    model = scheduling.peek("provisioning_model").text
    scheduling.take_if(preemptible="false", provisioning_model="STANDARD")
    if model == "SPOT" or is_true(scheduling.peek("preemptible")):
        server.settings["spot"] = True
        scheduling.take("preemptible", "provisioning_model", "automatic_restart")
        scheduling.take_if(on_host_maintenance="TERMINATE", instance_termination_action="STOP")
    else:
        maintenance = "TERMINATE" if server.settings["gpus"] else "MIGRATE"
        scheduling.take_if(automatic_restart="true", on_host_maintenance=maintenance)


def _read_account(server: Server, provider: Mapping[str, Item]) -> None:
    for account in server.resource.blocks("service_account")[:1]:
        email, scopes = account.peek("email"), listed(account.peek("scopes"))
        address = literal(email) if is_set(email) else "default"
        for source in sources(email):
            projects = (source.peek("project"), provider.get("project") or source.peek())
            project, name = (
                next(filter(None, map(literal, projects)), ""),
                source.peek("account_id"),
            )
            if source.kind == "google_compute_default_service_account":
                address = "default"
            elif source.kind == "google_service_account" and project and literal(name):
                address = f"{literal(name)}@{project}.iam.gserviceaccount.com"
        # With no scopes of its own, a node would get them all.
        if address and scopes and all(map(literal, scopes)):
            account.take("email", "scopes")
            server.settings["service_account"] = {"email": address, "scopes": scopes}


def _image(reference: Item, graph: Graph) -> Item | str:
    if (image := linked(reference)) and image.is_data:
        name, project = literal(image.peek("name", "family")), image.peek("project")
        if name and not project.origin:
            graph.carry(image).take("name", "family", "most_recent")
            return f"{literal(project)}/{name}".lstrip("/")
    name = literal(reference)
    publisher = _PUBLISHERS.get(name.partition("-")[0]) if "/" not in name else None
    return f"{publisher}/{name}" if publisher else graph.name_of(reference)


def _read_disks(server: Server, graph: Graph) -> None:
    given = server.resource
    # Before version 1, the provider had `disk` blocks, the first of them for booting.
    early = given.blocks("disk")[:1]
    boot = early[0] if early else given.block("boot_disk")
    boot.take_if(mode="READ_WRITE", auto_delete="true")
    disk = graph.find(boot.peek("source", "disk"), _DISK)
    if disk:
        boot.take("source", "disk")
        graph.carry(disk).take("zone")
    source = disk or (boot if early else boot.block("initialize_params"))
    server.settings["image"] = _image(source.take("image"), graph)
    server.settings["boot_volume"] = source.take_all("size type")
    if boot.peek("auto_delete").text == "false":
        server.settings["boot_volume"] |= boot.take_all(delete_on_termination="auto_delete")
    scratch = given.blocks("scratch_disk")
    server.settings["local_ssds"] = len(scratch) or None
    for each in scratch:
        each.take_if(interface="NVME", size="375")
    links = graph.attached_to(given, "google_compute_attached_disk", "instance")
    later = [each for each in given.blocks("disk")[1:] if is_set(each.peek("disk"))]
    for link in (*later, *given.blocks("attached_disk"), *links):
        link.take("zone")
        link.take_if(mode="READ_WRITE")
        reference, device = link.take("source", "disk"), link.take_all(device="device_name")
        server.attach(graph.find(reference, _DISK), reference, device, graph, _volume)


def _volume(disk: Resource) -> Settings:
    disk.take("zone")  # A disk is in its node's zone.
    disk.take_if(physical_block_size_bytes="4096")
    return disk.take_all(
        "size type snapshot", iops="provisioned_iops", throughput="provisioned_throughput"
    )


def _read_nic(server: Server, block: Arguments, index: int, graph: Graph) -> None:
    block.take_if(stack_type="IPV4_ONLY", queue_count="0")
    nic = Nic({}, block.take("network"), block.take("subnetwork"))
    server.nics.append(nic)
    private = block.take("network_ip", "address")
    if reserved := graph.find(private, "google_compute_address"):
        graph.carry(reserved).take("subnetwork", "address_type", "purpose")
        private = reserved.take("address")
    nic.settings["ip"] = private
    for access in block.blocks("access_config")[:1]:
        if "floating_ip" in server.settings:
            cause = "A node has one floating IP."
            graph.notes.unplaced("a second public address", cause, server.resource.at)
            return
        access.take_if(network_tier="PREMIUM")
        public: Settings = {"nic": index} if index else {}
        if address := graph.find(access.peek("nat_ip"), "google_compute_address"):
            access.take("nat_ip")
            graph.carry(address).take_if(address_type="EXTERNAL", network_tier="PREMIUM")
        elif literal(access.peek("nat_ip")):
            public["address"] = access.take("nat_ip")
        else:
            public["ephemeral"] = True
        is_plain = public == {"ephemeral": True}
        server.settings["floating_ip"] = "ephemeral" if is_plain else public or True
